"""The kernel for weights of four bits, eight of which fill a word.

A row or two take each weight as it is widened, in a register. More rows share a part of a panel
that is widened into the cache, on the tiles of any other product.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from symbind.compiler.cpu.kernels.access import load_floats, pointer_to, store_adjacent
from symbind.compiler.cpu.kernels.lanes import (
    WORD,
    Lanes,
    element_type,
    repeat,
    rolled_loop,
    shuffle,
)
from symbind.compiler.cpu.kernels.records import MAX_BLOCK_DEPTH, MAX_BLOCK_ROWS, Nibbles
from symbind.compiler.cpu.kernels.tiles import Strip, emit_prefetch, multiply_strip
from symbind.graph import DType
from symbind.graph.types import FLOAT32, INT32, UINT8
from symbind.native.intrinsics import address_of, helper, intrinsic, read, stack

_MOST_LONE_ROWS = 2
_IN_A_WORD = 8
_PLACES = 2  # Numbers that are masked between two shifts. With more, their sums would spill.
_FETCHED_AHEAD_BYTES = 2048
_CACHE_LINE = 64


def nibble_multiplier(lanes: int, vectors: int) -> Callable[..., int]:
    """The kernel of `Nibbles`, for panels of so many vectors."""
    width = lanes * vectors
    most_widened = MAX_BLOCK_DEPTH * width
    multiply_row, widen = (
        _over_a_panel(emit, lanes, vectors) for emit in (_emit_row_product, _emit_widening)
    )

    @helper
    def weights_at(product: Any, panel: int, k: int, depth: int) -> Any:
        at, size = (panel * product.depth + k) * width, product.scaled_depth
        scales, zeros = product.scales + at // size * 4, product.zeros + at // size
        return product.codes + at // 2, scales, zeros, depth // size, size

    @helper
    def multiply_widened(
        product: Any, left: int, sums: int, rows: int, first: int, stop: int
    ) -> None:
        widened = address_of(stack(np.float32, most_widened))
        row_offsets, offsets = stack(np.int64, MAX_BLOCK_ROWS), stack(np.int64, MAX_BLOCK_DEPTH)
        for row in range(rows):
            row_offsets[row] = 4 * row * product.depth
        for k in range(MAX_BLOCK_DEPTH):
            offsets[k] = 4 * k
        for k in range(0, product.depth, MAX_BLOCK_DEPTH):
            depth = min(MAX_BLOCK_DEPTH, product.depth - k)
            for panel in range(first, stop):
                widen(weights_at(product, panel, k, depth), 0, widened)
                strip = Strip(
                    rows,
                    vectors,
                    left + 4 * k,
                    address_of(row_offsets),
                    address_of(offsets),
                    depth,
                    widened,
                    4 * width,
                    sums + 4 * panel * width,
                    4 * product.panels * width,
                    k,
                    0,
                    0,
                )
                multiply_strip(product.multiply, strip)

    def multiply(address: int, begin: int, end: int) -> int:
        product = read(Nibbles, address)
        left_stride, sums_stride = 4 * product.depth, 4 * product.panels * width
        for block in range(begin * product.per_item, min(end * product.per_item, product.total)):
            down, across = divmod(block, product.across)
            top, first = down * product.block_rows, across * product.block_panels
            rows = min(product.block_rows, product.rows - top)
            stop = min(first + product.block_panels, product.panels)
            left, sums = product.left + top * left_stride, product.sums + top * sums_stride
            if product.rows > _MOST_LONE_ROWS:
                multiply_widened(product, left, sums, rows, first, stop)
                continue
            for panel in range(first, stop):
                weights = weights_at(product, panel, 0, product.depth)
                for row in range(rows):
                    x, y = left + row * left_stride, sums + row * sums_stride
                    if not multiply_row(weights, x, y + 4 * panel * width):
                        multiply_widened(product, x, y, 1, panel, panel + 1)
        return 0

    return multiply


class _Panel:
    """Emits the reading of some blocks of a panel. Each list has a value for each vector."""

    def __init__(self, builder: Any, lanes: int, vectors: int, weights: Any) -> None:
        self.builder, self.lanes, self.vectors = builder, lanes, vectors
        self._codes, self._scales, self._zeros, self.blocks, self._block_depth = weights

    def offsets(self, row: Any, item_bytes: int) -> list[Any]:
        start = self.builder.mul(row, WORD(self.lanes * self.vectors * item_bytes))
        steps = (WORD(v * self.lanes * item_bytes) for v in range(self.vectors))
        return [self.builder.add(start, step) for step in steps]

    def scales(self, block: Any) -> list[Lanes]:
        return self._row(self._scales, block, FLOAT32)

    def zeros(self, block: Any) -> list[Lanes]:
        return [x.convert("zext", INT32) for x in self._row(self._zeros, block, UINT8)]

    @contextmanager
    def each_word(self, block: Any) -> Iterator[tuple[Any, list[Lanes]]]:
        """A loop down a block, which gives the first step in each row of words, and that row."""
        builder = self.builder
        count = builder.udiv(self._block_depth, WORD(_IN_A_WORD))
        with rolled_loop(builder, count) as turn:
            row = builder.add(builder.mul(block, count), turn)
            for line in range(0, 4 * self.lanes * self.vectors, _CACHE_LINE):
                ahead = builder.add(self.offsets(row, 4)[0], WORD(_FETCHED_AHEAD_BYTES + line))
                emit_prefetch(builder, pointer_to(builder, WORD, self._codes, ahead))
            yield builder.mul(row, WORD(_IN_A_WORD)), self._row(self._codes, row, INT32)

    def _row(self, start: Any, row: Any, dtype: DType) -> list[Lanes]:
        builder, vector = self.builder, ir.VectorType(element_type(dtype), self.lanes)
        places = (
            pointer_to(builder, vector, start, at) for at in self.offsets(row, dtype.itemsize)
        )
        return [Lanes(builder, builder.load(place, align=1), dtype) for place in places]


def _over_a_panel(
    emit: Callable[[_Panel, Any, Any], Any], lanes: int, vectors: int
) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        weights = cgutils.unpack_tuple(builder, values[0])
        return emit(_Panel(builder, lanes, vectors, weights), *values[1:])

    @intrinsic
    def over_panel(_: Any, weights: Any, left: Any, target: Any) -> Any:
        return types.boolean(types.UniTuple(types.int64, 5), types.int64, types.int64), generate

    return over_panel


def _emit_widening(panel: _Panel, _: Any, target: Any) -> Any:
    builder = panel.builder
    with rolled_loop(builder, panel.blocks) as block:
        scales, zeros = panel.scales(block), panel.zeros(block)
        with panel.each_word(block) as (k, words):
            for at in range(_IN_A_WORD):
                offsets = panel.offsets(builder.add(k, WORD(at)), 4)
                for word, zero, scale, offset in zip(words, zeros, scales, offsets, strict=True):
                    weight = ((word >> 4 * at & 15) - zero).convert("sitofp", FLOAT32) * scale
                    store_adjacent(builder, weight.value, builder.add(target, offset))
    return cgutils.true_bit


class _Sum:
    """Floats in a register, which start from zero."""

    def __init__(self, builder: Any, lanes: int) -> None:
        zeros = ir.VectorType(element_type(FLOAT32), lanes)(None)
        self._builder, self._slot = builder, cgutils.alloca_once_value(builder, zeros)

    @property
    def value(self) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._slot), FLOAT32)

    def add(self, x: Lanes, factor: Lanes | float) -> None:
        self._builder.store(x.times_plus(factor, self.value).value, self._slot)


def _emit_row_product(panel: _Panel, left: Any, target: Any) -> Any:
    """Returns whether all results are finite. If not, this shortcut may be to blame.

    A number is only masked, and so stays 16 ** place times too large. Each place has its own sum,
    which is set right at the end of a block, together with the zero point and the scale.
    """
    builder, lanes = panel.builder, panel.lanes
    totals = [_Sum(builder, lanes) for _ in range(panel.vectors)]
    with rolled_loop(builder, panel.blocks) as block:
        sums = [[_Sum(builder, lanes) for _ in range(_PLACES)] for _ in totals]
        of_left = _Sum(builder, _IN_A_WORD)
        with panel.each_word(block) as (k, words):
            start = builder.add(left, builder.mul(k, WORD(4)))
            of_left.add(load_floats(builder, _IN_A_WORD, start, None), 1)
            for at in range(_IN_A_WORD):
                shifts, place = divmod(at, _PLACES)
                scalar = builder.load(pointer_to(builder, ir.FloatType(), start, WORD(4 * at)))
                x = Lanes(builder, repeat(builder, scalar, lanes), FLOAT32)
                for word, by_place in zip(words, sums, strict=True):
                    number = word >> 4 * _PLACES * shifts & 15 << 4 * place
                    by_place[place].add(x, number.convert("sitofp", FLOAT32))
        minus = -_lanes_added(of_left.value, lanes)
        blocks = zip(totals, sums, panel.zeros(block), panel.scales(block), strict=True)
        for total, (share, *others), zero, scale in blocks:
            for place, other in enumerate(others, 1):
                share.add(other.value, 16.0**-place)
            share.add(minus, zero.convert("sitofp", FLOAT32))
            total.add(share.value, scale)

    doubt = _Sum(builder, lanes)
    for total, offset in zip(totals, panel.offsets(WORD(0), 4), strict=True):
        store_adjacent(builder, total.value.value, builder.add(target, offset))
        doubt.add(total.value, 0)
    return builder.extract_element(_lanes_added(doubt.value, 1).compare("==", 0).value, WORD(0))


def _lanes_added(x: Lanes, count: int) -> Lanes:
    """Their sum, `count` times."""
    while half := x.count // 2:
        low, high = (shuffle(x.builder, x.value, x.value, range(at, at + half)) for at in (0, half))
        x = x.like(low) + x.like(high)
    return x.like(shuffle(x.builder, x.value, x.value, [0] * count))
