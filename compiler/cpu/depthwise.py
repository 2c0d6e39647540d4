"""Tasks for depthwise convolutions."""

import functools
import math

from symbind.compiler.cpu import blocks, loops
from symbind.compiler.cpu.kernels.records import (
    DEPTHWISE_FLOATS,
    DEPTHWISE_TILES,
    MAX_DEPTHWISE_RUN,
    Depthwise,
    Taps,
)
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.panels import flat_axes
from symbind.compiler.cpu.tasks import Kernel, Task, nanoseconds
from symbind.compiler.schedule.buffers import View
from symbind.compiler.schedule.steps import Contraction, Loop
from symbind.graph.extents import ceil_div, deferred, exact_quotient, same
from symbind.graph.types import FLOAT32

_CONVOLVE = Kernel.imported("depthwise", "convolve_channels")
_BLOCK_CHANNELS = DEPTHWISE_FLOATS // DEPTHWISE_TILES[0]
_MOST_BAND_ROWS, _BLOCKS_PER_THREAD = 16, 8
STEPS = 1, 2  # between windows that share their loads
_TAP_COST = 1.3 * blocks.VECTOR_COST


def depthwise_task(loop: Loop, product: Contraction, machine: Machine) -> Task:
    seen, weights, lanes = product.left, product.right, machine.lanes
    first_tap, channels = len(seen.shape) - len(weights.shape), weights.shape[-1]
    pixels, taps = math.prod(seen.shape[:first_tap]), math.prod(weights.shape[:-1])
    pixel_axes = flat_axes(seen, seen.axes[:first_tap])

    # The taps along a row make a run, if neighbouring windows overlap in them.
    run, left_stride, run_rank = weights.shape[-2], seen.byte_strides[-2], len(weights.shape) - 2
    is_sliding = run > 1 and not same(left_stride, 0)
    step = exact_quotient(pixel_axes.strides[-1], left_stride) if is_sliding else None
    if run > MAX_DEPTHWISE_RUN or step is None or not any(same(step, usual) for usual in STEPS):
        run, step, left_stride, run_rank = 1, 1, pixel_axes.strides[-1], run_rank + 1
    filters = taps_of(weights, run_rank)

    columns = blocks.even_share(channels, _BLOCK_CHANNELS, machine.loop_lanes)
    rows, width = math.prod(pixel_axes.extents[:-1]), pixel_axes.extents[-1]
    strip = blocks.even_share(width, DEPTHWISE_FLOATS // columns, DEPTHWISE_TILES[0])
    band = _band_rows(rows, ceil_div(width, strip) * ceil_div(channels, columns), machine.threads)
    shape = strip, columns, taps // run
    cost = depthwise_cost(loop, taps, lanes)
    arguments = Depthwise(
        left=seen,
        pixel_axes=pixel_axes,
        run_axes=flat_axes(seen, seen.axes[first_tap : first_tap + run_rank]),
        rows=rows,
        width=width,
        band_rows=band,
        left_stride=left_stride,
        filters=filters,
        multiply=row_kernel(lanes, run, step),
        blocks=blocks.cut(loop, ceil_div(rows, band), width, filters, shape, cost, machine, skew=0),
    )
    wording = "depthwise ", (pixels, taps, channels)
    return blocks.product_task(wording, loop, _CONVOLVE, arguments, filters, cost)


def taps_of(weights: View, run_rank: int) -> Taps:
    """So many of the first axes count the runs."""
    runs = flat_axes(weights, weights.axes[:run_rank])
    return Taps(weights, runs, weights.byte_strides[-2], weights.shape[-1], FLOAT32.itemsize)


def row_kernel(lanes: int, run: int, step: int) -> Kernel:
    return Kernel.specialised("depthwise", "channel_multiplier", lanes, run, step, arity=1)


def depthwise_cost(loop: Loop, taps: int, lanes: int) -> int:
    return nanoseconds(math.prod(loop.shape), taps * _TAP_COST / lanes) + loops.loop_cost(loop)


@functools.partial(deferred, least=1)
def _band_rows(rows: int, across: int, threads: int) -> int:
    return max(min(rows * across // (_BLOCKS_PER_THREAD * threads), _MOST_BAND_ROWS), 1)
