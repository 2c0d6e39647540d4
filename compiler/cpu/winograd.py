"""Tasks for tiled convolutions and for the gradients of their filters."""

import itertools
import math
from collections.abc import Iterator, Sequence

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
from symbind.compiler.passes.integer_tiles import POINTS
from symbind.compiler.passes.tilings import Tiling
from symbind.compiler.passes.winograd import POINT_PAIRS
from symbind.compiler.schedule.buffers import View
from symbind.compiler.schedule.steps import Call, Loop
from symbind.graph.extents import ceil_div, deferred, minimum
from symbind.graph.types import FLOAT32, DType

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
    spread, collect, mend = _kernels(images.dtype, tiling, machine.lanes)
    phases = tuple(_phase(images, tiling, corner, spread) for corner in tiling.phases)
    tiles, channels = phases[0], filters.depth // len(phases)
    each = _TRANSFORM_OVERHEAD / len(phases)
    cost = nanoseconds(blocks.product_cost(loop, filters, tiling.products, tiles.total), each)
    sharing = machine.threads, blocks.BLOCKS_PER_THREAD * machine.threads
    rows, columns = blocks.block_shape(
        tiles.total, filters, _BLOCK_TILES, _POINT_FLOATS, sharing, _SPREADING_COST
    )
    room = minimum(_POINT_FLOATS // rows - machine.lanes, MAX_BLOCK_DEPTH)
    depth = even_share(filters.depth, room, machine.lanes)
    height, width = tiling.window.positions(images.shape)
    arguments = Winograd(
        phases=phases,
        channels=channels,
        points=tiling.points,
        reaches=[phase * channels for phase in _reaches(phases)],
        height=height,
        width=width,
        filters=filters,
        blocks=blocks.cut(
            loop, 1, tiles.total, filters, (rows, columns, depth), cost, machine, skew=0
        ),
        collect=collect,
        mend=mend,
    )
    pixels = images.shape[0] * height * width
    wording = _wording(tiles.step, pixels, tiling.window.taps, channels, filters.columns)
    return blocks.product_task(wording, loop, _CONVOLVE, arguments, filters, cost)


def _kernels(dtype: DType, tiling: Tiling, lanes: int) -> tuple[Kernel, Kernel, Kernel | None]:
    """Those that spread, collect and mend."""
    if dtype != FLOAT32:
        points = POINTS[: tiling.span]
        return (
            Kernel.specialised("integer_transforms", "word_spreader", lanes, points, arity=7),
            Kernel.specialised("integer_transforms", "sum_collector", lanes, points, arity=8),
            None,
        )
    shape = lanes, POINT_PAIRS[tiling.span], tiling.step
    collect = Kernel.specialised("transforms", "tile_collector", *shape, arity=8)
    return _spreader(tiling, tiling.span, lanes), collect, _MEND_TILE


def _spreader(tiling: Tiling, side: int, lanes: int) -> Kernel:
    pairs = POINT_PAIRS[tiling.span]
    return Kernel.specialised("transforms", "tile_spreader", lanes, pairs, side, arity=7)


def _reaches(phases: Sequence[Tiles]) -> Iterator[int]:
    """For each point, the first phase that is not zero there, and the one after the last."""
    span, step = phases[0].side, phases[0].step
    for i, j in itertools.product(range(span), repeat=2):
        reached = [
            at
            for at, tiles in enumerate(phases)
            if i < tiles.tap_rows + step - 1 and j < tiles.tap_columns + step - 1
        ]
        yield from (reached[0], reached[-1] + 1)


def _wording(step: int, rows: int, taps: int, depth: int, columns: int) -> Wording:
    return f"winograd {step}x{step} ", (rows, taps, depth), " x ", (depth, columns)


def correlation_task(call: Call, machine: Machine) -> Task:
    tiling = Tiling(call.node.attrs["window"], call.node.attrs["span"])
    (images, gradients), (sums,), lanes = call.inputs, call.outputs, machine.lanes
    inputs = _phase(images, tiling, (0, 0), _spreader(tiling, tiling.span, lanes))
    results = _tiles(gradients, gradients.shape[1:3], tiling, _spreader(tiling, tiling.step, lanes))
    shares, channels, points, padded_filters = sums.shape
    filters = gradients.shape[-1]
    rows, columns, items, most_tiles, vectors = _correlation_blocks(
        shares, channels, filters, lanes, machine.threads
    )
    share_tiles = ceil_div(inputs.total, shares)
    pairs, kernel = POINT_PAIRS[tiling.span], tiling.window.kernel[0]
    arguments = Correlation(
        inputs=inputs,
        gradients=results,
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


def _phase(images: View, tiling: Tiling, corner: tuple[int, int], spread: Kernel) -> Tiles:
    """The tiles of the pixels that meet the tap at `corner`."""
    window, stride = tiling.window, tiling.stride
    axes, paddings, shift = images.axes, [], 0
    for axis, (first, (before, _)) in enumerate(zip(corner, window.padding, strict=True), 1):
        (extent, pitch), skipped = axes[axis], (first - before) % stride
        axes[axis] = ceil_div(extent - skipped, stride), pitch * stride
        paddings.append(ceil_div(before - first, stride))
        shift += skipped * pitch
    tiles = _tiles(images.restrided(axes, shift), window.positions(images.shape), tiling, spread)
    return tiles._replace(
        top_padding=paddings[0],
        left_padding=paddings[1],
        side=tiling.span,
        tap_rows=tiling.taps(corner[0]),
        tap_columns=tiling.taps(corner[1]),
    )


def _tiles(images: View, results: Sequence[int], tiling: Tiling, spread: Kernel) -> Tiles:
    """One for each tile of `results`, and as large."""
    count, height, width, _ = images.shape
    down, across = (ceil_div(extent, tiling.step) for extent in results)
    image_stride, row_stride, pixel_stride, _ = images.byte_strides
    return Tiles(
        start=images,
        image_stride=image_stride,
        row_stride=row_stride,
        pixel_stride=pixel_stride,
        height=height,
        width=width,
        top_padding=0,
        left_padding=0,
        side=tiling.step,
        step=tiling.step,
        down=down,
        across=across,
        total=count * down * across,
        tap_rows=1,
        tap_columns=1,
        spread=spread,
    )
