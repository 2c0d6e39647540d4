"""The kernel behind matrix products and direct convolutions, forward and backward."""

import numpy as np

from symbind.compiler.cpu.kernels.axes import fill_offsets, offset_of
from symbind.compiler.cpu.kernels.grid import finish
from symbind.compiler.cpu.kernels.layers import Layer, multiply_layer
from symbind.compiler.cpu.kernels.records import (
    MAX_BLOCK_ROWS,
    SUMS_BYTES,
    Blocks,
    Direct,
    Matrices,
    Product,
)
from symbind.compiler.cpu.kernels.staging import staged
from symbind.compiler.cpu.kernels.turning import DEPTH_OFFSETS, TURNED_BYTES, turn
from symbind.native.intrinsics import address_of, call, read, stack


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
    # Each layer would add the bias, and sums are quicker to resume in the cache.
    may_be_direct = direct.result != 0 and right.depth <= blocks.depth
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
            multiply_layer(layer, call(product.skip, staged(layer)) if product.skip else 0)
            k += depth
        if not is_direct:
            finish(blocks.epilogue, sums, first_row, rows, side, columns)
    return 0
