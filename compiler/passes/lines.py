"""Chooses the convolutions along one axis that take Winograd's way, with eight points.

Long filters are cut into groups of taps. Each group meets its own shift of the data, so to the
products at the points, the groups are just more channels.
"""

import math
from collections.abc import Collection
from typing import Any

from symbind.compiler.passes.contractions import narrow_source
from symbind.compiler.passes.points import CYCLES_PER_WEIGHT, repays_transform
from symbind.graph.extents import ceil_div, is_symbolic, same, typical
from symbind.graph.types import FLOAT32, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor, Window

PAIRS = (0.5, 1.0, 2.0)  # With 0 and infinity, the points that round least.
SPAN = 2 * len(PAIRS) + 2
TRANSFORM_OVERHEAD = 1.2  # The whole takes so many times as long as its products.

_GROUPS = (3, 4, 5)  # the taps that one may have
_LEAST_CHANNELS = 32


def group_size(taps: int) -> int:
    """The one that takes the fewest multiplications for a result."""
    return min(_GROUPS, key=lambda size: ceil_div(taps, size) / (SPAN + 1 - size))


def _reference(x: Array, filters: Array, window: Window, span: int) -> Any:
    channels, outputs = x.shape[-1], filters.shape[-1]
    grouped = filters.reshape(len(filters), -1, channels, outputs)
    taps = grouped.swapaxes(0, 1).reshape(-1, channels, outputs)[: window.taps]
    return P.CONVOLUTION.reference(x, taps, window, 1)


# A convolution of sequences by filters of shape (a group's taps, groups of channels, outputs).
LINE_CONVOLUTION = Primitive("line_convolution", _reference)


def along_lines(node: Node, lanes: int, steady: Collection[str]) -> Tensor | None:
    """A convolution whose filters are long along just one axis, if that is quicker in tiles."""
    (x, filters), (y,), window = node.inputs, node.outputs, node.attrs["window"]
    if node.attrs["groups"] != 1 or x.dtype != FLOAT32 or is_symbolic(filters.shape):
        return None
    taps, (channels, outputs) = window.taps, filters.shape[-2:]
    if taps < min(_GROUPS) or taps not in window.kernel or min(channels, outputs) < _LEAST_CHANNELS:
        return None
    axis = window.kernel.index(taps)
    others = window.padding[:axis] + window.padding[axis + 1 :]
    if not same((window.stride, others), ((1,) * window.rank, ((0, 0),) * len(others))):
        return None
    if narrow_source(filters) or not x.size:
        return None

    # The later axes lie between the taps, as a dilation does.
    count, within = math.prod(x.shape[: 1 + axis]), math.prod(x.shape[2 + axis : -1])
    (before, after), dilation = window.padding[axis], window.dilation[axis]
    results = y.shape[1 + axis] * within
    lines = math.prod(x.shape[is_symbolic(x.shape[0]) : 1 + axis])  # A batch may well be of one.
    if not _is_quicker(typical(lines), typical(results), typical(dilation * within), taps, lanes):
        return None
    if not repays_transform(filters, count * results, lanes, steady):
        return None
    line = Window((taps,), (1,), (dilation * within,), ((before * within, after * within),))
    sequences = x.reshape(count, x.shape[1 + axis] * within, channels)
    grouped = _in_groups(filters.reshape(taps, channels, outputs))
    type_ = y.reshape(count, results, outputs).type
    return LINE_CONVOLUTION((sequences, grouped), type_, window=line, span=SPAN).reshape(*y.shape)


def _in_groups(filters: Tensor) -> Tensor:
    taps, channels, outputs = filters.shape
    size = group_size(taps)
    whole = P.pad(filters, [(0, -taps % size), (0, 0), (0, 0)])
    by_group = whole.reshape(-1, size, channels, outputs)
    return by_group.transpose(1, 0, 2, 3).reshape(size, -1, outputs)


def tile_count(results: int, gap: int, step: int) -> int:
    """In one sequence. Each `gap` tiles, of `step` results, interleave."""
    return ceil_div(results, gap * step) * gap


def _is_quicker(count: int, results: int, gap: int, taps: int, lanes: int) -> bool:
    def cycles(rows: float, weights: int) -> float:
        return weights * math.hypot(count * rows / (2 * lanes), CYCLES_PER_WEIGHT)

    size = group_size(taps)
    tiles = tile_count(results, gap, SPAN + 1 - size) * TRANSFORM_OVERHEAD
    return cycles(tiles, SPAN * ceil_div(taps, size)) < cycles(results, taps)
