"""Products that pass over the zeros of their left operand, of which ReLU leaves half or more.

Each row has its own zeros, so it is a tile by itself, and loads a vector for each multiply-add. The
depth is therefore taken in runs whose weights stay in the first cache. The remaining terms are
added in the usual order, so the sums are those of any other tile, but for the sign of a zero.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.dots import step_of
from symbind.compiler.cpu.kernels.lanes import Lanes
from symbind.compiler.cpu.kernels.layers import Layer
from symbind.compiler.cpu.kernels.masks import bit_count, nonzeros
from symbind.compiler.cpu.kernels.records import MAX_BLOCK_DEPTH, MAX_BLOCK_ROWS, Matrices
from symbind.compiler.cpu.kernels.row_tiles import Run, run_multiplier
from symbind.graph.types import FLOAT32, INT32
from symbind.native.intrinsics import address_of, call, helper, pointer, read, stack

_STEPS_OF_A_TILE = 8  # Loading and storing its sums takes as long.
_ROWS_OF_A_RUN = 2  # Loading its weights takes as long as so many full rows.
_SAMPLED_ROWS = 8


@helper
def _fill_masks(masks: Any, layer: Any, run: int, share: float) -> bool:
    """Whether they leave at most this share of the work. If not, it may give up early."""
    steps = 0
    for row in range(layer.rows):
        start, k, at = layer.left + pointer(layer.row_offsets, np.int64)[row], 0, row
        while k < layer.depth:
            masks[at] = nonzeros(start, layer.depth_offsets + 8 * k, min(run, layer.depth - k))
            steps += bit_count(masks[at]) + _STEPS_OF_A_TILE
            k, at = k + run, at + layer.rows
        if row == _SAMPLED_ROWS - 1 and steps > share * _SAMPLED_ROWS * layer.depth:
            return False
    return bool(steps <= (share * layer.rows - _ROWS_OF_A_RUN) * layer.depth)


@helper
def _next_share(panels: int, least: int, most: int) -> int:
    """An even share of the fewest groups. If that is too small, some panels will be left over."""
    even = panels // -(-panels // most)
    return even if even >= least else min(panels, most)


def zero_skipper(
    feature: str | None, lanes: int, panel_vectors: int, panel_counts: range, run: int, share: float
) -> Callable[..., int]:
    """The `skip` function of `Product`, for float32, or else for int16 by this `feature`.

    It takes a `Layer`, and returns how many columns it has done: none, unless only this `share` of
    the work remains. Tiles have one of `panel_counts`, and `run` steps at most.
    """
    dtype = FLOAT32 if feature is None else INT32
    step = Lanes.times_plus if feature is None else step_of(feature, "int16")
    multiply_run = run_multiplier(dtype, lanes, panel_vectors, panel_counts, step)
    least, most, width = panel_counts[0], panel_counts[-1], panel_vectors * lanes
    mask_count, own_words = MAX_BLOCK_DEPTH // run * MAX_BLOCK_ROWS, most * run * width

    def skip(address: int) -> int:
        layer, masks = read(Layer, address), stack(np.int64, mask_count)
        right, panels = read(Matrices, layer.right), layer.columns // width
        if panels < least or not _fill_masks(masks, layer, run, share):
            return 0
        own, done = address_of(stack(np.int32, own_words)), 0
        next_panel = 4 * width * (run if right.pack else right.depth)
        while panels - done >= least:
            remaining = panels - done
            count = _next_share(remaining, least, most)
            weights, is_last = layer.panels + done * next_panel, remaining - count < least
            following = layer.ahead if is_last else weights + count * next_panel
            for k in range(0, layer.depth, run):
                depth = min(run, layer.depth - k)
                ahead = weights + 4 * run * width if k + run < layer.depth else following
                for panel in range(count if right.pack else 0):
                    column, target = layer.side + (done + panel) * width, own + panel * next_panel
                    call(right.pack, layer.right, target, layer.batch, column, layer.k + k, depth)
                multiply_run(
                    Run(
                        layer.rows,
                        address_of(masks) + 8 * (k // run) * layer.rows,
                        layer.left,
                        layer.row_offsets,
                        layer.depth_offsets + 8 * k,
                        depth,
                        count,
                        own if right.pack else weights,
                        next_panel,
                        own if right.pack else ahead,
                        layer.sums + 4 * done * width,
                        layer.sums_stride,
                        layer.resumes + k,
                    )
                )
                weights = ahead
            done += count
        return int(done * width)

    return skip
