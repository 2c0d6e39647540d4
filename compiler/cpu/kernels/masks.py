"""Masks of 64 bits, which say where a row or a column is not zero."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from symbind.compiler.cpu.kernels.access import entry_of, load_adjacent, store_adjacent
from symbind.compiler.cpu.kernels.lanes import INDEX, WORD, Lanes, folded, repeat, rolled_loop
from symbind.compiler.cpu.kernels.records import ADJACENT_STEPS, MASK_BITS
from symbind.graph.types import FLOAT32, INT32, INT64
from symbind.native.intrinsics import helper, intrinsic

_WORDS, _FLOATS = (ir.VectorType(lane, ADJACENT_STEPS) for lane in (INDEX, ir.FloatType()))


@intrinsic
def nonzeros(_: Any, start: Any, offsets: Any, count: Any) -> Any:
    """A bit for each of the 32-bit words at these offsets. Each `ADJACENT_STEPS` are neighbours."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        (start, offsets, count), mask = values, cgutils.alloca_once_value(builder, WORD(0))

        def add(at: Any, part: Any = None) -> None:
            place = builder.add(start, entry_of(builder, offsets, at))
            words = Lanes(builder, load_adjacent(builder, _WORDS, place, part), INT32)
            bits = builder.shl(lane_bits(words.compare("!=", 0)), at)
            builder.store(builder.or_(builder.load(mask), bits), mask)

        with builder.if_else(builder.icmp_signed("==", count, WORD(MASK_BITS))) as (full, shorter):
            with full:
                for at in range(0, MASK_BITS, ADJACENT_STEPS):
                    add(WORD(at))
            with shorter:
                rest = builder.urem(count, WORD(ADJACENT_STEPS))
                with rolled_loop(builder, builder.udiv(count, WORD(ADJACENT_STEPS))) as index:
                    add(builder.mul(index, WORD(ADJACENT_STEPS)))
                with builder.if_then(cgutils.is_true(builder, rest)):
                    add(builder.sub(count, rest), rest)
        return builder.load(mask)

    return types.int64(*[types.int64] * 3), generate


@helper
def float_mask(start: int, count: int, zero: float) -> int:
    """A bit for each of these adjacent floats that does not equal `zero`, which may be NaN."""
    mask = 0
    for at in range(0, count, ADJACENT_STEPS):
        mask |= _vector_mask(start + 4 * at, count - at, zero) << at
    return mask & ~(-2 << (count - 1))


@helper
def mask_columns(masks: int, start: int, stride: int, rows: int, columns: int, zero: float) -> None:
    """The same for each column of a matrix. `masks` needs room for whole vectors of columns."""
    for at in range(0, columns, ADJACENT_STEPS):
        _mask_vector_of_columns(masks + 8 * at, start + 4 * at, stride, rows, columns - at, zero)


def _differ(builder: Any, start: Any, count: Any, zero: Any) -> Lanes:
    """Of a vector of floats, or of the first `count` if there are fewer, those not `zero`."""
    numbers = Lanes(builder, load_adjacent(builder, _FLOATS, start, count), FLOAT32)
    return numbers.compare("!=", numbers.like(repeat(builder, zero, ADJACENT_STEPS)))


@intrinsic
def _vector_mask(_: Any, start: Any, count: Any, zero: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return lane_bits(_differ(builder, *values))

    return types.int64(types.int64, types.int64, types.float32), generate


@intrinsic
def _mask_vector_of_columns(
    _: Any, target: Any, start: Any, stride: Any, rows: Any, columns: Any, zero: Any
) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        target, start, stride, rows, columns, zero = values
        none = Lanes(builder, ir.VectorType(WORD, ADJACENT_STEPS)(None), INT64)

        def add(row: Any, masks: Lanes) -> list[Lanes]:
            place = builder.add(start, builder.mul(row, stride))
            bit = none.like(repeat(builder, builder.shl(WORD(1), row), none.count))
            return [masks | _differ(builder, place, columns, zero).choose(bit, none)]

        store_adjacent(builder, folded(builder, rows, [none], add)[0].value, target)

    return types.none(*[types.int64] * 5, types.float32), generate


@intrinsic
def bit_count(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(values[0])


def lane_bits(truths: Lanes) -> Any:
    builder = truths.builder
    return builder.zext(builder.bitcast(truths.value, ir.IntType(truths.count)), WORD)


@contextmanager
def set_bits(builder: Any, mask: Any) -> Iterator[Any]:
    """Emit a loop over their positions, from the lowest."""
    entry, body, end = builder.block, *map(builder.append_basic_block, ("bit", "bits_end"))
    builder.cbranch(cgutils.is_true(builder, mask), body, end)
    builder.position_at_end(body)
    remaining = builder.phi(WORD)
    yield builder.cttz(remaining, cgutils.true_bit)
    later = builder.and_(remaining, builder.sub(remaining, WORD(1)))
    remaining.add_incoming(mask, entry)
    remaining.add_incoming(later, builder.block)
    builder.cbranch(cgutils.is_true(builder, later), body, end)
    builder.position_at_end(end)
