"""Computes directly what Winograd's method has spoilt.

Each sum runs in one fixed order, so it does not depend on the block that asks for it.
"""

from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.records import (
    GROUP_CHANNELS,
    LOST,
    MAX_BLOCK_DEPTH,
    MAX_PANEL_ROW_BYTES,
    MAX_WINOGRAD_POINTS,
    Blocks,
    Correlation,
    Matrices,
    Tiles,
    Winograd,
)
from symbind.compiler.cpu.kernels.tiles import Strip, multiply_strip
from symbind.compiler.cpu.kernels.transforms import locate_pixels, place_of
from symbind.native.intrinsics import (
    address_of,
    advance,
    clear_bytes,
    copy_bytes,
    helper,
    pointer,
    read,
    stack,
)

_PIXELS = MAX_WINOGRAD_POINTS  # No tile has more pixels, results or taps.
_GROUP_ROWS = _PIXELS * GROUP_CHANNELS
_MOST_LANES = 16
_PHASE_PIXELS = 4 * _PIXELS
_RESULT_BYTES = _PIXELS * MAX_PANEL_ROW_BYTES
_PIXEL_FLOATS, _GROUP_FLOATS = _PIXELS * _MOST_LANES, _GROUP_ROWS * _MOST_LANES


@helper
def copy_floats(target: int, source: int, count: int) -> None:
    """From the address 0, zeros. Loops would take far longer to compile."""
    if source:
        copy_bytes(target, source, 4 * count)
    else:
        clear_bytes(target, 4 * count)


@helper
def _is_zero(pixel: int, channels: int) -> bool:
    bits = np.int32(0)
    for channel in range(channels if pixel else 0):
        bits = np.int32(bits | pointer(pixel, np.int32)[channel])
    return not bits & 0x7FFFFFFF


@helper
def _blank_windows(tiles: Any, pixels: Any, channels: int) -> int:
    """A bit for each result of a tile, which is set if its window holds only zeros."""
    occupied = window = blank = 0
    for index in range(tiles.side * tiles.side):
        occupied |= int(not _is_zero(pixels[index], channels)) << index
    for i in range(tiles.tap_rows):
        window |= ((1 << tiles.tap_columns) - 1) << (i * tiles.side)
    for i in range(tiles.step):
        for j in range(tiles.step):
            blank |= int(not occupied >> (i * tiles.side + j) & window) << (i * tiles.step + j)
    return blank


