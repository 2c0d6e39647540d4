"""Remainders, means and conversions that differ from the primitives' own."""

import numpy as np

from symbind.graph import DType
from symbind.ops import primitives as P
from symbind.ops.primitives import Operand, Tensor


def floor_mod(a: Tensor, b: Operand) -> Tensor:
    """The remainder that has the sign of `b`, as Python's has."""
    divisor = b if isinstance(b, Tensor) else P.constant(b, a.dtype)
    rest = P.fmod(a, divisor)
    return P.where(P.not_equal(rest, 0) & ((rest < 0) ^ (divisor < 0)), rest + divisor, rest)


def saturate(x: Tensor, dtype: DType) -> Tensor:
    """`x` as `dtype`. What an integer type cannot hold becomes its nearest limit."""
    if dtype.kind in "iu":
        x = P.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return x.astype(dtype)
