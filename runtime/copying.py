"""Copies large arrays on all cores. One alone is too slow for the outputs of a language model."""

import numpy as np

from symbind import native
from symbind.base.addresses import address_of
from symbind.base.settings import thread_count
from symbind.compiler.cpu.kernels.records import COPY_PIECE_BYTES
from symbind.compiler.cpu.tasks import Kernel
from symbind.engine import TaskGraph
from symbind.graph.types import Array

LEAST_BYTES = 2**20
COPY = Kernel.imported("moving", "copy_pieces")
native.expect(lambda: [COPY] * (thread_count() > 1))

_BYTES_PER_NANOSECOND = 10


class _Copier:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._record = np.zeros(3, np.int64)
        self._work = np.array([address_of(self._record), 0, 0], np.int64)
        self._graph = TaskGraph([COPY.address()], [0], [0], [()], [0], ["copy"], [None])

    def copy(self, source: Array, target: Array) -> None:
        record, work, nbytes = self._record.data, self._work.data, source.nbytes
        record[0], record[1], record[2] = address_of(source), address_of(target), nbytes
        work[1], work[2] = -(-nbytes // COPY_PIECE_BYTES), nbytes // _BYTES_PER_NANOSECOND
        self._graph.resize(self._work)
        self._graph.run()


_idle: list[_Copier] = []


def copied(x: Array) -> Array:
    """`x.copy()`"""
    if x.nbytes < LEAST_BYTES or not x.flags.c_contiguous or thread_count() == 1:
        return x.copy()
    try:
        copier = _idle.pop()
    except IndexError:
        copier = _Copier()
    copier.copy(x, result := np.empty_like(x))
    _idle.append(copier)  # After Ctrl-C it is dropped, as its run is unfinished.
    return result
