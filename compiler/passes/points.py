"""Filters at the points of Winograd's method, and what it costs to have them there."""

import functools
import math
from collections.abc import Collection

import numpy as np

from symbind.graph.types import Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor

CYCLES_PER_WEIGHT = 0.9  # to bring one from memory, or to transform it
_MOST_SMALL_FILTERS = 128 * 128  # Transforming these for each run costs little.
# Large filters that change between runs repay their transform from so many pixels for each lane.
_LEAST_PIXELS_PER_LANE = 96


@functools.cache
def evaluation(pairs: tuple[float, ...], taps: int) -> Array:
    """Takes a row of taps to its values at the points, with the divisors of interpolation."""
    points = [0.0, *(sign * point for point in pairs for sign in (1, -1))]
    divisors = [[math.prod(p - other for other in points if other != p)] for p in points]
    return np.vstack([np.vander(points, taps, increasing=True) / divisors, np.eye(taps)[-1]])


def repays_transform(filters: Tensor, pixels: int, lanes: int, steady: Collection[str]) -> bool:
    if math.prod(filters.shape[-2:]) <= _MOST_SMALL_FILTERS:
        return True
    arrays = {x.attrs["name"] for x in P.nodes_of([filters]) if x.primitive is P.PLACEHOLDER}
    return arrays <= {*steady} or pixels >= _LEAST_PIXELS_PER_LANE * lanes
