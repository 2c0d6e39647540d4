"""Functions of two elements. Each comes elementwise, with broadcasting, and with a scalar."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType, Shape
from symbind.graph.types import BOOL, FLOAT64, INT64
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType, operator
from symbind.ops.mxnet.habits import in_floats, is_true, with_sparse
from symbind.ops.primitives import Tensor
from symbind.ops.shared.arithmetic import (
    fits_float16,
    floor_mod,
    guard_zero,
    product,
    root,
    whole_power,
)
from symbind.ops.shared.axes import with_rank

Function = Callable[[Tensor, Tensor], Tensor]
ScalarFunction = Callable[[Tensor, float], Tensor]
Names = tuple[Sequence[str], Sequence[str], Sequence[str]]  # elementwise, broadcasting, scalar


def _check_same_shape(*tensors: Tensor) -> None:
    if any(x.shape != tensors[0].shape for x in tensors):
        shapes = dict.fromkeys(x.shape for x in tensors)
        raise MXNetError(f"expected inputs of one shape, not {' and '.join(map(str, shapes))}")


def _of_tensors(names: Sequence[str], function: Function, doc: str, same_shape: bool) -> None:
    def body(lhs: Tensor, rhs: Tensor) -> Tensor:
        if same_shape:
            _check_same_shape(lhs, rhs)
        dtype = P.common_dtype([lhs, rhs])
        return function(lhs, rhs).astype(dtype)

    body.__doc__ = doc
    operator(*names, same_shape=same_shape)(body)


def _promotion(is_int: bool, data: DType | None = None) -> dict[str, DType]:
    """The type of the result with a scalar, where it is not the input's own."""
    if data is not None and data.kind != "f" and not is_int:
        return {"output": FLOAT64}
    return {"output": INT64} if data is not None and data == BOOL else {}


def _of_scalar(names: Sequence[str], function: ScalarFunction, doc: str) -> None:
    def body(data: Tensor, *, scalar: float = 1.0, is_int: bool = True) -> Tensor:
        dtype = _promotion(is_int, data.dtype).get("output", data.dtype)
        return function(data.astype(dtype), scalar).astype(dtype)

    body.__doc__ = doc
    operator(*names, same_shape=True, dtypes=_promotion)(body)


def _wide_enough(x: Tensor, scalar: float) -> Tensor:
    return x if fits_float16(scalar) else P.widen(x)


def _define(
    formula: str,
    function: Function,
    names: Names,
    reflected: Sequence[str] = (),
    with_scalar: ScalarFunction | None = None,
) -> None:
    """Define each form of `function` under its names. The scalar takes the tensor's type."""

    def on_right(x: Tensor, value: float) -> Tensor:
        x = _wide_enough(x, value)
        return function(x, P.constant(value, x.dtype))

    def on_left(x: Tensor, value: float) -> Tensor:
        x = _wide_enough(x, value)
        return function(P.constant(value, x.dtype), x)

    elementwise, broadcasting, scalar = names
    of_tensors = formula.format("lhs", "rhs")
    _of_tensors(elementwise, function, f"{of_tensors}, for inputs of one shape.", same_shape=True)
    _of_tensors(broadcasting, function, f"{of_tensors}, with broadcasting.", same_shape=False)
    _of_scalar(scalar, with_scalar or on_right, f"{formula.format('data', 'scalar')}.")
    if reflected:
        _of_scalar(reflected, on_left, f"{formula.format('scalar', 'data')}.")


def _spellings(stem: str) -> Names:
    """The regular names: `not_equal` was once `_Not_Equal`, and `_NotEqualScalar`."""
    old = stem.title()
    scalar = (f"_{stem}_scalar", f"_{old.replace('_', '')}Scalar")
    return (f"_{stem}", f"_{old}"), (f"broadcast_{stem}",), scalar


def _define_test(stem: str, condition: str, test: Function) -> None:
    def with_scalar(x: Tensor, value: float) -> Tensor:
        if x.dtype.kind != "f":
            limits = np.iinfo(x.dtype)
            if not (limits.min <= value <= limits.max and value == int(value)):
                x = x.astype(FLOAT64)  # Converting the scalar would change the answer.
        return test(x, P.constant(value, x.dtype))

    _define(f"1 where {condition}, else 0", test, _spellings(stem), with_scalar=with_scalar)


