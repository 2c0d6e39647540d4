"""Remainders, roots and conversions that differ from the primitives' own."""

import numpy as np

from symbind.graph import DType
from symbind.ops import primitives as P
from symbind.ops.primitives import Operand, Tensor


def floor_mod(a: Tensor, b: Operand) -> Tensor:
    """The remainder that has the sign of `b`, as Python's has."""
    divisor = b if isinstance(b, Tensor) else P.constant(b, a.dtype)
    rest = P.fmod(a, divisor)
    return P.where(P.not_equal(rest, 0) & ((rest < 0) ^ (divisor < 0)), rest + divisor, rest)


def root(x: Tensor, degree: int) -> Tensor:
    """The last step of a p-norm. At 0, where it has no derivative, no gradient passes."""
    if degree == 1:
        return x
    y = P.sqrt(x) if degree == 2 else P.cbrt(x) if degree == 3 else x ** (1 / degree)

    def gradient(grad: Tensor) -> list[Tensor]:
        slope = degree * (y if degree == 2 else y ** (degree - 1))
        return [P.where(P.equal(y, 0), 0, grad / slope)]

    return P.custom_gradient(y, [x], gradient)


def saturate(x: Tensor, dtype: DType) -> Tensor:
    """`x` as `dtype`. What an integer type cannot hold becomes its nearest limit."""
    if dtype.kind in "iu":
        x = P.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return x.astype(dtype)
