"""Winograd's method along one axis: `kernels.winograd` for tiles that are a line of pixels.

With a gap between the taps, the results of a tile lie that far apart too. So many neighbouring
tiles make a band, whose results are adjacent.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types

from symbind.compiler.cpu.kernels.access import load_floats, pointer_to, store_adjacent
from symbind.compiler.cpu.kernels.axes import evenly_spaced
from symbind.compiler.cpu.kernels.direct import copy_floats
from symbind.compiler.cpu.kernels.grid import finish
from symbind.compiler.cpu.kernels.lanes import WORD
from symbind.compiler.cpu.kernels.layers import multiply_point
from symbind.compiler.cpu.kernels.outliers import across_lanes, checking_collector, peak_of
from symbind.compiler.cpu.kernels.records import (
    LINE_POINT_BYTES,
    LINE_POINTS,
    MAX_BLOCK_DEPTH,
    MAX_BLOCK_ROWS,
    MAX_PANEL_ROW_BYTES,
    Blocks,
    Lines,
    Matrices,
)
from symbind.compiler.cpu.kernels.tiles import Strip, multiply_strip
from symbind.compiler.cpu.kernels.transforms import from_inputs, to_results
from symbind.native.intrinsics import address_of, call, helper, intrinsic, pointer, read, stack

_BLOCK_FLOATS = LINE_POINTS * LINE_POINT_BYTES // 4
_MOST_PANELS = LINE_POINT_BYTES // 16
_RESULT_BYTES = LINE_POINTS * MAX_PANEL_ROW_BYTES


@helper
def _place_of(task: Any, index: int) -> tuple[int, int, int]:
    """The sequence that a tile is in, the first result of its band, and its place in the band."""
    sequence, tile = divmod(index, task.tiles)
    band, phase = divmod(tile, task.gap)
    return sequence, band * task.gap * task.step, phase


@helper
def _pixel(task: Any, sequence: int, at: int, channel: int, outside: int) -> int:
    """The address of a channel at a place of the padded sequence."""
    at -= task.padding
    inside = task.start + sequence * task.sequence_stride + at * task.pixel_stride + channel * 4
    return int(inside if 0 <= at < task.length else outside)


def convolve_lines(address: int, begin: int, end: int) -> int:
    task = read(Lines, address)
    filters, blocks = read(Matrices, task.filters), read(Blocks, task.blocks)
    scratch = address_of(stack(np.float32, _BLOCK_FLOATS))
    sums = address_of(stack(np.float32, _BLOCK_FLOATS))
    spread, stride = scratch + filters.lanes * 4, blocks.sums_stride
    row_offsets = evenly_spaced(stack(np.int64, MAX_BLOCK_ROWS), blocks.rows, task.spread_stride)
    depth_offsets = evenly_spaced(stack(np.int64, MAX_BLOCK_DEPTH), blocks.depth, 4)
    doubts = address_of(stack(np.int64, _MOST_PANELS))

    for block in range(begin * blocks.per_item, min(end * blocks.per_item, blocks.total)):
        across, down = divmod(block, blocks.down)
        first, side = down * blocks.rows, across * blocks.columns
        count = min(blocks.rows, task.total - first)
        columns = min(blocks.columns, filters.columns - side)
        k = 0
        while k < filters.depth:
            depth = min(blocks.depth, filters.depth - k)
            if blocks.depth < task.channels:
                depth = min(depth, task.channels - k % task.channels)
            call(task.spread, address, spread, first, count, k, depth)
            for point in range(LINE_POINTS):
                rows = spread + point * LINE_POINT_BYTES, row_offsets, depth_offsets
                totals = sums + point * LINE_POINT_BYTES, stride, k
                multiply_point(task.filters, point, count, rows, (k, depth, side, columns), totals)
            k += depth

        done = 0
        while done < count:  # The epilogue takes all the whole bands in a row, or a part of one.
            sequence, band, phase = _place_of(task, first + done)
            width = min(task.gap - phase, count - done)
            bands = 1
            if width == task.gap:
                bands = min(count - done, task.tiles - band // task.step) // width
            for index in range(bands):
                for place in range(width):
                    at = band + index * width * task.step + phase + place
                    wanted = (1 << task.step) - 1
                    if at + task.step * task.gap > task.results:
                        wanted = (1 << max(-((at - task.results) // task.gap), 0)) - 1
                    target = scratch + (index * width * task.step + place) * stride
                    line = target, 0, width * stride, sums + done * stride
                    if call(task.collect, *line, columns, filters.panel_width, wanted, doubts):
                        where = sequence, at, doubts, target, width * stride
                        call(task.mend, address, *where, side, columns)
                    done += 1
            runs, run = (1, bands * width * task.step) if width == task.gap else (task.step, width)
            for index in range(runs):
                at = band + phase + index * task.gap
                pixel, source = sequence * task.results + at, scratch + index * width * stride
                finish(blocks.epilogue, source, pixel, min(run, task.results - at), side, columns)
    return 0


def line_spreader(lanes: int, pairs: Sequence[float]) -> Callable[..., int]:
    """The `spread` function of `Lines`. It is as that of `Tiles`, with groups of channels."""
    zero_count = MAX_BLOCK_DEPTH + lanes

    @intrinsic
    def transform(_: Any, target: Any, pixels: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            target, pixels, offset = values
            starts = (builder.load(builder.gep(pixels, [WORD(i)])) for i in range(LINE_POINTS))
            line = [load_floats(builder, lanes, start, offset) for start in starts]
            for index, x in enumerate(from_inputs(line, pairs)):
                place = pointer_to(builder, WORD, target, WORD(index * LINE_POINT_BYTES))
                store_adjacent(builder, x.value, place)

        return types.none(types.int64, pixels, types.int64), generate

    def spread(address: int, target: int, first: int, count: int, k: int, depth: int) -> int:
        task = read(Lines, address)
        pixels, zeros = stack(np.int64, LINE_POINTS), address_of(stack(np.float32, zero_count))
        copy_floats(zeros, 0, depth + lanes)
        (first_group, channel), width = divmod(k, task.channels), min(depth, task.channels)
        groups, shift = depth // width, (LINE_POINTS + 1 - task.step) * task.gap
        sequence, band, phase = _place_of(task, first)
        for _ in range(count):
            for group in range(groups):
                at = band + phase + (first_group + group) * shift
                for i in range(LINE_POINTS):
                    pixels[i] = _pixel(
                        task, sequence, at + i * task.gap, channel, zeros + lanes * 4
                    )
                done = 0
                while done < width:
                    offset = min(done, width - lanes) * 4
                    transform(target + group * width * 4 + offset, pixels, offset)
                    done += lanes
            target, phase = target + task.spread_stride, phase + 1
            if phase == task.gap:
                band, phase = band + task.gap * task.step, 0
                if band >= task.results:
                    sequence, band = sequence + 1, 0
        return 0

    return spread


def line_collector(lanes: int, pairs: Sequence[float], tile: int) -> Callable[..., int]:
    """The `collect` function of `Lines`, whose tile is one row."""

    @intrinsic
    def transform(_: Any, target: Any, down: Any, across: Any, source: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            target, _, across, source = values
            offsets = (WORD(i * LINE_POINT_BYTES) for i in range(LINE_POINTS))
            points = [load_floats(builder, lanes, source, offset) for offset in offsets]
            for index, x in enumerate(to_results(points, pairs, tile)):
                place = pointer_to(builder, WORD, target, builder.mul(across, WORD(index)))
                store_adjacent(builder, x.value, place)
            return across_lanes("smax", peak_of(points))

        return types.int64(*[types.int64] * 4), generate

    return checking_collector(transform, lanes, (1, tile))


def mend_line(
    address: int,
    sequence: int,
    at: int,
    doubts: int,
    target: int,
    stride: int,
    side: int,
    columns: int,
) -> int:
    """Replace the results that `collect` has `doubts` about, in the tile that starts `at` one."""
    task = read(Lines, address)
    filters = read(Matrices, task.filters)
    starts, sums = stack(np.int64, LINE_POINTS), address_of(stack(np.int8, _RESULT_BYTES))
    offsets = evenly_spaced(stack(np.int64, MAX_BLOCK_DEPTH), MAX_BLOCK_DEPTH, 4)
    zeros = address_of(stack(np.float32, MAX_BLOCK_DEPTH))
    copy_floats(zeros, 0, MAX_BLOCK_DEPTH)
    padded_columns = -(-filters.columns // filters.panel_width) * filters.panel_width
    panel_stride = filters.panel_width * 4
    for panel in range(-(-columns // filters.panel_width)):
        doubt, column = pointer(doubts, np.int64)[panel], panel * filters.panel_width
        width = min(filters.panel_width, columns - column)
        for tap in range(task.taps if doubt else 0):
            group, place = divmod(tap, LINE_POINTS + 1 - task.step)
            matrix = ((LINE_POINTS + place) * padded_columns + side + column) * filters.depth * 4
            for k in range(0, task.channels, MAX_BLOCK_DEPTH):
                for i in range(task.step):
                    starts[i] = _pixel(task, sequence, at + (i + tap) * task.gap, k, zeros)
                strip = Strip(
                    task.step,
                    -(-width // filters.lanes),
                    0,
                    address_of(starts),
                    offsets,
                    min(MAX_BLOCK_DEPTH, task.channels - k),
                    filters.start + matrix + (group * task.channels + k) * panel_stride,
                    panel_stride,
                    sums,
                    MAX_PANEL_ROW_BYTES,
                    tap + k,
                    0,
                    0,
                    0,
                )
                multiply_strip(filters.multiply, strip)
        for i in range(task.step):
            if doubt >> i & 1:
                copy_floats(target + i * stride + column * 4, sums + i * MAX_PANEL_ROW_BYTES, width)
    return 0
