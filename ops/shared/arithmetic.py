"""Remainders, powers, products and conversions that differ from the primitives' own."""

import functools
import itertools
import math

import numpy as np

from symbind.graph import DType
from symbind.graph.types import FLOAT16, FLOAT64, INT64
from symbind.ops import primitives as P
from symbind.ops.primitives import Operand, Tensor


def ratio(a: float, b: float, dtype: DType = FLOAT64) -> Tensor:
    """`a / b` as Python rounds it, for numbers that may be symbolic."""
    return (P.constant(a, FLOAT64) / b).astype(dtype)


def fits_float16(number: float) -> bool:
    """A count or an epsilon may be outside float16's range, although a result is not."""
    limits = np.finfo(FLOAT16)
    return number == 0 or float(limits.smallest_normal) <= abs(number) <= float(limits.max)


def doublings(limit: int) -> list[int]:
    """The powers of two below `limit`. Extents between the same two of them share a plan."""
    return list(itertools.takewhile(lambda n: n < limit, (2**bit for bit in itertools.count())))


def floor_mod(a: Tensor, b: Operand) -> Tensor:
    """The remainder that has the sign of `b`, as Python's has."""
    divisor = b if isinstance(b, Tensor) else P.constant(b, a.dtype)
    rest = P.fmod(a, divisor)
    return P.where(P.not_equal(rest, 0) & ((rest < 0) ^ (divisor < 0)), rest + divisor, rest)


def guard_zero(x: Tensor) -> Tensor:
    """`x`, for a function whose slope at 0 is zero or infinite.

    There the chain rule may multiply one by the other, as in `sqrt(sum(x ** 2))`. That gives 0.
    """
    if x.dtype.kind != "f":
        return x
    return P.custom_gradient(x, [x], lambda g: [P.where(P.equal(x, 0) & P.is_nan(g), 0, g)])


def whole_power(x: Tensor, exponent: int) -> Tensor:
    """`x ** exponent` by multiplication, for a small positive exponent."""
    return functools.reduce(P.multiply, [guard_zero(x)] * exponent)


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a * b`, which models also write for a square."""
    return whole_power(a, 2) if a is b else a * b


def weighted(x: Tensor, weights: Tensor) -> Tensor:
    """`x * weights`, where a weight of 0 leaves out even a NaN or an infinity."""
    shape = P.broadcast_shapes(x.shape, weights.shape)
    is_unread = P.equal(weights, 0)
    x, weights = P.broadcast_to(x, shape), P.broadcast_to(weights, shape)

    def gradient(grad: Tensor) -> list[Tensor]:
        counts = ~is_unread | (abs(x) < math.inf)  # A weight may grow from 0.
        return [P.where(is_unread, 0, grad * weights), P.where(counts, grad * x, 0)]

    return P.custom_gradient(P.where(is_unread, 0, x * weights), [x, weights], gradient)


def root(x: Tensor, degree: int) -> Tensor:
    """The last step of a p-norm. At 0, where it has no derivative, no gradient passes."""
    if degree == 1:
        return x
    y = P.sqrt(x) if degree == 2 else P.cbrt(x) if degree == 3 else x ** (1 / degree)

    def gradient(grad: Tensor) -> list[Tensor]:
        slope = degree * (y if degree == 2 else y ** (degree - 1))
        return [P.where(P.equal(y, 0), 0, grad / slope)]

    return P.custom_gradient(y, [x], gradient)


def as_integers(x: Tensor, for_nan: int) -> Tensor:
    """Indices or classes as int64. A plain cast would take NaN for 0."""
    whole = x.astype(INT64)
    return P.where(P.is_nan(x), for_nan, whole) if x.dtype.kind == "f" else whole


def saturate(x: Tensor, dtype: DType) -> Tensor:
    """`x` as `dtype`. What an integer type cannot hold becomes its nearest limit."""
    if dtype.kind in "iu":
        x = P.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return x.astype(dtype)
