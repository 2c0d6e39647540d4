"""Attention's work on a column of vectors, in which each lane belongs to one query.

A softmax runs down the column, so nothing is ever combined across lanes.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from symbind.compiler.cpu.kernels.access import (
    entry_of,
    load_adjacent,
    load_floats,
    load_strided,
    pointer_to,
    store_adjacent,
)
from symbind.compiler.cpu.kernels.lanes import (
    WORD,
    Lanes,
    element_type,
    folded,
    repeat,
    rolled_loop,
    transposed,
)
from symbind.compiler.cpu.kernels.masks import lane_bits
from symbind.compiler.cpu.kernels.operations import OPERATIONS
from symbind.compiler.cpu.kernels.records import COLUMN_OPERATIONS, MODERATE
from symbind.compiler.cpu.kernels.transcendental import LEAST_EXPONENT, exp_of_negative
from symbind.graph import DType
from symbind.graph.types import FLOAT32, INT32, UINT8
from symbind.native.intrinsics import already_tuned, intrinsic

_FIRST = WORD(0)


@dataclass(frozen=True)
class _Column:
    builder: Any
    lanes: int
    start: Any
    stride: Any

    def __getitem__(self, row: Any) -> Lanes:
        return load_floats(self.builder, self.lanes, self.address(row), None)

    def __setitem__(self, row: Any, x: Lanes) -> None:
        store_adjacent(self.builder, x.value, self.address(row))

    def address(self, row: Any) -> Any:
        return self.builder.add(self.start, self.builder.mul(row, self.stride))


def column_operator(lanes: int) -> Callable[..., Any]:
    """Does one of `COLUMN_OPERATIONS` to `count` rows of the column `x`, with `a` and `b`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        operation, count, *places = values
        columns = [_Column(builder, lanes, *places[at : at + 2]) for at in (0, 2, 4)]
        done = builder.append_basic_block("done")
        answer = cgutils.alloca_once_value(builder, WORD(0))
        switch = builder.switch(operation, done)
        for code, name in enumerate(COLUMN_OPERATIONS):
            switch.add_case(WORD(code), block := builder.append_basic_block(name))
            builder.position_at_end(block)
            if (number := _EMITTERS[name](count, *columns)) is not None:
                builder.store(number, answer)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(answer)

    @intrinsic
    def emit(
        _: Any, name: Any, count: Any, x: Any, xs: Any, a: Any, as_: Any, b: Any, bs: Any
    ) -> Any:
        return types.int64(*[types.int64] * 8), generate

    @already_tuned
    def operate(
        operation: int, count: int, x: int, x_step: int, a: int, a_step: int, b: int, b_step: int
    ) -> Any:
        return emit(operation, count, x, x_step, a, a_step, b, b_step)

    return operate


def _elementwise(function: Callable[..., Lanes], arity: int) -> Callable[..., None]:
    def emit(count: Any, x: _Column, *others: _Column) -> None:
        with rolled_loop(x.builder, count) as row:
            # If LLVM saw that a choice leaves lanes as they are, it would use a slow masked store.
            value = x[row].intrinsic("arithmetic.fence")
            x[row] = function(value, *(column[row] for column in others[: arity - 1]))

    return emit


def _folded(count: Any, start: Lanes, step: Callable[[Any, Lanes], Lanes]) -> Lanes:
    """`step(row, so far)` for each row, in a register."""
    return folded(start.builder, count, [start], lambda row, x: [step(row, x)])[0]


def _count_before(test: Callable[[Lanes], Lanes], count: Any, x: _Column, *_: _Column) -> Any:
    """The rows that remain without the last ones that pass a test in all their lanes."""
    builder, entry = x.builder, x.builder.block
    head, body, end = map(builder.append_basic_block, ("rows_left", "last_row", "counted"))
    builder.branch(head)
    builder.position_at_end(head)
    rows = builder.phi(WORD)
    builder.cbranch(cgutils.is_true(builder, rows), body, end)
    builder.position_at_end(body)
    last = builder.sub(rows, WORD(1))
    passes = builder.icmp_signed("==", lane_bits(test(x[last])), WORD(2**x.lanes - 1))
    builder.cbranch(passes, head, end)
    rows.add_incoming(count, entry)
    rows.add_incoming(last, body)
    builder.position_at_end(end)
    return rows


def _exponentiate(count: Any, x: _Column, peaks: _Column, totals: _Column) -> None:
    """`x = exp(x - peak)`. The peak and the total go on from those of earlier columns.

    A peak passes over NaN, which reaches every weight through the total.
    """
    earlier = peaks[_FIRST]
    peak = _folded(count, earlier, lambda row, most: (most > (y := x[row])).choose(most, y))

    def add(row: Any, total: Lanes) -> Lanes:
        x[row] = weight = exp_of_negative(x[row] - peak)
        return total + weight

    unmasked = _count_before(lambda score: score - peak < LEAST_EXPONENT, count, x)
    with rolled_loop(x.builder, x.builder.sub(count, unmasked)) as row:
        x[x.builder.add(unmasked, row)] = peak.lift(0)
    total = _folded(unmasked, peak.lift(0), add)
    totals[_FIRST] = totals[_FIRST].times_plus(exp_of_negative(earlier - peak), total)
    peaks[_FIRST] = peak


