"""Convolution by Winograd's minimal filtering, which saves up to 3 multiplications in 4.

At each of a few points, the convolution of a tile is one matrix product over the channels. A block
of tiles is spread to the points, multiplied and collected again while it is in the cache.
What an outlier has spoilt is then computed directly.
"""

from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.axes import evenly_spaced
from symbind.compiler.cpu.kernels.grid import finish
from symbind.compiler.cpu.kernels.layers import multiply_point
from symbind.compiler.cpu.kernels.records import (
    GROUP_CHANNELS,
    MAX_BLOCK_DEPTH,
    MAX_BLOCK_ROWS,
    MAX_WINOGRAD_POINTS,
    WINOGRAD_POINT_BYTES,
    Blocks,
    Correlation,
    Matrices,
    Tiles,
    Winograd,
)
from symbind.compiler.cpu.kernels.tiles import Strip, multiply_strip
from symbind.compiler.cpu.kernels.transforms import place_of
from symbind.native.intrinsics import address_of, call, helper, pointer, read, stack

_BLOCK_FLOATS = MAX_WINOGRAD_POINTS * WINOGRAD_POINT_BYTES // 4
_MOST_PANELS = WINOGRAD_POINT_BYTES // 16
_UNKNOWN = -1


@helper
def _corner_bits(side: int, rows: int, columns: int) -> int:
    """Of a bit for each pixel of a square, those in its first rows and columns."""
    bits = 0
    for row in range(rows):
        bits |= ((1 << columns) - 1) << (row * side)
    return bits


@helper
def _spread_phases(
    task: Any, target: int, stride: int, first: int, count: int, k: int, stop: int
) -> None:
    while k < stop:
        phase, channel = divmod(k, task.channels)
        tiles, depth = pointer(task.phases, np.int64)[phase], min(task.channels - channel, stop - k)
        call(read(Tiles, tiles).spread, tiles, target, stride, first, count, channel, depth)
        target, k = target + depth * 4, k + depth


