"""Chooses the convolutions that take Winograd's way, and moves their filters to its points.

With s points, a tile of t results of a kernel of k taps takes s = t + k - 1 multiplications along
each axis, in place of t * k.
"""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes.contractions import narrow_source
from symbind.compiler.passes.lines import along_lines
from symbind.compiler.passes.points import CYCLES_PER_WEIGHT, evaluation, repays_transform
from symbind.graph import Shape, TensorType
from symbind.graph.extents import maximum, minimum, typical
from symbind.graph.types import FLOAT32, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor, Window

# For 4 and for 6 points: those besides 0 and infinity, which come in pairs of opposite sign.
# 5/8 and 3/2 round far better than the usual 1 and 2.
POINT_PAIRS = {4: (1.0,), 6: (0.625, 1.5)}

_LEAST_CHANNELS = 16  # Also the most lanes: the transforms take whole vectors of channels.
_MOST_CACHED_FILTERS = 48 * 48  # At any points they stay in the cache, so the most suit any image.
_TRANSFORM_OVERHEAD = 1.3
_MOST_SHARES = 8
_SKEW = 16  # A cache line more in each row, or the points of a gradient would share a few sets.


def _convolution_reference(x: Array, filters: Array, window: Window, span: int) -> Any:
    taps = filters[span * span :]
    return P.CONVOLUTION.reference(x, taps.reshape(*window.kernel, *taps.shape[1:]), window, 1)


def _correlation_reference(x: Array, grad: Array, window: Window, span: int, shape: Shape) -> Array:
    """One of the many sets of sums that stand for this gradient."""
    taps = P.FILTER_GRADIENT.reference(x, grad, window, 1).reshape(window.taps, shape[1], -1)
    sums = np.zeros(shape)
    sums[0, :, : window.taps, : grad.shape[-1]] = taps.transpose(1, 0, 2)
    return sums


# A convolution by filters of shape (points and then taps, channels, outputs). The taps serve the
# results that an outlier spoils.
TILED_CONVOLUTION = Primitive("tiled_convolution", _convolution_reference)
# The gradient for the taps, as (shares to be added up, channels, taps and more, outputs and more).
TILED_CORRELATION = Primitive("tiled_correlation", _correlation_reference)


def winograd_pass(lanes: int) -> Callable[[Computation], Computation]:
    def use_winograd(computation: Computation) -> Computation:
        """Compute 3x3, 5x5 and one-dimensional convolutions in tiles where that is quicker."""
        steady = computation.steady_arrays()

        def restate(node: Node) -> Tensor | None:
            tiled = _tiled(node, lanes, steady)
            is_left = tiled is None and node.primitive is P.CONVOLUTION
            return along_lines(node, lanes, steady) if is_left else tiled

        return computation.rewrite(restate, only=(P.CONVOLUTION, P.FILTER_GRADIENT))

    return use_winograd


def _tiled(node: Node, lanes: int, steady: Collection[str]) -> Tensor | None:
    if node.attrs["groups"] != 1:
        return None
    (x, other), (y,), window = node.inputs, node.outputs, node.attrs["window"]
    filters, results = (other, y) if node.primitive is P.CONVOLUTION else (y, other)
    if window.kernel not in ((3, 3), (5, 5)) or (*window.stride, *window.dilation) != (1,) * 4:
        return None
    if x.dtype != FLOAT32 or min(filters.shape[2:]) < _LEAST_CHANNELS or not x.size:
        return None
    if narrow_source(filters):  # At the points, they would take eight times the memory.
        return None
    taps, weights = window.kernel[0], math.prod(filters.shape[2:])
    span = max(POINT_PAIRS)
    usual = tuple(map(typical, results.shape))
    if weights > _MOST_CACHED_FILTERS or filters is y or math.prod(usual[1:3]) <= 2:
        _, span = min(_costs(usual, taps, lanes))
    if span == taps:
        return None
    if filters is other:
        if not repays_transform(filters, math.prod(y.shape[:3]), lanes, steady):
            return None
        line = evaluation(POINT_PAIRS[span], taps)
        by_channel = filters.reshape(window.taps, *filters.shape[2:]).transpose(1, 0, 2)
        at_points = P.constant(np.kron(line, line)[None], FLOAT32) @ by_channel
        both = P.concatenate([at_points, by_channel], 1).transpose(1, 0, 2)
        return TILED_CONVOLUTION((x, both), y.type, window=window, span=span)

    channels, outputs = filters.shape[2:]
    tiles = _tile_count(results.shape, span - taps + 1)
    shares = minimum(maximum(tiles // (4 * max(channels, outputs)), 1), _MOST_SHARES)
    skew = _SKEW if outputs % (4 * _SKEW) == 0 else 0
    shape = (shares, channels, span * span, outputs + -outputs % lanes + skew)
    sums = TILED_CORRELATION(
        (x, other), TensorType(shape, FLOAT32), window=window, span=span, shape=shape
    )
    by_tap = sums[:, :, : window.taps, :outputs].transpose(0, 2, 1, 3)
    return P.reduce_sum(by_tap, 0).reshape(*y.shape)


def _tile_count(results: Shape, tile: int) -> int:
    return results[0] * math.prod(-(-extent // tile) for extent in results[1:3])


def _costs(results: Shape, taps: int, lanes: int) -> Iterator[tuple[float, int]]:
    """Cycles for each pair of channels, by span. The direct way is the span of a tile of 1."""
    for span in (taps, *(span for span in POINT_PAIRS if span > taps)):
        arithmetic = _tile_count(results, span - taps + 1) / (2 * lanes)
        arithmetic *= 1 if span == taps else _TRANSFORM_OVERHEAD
        yield span * span * math.hypot(arithmetic, CYCLES_PER_WEIGHT), span
