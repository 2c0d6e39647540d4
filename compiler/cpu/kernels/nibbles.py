"""The kernel for weights of four bits.

A row or two take each weight as it is widened, in a register. More rows share a part of a panel
that is widened into the cache, on the tiles of any other product.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from symbind.compiler.cpu.kernels.access import load_floats, pointer_to, store_adjacent
from symbind.compiler.cpu.kernels.lanes import WORD, Lanes, element_type, repeat, rolled_loop
from symbind.compiler.cpu.kernels.records import MAX_BLOCK_DEPTH, MAX_BLOCK_ROWS, Nibbles
from symbind.compiler.cpu.kernels.tiles import Strip, emit_prefetch, multiply_strip, prefetch
from symbind.graph.types import FLOAT32, INT32, UINT8
from symbind.native.intrinsics import address_of, intrinsic, read, stack

_MOST_LONE_ROWS = 2
_UNROLLED_PAIRS = 4
_FETCHED_AHEAD_BYTES = 2048
_CACHE_LINE = 64


def nibble_multiplier(lanes: int, vectors: int) -> Callable[..., int]:
    """The kernel of `Nibbles`, for panels of so many vectors."""
    width = lanes * vectors
    most_widened = MAX_BLOCK_DEPTH * width
    multiply_row, widen = (
        _over_a_panel(emit, lanes, vectors) for emit in (_emit_row_product, _emit_widening)
    )

    def multiply(address: int, begin: int, end: int) -> int:
        product = read(Nibbles, address)
        widened = address_of(stack(np.float32, most_widened))
        row_offsets, offsets = stack(np.int64, MAX_BLOCK_ROWS), stack(np.int64, MAX_BLOCK_DEPTH)
        is_lone, size = product.rows <= _MOST_LONE_ROWS, product.scaled_depth
        left_stride, sums_stride = 4 * product.depth, 4 * product.panels * width
        if not is_lone:
            for row in range(MAX_BLOCK_ROWS):
                row_offsets[row] = row * left_stride
            for k in range(MAX_BLOCK_DEPTH):
                offsets[k] = 4 * k

        for block in range(begin * product.per_item, min(end * product.per_item, product.total)):
            down, across = divmod(block, product.across)
            top, first = down * product.block_rows, across * product.block_panels
            rows, k = min(product.block_rows, product.rows - top), 0
            while k < product.depth:
                depth = product.depth if is_lone else min(MAX_BLOCK_DEPTH, product.depth - k)
                left = product.left + top * left_stride + 4 * k
                for panel in range(first, min(first + product.block_panels, product.panels)):
                    at = (panel * product.depth + k) * width
                    codes = product.codes + at // 2
                    scales, zeros = product.scales + at // size * 4, product.zeros + at // size
                    sums = product.sums + top * sums_stride + 4 * panel * width
                    if is_lone:
                        for row in range(rows):
                            x, y = left + row * left_stride, sums + row * sums_stride
                            multiply_row(codes, scales, zeros, depth // size, size, x, y)
                        continue
                    widen(codes, scales, zeros, depth // size, size, 0, widened)
                    for ahead in range(0, depth * width // 2, _CACHE_LINE):
                        prefetch(codes + product.depth * width // 2 + ahead)
                    strip = Strip(
                        rows,
                        vectors,
                        left,
                        address_of(row_offsets),
                        address_of(offsets),
                        depth,
                        widened,
                        4 * width,
                        sums,
                        sums_stride,
                        k,
                        0,
                        0,
                    )
                    multiply_strip(product.multiply, strip)
                k += depth
        return 0

    return multiply


class _Panel:
    """Emits the reading of some blocks of a panel. Each list has a value for each vector."""

    def __init__(self, builder: Any, lanes: int, vectors: int, values: Any) -> None:
        self.builder, self.lanes, self.vectors = builder, lanes, vectors
        self._codes, self._scales, self._zeros, self.blocks, self._block_depth = values

    def offsets(self, row: Any, item_bytes: int) -> list[Any]:
        start = self.builder.mul(row, WORD(self.lanes * self.vectors * item_bytes))
        steps = (WORD(v * self.lanes * item_bytes) for v in range(self.vectors))
        return [self.builder.add(start, step) for step in steps]

    def scales(self, block: Any) -> list[Lanes]:
        places = self.offsets(block, 4)
        return [load_floats(self.builder, self.lanes, self._scales, place) for place in places]

    def walk(self, block: Any, take: Callable[[Any, int, list[Lanes]], None]) -> None:
        """Call `take(k, k % 2, levels)` down a block, with its numbers less their zero points."""
        builder, zeros = self.builder, self._bytes(self._zeros, block)
        pairs = builder.lshr(self._block_depth, WORD(1))
        with rolled_loop(builder, builder.udiv(pairs, WORD(_UNROLLED_PAIRS))) as turn:
            first = builder.add(builder.mul(block, pairs), builder.mul(turn, WORD(_UNROLLED_PAIRS)))
            later = builder.add(self.offsets(first, 1)[0], WORD(_FETCHED_AHEAD_BYTES))
            for line in range(0, _UNROLLED_PAIRS * self.lanes * self.vectors, _CACHE_LINE):
                offset = builder.add(later, WORD(line))
                emit_prefetch(builder, pointer_to(builder, WORD, self._codes, offset))
            for pair in (builder.add(first, WORD(at)) for at in range(_UNROLLED_PAIRS)):
                codes = self._bytes(self._codes, pair)
                for half, numbers in enumerate(([x & 15 for x in codes], [x >> 4 for x in codes])):
                    levels = [n - zero for n, zero in zip(numbers, zeros, strict=True)]
                    k = builder.add(builder.shl(pair, WORD(1)), WORD(half))
                    take(k, half, [level.convert("sitofp", FLOAT32) for level in levels])

    def _bytes(self, start: Any, row: Any) -> list[Lanes]:
        builder, vector = self.builder, ir.VectorType(element_type(UINT8), self.lanes)
        places = (pointer_to(builder, vector, start, offset) for offset in self.offsets(row, 1))
        loaded = (Lanes(builder, builder.load(place, align=1), UINT8) for place in places)
        return [x.convert("zext", INT32) for x in loaded]


def _over_a_panel(
    emit: Callable[[_Panel, Any, Any], None], lanes: int, vectors: int
) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        emit(_Panel(builder, lanes, vectors, values[:-2]), *values[-2:])

    @intrinsic
    def over_panel(
        _: Any, codes: Any, scales: Any, zeros: Any, blocks: Any, size: Any, left: Any, target: Any
    ) -> Any:
        return types.none(*[types.int64] * 7), generate

    return over_panel


def _emit_widening(panel: _Panel, _: Any, target: Any) -> None:
    builder = panel.builder

    def put(k: Any, half: int, levels: list[Lanes]) -> None:
        for level, scale, offset in zip(levels, scales, panel.offsets(k, 4), strict=True):
            store_adjacent(builder, (level * scale).value, builder.add(target, offset))

    with rolled_loop(builder, panel.blocks) as block:
        scales = panel.scales(block)
        panel.walk(block, put)


def _emit_row_product(panel: _Panel, left: Any, target: Any) -> None:
    """Each block is summed, and then scaled. Odd and even steps need not wait for each other."""
    builder, vector = panel.builder, ir.VectorType(element_type(FLOAT32), panel.lanes)

    def sums() -> list[Any]:
        return [cgutils.alloca_once_value(builder, vector(None)) for _ in range(panel.vectors)]

    def value_of(slot: Any) -> Lanes:
        return Lanes(builder, builder.load(slot), FLOAT32)

    def add(k: Any, half: int, levels: list[Lanes]) -> None:
        scalar = builder.load(builder.gep(pointer_to(builder, vector.element, left), [k]))
        x = Lanes(builder, repeat(builder, scalar, panel.lanes), FLOAT32)
        for level, slot in zip(levels, halves[half], strict=True):
            builder.store(x.times_plus(level, value_of(slot)).value, slot)

    totals = sums()
    with rolled_loop(builder, panel.blocks) as block:
        halves = sums(), sums()
        panel.walk(block, add)
        for total, scale, even, odd in zip(totals, panel.scales(block), *halves, strict=True):
            share = value_of(even) + value_of(odd)
            builder.store(share.times_plus(scale, value_of(total)).value, total)
    for total, offset in zip(totals, panel.offsets(WORD(0), 4), strict=True):
        store_adjacent(builder, builder.load(total), builder.add(target, offset))
