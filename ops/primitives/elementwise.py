"""Elementwise primitives, each with its NumPy reference and its derivative.

Every one is defined for every value: integers wrap, and an integer divided by zero is zero.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symbind.base import MXNetError
from symbind.graph import DType, Shape, TensorType
from symbind.graph.extents import is_symbolic
from symbind.graph.types import BOOL, FLOAT16, FLOAT32, Array, as_dtype
from symbind.ops.primitives.sources import convert
from symbind.ops.primitives.tensor import Operand, Primitive, Tensor, common_dtype
from symbind.ops.primitives.views import broadcast_shapes, broadcast_to, full

FLOATS, NUMBERS, INTEGERS, BITS, ANY = "f", "fiu", "iu", "iub", "fiub"


def _shape_of(x: Operand) -> Shape:
    return x.shape if isinstance(x, Tensor) else () if is_symbolic(x) else np.shape(x)


def _broadcast(operands: Sequence[Operand], dtype: DType) -> list[Tensor]:
    """Tensors of one shape, in which numbers have become constants of `dtype`."""
    shape = broadcast_shapes(*[_shape_of(x) for x in operands])
    return [
        broadcast_to(x, shape) if isinstance(x, Tensor) else full(shape, x, dtype) for x in operands
    ]


class Elementwise:
    """Applies a primitive to tensors and Python numbers, which take the tensors' element type."""

    def __init__(
        self,
        name: str,
        kinds: str,
        reference: Callable[..., Any],
        gradient: Callable[..., Sequence[Tensor | None]] | None = None,
        result: DType | None = None,
    ) -> None:
        self.primitive = Primitive(name, reference, gradient, elementwise=True)
        self.kinds = kinds
        self._result = result

    def __call__(self, *operands: Operand) -> Tensor:
        dtype = common_dtype(operands)
        if dtype.kind not in self.kinds:
            raise MXNetError(f"{self.primitive.name} is not defined for {dtype.name}")
        inputs = _broadcast(operands, dtype)
        if self._result is None:
            return self.primitive(inputs, inputs[0].type)
        return self.primitive(inputs, TensorType(inputs[0].shape, self._result))


def _smooth(
    name: str, reference: Callable[..., Any], derivative: Callable[[Tensor, Tensor], Operand]
) -> Elementwise:
    """A function of one float, whose derivative is given in terms of x and y = f(x)."""
    return Elementwise(name, FLOATS, reference, lambda grad, y, x: (grad * derivative(x, y),))


def _log_gradient(grad: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor]:
    """At 0, a gradient of 0 meets an infinite slope. That gives 0."""
    product = grad * (1 / x)
    return (where(equal(x, 0) & is_nan(product), 0, product),)


def _from_math(function: Callable[[float], float]) -> Callable[[Array], Array]:
    """An array version of a function that NumPy lacks. Poles and overflows give infinity."""

    def total(x: float) -> float:
        try:
            return function(x)
        except (OverflowError, ValueError):
            return math.inf

    return lambda x: np.fromiter(map(total, x.ravel().tolist()), float, x.size).reshape(x.shape)


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where((b >= 0) | (np.abs(a) == 1), np.power(a, np.where(b < 0, b & 1, b)), 0)


def _power_gradient(grad: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    by_base = where(equal(b, 0), 0, b * power(a, b - 1))
    return grad * by_base, grad * where(equal(y, 0), 0, y * log(a))


def _route(grad: Tensor, to_first: Tensor) -> tuple[Tensor, Tensor]:
    return where(to_first, grad, 0), where(to_first, 0, grad)


def digamma(x: Tensor) -> Tensor:
    """The derivative of `lgamma`: reflected to x > 0, shifted past 10, then Stirling's series."""
    z = where(x < 0.5, 1 - x, x)
    shift = sum((1 / (z + step) for step in range(1, 10)), 1 / z)
    r = 1 / (z + 10)
    s = r * r
    series = s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132)))))
    positive = log(z + 10) - 0.5 * r - series - shift
    return where(x < 0.5, positive - math.pi / tan(math.pi * (x - rint(x))), positive)


negative = Elementwise("negative", NUMBERS, np.negative, lambda g, y, x: (-g,))
absolute = Elementwise("absolute", NUMBERS, np.abs, lambda g, y, x: (g * sign(x),))
sign: Elementwise = Elementwise("sign", NUMBERS, np.sign)
relu = Elementwise(
    "relu", NUMBERS, lambda x: np.maximum(x, 0), lambda g, y, x: (where(y > 0, g, 0),)
)
floor = Elementwise("floor", FLOATS, np.floor)
ceil = Elementwise("ceil", FLOATS, np.ceil)
trunc = Elementwise("trunc", FLOATS, np.trunc)
rint = Elementwise("rint", FLOATS, np.rint)  # Halves go to the even neighbour.

