"""Softmax and its logarithm, a row at a time. Only the first pass over a row waits for memory."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types

from symbind.compiler.cpu.kernels.access import (
    first_lanes,
    load_adjacent,
    pointer_to,
    store_adjacent,
)
from symbind.compiler.cpu.kernels.lanes import WORD, Lanes, combined, folded, shuffle
from symbind.compiler.cpu.kernels.operations import OPERATIONS
from symbind.compiler.cpu.kernels.records import Softmax
from symbind.compiler.cpu.kernels.tiles import emit_prefetch
from symbind.compiler.cpu.kernels.transcendental import exp_of_negative
from symbind.graph.types import FLOAT32
from symbind.native.intrinsics import intrinsic, read

_RUN = 256  # A longer sum of vectors in one register would drift.


def row_softmax(lanes: int, is_log: bool) -> Callable[..., int]:
    """The kernel of `Softmax`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        (_emit_log_softmax if is_log else _emit_softmax)(_Row(builder, lanes, *values))

    @intrinsic
    def do_row(_: Any, source: Any, target: Any, columns: Any) -> Any:
        return types.none(*[types.int64] * 3), generate

    def softmax(address: int, begin: int, end: int) -> int:
        job = read(Softmax, address)
        for row in range(begin * job.per_item, min(end * job.per_item, job.rows)):
            offset = 4 * row * job.columns
            do_row(job.source + offset, job.target + offset, job.columns)
        return 0

    return softmax


@dataclass(frozen=True)
class _Place:
    """One vector of a row. With a `count`, only so many of its lanes lie in the row."""

    row: "_Row"
    offset: Any
    count: Any = None

    def load(self, start: Any) -> Lanes:
        """What lies past the end reads as minus infinity, which has no weight."""
        builder, past = self.row.builder, self.row.full(-math.inf)
        x = load_adjacent(builder, past.value.type, builder.add(start, self.offset), self.count)
        if self.count is not None:
            x = builder.select(first_lanes(builder, self.count, past.count), x, past.value)
        return past.like(x)

    def store(self, x: Lanes) -> None:
        start = x.builder.add(self.row.target, self.offset)
        store_adjacent(x.builder, x.value, start, self.count)

    def fetch(self, start: Any) -> None:
        emit_prefetch(self.row.builder, pointer_to(self.row.builder, WORD, start, self.offset))


@dataclass(frozen=True)
class _Row:
    builder: Any
    lanes: int
    source: Any
    target: Any
    columns: Any

    def full(self, number: float) -> Lanes:
        zeros = ir.VectorType(ir.FloatType(), self.lanes)(None)
        return Lanes(self.builder, zeros, FLOAT32).lift(number)

    def peak(self) -> Lanes:
        """It passes over NaN, which reaches every result through the total."""
        (peak,) = self.reduce(lambda place: [place.load(self.source)], _larger, [-math.inf])
        return peak

    def weight(self, place: _Place, peak: Lanes) -> Lanes:
        """This pass is slow enough to hide the wait for the next row."""
        place.fetch(self.builder.add(self.source, self.builder.mul(self.columns, WORD(4))))
        return exp_of_negative(place.load(self.source) - peak)

    def each(self, visit: Callable[[_Place], None]) -> None:
        def no_terms(place: _Place) -> list[Lanes]:
            visit(place)
            return []

        self.reduce(no_terms, operator.add, [])

    def reduce(
        self,
        terms: Callable[[_Place], list[Lanes]],
        combine: Callable[[Lanes, Lanes], Lanes],
        starts: list[float],
    ) -> list[Lanes]:
        """Each of the terms combined over the whole row, in every lane."""
        builder, empty = self.builder, list(map(self.full, starts))
        vectors = builder.udiv(self.columns, WORD(self.lanes))

        def place(vector: Any, count: Any = None) -> _Place:
            return _Place(self, builder.mul(vector, WORD(4 * self.lanes)), count)

        def add_run(run: Any, *totals: Lanes) -> list[Lanes]:
            def add(at: Any, *sums: Lanes) -> list[Lanes]:
                return list(map(combine, sums, terms(place(builder.add(first, at)))))

            first = builder.mul(run, WORD(_RUN))
            rest = builder.sub(vectors, first)
            count = builder.select(builder.icmp_signed("<", rest, WORD(_RUN)), rest, WORD(_RUN))
            return list(map(combine, totals, folded(builder, count, empty, add)))

        runs = builder.udiv(builder.add(vectors, WORD(_RUN - 1)), WORD(_RUN))
        totals = folded(builder, runs, empty, add_run)
        last = terms(place(vectors, builder.urem(self.columns, WORD(self.lanes))))
        return [self.spread(combined(total, combine)) for total in map(combine, totals, last)]

    def spread(self, x: Lanes) -> Lanes:
        return x.like(shuffle(self.builder, x.value, x.value, [0] * self.lanes))


def _larger(a: Lanes, b: Lanes) -> Lanes:
    return (a > b).choose(a, b)


def _emit_softmax(row: _Row) -> None:
    def exponentiate(place: _Place) -> list[Lanes]:
        place.store(weight := row.weight(place, peak))
        return [weight]

    peak = row.peak()
    (total,) = row.reduce(exponentiate, operator.add, [0])
    factor = 1 / total
    row.each(lambda place: place.store(place.load(row.target) * factor))


def _emit_log_softmax(row: _Row) -> None:
    """Weights of 1 are counted apart, as they would drown the digits of a result near 0."""

    def weigh(place: _Place) -> list[Lanes]:
        place.fetch(row.target)
        weight = row.weight(place, peak)
        whole = weight.compare("==", 1).choose(weight, 0)
        return [weight - whole, whole]

    peak = row.peak()
    others, ones = row.reduce(weigh, operator.add, [0, 0])
    excess = others + (ones - 1)
    first = excess.like(shuffle(row.builder, excess.value, excess.value, [0]))
    logarithm = row.spread(OPERATIONS["log1p"](first))
    row.each(lambda place: place.store(place.load(row.source) - peak - logarithm))
