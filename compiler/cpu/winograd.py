"""Tasks for tiled convolutions and for the gradients of their filters."""

import math

from symbind.compiler.cpu import blocks
from symbind.compiler.cpu.blocks import even_share
from symbind.compiler.cpu.kernels.records import (
    MAX_BLOCK_DEPTH,
    WINOGRAD_POINT_BYTES,
    Correlation,
    Matrices,
    Tiles,
    Winograd,
)
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.panels import tile_kernel
from symbind.compiler.cpu.tasks import Kernel, Task, Wording, nanoseconds
from symbind.compiler.passes.winograd import POINT_PAIRS
from symbind.compiler.schedule.buffers import View
from symbind.compiler.schedule.steps import Call, Loop, Tiling
from symbind.graph.extents import ceil_div, deferred, minimum
from symbind.graph.types import FLOAT32

_CONVOLVE = Kernel.imported("winograd", "convolve")
_CORRELATE = Kernel.imported("winograd", "correlate")
_MEND_TILE = Kernel.imported("direct", "mend_tile")._replace(arity=8)
_MEND_GROUP = Kernel.imported("direct", "mend_group")._replace(arity=7)

_POINT_FLOATS = WINOGRAD_POINT_BYTES // FLOAT32.itemsize
_BLOCK_TILES = 24
_SPREADING_COST = 0.2  # nanoseconds for a channel at a point
_TRANSFORM_OVERHEAD = 1.5


def convolution_task(
    loop: Loop, images: View, tiling: Tiling, filters: Matrices, machine: Machine
) -> Task:
    tiles = _tiles(images, tiling, machine, of_results=False)
    points = tiling.span**2
    cost = nanoseconds(blocks.product_cost(loop, filters, points, tiles.total), _TRANSFORM_OVERHEAD)
    sharing = machine.threads, blocks.BLOCKS_PER_THREAD * machine.threads
    rows, columns = blocks.block_shape(
        tiles.total, filters, _BLOCK_TILES, _POINT_FLOATS, sharing, _SPREADING_COST
    )
    room = minimum(_POINT_FLOATS // rows - machine.lanes, MAX_BLOCK_DEPTH)
    depth = even_share(filters.depth, room, machine.lanes)
    height, width = tiling.window.positions(images.shape)
    pairs = POINT_PAIRS[tiling.span]
    arguments = Winograd(
        tiles=tiles,
        points=points,
        height=height,
        width=width,
        filters=filters,
        blocks=blocks.cut(
            loop, 1, tiles.total, filters, (rows, columns, depth), cost, machine, skew=0
        ),
        collect=Kernel.specialised(
            "transforms", "tile_collector", machine.lanes, pairs, tiles.step, arity=8
        ),
        mend=_MEND_TILE,
    )
    pixels = images.shape[0] * height * width
    wording = _wording(tiles.step, pixels, tiling.window.taps, filters.depth, filters.columns)
    return blocks.product_task(wording, loop, _CONVOLVE, arguments, filters, cost)


def _wording(step: int, rows: int, taps: int, depth: int, columns: int) -> Wording:
    return f"winograd {step}x{step} ", (rows, taps, depth), " x ", (depth, columns)


def correlation_task(call: Call, machine: Machine) -> Task:
    tiling = Tiling(call.node.attrs["window"], call.node.attrs["span"])
    (images, gradients), (sums,), lanes = call.inputs, call.outputs, machine.lanes
    inputs = _tiles(images, tiling, machine, of_results=False)
    shares, channels, points, padded_filters = sums.shape
    filters = gradients.shape[-1]
    rows, columns, items, most_tiles, vectors = _correlation_blocks(
        shares, channels, filters, lanes, machine.threads
    )
    share_tiles = ceil_div(inputs.total, shares)
    pairs, kernel = POINT_PAIRS[tiling.span], tiling.window.kernel[0]
    arguments = Correlation(
        inputs=inputs,
        gradients=_tiles(gradients, tiling, machine, of_results=True),
        points=points,
        channels=channels,
        filters=filters,
        block_channels=rows,
        block_filters=columns,
        block_tiles=even_share(share_tiles, most_tiles, 1),
        share_tiles=share_tiles,
        lanes=lanes,
        panel_width=vectors * lanes,
        multiply=tile_kernel(FLOAT32, machine),
        collect=Kernel.specialised("transforms", "tap_collector", lanes, pairs, kernel, arity=5),
        survey=Kernel.specialised("outliers", "outlier_surveyor", lanes),
        mend=_MEND_GROUP,
        sums=sums,
        sums_stride=padded_filters * FLOAT32.itemsize,
    )
    depth = gradients.size // filters
    wording = (*_wording(inputs.step, channels, tiling.window.taps, depth, filters), ": gradient")
    each = _TRANSFORM_OVERHEAD * blocks.VECTOR_COST / lanes
    cost = nanoseconds(inputs.total * math.prod(sums.shape[1:]), each)
    return Task(wording, call.layers, _CORRELATE, arguments, call.reads, call.writes, items, cost)


@deferred
def _correlation_blocks(
    shares: int, channels: int, filters: int, lanes: int, threads: int
) -> tuple[int, ...]:
    """A block's channels and filters, the blocks, its most tiles, and the vectors of a panel."""
    for most in (64, 32):
        rows, columns = even_share(channels, most, lanes), even_share(filters, most, lanes)
        items = shares * ceil_div(channels, rows) * ceil_div(filters, columns)
        if items >= blocks.BLOCKS_PER_THREAD * threads:
            break
    most_tiles = _POINT_FLOATS // (max(rows, columns) + lanes)
    return rows, columns, items, most_tiles, 3 if columns == 3 * lanes else 2


def _tiles(images: View, tiling: Tiling, machine: Machine, of_results: bool) -> Tiles:
    window, span = tiling
    step = span - window.kernel[0] + 1
    count, height, width, _ = images.shape
    results = (height, width) if of_results else window.positions(images.shape)
    down, across = (ceil_div(extent, step) for extent in results)
    top, left = (0, 0) if of_results else (before for before, _ in window.padding)
    side = step if of_results else span
    spread = Kernel.specialised(
        "transforms", "tile_spreader", machine.lanes, POINT_PAIRS[span], side, arity=7
    )
    image_stride, row_stride, pixel_stride, _ = images.byte_strides
    return Tiles(
        start=images,
        image_stride=image_stride,
        row_stride=row_stride,
        pixel_stride=pixel_stride,
        height=height,
        width=width,
        top_padding=top,
        left_padding=left,
        side=side,
        step=step,
        down=down,
        across=across,
        total=count * down * across,
        spread=spread,
    )
