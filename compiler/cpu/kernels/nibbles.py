"""The kernel for weights of four bits, eight of which fill a word.

A few rows take each weight as it is widened, in a register. More rows share a part of a panel
that is widened into the cache, on the tiles of any other product.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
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
    combined,
    element_type,
    repeat,
    rolled_loop,
    shuffle,
)
from symbind.compiler.cpu.kernels.records import (
    MAX_BLOCK_DEPTH,
    MAX_BLOCK_ROWS,
    MAX_LONE_ROWS,
    Nibbles,
)
from symbind.compiler.cpu.kernels.tiles import Strip, emit_prefetch, multiply_strip
from symbind.graph import DType
from symbind.graph.types import FLOAT32, INT32, UINT8
from symbind.native.intrinsics import address_of, helper, intrinsic, read, stack

_IN_A_WORD = 8
_CHAINS = 4  # So many independent sums keep the multipliers busy.
_LARGEST_PLACE = 16.0 ** (_IN_A_WORD - 2)  # The number after it is shifted down, past the sign.
_FETCHED_AHEAD_ROWS = 16
_CACHE_LINE = 64


def nibble_multiplier(lanes: int, vectors: int) -> Callable[..., int]:
    """The kernel of `Nibbles`, for panels of so many vectors."""
    width = lanes * vectors
    most_widened = MAX_BLOCK_DEPTH * width
    multiply_rows, widen = (
        _over_panels(emit, lanes, vectors) for emit in (_emit_lone_rows, _emit_widening)
    )

    @helper
    def weights_at(product: Any, panel: int, k: int, depth: int) -> Any:
        at, size = (panel * product.depth + k) * width, product.scaled_depth
        zeros = product.zeros + panel * product.zeros_stride + k // size * width
        return product.codes + at // 2, product.scales + at // size * 4, zeros, depth // size, size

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
                widen((weights_at(product, panel, k, depth),), (), (widened,))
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
                    0,
                )
                multiply_strip(product.multiply, strip)

    @helper
    def multiply_lone(product: Any, first: int) -> None:
        """A panel of each half, since a core gets more from memory in two streams than in one."""
        second = first + product.across if first + product.across < product.panels else first
        depth, sums_stride = product.depth, 4 * product.panels * width
        panels = weights_at(product, first, 0, depth), weights_at(product, second, 0, depth)
        for row in range(0, product.rows, 2):
            x, y = product.left + 4 * row * depth, product.sums + row * sums_stride
            a, b = y + 4 * first * width, y + 4 * second * width
            rows = min(product.rows - row, 2)
            if rows == 1:
                is_finite = multiply_rows(panels, (x,), (a, b))
            else:
                targets = a, b, a + sums_stride, b + sums_stride
                is_finite = multiply_rows(panels, (x, x + 4 * depth), targets)
            if not is_finite:
                multiply_widened(product, x, y, rows, first, first + 1)
                multiply_widened(product, x, y, rows, second, second + 1)

    def multiply(address: int, begin: int, end: int) -> int:
        product = read(Nibbles, address)
        left_stride, sums_stride = 4 * product.depth, 4 * product.panels * width
        for block in range(begin * product.per_item, min(end * product.per_item, product.total)):
            if product.rows <= MAX_LONE_ROWS:
                multiply_lone(product, block)
                continue
            down, across = divmod(block, product.across)
            top, first = down * product.block_rows, across * product.block_panels
            rows = min(product.block_rows, product.rows - top)
            stop = min(first + product.block_panels, product.panels)
            left, sums = product.left + top * left_stride, product.sums + top * sums_stride
            multiply_widened(product, left, sums, rows, first, stop)
        return 0

    return multiply


class _Panels:
    """Emits the reading of some blocks of some panels. Each list has a value for each vector."""

    def __init__(self, builder: Any, lanes: int, vectors: int, panels: Sequence[Any]) -> None:
        self.builder, self.lanes, self._vectors = builder, lanes, vectors
        fields = zip(*(cgutils.unpack_tuple(builder, panel) for panel in panels), strict=True)
        self._codes, self._scales, self._zeros, (self.blocks, *_), (size, *_) = fields
        self.block_words = builder.udiv(size, WORD(_IN_A_WORD))
        self.count = len(panels) * vectors

    def places(self, starts: Sequence[Any], row: Any, item_bytes: int) -> list[Any]:
        """The addresses of the vectors in a row of each of these panels."""
        builder, size = self.builder, self.lanes * item_bytes
        offset = builder.mul(row, WORD(self._vectors * size))
        firsts = [builder.add(start, offset) for start in starts]
        return [builder.add(x, WORD(v * size)) for x in firsts for v in range(self._vectors)]

    def scales(self, block: Any) -> list[Lanes]:
        return self._row(self._scales, block, FLOAT32)

    def zeros(self, block: Any) -> list[Lanes]:
        return [x.convert("zext", INT32) for x in self._row(self._zeros, block, UINT8)]

    @contextmanager
    def each_word(self, block: Any) -> Iterator[tuple[Any, list[Lanes]]]:
        """A loop down a block, which gives each row of words, after its number in the block."""
        with rolled_loop(self.builder, self.block_words) as turn:
            row = self.builder.add(self.builder.mul(block, self.block_words), turn)
            yield turn, self._row(self._codes, row, INT32)

    def _row(self, starts: Sequence[Any], row: Any, dtype: DType) -> list[Lanes]:
        builder, vector = self.builder, ir.VectorType(element_type(dtype), self.lanes)
        later = self.places(starts, builder.add(row, WORD(_FETCHED_AHEAD_ROWS)), dtype.itemsize)
        for place in later[:: min(_CACHE_LINE // (self.lanes * dtype.itemsize), self._vectors)]:
            emit_prefetch(builder, pointer_to(builder, WORD, place))
        places = (pointer_to(builder, vector, x) for x in self.places(starts, row, dtype.itemsize))
        return [Lanes(builder, builder.load(place, align=1), dtype) for place in places]


def _over_panels(
    emit: Callable[[_Panels, Any, Any], Any], lanes: int, vectors: int
) -> Callable[..., Any]:
    """Its arguments are tuples: of panels, of rows, and of a target for each row and panel."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        panels, rows, targets = (cgutils.unpack_tuple(builder, value) for value in values)
        return emit(_Panels(builder, lanes, vectors, panels), rows, targets)

    @intrinsic
    def over_panels(_: Any, panels: Any, rows: Any, targets: Any) -> Any:
        return types.boolean(panels, rows, targets), generate

    return over_panels


