"""Depthwise convolutions. A tile is a few neighbours in a row, which share what they load."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from symbind.compiler.cpu.kernels.access import entry_of, load_adjacent, store_adjacent
from symbind.compiler.cpu.kernels.axes import fill_offsets, offset_of
from symbind.compiler.cpu.kernels.grid import finish
from symbind.compiler.cpu.kernels.lanes import WORD, Lanes, rolled_loop
from symbind.compiler.cpu.kernels.records import (
    DEPTHWISE_FLOATS,
    DEPTHWISE_TILES,
    MAX_BLOCK_DEPTH,
    Blocks,
    Depthwise,
    Taps,
)
from symbind.compiler.cpu.kernels.staging import function_of, staged
from symbind.graph.types import FLOAT32
from symbind.native.intrinsics import address_of, call, read, stack


class Row(NamedTuple):
    """Some channels of `pixels` neighbours. Two tables have the offset of each run of taps."""

    pixels: Any
    channels: Any
    left: Any
    left_stride: Any  # between the places that a row of windows covers
    in_window: Any
    weights: Any
    weights_stride: Any  # within a run
    in_filters: Any
    runs: Any
    sums: Any
    sums_stride: Any


def convolve_channels(address: int, begin: int, end: int) -> int:
    task = read(Depthwise, address)
    filters, blocks = read(Taps, task.filters), read(Blocks, task.blocks)
    sums = address_of(stack(np.float32, DEPTHWISE_FLOATS))
    in_window, in_filters = stack(np.int64, MAX_BLOCK_DEPTH), stack(np.int64, MAX_BLOCK_DEPTH)
    fill_offsets(in_window, task.run_axes, 0, blocks.depth)
    fill_offsets(in_filters, filters.run_axes, 0, blocks.depth)

    for block in range(begin * blocks.per_item, min(end * blocks.per_item, blocks.total)):
        rest, across = divmod(block, blocks.across)
        band, strip = divmod(rest, blocks.down)
        left, side = strip * blocks.rows, across * blocks.columns
        pixels = min(blocks.rows, task.width - left)
        columns = min(blocks.columns, filters.columns - side)
        for y in range(band * task.band_rows, min((band + 1) * task.band_rows, task.rows)):
            row = Row(
                pixels,
                columns,
                task.left + offset_of(task.pixel_axes, y * task.width + left) + 4 * side,
                task.left_stride,
                address_of(in_window),
                filters.start + 4 * side,
                filters.stride,
                address_of(in_filters),
                blocks.depth,
                sums,
                blocks.sums_stride,
            )
            call(task.multiply, staged(row))
            finish(blocks.epilogue, sums, y * task.width + left, pixels, side, columns)
    return 0


def channel_multiplier(lanes: int, run: int, step: int) -> Callable[..., int]:
    """The `multiply` function of `Depthwise`, for windows that are `step` places apart."""
    vector = ir.VectorType(ir.FloatType(), lanes)

    def emit(builder: Any, row: Row) -> None:
        done = WORD(0)
        whole, rest = (op(row.channels, WORD(lanes)) for op in (builder.udiv, builder.urem))
        for size in DEPTHWISE_TILES:
            tiles = builder.udiv(builder.sub(row.pixels, done), WORD(size))
            with rolled_loop(builder, tiles) as tile:
                first = builder.add(done, builder.mul(tile, WORD(size)))
                with rolled_loop(builder, whole) as index:
                    emit_tile(builder, row, first, size, builder.mul(index, WORD(lanes)), None)
                with builder.if_then(cgutils.is_true(builder, rest)):
                    emit_tile(builder, row, first, size, builder.sub(row.channels, rest), rest)
            done = builder.add(done, builder.mul(tiles, WORD(size)))

    def emit_tile(builder: Any, row: Row, first: Any, size: int, channel: Any, count: Any) -> None:
        def place(start: Any, index: Any, stride: Any) -> Any:
            return builder.add(start, builder.mul(index, stride))

        def line(start: Any, table: Any, stride: Any) -> Iterator[Lanes]:
            offset = entry_of(builder, table, each)
            start = builder.add(place(start, channel, WORD(FLOAT32.itemsize)), offset)
            while True:
                yield Lanes(builder, load_adjacent(builder, vector, start, count), FLOAT32)
                start = builder.add(start, stride)

        left = place(row.left, builder.mul(first, WORD(step)), row.left_stride)
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(size)]
        with rolled_loop(builder, row.runs) as each:
            weights = list(islice(line(row.weights, row.in_filters, row.weights_stride), run))
            seen = line(left, row.in_window, row.left_stride)
            for at, x in enumerate(islice(seen, (size - 1) * step + run)):
                for pixel, total in enumerate(totals):
                    if 0 <= (tap := at - pixel * step) < run:
                        before = x.like(builder.load(total))
                        builder.store(x.times_plus(weights[tap], before).value, total)
        sums = place(place(row.sums, first, row.sums_stride), channel, WORD(FLOAT32.itemsize))
        for pixel, total in enumerate(totals):
            store_adjacent(builder, builder.load(total), place(sums, WORD(pixel), row.sums_stride))

    return function_of(Row, emit)
