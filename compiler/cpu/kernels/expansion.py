"""A product and the depthwise convolution of its result, which never leaves the cache.

The product fills a ring of padded rows, a few at a time, just ahead of the windows that read them.
"""

from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.axes import fill_offsets
from symbind.compiler.cpu.kernels.depthwise import Row
from symbind.compiler.cpu.kernels.grid import finish, finish_into
from symbind.compiler.cpu.kernels.layers import Layer, multiply_layer
from symbind.compiler.cpu.kernels.records import (
    MAX_BLOCK_DEPTH,
    MAX_BLOCK_ROWS,
    MAX_DEPTHWISE_RUN,
    RING_BYTES,
    SUMS_BYTES,
    Expansion,
    Matrices,
    Sweep,
    Taps,
)
from symbind.compiler.cpu.kernels.staging import staged
from symbind.native.intrinsics import address_of, advance, call, clear_bytes, helper, read, stack


@helper
def _part(sweep: Any, index: int) -> tuple[int, int, int, int]:
    """The first result of a part and their count; then the same for the padded pixels they see."""
    first = index * sweep.part
    count = min(sweep.part, sweep.results - first)
    return (
        first,
        count,
        first * sweep.stride - sweep.padding,
        (count - 1) * sweep.stride + sweep.taps,
    )


@helper
def _multiply(
    task: Any, rows: int, offsets: tuple[int, int], side: int, columns: int, sums: int, is_new: bool
) -> None:
    """`offsets` are those of the rows and of the depth. New weights are fetched ahead."""
    right = read(Matrices, task.right)
    panels = right.start + 4 * side * right.depth
    layer = Layer(
        task.right,
        0,
        side,
        0,
        rows,
        columns,
        task.left,
        offsets[0],
        offsets[1],
        right.depth,
        panels,
        panels + 4 * columns * right.depth if is_new else 0,
        sums,
        task.pixel_stride,
        0,
        0,
    )
    multiply_layer(layer, 0)


def expand_and_convolve(address: int, begin: int, end: int) -> int:
    task = read(Expansion, address)
    down, across = read(Sweep, task.down), read(Sweep, task.across)
    filters, pixel_stride = read(Taps, task.filters), task.pixel_stride
    sums, ring = address_of(stack(np.int8, SUMS_BYTES)), address_of(stack(np.int8, RING_BYTES))
    row_offsets, depth_offsets = stack(np.int64, MAX_BLOCK_ROWS), stack(np.int64, MAX_BLOCK_DEPTH)
    in_ring, in_filters = stack(np.int64, MAX_DEPTHWISE_RUN), stack(np.int64, MAX_DEPTHWISE_RUN)
    offsets, slots = (address_of(row_offsets), address_of(depth_offsets)), task.ring_rows
    fill_offsets(depth_offsets, task.depth_axes, 0, read(Matrices, task.right).depth)
    fill_offsets(in_filters, filters.run_axes, 0, down.taps)

    for block in range(begin * task.per_item, min(end * task.per_item, task.total)):
        rest, chunk = divmod(block, -(-filters.columns // task.columns))
        rest, strip = divmod(rest, across.parts)
        image, band = divmod(rest, down.parts)
        side = chunk * task.columns
        columns = min(task.columns, filters.columns - side)
        top, height, y, seen_rows = _part(down, band)
        left, width, x, seen_pixels = _part(across, strip)
        row_bytes, before = seen_pixels * pixel_stride, max(-x, 0) * pixel_stride
        pixels = min(x + seen_pixels, across.extent) - max(x, 0)
        after = before + pixels * pixel_stride
        for slot in range(slots):
            clear_bytes(ring + slot * row_bytes, before)
            clear_bytes(ring + slot * row_bytes + after, row_bytes - after)
        clear_bytes(ring + slots * row_bytes, row_bytes)  # It stands for any row of padding.

        made = start = max(y, 0)
        stop = min(y + seen_rows, down.extent)
        for result in range(top, top + height):
            while made < min(y + down.taps, stop):
                count = min(slots - down.taps + 1, stop - made)
                first = (image * down.extent + made) * across.extent + max(x, 0)
                for row in range(count):
                    own = advance(row_offsets, row * pixels)
                    fill_offsets(own, task.row_axes, first + row * across.extent, pixels)
                _multiply(task, count * pixels, offsets, side, columns, sums, made == start)
                for row in range(count):
                    source = sums + row * pixels * pixel_stride
                    target = ring + (made + row) % slots * row_bytes + before
                    part = first + row * across.extent, pixels, side, columns
                    finish_into(task.between, source, target, *part)
                made += count
            for tap in range(down.taps):
                in_ring[tap] = ((y + tap) % slots if 0 <= y + tap < stop else slots) * row_bytes
            windows = Row(
                width,
                columns,
                ring,
                pixel_stride,
                address_of(in_ring),
                filters.start + 4 * side,
                filters.stride,
                address_of(in_filters),
                down.taps,
                sums,
                pixel_stride,
            )
            call(task.multiply, staged(windows))
            pixel = (image * down.results + result) * across.results + left
            finish(task.epilogue, sums, pixel, width, side, columns)
            y += down.stride
    return 0
