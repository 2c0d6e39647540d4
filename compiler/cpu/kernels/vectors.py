"""What generated loops are made of: a formula on vectors, which `over_block` applies to arrays.

Besides the names here, each one in `OPERATIONS` can be imported from this module.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64
from numba.core import cgutils

from symbind.compiler.cpu.kernels import access
from symbind.compiler.cpu.kernels.lanes import (
    INDEX,
    WORD,
    Lanes,
    combined,
    element_type,
    repeat,
)
from symbind.compiler.cpu.kernels.operations import OPERATIONS, Operation
from symbind.graph.types import BOOL, UINT8
from symbind.native.intrinsics import already_tuned, intrinsic
from symbind.ops.primitives import identity_of

Formula = Callable[..., Sequence[Lanes]]


class Operand(NamedTuple):
    """An array in a block. Along a row it is "adjacent", "strided" or "repeated".

    A "scalar" is the same in all rows too. The destination of a reduction names the operation that
    `combine`s its elements.
    """

    dtype: str
    along_row: str
    combine: str = ""


def over_block(
    formula: Formula, lanes: int, loads: Sequence[Operand], stores: Sequence[Operand]
) -> Callable[..., int]:
    """The `block` of a `Grid`. `formula` takes a vector for each load, and gives those to store.

    All of it is one intrinsic, as numba takes a millisecond for each call that it has to type.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        starts, steps, rows, columns = values
        kinds = enumerate((*loads, *stores))
        arrays = [_Array(builder, kind, lanes, starts, steps, index) for index, kind in kinds]
        block = _Block(builder, formula, arrays[: len(loads)], arrays[len(loads) :], lanes)
        block.emit(rows, columns)
        return WORD(0)

    @intrinsic
    def compute(_: Any, starts: Any, steps: Any, rows: Any, columns: Any) -> Any:
        return int64(int64, int64, int64, int64), generate

    @already_tuned
    def block(starts: int, steps: int, rows: int, columns: int) -> Any:
        return compute(starts, steps, rows, columns)

    return block


class _Array:
    """Emits accesses to the operand of this `index`. With a `count`, only so many lanes exist."""

    def __init__(
        self, builder: Any, kind: Operand, lanes: int, starts: Any, steps: Any, index: int
    ) -> None:
        def word(table: Any, at: int) -> Any:
            return builder.load(access.pointer_to(builder, WORD, table, WORD(8 * at)))

        self.builder, self.along_row, self.combine = builder, kind.along_row, kind.combine
        self.dtype = dtype = np.dtype(kind.dtype)
        self._stored = ir.VectorType(element_type(UINT8 if dtype == BOOL else dtype), lanes)
        self._start, self._down = word(starts, index), word(steps, 2 * index)
        if kind.along_row == "strided":
            self._across = word(steps, 2 * index + 1)
        else:
            self._across = WORD(dtype.itemsize if kind.along_row == "adjacent" else 0)

    def load(self, row: Any, column: Any, count: Any = None) -> Lanes:
        builder, start = self.builder, self._element(row, column)
        if self.along_row == "adjacent":
            loaded = access.load_adjacent(builder, self._stored, start, count)
        elif self.along_row == "strided":
            loaded = access.load_strided(builder, self._stored, start, self._across, count)
        else:
            loaded = repeat(builder, builder.load(start), self._stored.count)
        if self.dtype == BOOL:
            return Lanes(builder, loaded, UINT8).compare("!=", 0)
        return Lanes(builder, loaded, self.dtype)

    def store(self, x: Lanes, row: Any, column: Any, count: Any = None) -> None:
        """To a "repeated" operand, it stores all lanes combined."""
        builder, start = self.builder, self._element(row, column)
        if self.along_row == "repeated":
            x = combined(x, OPERATIONS[self.combine])
        stored = x.convert("zext", UINT8).value if self.dtype == BOOL else x.value
        if self.along_row == "adjacent":
            access.store_adjacent(builder, stored, start, count)
        elif self.along_row == "strided":
            access.store_strided(builder, stored, start, self._across, count)
        else:
            builder.store(builder.extract_element(stored, INDEX(0)), start)

    def empty_total(self) -> Any:
        """A variable that holds what a reduction into this operand starts from."""
        zeros = ir.VectorType(element_type(self.dtype), self._stored.count)(None)
        start = Lanes(self.builder, zeros, self.dtype).lift(identity_of(self.combine, self.dtype))
        return cgutils.alloca_once_value(self.builder, start.value)

    def _element(self, row: Any, column: Any) -> Any:
        builder = self.builder
        offset = builder.add(builder.mul(row, self._down), builder.mul(column, self._across))
        return access.pointer_to(builder, self._stored.element, self._start, offset)


class _Block:
    """Emits the loops: whole vectors, then the part of one that is left, each with the formula."""

    def __init__(
        self, builder: Any, formula: Formula, loads: list[_Array], stores: list[_Array], lanes: int
    ) -> None:
        self._builder, self._formula, self._lanes = builder, formula, lanes
        self._loads, self._stores = loads, stores
        self._scalars = {x: x.load(WORD(0), WORD(0)) for x in loads if x.along_row == "scalar"}
        self._totals: dict[_Array, Any] = {}

    def emit(self, rows: Any, columns: Any) -> None:
        # A sum down the rows stays in a register only if the rows are the inner loop.
        if any(x.combine and x.along_row != "repeated" for x in self._stores):
            for column, count in self._vectors(columns):
                with self._summing(WORD(0), column, count), self._range(rows) as row:
                    self._compute(row, column, count)
        else:
            with self._range(rows) as row, self._summing(row, WORD(0)):
                for column, count in self._vectors(columns):
                    self._compute(row, column, count)

    @contextmanager
    def _range(self, stop: Any, step: int = 1) -> Iterator[Any]:
        with cgutils.for_range_slice(self._builder, WORD(0), stop, WORD(step)) as (index, _):
            yield index

    def _vectors(self, columns: Any) -> Iterator[tuple[Any, Any]]:
        """The column and the count, in a loop over the whole ones, and then for the last part."""
        builder = self._builder
        rest = builder.and_(columns, WORD(self._lanes - 1))
        with self._range(whole := builder.sub(columns, rest), self._lanes) as column:
            yield column, None
        with builder.if_then(cgutils.is_true(builder, rest)):
            yield whole, rest

    @contextmanager
    def _summing(self, row: Any, column: Any, count: Any = None) -> Iterator[None]:
        self._totals = {x: x.empty_total() for x in self._stores if x.combine}
        yield
        for x, total in self._totals.items():
            x.store(Lanes(x.builder, x.builder.load(total), x.dtype), row, column, count)

    def _compute(self, row: Any, column: Any, count: Any) -> None:
        builder = self._builder
        loaded = [self._scalars.get(x) or x.load(row, column, count) for x in self._loads]
        for x, value in zip(self._stores, self._formula(*loaded), strict=True):
            if not x.combine:
                x.store(value, row, column, count)
                continue
            before = builder.load(self._totals[x])
            total = OPERATIONS[x.combine](value.like(before), value).value
            if count is not None and x.along_row == "repeated":
                exists = access.first_lanes(builder, count, self._lanes)
                total = builder.select(exists, total, before)
            builder.store(total, self._totals[x])


def __getattr__(name: str) -> Operation:
    if name not in OPERATIONS:
        raise AttributeError(name)
    return OPERATIONS[name]
