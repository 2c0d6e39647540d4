"""Random numbers as a hash of a seed and a position.

They are ordinary elementwise arithmetic, so they fuse, can be recomputed in place of being kept,
and are the same on every target, engine and number of threads.
"""

import math

from numpy.typing import DTypeLike

from symbind.graph import Shape, TensorType
from symbind.graph.types import FLOAT16, FLOAT32, FLOAT64, UINT32, as_dtype
from symbind.ops.primitives import elementwise as E
from symbind.ops.primitives.sources import iota
from symbind.ops.primitives.tensor import Tensor
from symbind.ops.primitives.views import broadcast_to, with_extent

SEED_TYPE = TensorType((2,), UINT32)
_GOLDEN_RATIO = 0x9E3779B9


def _mix(x: Tensor) -> Tensor:
    """A bijection of 32 bits in which each input bit flips half of the output bits.

    The multipliers are those of Chris Wellons's public-domain `lowbias32`.
    """
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


class Random:
    """Draws from one seed. Each call gives numbers that are independent of all others."""

    def __init__(self, seed: Tensor) -> None:
        self._seed = seed
        self._draws = 0

    def bits(self, shape: Shape) -> Tensor:
        """Uniform uint32 values."""
        self._draws += 1
        keys = _mix(self._seed + self._draws * _GOLDEN_RATIO % 2**32)
        position = keys[0]
        for axis, extent in enumerate(shape):
            steps = iota(extent, UINT32) * (math.prod(shape[axis + 1 :]) % 2**32)
            position += steps.reshape(*with_extent((1,) * len(shape), axis, extent))
        return _mix(_mix(broadcast_to(position, shape)) ^ keys[1])

    def at_step(self, number: Tensor) -> "Random":
        """Draws for one step of a loop, which are independent of those of the other steps."""
        return Random(_mix(self.bits((2,)) + number.astype(UINT32) * _GOLDEN_RATIO))

    def uniform(self, shape: Shape, dtype: DTypeLike = FLOAT32) -> Tensor:
        """Floats from 0 up to, but never, 1."""
        dtype = as_dtype(dtype)
        if dtype == FLOAT64:
            high, low = (self.bits(shape) >> 5).astype(dtype), (self.bits(shape) >> 6).astype(dtype)
            return (high * 2.0**26 + low) * 2.0**-53
        digits = 11 if dtype == FLOAT16 else 24
        return ((self.bits(shape) >> 32 - digits).astype(FLOAT32) * 2.0**-digits).astype(dtype)

    def normal(self, shape: Shape, dtype: DTypeLike = FLOAT32) -> Tensor:
        """Floats of mean 0 and variance 1, by the Box-Muller transform."""
        wide = FLOAT64 if as_dtype(dtype) == FLOAT64 else FLOAT32
        radius = E.sqrt(-2 * E.log(1 - self.uniform(shape, wide)))
        return (radius * E.cos(2 * math.pi * self.uniform(shape, wide))).astype(dtype)
