"""Lays the arguments of kernels out as words. Addresses and extents are filled in at bind."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from symbind.compiler.cpu.tasks import Either, Kernel, Moves, Task
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.graph.extents import Extent, choose
from symbind.graph.types import Array

# What a word of a record may stand for. A record is a tuple of these.
Field: TypeAlias = "int | View | Kernel | list[int] | tuple[Field, ...] | None"


class ArgumentTable:
    """The records of some tasks, flattened into one array.

    It ends with three columns: each task's argument, its items and its cost. `buffers` are those
    that it points into. `number_of` gives each extent its place in the values that `link` gets.
    """

    def __init__(self, tasks: Sequence[Task], number_of: Callable[[Extent], int]) -> None:
        self._words: list[object] = []
        self._bases: dict[Buffer | None, int] = {None: 0}  # None is the table itself.
        self._relocations: list[tuple[int, int]] = []  # (word, base)
        self._moving: dict[Buffer, list[tuple[int, int]]] = {}  # (word, offset) in each row
        records = [self._append(task.arguments) for task in tasks]
        self._columns = len(self._words)
        self._words += [*records, *(task.items for task in tasks), *(task.cost for task in tasks)]
        self._relocations += [(self._columns + at, 0) for at in range(len(tasks))]

        patches = [(at, number_of(x)) for at, x in enumerate(self._words) if type(x) is Extent]
        self._template = np.array([0 if type(x) is Extent else x for x in self._words], np.int64)
        self.patches = _columns_of(patches)  # the words that hold extents, and their numbers
        self._relocated, self._base_of = _columns_of(self._relocations)
        self.buffers = [buffer for buffer in self._bases if buffer is not None]
        del self._words, self._bases, self._relocations, self._moving

    def link(self, values: Array, addresses: Array) -> tuple[Array, Array]:
        """A copy for one shape and the `addresses` of `buffers`, and the three columns in it."""
        words = self._template.copy()
        words[self.patches[0]] = values[self.patches[1]]
        words[self._relocated] += np.append(words.ctypes.data, addresses)[self._base_of]
        return words, words[self._columns :].reshape(3, -1)

    def pointers(self, marks: Array) -> tuple[Array, Array]:
        """The words that point into those `buffers` whose marks are not negative, and the marks."""
        found = np.append(-1, marks)[self._base_of]
        return self._relocated[found >= 0], found[found >= 0]

    def fingerprint(self, describe: Callable[[Buffer], Hashable]) -> Hashable:
        """Equal for tables that do the same to buffers that are described alike."""
        arrays = (self._template, self._relocated, self._base_of)
        return *(a.tobytes() for a in arrays), *map(describe, self.buffers)

    def _append(self, record: object) -> int:
        """Returns the record's offset in bytes."""
        if isinstance(record, Either):
            return choose(record.condition, self._append(record.one), self._append(record.zero))
        assert isinstance(record, list | tuple)
        start = len(self._words)
        self._words += record
        for position, field in enumerate(record if isinstance(record, tuple) else (), start):
            if isinstance(field, int | Extent):
                continue
            if field is None:
                self._words[position] = 0
            elif isinstance(field, View):
                self._point(position, field.buffer, field.offset * field.buffer.dtype.itemsize)
            elif isinstance(field, Moves):
                self._point(position, None, self._append_moves(field))
            elif isinstance(field, Kernel):
                self._words[position] = field.address()
            else:
                self._point(position, None, self._append(field))
        return 8 * start

    def _append_moves(self, moves: Moves) -> int:
        """It comes after the loop's body, so all of that body's words are in place."""
        start = len(self._words)
        words = [(row, *word) for row in moves.rows for word in self._moving.pop(row, ())]
        self._words.append(len(words))
        for row, position, offset in words:
            sequence, at = row.row_of, len(self._words)
            assert sequence is not None
            self._words += 0, 0, sequence.byte_strides[0]
            self._point(at, None, 8 * position)
            self._point(at + 1, sequence.buffer, sequence.offset * row.dtype.itemsize + offset)
        return 8 * start

    def _point(self, position: int, base: Buffer | None, offset: int) -> None:
        self._words[position] = offset
        if base is not None and base.row_of is not None:
            self._moving.setdefault(base, []).append((position, offset))
        else:
            self._relocations.append((position, self._bases.setdefault(base, len(self._bases))))


def _columns_of(pairs: Sequence[tuple[int, int]]) -> Array:
    return np.array(pairs, np.intp).reshape(-1, 2).T.copy()
