"""The innermost code of a product: tiles of sums that stay in vector registers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from symbind.compiler.cpu.kernels.access import entry_of, opaque, pointer_to
from symbind.compiler.cpu.kernels.lanes import (
    INDEX,
    WORD,
    Lanes,
    call_function,
    element_type,
    repeat,
    rolled_loop,
)
from symbind.compiler.cpu.kernels.staging import staged, unstaged
from symbind.graph import DType
from symbind.native.intrinsics import call, helper, intrinsic

_MOST_FETCHING_TILES, _EVENED_TILES = 6, 3
_WIDEST_PANEL, _SPANNING_SUMS = 4, 12  # vectors

Step = Callable[[Lanes, Lanes, Lanes], Lanes]  # from a value, weights and sums to the next sums


class Strip(NamedTuple):
    """`sums[r, :] += left[row_offsets[r] + depth_offsets[k]] * panel[k, :]`, for all r and k.

    Since `left` is read through tables of byte offsets, it need not be copied, be it a matrix in
    any order or the windows of an image. Meanwhile the first tiles fetch the panel `ahead`, if
    there is one, into the cache. With more `vectors` than any panel has, the strip spans several
    panels, of which `ahead` is the second.
    """

    rows: Any
    vectors: Any
    left: Any
    row_offsets: Any
    depth_offsets: Any
    depth: Any
    panel: Any
    panel_stride: Any
    sums: Any
    sums_stride: Any
    resumes: Any  # or else the sums start from zero
    ahead: Any
    ahead_stride: Any  # for each step of each tile
    bias: Any  # if not 0, a row that is added to each row of sums at the end


@helper
def multiply_strip(multiply: int, strip: Strip) -> None:
    call(multiply, staged(strip))


@helper
def fetch_stride(panel_stride: int, rows: int, height: int) -> int:
    """Spread over a few tiles, fetching a panel asks no more of memory than it can give."""
    return -(-panel_stride // min(max(rows // height, 1), _MOST_FETCHING_TILES))


@helper
def panels_spanned(rows: int, vectors: int, panel_vectors: int) -> int:
    """How many packed panels the next strip takes, of those that hold `vectors`.

    A row or two wait for memory, which gives more to several streams than to one.
    """
    panels = _SPANNING_SUMS // rows // panel_vectors
    return panels if min(vectors, panels * panel_vectors) > _WIDEST_PANEL else 1


def tile_multiplier(
    dtype: str,
    lanes: int,
    heights: Sequence[int],
    held: int = _WIDEST_PANEL,
    step: Step = Lanes.times_plus,
) -> Callable[..., Any]:
    """The `multiply` function of `Matrices`, which takes the address of a strip.

    A tile of v vectors is up to `heights[v - 1]` rows high. It keeps `held` vectors of weights in
    registers, and loads any others again for each row.
    """
    vector = ir.VectorType(element_type(np.dtype(dtype)), lanes)
    vector_bytes = lanes * np.dtype(dtype).itemsize

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        strip = unstaged(builder, Strip, values[0])
        emit_tile = functools.partial(_emit_tile, builder, np.dtype(dtype), vector, step)
        done = builder.append_basic_block("done")
        by_width = builder.switch(strip.vectors, spanning := builder.append_basic_block("spanning"))
        for width, tallest in enumerate(heights, 1):
            by_width.add_case(WORD(width), block := builder.append_basic_block(f"width{width}"))
            builder.position_at_end(block)
            columns = [(WORD(v * vector_bytes),) * 2 for v in range(width)]
            _emit_tiles(builder, functools.partial(emit_tile, held, columns), strip, tallest, done)
        builder.position_at_end(spanning)
        with builder.if_else(builder.icmp_signed("==", strip.rows, WORD(1))) as branches:
            for height, branch in enumerate(branches, 1):
                with branch:
                    columns = _spanned(builder, strip, _SPANNING_SUMS // height, vector_bytes)
                    emit_tile(len(columns), columns, [*map(WORD, range(height))], strip, False)
        builder.branch(done)
        builder.position_at_end(done)
        return WORD(0)

    @intrinsic
    def multiply_tiles(_: Any, address: Any) -> Any:
        return types.int64(types.int64), generate

    def multiply(strip: int) -> Any:
        return multiply_tiles(strip)

    return multiply


def _emit_tiles(
    builder: Any, emit_tile: Callable[..., None], strip: Strip, tallest: int, done: Any
) -> None:
    """The tallest tiles, but the last few share their rows evenly: a low one waits for its sums."""
    entry, choice = builder.block, builder.append_basic_block("choice")
    unwanted = builder.select(cgutils.is_true(builder, strip.ahead), WORD(0), strip.panel_stride)
    builder.branch(choice)
    builder.position_at_end(choice)
    row, fetched = builder.phi(WORD), builder.phi(WORD)  # the latter in bytes of each row ahead
    row.add_incoming(WORD(0), entry)
    fetched.add_incoming(unwanted, entry)
    fetches = builder.icmp_signed("<", fetched, strip.panel_stride)
    ahead = builder.add(strip.ahead, builder.mul(fetched, strip.depth))
    strip = strip._replace(ahead=builder.select(fetches, ahead, strip.panel))
    by_height = builder.switch(_next_height(builder, builder.sub(strip.rows, row), tallest), done)
    for height in range(1, tallest + 1):
        by_height.add_case(WORD(height), block := builder.append_basic_block(f"height{height}"))
        builder.position_at_end(block)
        # A lower one has time to spare, so with nothing ahead it fetches its own panel.
        rows = [builder.add(row, WORD(r)) for r in range(height)]
        emit_tile(rows, strip, height < tallest or fetches)
        row.add_incoming(builder.add(row, WORD(height)), builder.block)
        fetched.add_incoming(builder.add(fetched, strip.ahead_stride), builder.block)
        builder.branch(choice)


def _next_height(builder: Any, rows: Any, tallest: int) -> Any:
    height = WORD(tallest)
    for tiles in range(_EVENED_TILES, 0, -1):
        share = builder.udiv(builder.add(rows, WORD(tiles - 1)), WORD(tiles))
        height = builder.select(
            builder.icmp_signed("<=", rows, WORD(tiles * tallest)), share, height
        )
    return height


def _spanned(builder: Any, strip: Strip, count: int, vector_bytes: int) -> list[tuple[Any, Any]]:
    """The columns of a tile over several panels. Past the strip's end, they repeat its last."""
    last = builder.mul(builder.sub(strip.vectors, WORD(1)), WORD(vector_bytes))
    between, columns = builder.sub(strip.ahead, strip.panel), []
    for wanted in map(WORD, range(0, count * vector_bytes, vector_bytes)):
        at = builder.select(builder.icmp_signed("<", wanted, last), wanted, last)
        panel, within = builder.udiv(at, strip.panel_stride), builder.urem(at, strip.panel_stride)
        columns.append((builder.add(builder.mul(panel, between), within), at))
    return columns


