"""The kernel for contractions: matrix products, and convolutions as implicit ones.

A block computes a square tile of the result. It brings slabs of both operands into shared memory,
gathering them through their strides, while each thread keeps its own sums in registers.
"""

import itertools
import math
from dataclasses import replace

from symbind.compiler.gpu.expressions import expression, type_name
from symbind.compiler.gpu.launches import (
    Geometry,
    KernelWriter,
    Launch,
    Walk,
    counting,
    element,
    indented,
)
from symbind.compiler.gpu.loops import Body, copy_loop, gathering_loop, loop_launches
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.steps import Contraction, Loop
from symbind.graph.extents import ceil_div
from symbind.graph.types import FLOAT16, FLOAT32

_FEWEST_SLABS_PER_PART = 16


def product_launches(loop: Loop, product: Contraction, geometry: Geometry) -> list[Launch]:
    """Long sums for few tiles, as in a gradient of filters, are cut in parts and then added."""
    depth = product.extents[2]
    slabs = ceil_div(depth, geometry.depth)
    parts = min(geometry.blocks // _tiles(product, geometry), slabs // _FEWEST_SLABS_PER_PART)
    if parts <= 1:
        return [_product(loop, product, geometry, parts=1)]
    sums = View.dense(product.sums, (product.sums.size,))
    shape = (parts, sums.size)
    computed, stored = (View.dense(Buffer(math.prod(shape), sums.dtype), shape) for _ in range(2))
    partial = replace(product, sums=computed.buffer)
    storing = replace(copy_loop(computed, stored, loop.layers), contraction=partial)
    return [
        _product(storing, partial, geometry, parts),
        *loop_launches(gathering_loop(stored, sums, "add", loop.layers), geometry),
        *loop_launches(replace(loop, contraction=None), geometry),
    ]


def _tiles(product: Contraction, geometry: Geometry) -> int:
    batch, rows, _, columns = product.extents
    return batch * ceil_div(rows, geometry.tile) * ceil_div(columns, geometry.tile)


class _Operand:
    """Brings one side of a product into shared memory. Its lines are its rows or its columns."""

    def __init__(
        self, writer: KernelWriter, name: str, view: View, batch: range, lines: range, terms: range
    ) -> None:
        self._name, self._geometry, self._stored = name, writer.geometry, view.dtype
        self._type = type_name(FLOAT32 if view.dtype == FLOAT16 else view.dtype)
        self._array, self._offset = writer.input(view)
        self._batch, self._lines, self._terms = (
            Walk(writer, f"{name}_{letter}", [view], axes)
            for letter, axes in zip("bik", (batch, lines, terms), strict=True)
        )
        self._last_line = writer.word(self._lines.count - 1)

        def step(axes: range) -> float:
            return next((abs(view.strides[a]) for a in axes[::-1] if view.strides[a]), math.inf)

        # Neighbouring threads take whichever of terms and lines lie closer together.
        self._along_terms = writer.word(step(terms) <= step(lines))

    def declare(self) -> list[str]:
        name, geometry = self._name, self._geometry
        return [
            # The spare column spreads a column of the slab over the banks of shared memory.
            f"{name} = cuda.shared.array(({geometry.depth}, {geometry.tile + 1}), {self._type})",
            f"{name}_term = across if {self._along_terms} else down",
            f"{name}_line = down if {self._along_terms} else across",
        ]

    def find_lines(self, first: str) -> list[str]:
        """Lines beyond the edge repeat the last one, and their sums are dropped."""
        name = self._name
        lines = self._batch.move_to("matrix")
        start = self._batch.offset(0, self._offset)
        for i in range(self._geometry.each):
            line = f"{first} + {name}_line + {i * self._geometry.side}"
            lines += self._lines.move_to(f"min({line}, {self._last_line})")
            lines.append(f"{name}_at{i} = {self._lines.offset(0, start)}")
        return lines

    def load_slab(self) -> list[str]:
        name, geometry = self._name, self._geometry
        body = ["inside = start + k < stop", *self._terms.move_to("start + k")]
        for i in range(geometry.each):
            value = element(self._array, self._terms.offset(0, f"{name}_at{i}"))
            if self._stored == FLOAT16:
                value = expression("to_float32", [value], FLOAT16, FLOAT32)
            place = f"{name}[k, {name}_line + {i * geometry.side}]"
            body.append(f"{place} = {value} if inside else {self._type}(0)")
        return counting("k", f"{name}_term", str(geometry.depth), str(geometry.side), body)


def _product(loop: Loop, product: Contraction, geometry: Geometry, parts: int) -> Launch:
    writer = KernelWriter(geometry)
    batch, rows, depth, columns = product.extents
    side, each, tile = geometry.side, geometry.each, geometry.tile
    batch_axes, left_rank = range(product.batch_rank), len(product.left.shape)
    split, last = left_rank - product.depth_rank, len(product.right.shape) - 1
    row_axes, column_axes = range(batch_axes.stop, split), range(last, last + 1)
    left = _Operand(writer, "left", product.left, batch_axes, row_axes, range(split, left_rank))
    right = _Operand(
        writer, "right", product.right, batch_axes, column_axes, range(batch_axes.stop, last)
    )
    assert loop.sums is not None
    epilogue = Body(writer, loop, loop.sums.order())
    dtype, word = type_name(product.sums.dtype), writer.word
    cells = list(itertools.product(range(each), repeat=2))

    each_slab = [
        *left.load_slab(),
        *right.load_slab(),
        "cuda.syncthreads()",
        f"for k in range({geometry.depth}):",
        *(f"    a{i} = left[k, down + {i * side}]" for i in range(each)),
        *(f"    b{j} = right[k, across + {j * side}]" for j in range(each)),
        *(f"    sum{i}_{j} += a{i} * b{j}" for i, j in cells),
        "cuda.syncthreads()",
    ]
    each_cell = [
        f"row = top + down + cell // {each} * {side}",
        f"column = first + across + cell % {each} * {side}",
        "if row < rows and column < columns:",
        "    product = sums[cell]",
        *indented(epilogue.walks[0].move_to("(sheet * rows + row) * columns + column")),
        *indented(epilogue.lines()),
    ]
    each_job = [
        f"first = job % tiles_across * {tile}",
        f"top = job // tiles_across % tiles_down * {tile}",
        "sheet = job // (tiles_across * tiles_down)",
        "part, matrix = sheet // batch, sheet % batch",
        *left.find_lines("top"),
        *right.find_lines("first"),
        *(f"sum{i}_{j} = {dtype}(0)" for i, j in cells),
        "stop = min((part + 1) * span, depth)",
        *counting("start", "part * span", "stop", str(geometry.depth), each_slab),
        # Only a copy of the sums is indexed at run time, so they themselves stay in registers.
        *(f"sums[{cell}] = sum{i}_{j}" for cell, (i, j) in enumerate(cells)),
        f"for cell in range({len(cells)}):",
        *indented(each_cell),
    ]
    span = ceil_div(depth, parts * geometry.depth) * geometry.depth
    jobs = parts * _tiles(product, geometry)
    lines = [
        f"batch, rows, depth, columns, span = {', '.join(map(word, (*product.extents, span)))}",
        f"tiles_down, tiles_across = {word(ceil_div(rows, tile))}, {word(ceil_div(columns, tile))}",
        f"down, across = int64(cuda.threadIdx.x) // {side}, int64(cuda.threadIdx.x) % {side}",
        f"sums = cuda.local.array({len(cells)}, {dtype})",
        *left.declare(),
        *right.declare(),
        *writer.for_each_job(jobs, each_job),
    ]
    summary = f"product {batch} x [{rows}, {depth}] @ [{depth}, {columns}] {loop.describe()}"
    return writer.launch(summary, loop.layers, lines, jobs, loop.in_place_pairs())