sqrt = _smooth("sqrt", np.sqrt, lambda x, y: 0.5 / y)
cbrt = _smooth("cbrt", np.cbrt, lambda x, y: 1 / (3 * y * y))
exp = _smooth("exp", np.exp, lambda x, y: y)
expm1 = _smooth("expm1", np.expm1, lambda x, y: exp(x))
log = Elementwise("log", FLOATS, np.log, _log_gradient)
log1p = _smooth("log1p", np.log1p, lambda x, y: 1 / (1 + x))
sigmoid = _smooth("sigmoid", lambda x: 1 / (1 + np.exp(-widen_array(x))), lambda x, y: y * (1 - y))
sin = _smooth("sin", np.sin, lambda x, y: cos(x))
cos: Elementwise = _smooth("cos", np.cos, lambda x, y: -sin(x))
tan = _smooth("tan", np.tan, lambda x, y: 1 + y * y)
asin = _smooth("asin", np.arcsin, lambda x, y: 1 / sqrt(1 - x * x))
acos = _smooth("acos", np.arccos, lambda x, y: -1 / sqrt(1 - x * x))
atan = _smooth("atan", np.arctan, lambda x, y: 1 / (1 + x * x))
sinh = _smooth("sinh", np.sinh, lambda x, y: cosh(x))
cosh: Elementwise = _smooth("cosh", np.cosh, lambda x, y: sinh(x))
tanh = _smooth("tanh", np.tanh, lambda x, y: 1 - y * y)
asinh = _smooth("asinh", np.arcsinh, lambda x, y: 1 / sqrt(x * x + 1))
acosh = _smooth("acosh", np.arccosh, lambda x, y: 1 / sqrt(x * x - 1))
atanh = _smooth("atanh", np.arctanh, lambda x, y: 1 / (1 - x * x))
erf = _smooth("erf", _from_math(math.erf), lambda x, y: 2 / math.sqrt(math.pi) * exp(-(x * x)))
lgamma = _smooth("lgamma", _from_math(math.lgamma), lambda x, y: digamma(x))

add = Elementwise("add", NUMBERS, np.add, lambda g, y, a, b: (g, g))
subtract = Elementwise("subtract", NUMBERS, np.subtract, lambda g, y, a, b: (g, -g))
multiply = Elementwise("multiply", NUMBERS, np.multiply, lambda g, y, a, b: (g * b, g * a))
# Integer division rounds toward zero, and `fmod` has the sign of the dividend, as in C.
divide = Elementwise("divide", NUMBERS, _divide, lambda g, y, a, b: (g / b, -(g * y) / b))
fmod = Elementwise("fmod", NUMBERS, np.fmod, lambda g, y, a, b: (g, -g * rint((a - y) / b)))
power = Elementwise("power", NUMBERS, _power, _power_gradient)
# Both keep a NaN. At a tie, the first operand gets the gradient.
maximum = Elementwise("maximum", ANY, np.maximum, lambda g, y, a, b: _route(g, a >= b))
minimum = Elementwise("minimum", ANY, np.minimum, lambda g, y, a, b: _route(g, a <= b))

equal = Elementwise("equal", ANY, np.equal, result=BOOL)
not_equal = Elementwise("not_equal", ANY, np.not_equal, result=BOOL)
less = Elementwise("less", ANY, np.less, result=BOOL)
less_equal = Elementwise("less_equal", ANY, np.less_equal, result=BOOL)

invert = Elementwise("invert", BITS, np.invert)
bitwise_and = Elementwise("bitwise_and", BITS, np.bitwise_and)
bitwise_or = Elementwise("bitwise_or", BITS, np.bitwise_or)
bitwise_xor = Elementwise("bitwise_xor", BITS, np.bitwise_xor)
shift_left = Elementwise("shift_left", INTEGERS, np.left_shift)
shift_right = Elementwise("shift_right", INTEGERS, np.right_shift)

WHERE = Primitive(
    "where", np.where, lambda g, y, chosen, a, b: (None, *_route(g, chosen)), elementwise=True
)
CAST = Primitive("cast", convert, lambda g, y, x, dtype: (cast(g, x.dtype),), elementwise=True)


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    """Choose by a bool tensor. At least one of the choices must be a tensor."""
    if condition.dtype != BOOL:
        raise MXNetError(f"a condition must be bool, not {condition.dtype.name}")
    inputs = _broadcast([condition, if_true, if_false], common_dtype([if_true, if_false]))
    return WHERE(inputs, inputs[1].type)


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    dtype = as_dtype(dtype)
    return x if dtype == x.dtype else CAST((x,), TensorType(x.shape, dtype), dtype=dtype)


def widen(x: Tensor) -> Tensor:
    """`x` as float32 if it is float16, which is too coarse for sums and small constants."""
    return cast(x, FLOAT32) if x.dtype == FLOAT16 else x


def widen_array(x: Array) -> Array:
    return x.astype(FLOAT32) if x.dtype == FLOAT16 else x


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


def is_nan(x: Tensor) -> Tensor:
    return not_equal(x, x)
