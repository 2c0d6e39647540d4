"""Resizing along one axis at a time, whatever framework says where the samples lie."""

from typing import TypeVar

from symbind.graph.extents import maximum
from symbind.graph.types import FLOAT64, INT64, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor
from symbind.ops.shared.arithmetic import ratio, weighted
from symbind.ops.shared.axes import with_rank

Distance = TypeVar("Distance", Tensor, Array)

# The parameter of Keys's kernel in OpenCV and PyTorch.
USUAL_CUBIC = -0.75


def cubic_near(distance: Distance, a: float = USUAL_CUBIC) -> Distance:
    """Keys's cubic convolution kernel, for distances up to 1."""
    weight: Distance = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return weight


def cubic_far(distance: Distance, a: float = USUAL_CUBIC) -> Distance:
    """The same kernel, for distances from 1 to 2."""
    weight: Distance = a * (((distance - 5) * distance + 8) * distance - 4)
    return weight


def sample_positions(extent: int, count: int, align_corners: bool) -> Tensor:
    """Where `count` even samples lie on an axis: from end to end, or at the centres of parts."""
    steps = P.iota(count, FLOAT64)
    if align_corners:
        return steps * ratio(extent - 1, maximum(count - 1, 1))
    return (steps + 0.5) * ratio(extent, maximum(count, 1)) - 0.5


def interpolate(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    """The values at fractional `positions` along `axis`, linearly. Outside it, the edge's."""
    axis = P.axis_index(axis, x.ndim)
    positions = P.clip(positions, 0, x.shape[axis] - 1)
    below = P.floor(positions)
    share = with_rank((positions - below).astype(x.dtype), x.ndim - axis)
    index = below.astype(INT64)
    return P.take(x, index, axis) * (1 - share) + weighted(P.take(x, index + 1, axis), share)


def average_bins(x: Tensor, axis: int, count: int) -> Tensor:
    """The means of `count` equal parts of `axis`, each widened to whole elements."""
    axis = P.axis_index(axis, x.ndim)
    if count == 1:
        return P.mean(x, axis, keepdims=True)
    extent = x.shape[axis]
    bins = P.iota(count).reshape(count, 1)
    start, stop = bins * extent / count, ((bins + 1) * extent + (count - 1)) / count
    indices = start + P.iota(extent // count + 2)  # No bin is wider.
    inside = with_rank(indices < stop, x.ndim + 1 - axis)
    total = P.reduce_sum(P.where(inside, P.take(x, indices, axis), 0), axis + 1)
    return total / with_rank((stop - start).reshape(count).astype(x.dtype), x.ndim - axis)