def convolve(address: int, begin: int, end: int) -> int:
    task = read(Winograd, address)
    filters, blocks = read(Matrices, task.filters), read(Blocks, task.blocks)
    first_phase, reaches = pointer(task.phases, np.int64)[0], pointer(task.reaches, np.int64)
    tiles = read(Tiles, first_phase)
    scratch = address_of(stack(np.float32, _BLOCK_FLOATS))
    sums = address_of(stack(np.float32, _BLOCK_FLOATS))
    spread, spread_stride = scratch + filters.lanes * 4, (blocks.depth + filters.lanes) * 4
    row_offsets = evenly_spaced(stack(np.int64, MAX_BLOCK_ROWS), blocks.rows, spread_stride)
    depth_offsets = evenly_spaced(stack(np.int64, MAX_BLOCK_DEPTH), blocks.depth, 4)
    doubts, stride = address_of(stack(np.int64, _MOST_PANELS)), blocks.sums_stride

    for block in range(begin * blocks.per_item, min(end * blocks.per_item, blocks.total)):
        across, down = divmod(block, blocks.down)
        first, side = down * blocks.rows, across * blocks.columns
        count = min(blocks.rows, tiles.total - first)
        columns = min(blocks.columns, filters.columns - side)
        k = 0
        while k < filters.depth:
            end_k = min(k + blocks.depth, filters.depth)
            _spread_phases(task, spread, spread_stride, first, count, k, end_k)
            for point in range(task.points):
                start, stop = max(reaches[2 * point], k), min(reaches[2 * point + 1], end_k)
                if start < stop:
                    offset = point * WINOGRAD_POINT_BYTES
                    rows = spread + offset + (start - k) * 4, row_offsets, depth_offsets
                    totals = sums + offset, stride, start - reaches[2 * point]
                    part = start, stop - start, side, columns
                    multiply_point(task.filters, point, count, rows, part, totals)
            k = end_k

        done = 0
        while done < count:  # The epilogue takes as many neighbours in a row as there are.
            image, top, left = place_of(first_phase, first + done)
            width = min(task.width - left, (count - done) * tiles.step)
            run = -(-width // tiles.step)
            height, row_stride = min(tiles.step, task.height - top), run * tiles.step * stride
            wanted = _corner_bits(tiles.step, height, tiles.step)
            for index in range(run):
                if index == run - 1:
                    wanted = _corner_bits(tiles.step, height, width - index * tiles.step)
                target = scratch + index * tiles.step * stride
                if call(
                    task.collect,
                    target,
                    row_stride,
                    stride,
                    sums + (done + index) * stride,
                    columns,
                    filters.panel_width,
                    wanted,
                    doubts,
                ):
                    tile = first + done + index
                    call(
                        task.mend,
                        address,
                        tile,
                        doubts,
                        target,
                        row_stride,
                        side,
                        columns,
                        depth_offsets,
                    )
            for y in range(height):
                pixel = (image * task.height + top + y) * task.width + left
                finish(blocks.epilogue, scratch + y * row_stride, pixel, width, side, columns)
            done += run
    return 0


@helper
def _survey(task: Any, address: int, start: int, stop: int, channel: int, total: int) -> int:
    """A vector of the `total` channels, over the rows of pixels that a range of tiles is in."""
    tiles = read(Tiles, address)
    image, top, _ = place_of(address, start)
    first = image * tiles.height + min(max(top - tiles.top_padding, 0), tiles.height)
    image, top, _ = place_of(address, stop - 1)
    last = image * tiles.height + min(max(top - tiles.top_padding + tiles.side, 0), tiles.height)
    origin = tiles.start + (first * tiles.width * total + min(channel, total - task.lanes)) * 4
    return int(call(task.survey, origin, total * 4, (last - first) * tiles.width))


@helper
def _collect_taps(
    address: int, sums: int, start: int, stop: int, top: int, rows: int, side: int, columns: int
) -> None:
    """Take a block of a gradient from the points to the taps.

    Sparse operands leave small sums, which look as spoilt as any. So a grave doubt counts only if
    an operand's range is wide, and a slight one only if its peak stands alone.
    """
    task = read(Correlation, address)
    row_stride = task.points * task.sums_stride
    in_gradients, in_inputs = stack(np.int64, MAX_BLOCK_ROWS), _UNKNOWN
    vectors = -(-columns // task.lanes)
    for vector in range(vectors):
        in_gradients[vector] = _UNKNOWN
    for row in range(0, rows, GROUP_CHANNELS):
        channel, count = top + row, min(GROUP_CHANNELS, rows - row)
        if row % task.lanes == 0:
            in_inputs = _UNKNOWN
        for vector in range(vectors):
            column = side + vector * task.lanes
            place = sums + row * row_stride + vector * task.lanes * 4
            width = min(task.lanes, task.filters - column)
            doubt = call(task.collect, place, task.sums_stride, row_stride, count, width)
            if not doubt:
                continue
            if in_inputs == _UNKNOWN:
                first = channel - row % task.lanes
                in_inputs = _survey(task, task.inputs, start, stop, first, task.channels)
            if in_gradients[vector] == _UNKNOWN:
                in_gradients[vector] = _survey(
                    task, task.gradients, start, stop, column, task.filters
                )
            if doubt + max(in_inputs, in_gradients[vector]) > 2:
                call(task.mend, address, start, stop, channel, count, column, place)


def correlate(address: int, begin: int, end: int) -> int:
    task = read(Correlation, address)
    inputs, gradients = read(Tiles, task.inputs), read(Tiles, task.gradients)
    lefts = address_of(stack(np.float32, _BLOCK_FLOATS)) + task.lanes * 4
    rights = address_of(stack(np.float32, _BLOCK_FLOATS)) + task.lanes * 4
    left_stride = (task.block_channels + task.lanes) * 4
    right_stride = (task.block_filters + task.lanes) * 4
    row_offsets = evenly_spaced(stack(np.int64, MAX_BLOCK_ROWS), task.block_channels, 4)
    depth_offsets = evenly_spaced(stack(np.int64, MAX_BLOCK_DEPTH), task.block_tiles, left_stride)
    row_stride = task.points * task.sums_stride

    for block in range(begin, end):
        rest, across = divmod(block, -(-task.filters // task.block_filters))
        share, down = divmod(rest, -(-task.channels // task.block_channels))
        top, side = down * task.block_channels, across * task.block_filters
        rows = min(task.block_channels, task.channels - top)
        columns = min(task.block_filters, task.filters - side)
        sums = task.sums + (share * task.channels + top) * row_stride + side * 4
        first = start = share * task.share_tiles
        stop = min(start + task.share_tiles, inputs.total)
        while first < max(stop, start + 1):  # A share with no tiles still stores its zeros.
            count = max(min(task.block_tiles, stop - first), 0)
            call(inputs.spread, task.inputs, lefts, left_stride, first, count, top, rows)
            call(
                gradients.spread, task.gradients, rights, right_stride, first, count, side, columns
            )
            for point in range(task.points):
                column = 0
                while column < columns:
                    strip = Strip(
                        rows,
                        -(-min(task.panel_width, columns - column) // task.lanes),
                        lefts + point * WINOGRAD_POINT_BYTES,
                        row_offsets,
                        depth_offsets,
                        count,
                        rights + point * WINOGRAD_POINT_BYTES + column * 4,
                        right_stride,
                        sums + point * task.sums_stride + column * 4,
                        row_stride,
                        first - start,
                        0,
                        0,
                        0,
                    )
                    multiply_strip(task.multiply, strip)
                    column += task.panel_width
            first += task.block_tiles
        _collect_taps(address, sums, start, stop, top, rows, side, columns)
    return 0
