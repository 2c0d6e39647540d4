"""Every elementwise primitive, by name, on vectors."""

import functools
import operator
from collections.abc import Callable

from numba.core import cgutils

from symbind.compiler.cpu.kernels import transcendental
from symbind.compiler.cpu.kernels.conversions import cast, clamp, steps
from symbind.compiler.cpu.kernels.lanes import WORD, Lanes, call_function, rolled_loop
from symbind.graph.types import DTYPES, FLOAT32, INT8, INT16, INT32, INT64, UINT8

Operation = Callable[..., Lanes]


def _from_library(name: str, on_float32: Operation | None = None) -> Operation:
    """A function of the C library, one lane at a time, unless there is a vector version."""

    def apply(x: Lanes, *others: Lanes) -> Lanes:
        if x.dtype == FLOAT32 and on_float32 is not None:
            return on_float32(x)
        symbol = f"{name}f" if x.dtype == FLOAT32 else name
        return x.each(lambda *lane: call_function(x.builder, symbol, lane[0].type, lane), *others)

    return apply


def _integer_division(a: Lanes, b: Lanes) -> Lanes:
    """Steers around the two divisions that trap: by zero, and of the least integer by -1."""
    by_zero = b.compare("==", 0)
    if a.dtype.kind == "u":
        return by_zero.choose(0, a.emit("udiv", by_zero.choose(1, b)))
    by_minus_one = b.compare("==", -1)
    quotient = a.emit("sdiv", (by_zero | by_minus_one).choose(1, b))
    return by_zero.choose(0, by_minus_one.choose(-a, quotient))


def _fmod(a: Lanes, b: Lanes) -> Lanes:
    if a.is_float:
        return _from_library("fmod")(a, b)
    return b.compare("==", 0).choose(0, a - _integer_division(a, b) * b)


def _power(a: Lanes, b: Lanes) -> Lanes:
    if a.is_float:
        return _from_library("pow")(a, b)
    builder = a.builder
    exponent = (b < 0).choose(b & 1, b)
    state = [cgutils.alloca_once_value(builder, x.value) for x in (a.lift(1), a, exponent)]
    with rolled_loop(builder, WORD(8 * a.dtype.itemsize)):
        total, square, left = (a.like(builder.load(slot)) for slot in state)
        total = (left & 1).compare("!=", 0).choose(total * square, total)
        for slot, x in zip(state, (total, square * square, left >> 1), strict=True):
            builder.store(x.value, slot)
    return ((b < 0) & abs(a).compare("!=", 1)).choose(0, a.like(builder.load(state[0])))


def _bounded(x: Lanes, bound: Lanes, relation: str) -> Lanes:
    return bound.compare(relation, x).choose(bound, x)  # This keeps a NaN in `x`.


def _extreme(a: Lanes, b: Lanes, relation: str) -> Lanes:
    chosen = _bounded(a, b, relation)
    if not a.is_float:
        return chosen
    bits = INT32 if a.dtype == FLOAT32 else INT64
    # All ones are a NaN. Unlike a choice, this leaves one instruction where `b` is a bound.
    return (chosen.bits_as(bits) | b.compare("!=", b).convert("sext", bits)).bits_as(a.dtype)


def _fits(shift: Lanes) -> Lanes:
    return shift.compare(">=", 0) & (shift < 8 * shift.dtype.itemsize)


_exp = _from_library("exp", transcendental.exp)
_LIBRARY = ("cbrt", "expm1", "log1p", "lgamma", "sin", "cos", "tan", "asin", "acos", "atan")
_HYPERBOLIC = ("sinh", "cosh", "asinh", "acosh", "atanh")
_INSTRUCTIONS = ("floor", "ceil", "trunc", "rint", "sqrt")
_RELATIONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}

OPERATIONS: dict[str, Operation] = {
    **{name: _from_library(name) for name in _LIBRARY + _HYPERBOLIC},
    **{name: operator.methodcaller("intrinsic", name) for name in _INSTRUCTIONS},
    **{name: lambda a, b, r=relation: a.compare(r, b) for name, relation in _RELATIONS.items()},
    **{f"to_{dtype.name}": functools.partial(cast, dtype=dtype) for dtype in DTYPES},
    **{f"clamp_to_{dtype.name}": functools.partial(clamp, dtype=dtype) for dtype in (INT8, UINT8)},
    **{
        f"{byte}_steps_in_{dtype}": functools.partial(steps, byte=byte, dtype=dtype)
        for byte in (INT8, UINT8)
        for dtype in (FLOAT32, INT16)
    },
    "whole_to_int32": lambda x: x.convert("fptosi", INT32),
    "exp": _exp,
    "log": _from_library("log", transcendental.log),
    "tanh": _from_library("tanh", transcendental.tanh),
    "erf": _from_library("erf", transcendental.erf),
    "sigmoid": lambda x: 1 / (_exp(-x) + 1),
    "negative": operator.neg,
    "absolute": operator.abs,
    "sign": lambda x: (x > 0).choose(1, (x < 0).choose(-1, x)),
    "relu": lambda x: (x < 0).choose(0, x),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: a / b if a.is_float else _integer_division(a, b),
    "fmod": _fmod,
    "power": _power,
    "maximum": lambda a, b: _extreme(a, b, ">"),
    "minimum": lambda a, b: _extreme(a, b, "<"),
    "at_least": lambda x, bound: _bounded(x, bound, ">"),
    "at_most": lambda x, bound: _bounded(x, bound, "<"),
    "invert": lambda x: x ^ -1,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "shift_left": lambda a, b: _fits(b).choose(a << b, 0),
    "shift_right": lambda a, b: _fits(b).choose(a >> b, (a < 0).choose(a.lift(-1), 0)),
    "where": Lanes.choose,
}
