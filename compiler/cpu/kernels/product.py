"""The kernel behind matrix products and direct convolutions, forward and backward."""

from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.axes import fill_offsets, offset_of
from symbind.compiler.cpu.kernels.grid import finish
from symbind.compiler.cpu.kernels.packing import lane_copier
from symbind.compiler.cpu.kernels.records import (
    MAX_BLOCK_DEPTH,
    MAX_BLOCK_ROWS,
    MAX_PANEL_ROW_BYTES,
    SUMS_BYTES,
    Blocks,
    Matrices,
    Product,
)
from symbind.compiler.cpu.kernels.tiles import (
    Strip,
    fetch_stride,
    multiply_strip,
    panels_spanned,
    prefetch,
)
from symbind.graph.types import FLOAT32
from symbind.native.intrinsics import address_of, call, helper, read, stack

_PANEL_BYTES = MAX_BLOCK_DEPTH * MAX_PANEL_ROW_BYTES
_TALLEST_TILE = 8
_FETCHED_AHEAD = 6
_GATHERED_FLOATS = (MAX_BLOCK_ROWS + _TALLEST_TILE) * (MAX_BLOCK_DEPTH + 4)

_copy_tile_column = lane_copier(FLOAT32, FLOAT32, _TALLEST_TILE)


@helper
def _gather_tiles(
    target: int, source: int, rows: int, depth: int, height: int, row_offsets: Any, offsets: Any
) -> None:
    """Copy adjacent rows so that each tile is contiguous, and make both tables describe the copy.

    Read in place, each step of a tile would touch another cache line, often of the same set.
    """
    tile_bytes = (depth * height + _TALLEST_TILE) * 4
    for k in range(depth):
        row, place = 0, target + k * height * 4
        later = source + offsets[min(k + _FETCHED_AHEAD, depth - 1)]
        while row < rows:
            prefetch(later + row * 4)
            _copy_tile_column(place, source + offsets[k] + row * 4, 4, rows - row)
            row, place = row + height, place + tile_bytes
        offsets[k] = k * height * 4
    for row in range(rows):
        row_offsets[row] = row // height * tile_bytes + row % height * 4


def multiply(address: int, begin: int, end: int) -> int:
    product = read(Product, address)
    right, blocks = read(Matrices, product.right), read(Blocks, product.blocks)
    sums = address_of(stack(np.int8, SUMS_BYTES))
    own_panel = address_of(stack(np.int8, _PANEL_BYTES))
    gathered = address_of(stack(np.float32, _GATHERED_FLOATS))
    row_offsets, depth_offsets = stack(np.int64, MAX_BLOCK_ROWS), stack(np.int64, MAX_BLOCK_DEPTH)
    panel_stride = right.panel_width * right.item_bytes
    next_panel, panel_vectors = right.depth * panel_stride, right.panel_width // right.lanes
    may_be_direct = product.result != 0 and right.depth <= blocks.depth  # Or it would be slower.
    listed_from = -1  # All blocks of a shallow product have the same offsets in depth.

    for block in range(begin * blocks.per_item, min(end * blocks.per_item, blocks.total)):
        rest, across = divmod(block, blocks.across)
        matrix, down = divmod(rest, blocks.down)
        batch, depth_slice = divmod(matrix, product.slices)
        top, side = down * blocks.rows, across * blocks.columns
        rows = min(blocks.rows, product.rows - top)
        columns = min(blocks.columns, right.columns - side)
        left = product.left + offset_of(product.batch_axes, batch)
        panels = right.start + offset_of(right.batch_axes, batch)
        panels += side * right.depth * right.item_bytes
        ahead_stride = fetch_stride(panel_stride, rows, right.tile_height)
        fill_offsets(row_offsets, product.row_axes, top, rows)

        first_row, home, home_stride = matrix * product.rows + top, sums, blocks.sums_stride
        if is_direct := may_be_direct and columns % right.lanes == 0:
            home_stride = product.result_stride
            home = product.result + first_row * home_stride + side * right.item_bytes

        k = start = depth_slice * product.slice_depth
        stop = min(start + product.slice_depth, right.depth)
        while k < stop:
            depth = min(blocks.depth, stop - k)
            if k != listed_from or product.gathers_left:
                fill_offsets(depth_offsets, product.depth_axes, k, depth)
                listed_from = k
            if product.gathers_left:
                height = right.tile_height
                _gather_tiles(
                    gathered, left + top * 4, rows, depth, height, row_offsets, depth_offsets
                )
            column, packed = 0, panels + k * panel_stride
            while column < columns:
                if right.pack:
                    call(right.pack, product.right, own_panel, batch, side + column, k, depth)
                vectors, spanned = -(-(columns - column) // right.lanes), 1
                if not right.pack:
                    spanned = panels_spanned(rows, vectors, panel_vectors)
                ahead = packed + next_panel
                if column + right.panel_width >= columns:
                    ahead = (
                        panels + (k + depth) * panel_stride
                        if k + depth < stop
                        else ahead - k * panel_stride
                    )
                strip = Strip(
                    rows,
                    min(vectors, spanned * panel_vectors),
                    gathered if product.gathers_left else left,
                    address_of(row_offsets),
                    address_of(depth_offsets),
                    depth,
                    own_panel if right.pack else packed,
                    panel_stride,
                    home + column * right.item_bytes,
                    home_stride,
                    k - start,
                    0 if right.pack else ahead,
                    ahead_stride,
                )
                multiply_strip(right.multiply, strip)
                column, packed = column + spanned * right.panel_width, packed + spanned * next_panel
            k += depth
        if not is_direct:
            finish(blocks.epilogue, sums, first_row, rows, side, columns)
    return 0
