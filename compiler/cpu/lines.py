"""Tasks for tiled convolutions along one axis."""

from symbind.compiler.cpu import blocks
from symbind.compiler.cpu.kernels.records import LINE_POINT_BYTES, MAX_BLOCK_DEPTH, Lines, Matrices
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.tasks import Kernel, Task, nanoseconds
from symbind.compiler.passes.lines import PAIRS, SPAN, TRANSFORM_OVERHEAD, group_size, tile_count
from symbind.compiler.schedule.buffers import View
from symbind.compiler.schedule.steps import Loop
from symbind.graph.extents import ceil_div
from symbind.graph.types import FLOAT32
from symbind.ops.primitives import Window

_CONVOLVE = Kernel.imported("lines", "convolve_lines")
_MEND = Kernel.imported("lines", "mend_line")._replace(arity=8)

_POINT_FLOATS = LINE_POINT_BYTES // FLOAT32.itemsize
_BLOCK_TILES = 24
_SPREADING_COST = 0.1  # nanoseconds for a channel at a point


def line_task(loop: Loop, x: View, window: Window, filters: Matrices, machine: Machine) -> Task:
    (count, length, channels), (results,), lanes = x.shape, window.positions(x.shape), machine.lanes
    (gap,), size = window.dilation, group_size(window.taps)
    step = SPAN + 1 - size
    tiles = tile_count(results, gap, step)
    cost = nanoseconds(blocks.product_cost(loop, filters, SPAN, count * tiles), TRANSFORM_OVERHEAD)
    sharing = machine.threads, 2 * blocks.BLOCKS_PER_THREAD * machine.threads
    rows, columns = blocks.block_shape(
        count * tiles, filters, _BLOCK_TILES, _POINT_FLOATS, sharing, _SPREADING_COST
    )
    # Each pass takes whole groups of channels, or else a part of one.
    room = min((_POINT_FLOATS // _BLOCK_TILES // lanes - 1) * lanes, MAX_BLOCK_DEPTH)
    depth = blocks.even_share(channels, room, lanes)
    if channels <= room:
        depth = blocks.even_share(filters.depth, room, channels)
    shape = rows, columns, depth
    arguments = Lines(
        start=x,
        sequence_stride=x.byte_strides[0],
        pixel_stride=x.byte_strides[1],
        length=length,
        channels=channels,
        padding=window.padding[0][0],
        gap=gap,
        taps=window.taps,
        step=step,
        results=results,
        tiles=tiles,
        total=count * tiles,
        spread_stride=(ceil_div(depth, lanes) + 1) * lanes * FLOAT32.itemsize,
        filters=filters,
        blocks=blocks.cut(loop, 1, count * tiles, filters, shape, cost, machine, skew=0),
        spread=Kernel.specialised("lines", "line_spreader", lanes, PAIRS, arity=6),
        collect=Kernel.specialised("lines", "line_collector", lanes, PAIRS, step, arity=8),
        mend=_MEND,
    )
    left, right = (count * results, window.taps, channels), (channels, filters.columns)
    wording = f"winograd {step} ", left, " x ", right
    return blocks.product_task(wording, loop, _CONVOLVE, arguments, filters, cost)
