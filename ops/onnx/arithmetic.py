"""Elementwise arithmetic, comparisons, logic and casts."""

import functools
import math
from collections.abc import Callable
from typing import Literal

from symbind.graph import DType
from symbind.graph.extents import same
from symbind.graph.types import BOOL, FLOAT64
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import Measured, onnx_operator
from symbind.ops.primitives import Tensor
from symbind.ops.shared.arithmetic import floor_mod, guard_zero, product, whole_power

_FLOAT8_HINTS = ("saturate", "round_mode")


def _is_bool() -> dict[str, DType]:
    return {"output": BOOL}


def _unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    onnx_operator(name)(lambda x: function(x))


def _binary(name: str, function: Callable[..., Tensor], compares: bool = False) -> None:
    onnx_operator(name, dtypes=_is_bool if compares else None)(lambda a, b: function(a, b))


def _variadic(name: str, function: Callable[..., Tensor]) -> None:
    onnx_operator(name)(lambda first, *others: functools.reduce(function, others, first))


_NAMED_ALIKE = (
    *(P.exp, P.expm1, P.log1p, P.erf, P.relu, P.sigmoid, P.sign, P.ceil, P.floor),
    *(P.sin, P.cos, P.tan, P.sinh, P.cosh, P.tanh),
    *(P.asin, P.acos, P.atan, P.asinh, P.acosh, P.atanh),
)
for _function in _NAMED_ALIKE:
    _unary(_function.primitive.name.capitalize(), _function)
_unary("Abs", lambda x: abs(guard_zero(x)))
_unary("Log", lambda x: P.log(guard_zero(x)))
_unary("Sqrt", lambda x: P.sqrt(guard_zero(x)))
_unary("Neg", P.negative)
_unary("Round", P.rint)
_unary("Not", P.invert)
_unary("BitwiseNot", P.invert)
_unary("Identity", lambda x: x)
_unary("Reciprocal", lambda x: 1 / guard_zero(x))

_binary("Add", P.add)
_binary("Sub", P.subtract)
_binary("Mul", product)
_binary("Div", P.divide)
for _name, _function in {"And": P.bitwise_and, "Or": P.bitwise_or, "Xor": P.bitwise_xor}.items():
    _binary(_name, _function)
    _binary(f"Bitwise{_name}", _function)

_binary("Equal", P.equal, compares=True)
_binary("Less", P.less, compares=True)
_binary("LessOrEqual", P.less_equal, compares=True)
_binary("Greater", lambda a, b: a > b, compares=True)
_binary("GreaterOrEqual", lambda a, b: a >= b, compares=True)

_variadic("Max", P.maximum)
_variadic("Min", P.minimum)


@onnx_operator("Sum")
def sum_(first: Tensor, *others: Tensor) -> Tensor:
    return sum(map(P.widen, others), P.widen(first)).astype(P.common_dtype([first, *others]))


@onnx_operator("Mean")
def mean(first: Tensor, *others: Tensor) -> Tensor:
    total = sum(map(P.widen, others), P.widen(first))
    return (total / (1 + len(others))).astype(first.dtype)


@onnx_operator("Pow")
def power(base: Tensor, exponent: AnyType) -> Tensor:
    # Exporters write the squares and cubes of LayerNorm and GELU as powers.
    if same(exponent.size, 1) and (known := P.constant_value(exponent)) is not None:
        base = P.broadcast_to(base, P.broadcast_shapes(base.shape, exponent.shape))
        if known.item() in (1, 2, 3):
            return whole_power(base, int(known.item()))
    if base.dtype.kind != "f" and exponent.dtype.kind == "f":
        return (base.astype(FLOAT64) ** exponent.astype(FLOAT64)).astype(base.dtype)
    wide = guard_zero(P.widen(base))
    rounded = exponent.astype(wide.dtype)
    y = wide**rounded
    if base.dtype.kind == "f" and exponent.dtype.kind in "iu":  # A large float is always even.
        lost_parity = P.not_equal(exponent & 1, 0) & P.equal(P.fmod(rounded, 2), 0)
        y = P.where(lost_parity & (wide < 0), -y, y)
    return y.astype(base.dtype)


@onnx_operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    if fmod:
        return P.fmod(a, b)
    rest = floor_mod(a, b)
    # Even a zero has the sign of `b`.
    return P.where(P.equal(rest, 0), P.sign(b) * 0, rest) if a.dtype.kind == "f" else rest


@onnx_operator("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << amount if direction == "LEFT" else x >> amount


@onnx_operator("Clip")
def clip(x: Tensor, low: AnyType | None = None, high: AnyType | None = None) -> Tensor:
    if low is not None:
        x = P.maximum(x, low.reshape().astype(x.dtype))
    return x if high is None else P.minimum(x, high.reshape().astype(x.dtype))


@onnx_operator("Where")
def where(condition: AnyType, if_true: Tensor, if_false: Tensor) -> Tensor:
    return P.where(condition, if_true, if_false)


@onnx_operator("IsNaN", dtypes=_is_bool)
def is_nan(x: Tensor) -> Tensor:
    return P.is_nan(x)


@onnx_operator("IsInf", dtypes=_is_bool)
def is_inf(x: Tensor, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    return P.equal(x, -math.inf) & detect_negative | P.equal(x, math.inf) & detect_positive


@onnx_operator("Cast", dtypes=lambda to: {"output": to}, ignored=_FLOAT8_HINTS)
def cast(x: AnyType, *, to: DType) -> Tensor:
    return x.astype(to)


@onnx_operator("CastLike", dtypes=lambda like: {"output": like}, ignored=_FLOAT8_HINTS)
def cast_like(x: AnyType, like: Measured) -> Tensor:
    return x.astype(like.dtype)