@helper
def _sum_windows(
    task: Any, pixels: Any, corners: Any, count: int, column: int, places: Any, depth_offsets: int
) -> None:
    """One panel of results, for `count` windows that begin at these `corners` in each phase."""
    filters, block_depth = read(Matrices, task.filters), read(Blocks, task.blocks).depth
    starts, zeros = stack(np.int64, _PIXELS), address_of(stack(np.float32, MAX_BLOCK_DEPTH))
    copy_floats(zeros, 0, block_depth)
    sums = address_of(stack(np.int8, _RESULT_BYTES))
    width = min(filters.panel_width, filters.columns - column)
    panel_stride = filters.panel_width * 4
    padded_columns = -(-filters.columns // filters.panel_width) * filters.panel_width
    for phase in range(filters.depth // task.channels):
        tiles = read(Tiles, pointer(task.phases, np.int64)[phase])
        for tap in range(tiles.tap_rows * tiles.tap_columns):
            i, j = divmod(tap, tiles.tap_columns)
            matrix = task.points + i * (tiles.side - tiles.step + 1) + j
            panel = filters.start + (matrix * padded_columns + column) * filters.depth * 4
            shift, k = phase * _PIXELS + i * tiles.side + j, 0
            while k < task.channels:
                for row in range(count):
                    pixel = pixels[corners[row] + shift]
                    starts[row] = pixel + k * 4 if pixel else zeros
                strip = Strip(
                    count,
                    -(-width // filters.lanes),
                    0,
                    address_of(starts),
                    depth_offsets,
                    min(block_depth, task.channels - k),
                    panel + (phase * task.channels + k) * panel_stride,
                    panel_stride,
                    sums,
                    MAX_PANEL_ROW_BYTES,
                    phase + tap + k,
                    0,
                    0,
                    0,
                )
                multiply_strip(filters.multiply, strip)
                k += block_depth
    for row in range(count):
        copy_floats(places[row], sums + row * MAX_PANEL_ROW_BYTES, width)


def mend_tile(
    address: int,
    tile: int,
    doubts: int,
    target: int,
    down: int,
    side: int,
    columns: int,
    depth_offsets: int,
) -> int:
    """Replace the results that `collect` has `doubts` about, in a block's columns of one tile."""
    task = read(Winograd, address)
    phases, filters = pointer(task.phases, np.int64), read(Matrices, task.filters)
    tiles, across = read(Tiles, phases[0]), read(Blocks, task.blocks).sums_stride
    pixels, blank = stack(np.int64, _PHASE_PIXELS), -1
    corners, places = stack(np.int64, _PIXELS), stack(np.int64, _PIXELS)
    for phase in range(filters.depth // task.channels):
        own = advance(pixels, phase * _PIXELS)
        locate_pixels(own, phases[phase], place_of(phases[phase], tile), tiles.side, 0, 0)
        blank &= _blank_windows(read(Tiles, phases[phase]), own, task.channels)
    for panel in range(-(-columns // filters.panel_width)):
        doubt, column, count = pointer(doubts, np.int64)[panel], panel * filters.panel_width, 0
        if not doubt:
            continue
        width = min(filters.panel_width, columns - column)
        # Sparse data has many blank windows. They give zero, unless a weight is not finite.
        summed = doubt if doubt & LOST else doubt & ~blank
        for i in range(tiles.step):
            for j in range(tiles.step):
                bit, place = 1 << (i * tiles.step + j), target + i * down + j * across + column * 4
                if summed & bit:
                    corners[count], places[count] = i * tiles.side + j, place
                    count += 1
                elif doubt & bit:
                    copy_floats(place, 0, width)
        if count:
            _sum_windows(task, pixels, corners, count, side + column, places, depth_offsets)
    return 0


def mend_group(
    address: int, start: int, stop: int, channel: int, rows: int, column: int, target: int
) -> int:
    """Replace a gradient's sums over a range of tiles, for a few channels and one vector."""
    task = read(Correlation, address)
    inputs, gradients = read(Tiles, task.inputs), read(Tiles, task.gradients)
    pixels, depth_offsets = stack(np.int64, _PIXELS), stack(np.int64, _PIXELS)
    row_offsets = stack(np.int64, _GROUP_ROWS)
    left = address_of(stack(np.float32, _GROUP_ROWS))
    panel = address_of(stack(np.float32, _PIXEL_FLOATS))
    sums = address_of(stack(np.float32, _GROUP_FLOATS))
    kernel, vector_bytes = inputs.side - inputs.step + 1, task.lanes * 4
    width = min(task.lanes, task.filters - column)
    copy_floats(panel, 0, _PIXEL_FLOATS)
    for row in range(kernel * kernel * rows):
        tap = row // rows
        row_offsets[row] = ((tap // kernel * inputs.side + tap % kernel) * rows + row % rows) * 4

    for tile in range(start, stop):
        corner = place_of(task.inputs, tile)
        locate_pixels(pixels, task.inputs, corner, inputs.side, channel, 0)
        for index in range(task.points):
            copy_floats(left + index * rows * 4, pixels[index], rows)
        locate_pixels(pixels, task.gradients, corner, gradients.side, column, 0)
        depth = 0
        for i in range(gradients.side):
            for j in range(gradients.side):
                pixel = pixels[i * gradients.side + j]
                if pixel:
                    copy_floats(panel + depth * vector_bytes, pixel, width)
                    depth_offsets[depth] = (i * inputs.side + j) * rows * 4
                    depth += 1
        strip = Strip(
            kernel * kernel * rows,
            1,
            left,
            address_of(row_offsets),
            address_of(depth_offsets),
            depth,
            panel,
            vector_bytes,
            sums,
            vector_bytes,
            tile - start,
            0,
            0,
            0,
        )
        multiply_strip(task.multiply, strip)

    for row in range(kernel * kernel * rows):
        place = target + (row % rows * task.points + row // rows) * task.sums_stride
        copy_floats(place, sums + row * vector_bytes, width)
    return 0