def _normalise(count: Any, x: _Column, totals: _Column, _: _Column) -> None:
    factor = 1 / totals[_FIRST]
    with rolled_loop(x.builder, count) as row:
        x[row] = x[row] * factor


def _add_products(count: Any, x: _Column, a: _Column, totals: _Column) -> None:
    earlier = totals[_FIRST]
    total = _folded(count, earlier.lift(0), lambda row, total: x[row].times_plus(a[row], total))
    totals[_FIRST] = earlier + total


def _widened(builder: Any, value: Any, dtype: DType) -> Lanes:
    """Truth values become words of 0 and 1."""
    x = Lanes(builder, value, dtype)
    return x if dtype == FLOAT32 else x.convert("zext", INT32)


def _spread(dtype: DType, count: Any, x: _Column, numbers: _Column, _: _Column) -> None:
    builder = x.builder
    with rolled_loop(builder, count) as row:
        number = builder.load(pointer_to(builder, element_type(dtype), numbers.address(row)))
        x[row] = _widened(builder, repeat(builder, number, x.lanes), dtype)


def _transpose(dtype: DType, count: Any, x: _Column, source: _Column, offsets: _Column) -> None:
    """Each lane reads on from its own offset. The last square may overlap the one before."""
    builder, side = x.builder, WORD(x.lanes)
    vector, last = ir.VectorType(element_type(dtype), x.lanes), builder.sub(count, side)
    starts = [entry_of(builder, offsets.start, WORD(lane)) for lane in range(x.lanes)]
    with rolled_loop(builder, builder.udiv(builder.add(count, WORD(x.lanes - 1)), side)) as square:
        top = builder.mul(square, side)
        top = builder.select(builder.icmp_signed("<", top, last), top, last)
        places = (builder.add(source.address(top), start) for start in starts)
        rows = [_widened(builder, load_adjacent(builder, vector, at), dtype) for at in places]
        for at, row in enumerate(transposed(rows)):
            x[builder.add(top, WORD(at))] = row


def _copy(pads: bool, count: Any, x: _Column, source: _Column, row: _Column) -> None:
    """Whole rows, of which `row` has the length and the stride. Zeros may fill up a last vector."""
    builder, length, across = x.builder, row.start, row.stride
    vector, lanes = ir.VectorType(element_type(FLOAT32), x.lanes), WORD(x.lanes)
    vectors, rest = builder.udiv(length, lanes), builder.urem(length, lanes)

    def copy(is_adjacent: bool, at: Any, index: Any, part: Any) -> None:
        column = builder.mul(index, lanes)
        start = builder.add(source.address(at), builder.mul(column, across))
        if is_adjacent:
            value = load_adjacent(builder, vector, start, part)
        else:
            value = load_strided(builder, vector, start, across, part)
        target = builder.add(x.address(at), builder.mul(column, WORD(4)))
        store_adjacent(builder, value, target, None if pads else part)

    with builder.if_else(builder.icmp_signed("==", across, WORD(4))) as branches:
        for branch, is_adjacent in zip(branches, (True, False), strict=True):
            with branch, rolled_loop(builder, count) as at:
                with rolled_loop(builder, vectors) as index:
                    copy(is_adjacent, at, index, None)
                with builder.if_then(cgutils.is_true(builder, rest)):
                    copy(is_adjacent, at, vectors, rest)


def _is_true(x: Lanes) -> Lanes:
    return x.bits_as(INT32).compare("!=", 0)


_ARITHMETIC = "add", "subtract", "multiply", "divide", "maximum"
_EMITTERS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(OPERATIONS[name], 2) for name in _ARITHMETIC},
    "tanh": _elementwise(OPERATIONS["tanh"], 1),
    "keep": _elementwise(lambda x, is_kept, other: _is_true(is_kept).choose(x, other), 3),
    "replace": _elementwise(lambda x, is_gone, other: _is_true(is_gone).choose(other, x), 3),
    "drop_nan": _elementwise(lambda x: x.compare("==", x).choose(x, 0), 1),
    "differentiate": _elementwise(lambda grad, y, total: y * (grad - total), 3),
    "count_before_zeros": functools.partial(_count_before, lambda x: x.compare("==", 0)),
    "count_before_moderate": functools.partial(_count_before, lambda x: abs(x) < MODERATE),
    "exponentiate": _exponentiate,
    "normalise": _normalise,
    "add_products": _add_products,
    "copy": functools.partial(_copy, False),
    "pad": functools.partial(_copy, True),
    "spread": functools.partial(_spread, FLOAT32),
    "spread_truths": functools.partial(_spread, UINT8),
    "transpose": functools.partial(_transpose, FLOAT32),
    "transpose_truths": functools.partial(_transpose, UINT8),
}