def _modulo(a: Tensor, b: Tensor) -> Tensor:
    """The remainder with the sign of `b`, or 0 where `b` is 0."""
    return P.where(is_true(b), floor_mod(a, b), 0)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    def scaled(x: Tensor) -> Tensor:
        y = b.astype(x.dtype)
        larger = P.stop_gradient(P.maximum(abs(x), abs(y)))
        unit = P.where((larger > 0) & (larger < math.inf), larger, 1)
        x, y = x / unit, y / unit
        return root(x * x + y * y, 2) * unit

    return in_floats(scaled, a)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    return guard_zero(base) ** exponent


def _scalar_power(x: Tensor, exponent: float) -> Tensor:
    if exponent in (1, 2, 3):
        return whole_power(x, int(exponent))
    x = guard_zero(x)
    return P.sqrt(x) if exponent == 0.5 and x.dtype.kind == "f" else x**exponent


_define(
    "`{} + {}`",
    P.add,
    (
        (*with_sparse("elemwise_add"), "_add", "_plus", "_Plus"),
        with_sparse("broadcast_add", "broadcast_plus"),
        ("_plus_scalar", "_PlusScalar"),
    ),
)
_define(
    "`{} - {}`",
    P.subtract,
    (
        (*with_sparse("elemwise_sub"), "_sub", "_minus", "_Minus"),
        with_sparse("broadcast_sub", "broadcast_minus"),
        ("_minus_scalar", "_MinusScalar"),
    ),
    ("_rminus_scalar", "_RMinusScalar"),
)
_define(
    "`{} * {}`",
    product,
    (
        (*with_sparse("elemwise_mul"), "_mul", "_Mul"),
        with_sparse("broadcast_mul"),
        ("_mul_scalar", "_MulScalar"),
    ),
)
_define(
    "`{} / {}`",
    P.divide,
    (
        (*with_sparse("elemwise_div"), "_div", "_Div"),
        with_sparse("broadcast_div"),
        ("_div_scalar", "_DivScalar"),
    ),
    ("_rdiv_scalar", "_RDivScalar"),
)
_define("`{} % {}`", _modulo, _spellings("mod"), ("_rmod_scalar", "_RModScalar"))
_define(
    "`{} ** {}`", _power, _spellings("power"), ("_rpower_scalar", "_RPowerScalar"), _scalar_power
)
_define("The larger of `{}` and `{}`", P.maximum, _spellings("maximum"))
_define("The smaller of `{}` and `{}`", P.minimum, _spellings("minimum"))
_define("`sqrt({}**2 + {}**2)`", _hypot, _spellings("hypot"))
_of_tensors(["_grad_add"], P.add, "`lhs + rhs`, as a sum of two gradients.", same_shape=True)

_define_test("equal", "`{} == {}`", P.equal)
_define_test("not_equal", "`{} != {}`", P.not_equal)
_define_test("greater", "`{} > {}`", lambda a, b: a > b)
_define_test("greater_equal", "`{} >= {}`", lambda a, b: a >= b)
_define_test("lesser", "`{} < {}`", P.less)
_define_test("lesser_equal", "`{} <= {}`", P.less_equal)
_define_test("logical_and", "`{}` and `{}` are nonzero", lambda a, b: is_true(a) & is_true(b))
_define_test("logical_or", "`{}` or `{}` is nonzero", lambda a, b: is_true(a) | is_true(b))
_define_test("logical_xor", "just one of `{}` and `{}` is 0", lambda a, b: is_true(a) ^ is_true(b))


@operator(*with_sparse("add_n", "ElementWiseSum"), same_shape=True, count="num_args")
def add_n(*args: Tensor) -> Tensor:
    """The sum of inputs of one shape."""
    if not args:
        raise MXNetError("expected one or more inputs")
    _check_same_shape(*args)
    dtype = P.common_dtype(args)
    return functools.reduce(P.add, map(P.widen, args)).astype(dtype)


def _choice_shapes(
    x: Shape | None = None, y: Shape | None = None, output: Shape | None = None
) -> dict[str, Shape | None]:
    shapes = {"x": y or output, "y": output or x, "output": x or y}
    return {name: shape for name, shape in shapes.items() if shape is not None}


@operator(*with_sparse("where"), shapes=_choice_shapes)
def where(condition: AnyType, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `condition` is nonzero, else `y`. A condition of fewer axes chooses whole rows."""
    _check_same_shape(x, y)
    if condition.shape != x.shape[: condition.ndim]:
        raise MXNetError(f"the condition must have the shape {x.shape}, or its first extents")
    return P.where(with_rank(is_true(condition), x.ndim), x, y)
