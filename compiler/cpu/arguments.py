"""Lays the arguments of kernels out as words, leaving addresses to be filled in at bind."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeAlias

import numpy as np

from symbind.compiler.cpu.tasks import Kernel
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.graph.types import Array

# What a word of a record may stand for. A record is a tuple of these.
Field: TypeAlias = "int | View | Kernel | list[int] | tuple[Field, ...] | None"


class ArgumentTable:
    """Nested tuples and lists of integers, flattened into one array.

    `positions` has the byte offset of each record.
    """

    def __init__(self, records: Iterable[object]) -> None:
        self._words: list[int] = []
        self._bases: dict[Buffer | None, int] = {None: 0}  # None is the table itself.
        self._relocations: list[tuple[int, int]] = []  # (word, base)
        self.positions = np.array([self._append(record) for record in records], np.int64)
        self._template = np.array(self._words, np.int64)
        self._relocated, self._base_of = np.array(self._relocations, np.intp).reshape(-1, 2).T
        del self._words, self._relocations

    def link(self, address_of: Callable[[Buffer], int]) -> Array:
        """A copy of the table that points to real memory."""
        words = self._template.copy()
        bases = [words.ctypes.data if base is None else address_of(base) for base in self._bases]
        words[self._relocated] += np.array(bases, np.int64)[self._base_of]
        return words

    def fingerprint(self, describe: Callable[[Buffer], Hashable]) -> Hashable:
        """Equal for tables that do the same to buffers that are described alike."""
        arrays = (self._template, self._relocated, self._base_of)
        return *(a.tobytes() for a in arrays), *(describe(base) for base in self._bases if base)

    def _append(self, record: object) -> int:
        assert isinstance(record, list | tuple)
        start = len(self._words)
        self._words += record
        for position, field in enumerate(record if isinstance(record, tuple) else (), start):
            if isinstance(field, int):
                continue
            if field is None:
                self._words[position] = 0
            elif isinstance(field, View):
                self._point(position, field.buffer, field.offset * field.buffer.dtype.itemsize)
            elif isinstance(field, Kernel):
                self._words[position] = field.address()
            else:
                self._point(position, None, self._append(field))
        return 8 * start

    def _point(self, position: int, base: Buffer | None, offset: int) -> None:
        self._words[position] = offset
        self._relocations.append((position, self._bases.setdefault(base, len(self._bases))))
