"""The kernel behind matrix products and direct convolutions, forward and backward."""

from typing import Any

import numpy as np

from symbind.compiler.cpu.kernels.axes import fill_offsets, offset_of
from symbind.compiler.cpu.kernels.grid import finish
from symbind.compiler.cpu.kernels.records import (
    MAX_BLOCK_DEPTH,
    MAX_BLOCK_ROWS,
    MAX_PANEL_ROW_BYTES,
    SUMS_BYTES,
    Blocks,
    Direct,
    Matrices,
    Product,
)
from symbind.compiler.cpu.kernels.tiles import (
    Layer,
    Strip,
    fetch_stride,
    multiply_strip,
    panels_spanned,
    staged,
)
from symbind.compiler.cpu.kernels.turning import DEPTH_OFFSETS, TURNED_BYTES, turn
from symbind.native.intrinsics import address_of, call, helper, read, stack

_PANEL_BYTES = MAX_BLOCK_DEPTH * MAX_PANEL_ROW_BYTES


@helper
def _multiply_layer(layer: Any, column: int) -> None:
    """From this column on."""
    right, own_panel = read(Matrices, layer.right), address_of(stack(np.int8, _PANEL_BYTES))
    panel_stride = right.panel_width * right.item_bytes
    next_panel, panel_vectors = right.depth * panel_stride, right.panel_width // right.lanes
    ahead_stride = fetch_stride(panel_stride, layer.rows, right.tile_height)
    while column < layer.columns:
        vectors, spanned, ahead = -(-(layer.columns - column) // right.lanes), 1, 0
        panel = layer.panels + column * right.depth * right.item_bytes
        if right.pack:
            panel, side = own_panel, layer.side + column
            call(right.pack, layer.right, panel, layer.batch, side, layer.k, layer.depth)
        else:
            spanned = panels_spanned(layer.rows, vectors, panel_vectors)
            ahead = panel + next_panel if vectors > panel_vectors else layer.ahead
        strip = Strip(
            layer.rows,
            min(vectors, spanned * panel_vectors),
            layer.left,
            layer.row_offsets,
            layer.depth_offsets,
            layer.depth,
            panel,
            panel_stride,
            layer.sums + column * right.item_bytes,
            layer.sums_stride,
            layer.resumes,
            ahead,
            ahead_stride,
            layer.bias and layer.bias + column * right.item_bytes,
        )
        multiply_strip(right.multiply, strip)
        column += spanned * right.panel_width


def multiply(address: int, begin: int, end: int) -> int:
    product = read(Product, address)
    right, blocks = read(Matrices, product.right), read(Blocks, product.blocks)
    sums, turned = address_of(stack(np.int8, SUMS_BYTES)), address_of(stack(np.int8, TURNED_BYTES))
    row_offsets, depth_offsets = stack(np.int64, MAX_BLOCK_ROWS), stack(np.int64, DEPTH_OFFSETS)
    panel_stride, column_bytes = (
        right.panel_width * right.item_bytes,
        right.depth * right.item_bytes,
    )
    direct = read(Direct, product.direct)
    may_be_direct = direct.result != 0 and right.depth <= blocks.depth  # Or it would be slower.
    listed_from = -1  # All blocks of a shallow product have the same offsets in depth.

    for block in range(begin * blocks.per_item, min(end * blocks.per_item, blocks.total)):
        rest, across = divmod(block, blocks.across)
        matrix, down = divmod(rest, blocks.down)
        batch, depth_slice = divmod(matrix, product.slices)
        top, side = down * blocks.rows, across * blocks.columns
        rows = min(blocks.rows, product.rows - top)
        columns = min(blocks.columns, right.columns - side)
        left = product.left + offset_of(product.batch_axes, batch)
        panels = right.start + offset_of(right.batch_axes, batch) + side * column_bytes
        fill_offsets(row_offsets, product.row_axes, top, rows)

        first_row, home, home_stride = matrix * product.rows + top, sums, blocks.sums_stride
        is_direct, bias = may_be_direct and columns % right.lanes == 0, 0
        if is_direct:
            home = direct.result + first_row * direct.stride + side * right.item_bytes
            home_stride, bias = direct.stride, direct.bias and direct.bias + side * right.item_bytes

        k = start = depth_slice * product.slice_depth
        stop = min(start + product.slice_depth, right.depth)
        while k < stop:
            depth = min(blocks.depth, stop - k)
            if k != listed_from or product.turns_left:
                fill_offsets(depth_offsets, product.depth_axes, k, depth)
                listed_from = k
            if product.turns_left:
                turn(turned, left + top * 4, rows, depth, row_offsets, depth_offsets)
            ahead = (
                (k + depth) * panel_stride if k + depth < stop else blocks.columns * column_bytes
            )
            layer = Layer(
                product.right,
                batch,
                side,
                k,
                rows,
                columns,
                turned if product.turns_left else left,
                address_of(row_offsets),
                address_of(depth_offsets),
                depth,
                panels + k * panel_stride,
                panels + ahead,
                home,
                home_stride,
                k - start,
                bias,
            )
            _multiply_layer(layer, call(product.skip, staged(layer)) if product.skip else 0)
            k += depth
        if not is_direct:
            finish(blocks.epilogue, sums, first_row, rows, side, columns)
    return 0