def _emit_widening(panels: _Panels, _: Any, targets: Sequence[Any]) -> Any:
    builder = panels.builder
    with rolled_loop(builder, panels.blocks) as block:
        scales, zeros = panels.scales(block), panels.zeros(block)
        with panels.each_word(block) as (turn, words):
            row = builder.add(builder.mul(block, panels.block_words), turn)
            for at in range(_IN_A_WORD):
                k = builder.add(builder.mul(row, WORD(_IN_A_WORD)), WORD(at))
                places = panels.places(targets, k, 4)
                for word, zero, scale, place in zip(words, zeros, scales, places, strict=True):
                    weight = ((word >> 4 * at & 15) - zero).convert("sitofp", FLOAT32) * scale
                    store_adjacent(builder, weight.value, place)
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


def _emit_lone_rows(panels: _Panels, rows: Sequence[Any], targets: Sequence[Any]) -> Any:
    """Returns whether all results are finite. If not, this shortcut may be to blame.

    A number is only masked, and so stays 16 ** place times too large. The value that it meets is
    scaled so that every term is `_LARGEST_PLACE` times too large, which is exact.
    """
    builder, lanes = panels.builder, panels.lanes
    totals = [[_Sum(builder, lanes) for _ in range(panels.count)] for _ in rows]
    chains = range(max(_CHAINS // (len(rows) * panels.count), 1))
    with rolled_loop(builder, panels.blocks) as block:
        staged, row_sums = zip(*(_emit_scaling(panels, row, block) for row in rows), strict=True)
        sums = [[[_Sum(builder, lanes) for _ in chains] for _ in row] for row in totals]
        with panels.each_word(block) as (turn, words):
            for at in range(_IN_A_WORD):
                k = builder.add(builder.mul(turn, WORD(_IN_A_WORD)), WORD(at))
                values = [repeat(builder, builder.load(builder.gep(x, [k])), lanes) for x in staged]
                for word, *by_row in zip(words, *sums, strict=True):
                    is_last = at == _IN_A_WORD - 1
                    number = word.emit("lshr", 4 * at) if is_last else word & 15 << 4 * at
                    weight = number.convert("sitofp", FLOAT32)
                    for value, by_chain in zip(values, by_row, strict=True):
                        by_chain[at % len(chains)].add(weight, weight.like(value))
        columns = panels.zeros(block), panels.scales(block)
        for row_sum, row, shares in zip(row_sums, totals, sums, strict=True):
            for total, (share, *others), zero, scale in zip(row, shares, *columns, strict=True):
                for other in others:
                    share.add(other.value, 1)
                share.add(-row_sum, zero.convert("sitofp", FLOAT32))
                total.add(share.value, scale)

    doubt = _Sum(builder, lanes)
    places = panels.places(targets, WORD(0), 4)
    for total, place in zip(itertools.chain(*totals), places, strict=True):
        store_adjacent(builder, (total.value * (1 / _LARGEST_PLACE)).value, place)
        doubt.add(total.value, 0)
    return builder.extract_element(_lanes_added(doubt.value, 1).compare("==", 0).value, WORD(0))


def _emit_scaling(panels: _Panels, row: Any, block: Any) -> tuple[Any, Lanes]:
    """A block of a row, scaled for each place, on the stack; and its sum, scaled for the first."""
    builder, word_bytes = panels.builder, WORD(4 * _IN_A_WORD)
    staged = cgutils.alloca_once(builder, ir.FloatType(), size=MAX_BLOCK_DEPTH)
    factors = [_LARGEST_PLACE / 16 ** (at % (_IN_A_WORD - 1)) for at in range(_IN_A_WORD)]
    start = builder.add(row, builder.mul(builder.mul(block, panels.block_words), word_bytes))
    total = _Sum(builder, _IN_A_WORD)
    with rolled_loop(builder, panels.block_words) as turn:
        x = load_floats(builder, _IN_A_WORD, start, offset := builder.mul(turn, word_bytes))
        scaled = x * x.like(x.value.type(factors))
        store_adjacent(builder, scaled.value, pointer_to(builder, WORD, staged, offset))
        total.add(x, _LARGEST_PLACE)
    return staged, _lanes_added(total.value, panels.lanes)


def _lanes_added(x: Lanes, count: int) -> Lanes:
    """Their sum, `count` times."""
    total = combined(x, operator.add).value
    return x.like(shuffle(x.builder, total, total, [0] * count))
