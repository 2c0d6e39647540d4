"""A layer is as much of a product's block as one pass of strips takes: a part of its depth."""

from typing import Any, NamedTuple

import numpy as np

from symbind.compiler.cpu.kernels.records import MAX_BLOCK_DEPTH, MAX_PANEL_ROW_BYTES, Matrices
from symbind.compiler.cpu.kernels.tiles import Strip, fetch_stride, multiply_strip, panels_spanned
from symbind.native.intrinsics import address_of, call, helper, read, stack

_PANEL_BYTES = MAX_BLOCK_DEPTH * MAX_PANEL_ROW_BYTES


class Layer(NamedTuple):
    """It begins at the column `side` and the step `k`. Most fields are those of a `Strip`."""

    right: Any  # the `Matrices`
    batch: Any
    side: Any
    k: Any
    rows: Any
    columns: Any
    left: Any
    row_offsets: Any
    depth_offsets: Any
    depth: Any
    panels: Any  # at step `k`, if they are packed
    ahead: Any  # the same for the next layer, or 0 if nothing needs fetching
    sums: Any
    sums_stride: Any
    resumes: Any
    bias: Any  # Only `multiply_layer` adds one.


@helper
def multiply_layer(layer: Any, column: int) -> None:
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
            is_wanted = layer.ahead != 0 or spanned > 1
            ahead = panel + next_panel if is_wanted and vectors > panel_vectors else layer.ahead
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


@helper
def multiply_point(
    filters: int,
    point: int,
    count: int,
    rows: tuple[int, int, int],
    part: tuple[int, int, int, int],
    sums: tuple[int, int, int],
) -> None:
    """Add to the sums `count` rows times a part of packed filters, at one of Winograd's points.

    `rows` is their start and both tables of offsets. `part` is the first step of the depth and the
    steps, and then the first column and the columns. `sums` is their start, their stride, and
    whether they have begun.
    """
    right, (k, depth, side, columns) = read(Matrices, filters), part
    next_point = -(-right.columns // right.panel_width) * right.panel_width * right.depth * 4
    panels = right.start + point * next_point + (side * right.depth + k * right.panel_width) * 4
    place = filters, point, side, k, count, columns
    multiply_layer(Layer(*place, *rows, depth, panels, panels + next_point, *sums, 0), 0)
