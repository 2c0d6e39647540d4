"""Chooses the float32 convolutions that take Winograd's way."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes.contractions import narrow_source
from symbind.compiler.passes.lines import along_lines
from symbind.compiler.passes.points import repays_transform
from symbind.compiler.passes.tilings import SPANS, Tiling, can_tile, quickest_tiling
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
# After ReLU, a direct product of so many vectors skips zeros, which leaves this share of its time.
_SKIPPING_VECTORS, _SKIPPING_SHARE = 16, 0.7
_MOST_SHARES = 8
_SKEW = 16  # A cache line more in each row, or the points of a gradient would share a few sets.


def _convolution_reference(x: Array, filters: Array, window: Window, span: int) -> Any:
    tiling = Tiling(window, span)
    side, stride = tiling.taps(), tiling.stride
    by_phase = filters.reshape(side, side, len(tiling.phases), x.shape[-1], -1)
    taps = np.empty((side * stride, side * stride, *by_phase.shape[3:]), x.dtype)
    for at, (top, left) in enumerate(tiling.phases):
        taps[top::stride, left::stride] = by_phase[:, :, at]
    return P.CONVOLUTION.reference(x, taps[: window.kernel[0], : window.kernel[1]], window, 1)


def _correlation_reference(x: Array, grad: Array, window: Window, span: int, shape: Shape) -> Array:
    """One of the many sets of sums that stand for this gradient."""
    taps = P.FILTER_GRADIENT.reference(x, grad, window, 1).reshape(window.taps, shape[1], -1)
    sums = np.zeros(shape)
    sums[0, :, : window.taps, : grad.shape[-1]] = taps.transpose(1, 0, 2)
    return sums


# A convolution by filters of shape (a phase's taps, channels of each phase, outputs).
TILED_CONVOLUTION = Primitive("tiled_convolution", _convolution_reference)
# The gradient for the taps, as (shares to be added up, channels, taps and more, outputs and more).
TILED_CORRELATION = Primitive("tiled_correlation", _correlation_reference)


def winograd_pass(lanes: int) -> Callable[[Computation], Computation]:
    def use_winograd(computation: Computation) -> Computation:
        """Compute square and one-dimensional convolutions in tiles where that is quicker."""
        steady = computation.steady_arrays()

        def restate(node: Node) -> Tensor | None:
            tiled = _tiled(node, lanes, steady)
            is_left = tiled is None and node.primitive is P.CONVOLUTION
            return along_lines(node, lanes, steady) if is_left else tiled

        return computation.rewrite(restate, only=(P.CONVOLUTION, P.FILTER_GRADIENT))

    return use_winograd


def _tiled(node: Node, lanes: int, steady: Collection[str]) -> Tensor | None:
    (x, other), (y,), window = node.inputs, node.outputs, node.attrs["window"]
    filters = other if node.primitive is P.CONVOLUTION else y
    if node.attrs["groups"] != 1 or not can_tile(window):
        return None
    if x.dtype != FLOAT32 or min(filters.shape[2:]) < _LEAST_CHANNELS or not x.size:
        return None
    if narrow_source(filters):  # At the points, they would take eight times the memory.
        return None
    if filters is y:
        return _correlation(x, other, window, lanes)
    if window.stride != (1, 1) and x.shape[-1] % lanes:  # A vector must lie within one phase.
        return None
    tiling: Tiling | None = Tiling(window, max(SPANS))
    is_large = math.prod(filters.shape[2:]) > _MOST_CACHED_FILTERS
    if is_large or window.stride != (1, 1) or typical(math.prod(y.shape[1:3])) <= 2:
        tiling = quickest_tiling(window, x.shape[-1], y.shape, lanes, _direct_share(x, y, lanes))
    if not (tiling and repays_transform(filters, math.prod(y.shape[:3]), lanes, steady)):
        return None
    taps = _by_phase(filters, tiling)
    return TILED_CONVOLUTION((x, taps), y.type, window=window, span=tiling.span)


def _direct_share(x: Tensor, y: Tensor, lanes: int) -> float:
    while x.node.primitive is P.TRANSPOSE:
        x = x.node.inputs[0]
    is_wide = typical(y.shape[-1]) >= _SKIPPING_VECTORS * lanes
    return _SKIPPING_SHARE if x.node.primitive is P.relu.primitive and is_wide else 1


def _by_phase(filters: Tensor, tiling: Tiling) -> Tensor:
    side, stride = tiling.taps(), tiling.stride
    whole = P.pad(filters, [(0, side * stride - filters.shape[0])] * 2 + [(0, 0)] * 2)
    phases = P.concatenate([whole[top::stride, left::stride] for top, left in tiling.phases], 2)
    return phases.reshape(side * side, *phases.shape[2:])


def _correlation(x: Tensor, grad: Tensor, window: Window, lanes: int) -> Tensor | None:
    if window.stride != (1, 1) or window.kernel[0] % 2 == 0:
        return None
    if not (tiling := quickest_tiling(window, x.shape[-1], grad.shape, lanes)):
        return None
    channels, outputs, span = x.shape[-1], grad.shape[-1], tiling.span
    tiles = tiling.count(grad.shape)
    shares = minimum(maximum(tiles // (4 * max(channels, outputs)), 1), _MOST_SHARES)
    skew = _SKEW if outputs % (4 * _SKEW) == 0 else 0
    shape = (shares, channels, span * span, outputs + -outputs % lanes + skew)
    sums = TILED_CORRELATION(
        (x, grad), TensorType(shape, FLOAT32), window=window, span=span, shape=shape
    )
    by_tap = sums[:, :, : window.taps, :outputs].transpose(0, 2, 1, 3)
    return P.reduce_sum(by_tap, 0).reshape(*window.kernel, channels, outputs)