def _emit_tile(
    builder: Any,
    dtype: DType,
    vector: Any,
    step: Step,
    held: int,
    columns: Sequence[tuple[Any, Any]],
    rows: Sequence[Any],
    strip: Strip,
    fetches: Any,
) -> None:
    """Each column is the byte offset of a vector in a row of weights, and that in a row of sums.

    `fetches` is a truth value, of Python's or of the generated code.
    """
    in_weights, in_sums = zip(*columns, strict=True)

    def vectors_at(start: Any, index: Any, stride: Any, offsets: Sequence[Any]) -> list[Any]:
        first = pointer_to(builder, vector, start, builder.mul(index, stride))
        return [pointer_to(builder, vector, first, offset) for offset in offsets]

    def loaded(start: Any, offsets: Sequence[Any]) -> list[Lanes]:
        places = (pointer_to(builder, vector, start, offset) for offset in offsets)
        return [Lanes(builder, builder.load(place, align=1), dtype) for place in places]

    starts = [builder.add(strip.left, entry_of(builder, strip.row_offsets, row)) for row in rows]
    homes = [vectors_at(strip.sums, row, strip.sums_stride, in_sums) for row in rows]
    totals = [[cgutils.alloca_once_value(builder, vector(None)) for _ in row] for row in homes]
    pairs = [pair for row in zip(homes, totals, strict=True) for pair in zip(*row, strict=True)]
    with builder.if_then(cgutils.is_true(builder, strip.resumes)):
        for home, total in pairs:
            builder.store(builder.load(home, align=1), total)

    def emit_steps(fetches: bool) -> None:
        with rolled_loop(builder, strip.depth) as k:  # Unrolled, it would spill the sums.
            if fetches:
                emit_prefetch(builder, vectors_at(strip.ahead, k, strip.ahead_stride, [None])[0])
            offset = entry_of(builder, strip.depth_offsets, k)
            line = pointer_to(builder, vector, strip.panel, builder.mul(k, strip.panel_stride))
            weights = loaded(line, in_weights[:held])
            for start, row_totals in zip(starts, totals, strict=True):
                if others := in_weights[held:]:
                    weights[held:] = loaded(line := opaque(builder, line), others)
                scalar = builder.load(pointer_to(builder, vector.element, start, offset))
                x = Lanes(builder, repeat(builder, scalar, vector.count), dtype)
                for weight, total in zip(weights, row_totals, strict=True):
                    builder.store(step(x, weight, x.like(builder.load(total))).value, total)

    if isinstance(fetches, bool):
        emit_steps(fetches)
    else:
        with builder.if_else(fetches) as branches:
            for branch, is_taken in zip(branches, (True, False), strict=True):
                with branch:
                    emit_steps(is_taken)
    with builder.if_then(cgutils.is_true(builder, strip.bias), likely=False):
        for at, bias in enumerate(loaded(strip.bias, in_sums)):
            for row in totals:
                builder.store((bias.like(builder.load(row[at])) + bias).value, row[at])
    for home, total in pairs:
        builder.store(builder.load(total), home, align=1)


def emit_prefetch(builder: Any, place: Any) -> None:
    for_reading, into_second_level, as_data = INDEX(0), INDEX(2), INDEX(1)
    arguments = [builder.bitcast(place, cgutils.voidptr_t), for_reading, into_second_level, as_data]
    call_function(builder, "llvm.prefetch.p0", ir.VoidType(), arguments)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        emit_prefetch(builder, pointer_to(builder, WORD, values[0]))

    return types.none(types.int64), generate
