"""A language model's cache grows in place, once its caller keeps feeding it back.

It then lies in a file in memory, with room to grow, and only rows past its end are ever written.
Each call's outputs are a new copy-on-write mapping of that file. So they cost nothing until they
are touched, never change, and share no writes. Linux tells whether the caller has written to them;
elsewhere a cache is always copied.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import mmap
import os
import weakref
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from symbind.compiler.schedule.memory import aligned
from symbind.graph import DType, Shape
from symbind.graph.types import UINT8, Array

Types = Sequence[tuple[Sequence[int], DType]]

LEAST_BYTES = 32 << 20  # A smaller one is copied about as fast as it is mapped and checked.
PATIENCE = 8  # Moving a cache takes about as long as copying it so many times.
MOST_MAPPINGS = 64  # Each holds a file descriptor.

_IS_IN_USE, _IS_THE_FILES = 3 << 62, 1 << 61  # bits of a page's entry in /proc/self/pagemap


class _File:
    """Arrays of `types`, which the kernels read and write."""

    def __init__(self, types: Types) -> None:
        self.types, self.process = types, os.getpid()
        sizes = (aligned(math.prod(shape) * dtype.itemsize) for shape, dtype in types)
        *self._offsets, self.nbytes = itertools.accumulate(sizes, initial=0)
        self._descriptor = os.memfd_create("symbind cache")
        weakref.finalize(self, os.close, self._descriptor)
        os.ftruncate(self._descriptor, self.nbytes)
        self.arrays = self._arrays_in(mmap.mmap(self._descriptor, self.nbytes), types)

    def snapshot(self, types: Types) -> tuple[mmap.mmap, list[Array]]:
        """A private mapping, and in it the corner of each array that has these types."""
        memory = mmap.mmap(self._descriptor, self.nbytes, access=mmap.ACCESS_COPY)
        _mappings.add(memory)
        return memory, self._arrays_in(memory, types, [x.strides for x in self.arrays])

    def _arrays_in(
        self, memory: mmap.mmap, types: Types, strides: Sequence[Shape] = ()
    ) -> list[Array]:
        whole = np.frombuffer(memory, UINT8)
        places = itertools.zip_longest(types, self._offsets, strides)
        return [np.ndarray(shape, dtype, whole, at, steps) for (shape, dtype), at, steps in places]


class _Newest(NamedTuple):
    """Outputs that nobody has fed back yet. `streak` calls before theirs were fed back in turn."""

    streak: int
    file: _File | None = None
    places: Hashable = None


_newest: dict[int, _Newest] = {}  # by the address of the first, while that memory lives
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_with_gaps: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


def part_at(address: int, shape: Shape, dtype: DType) -> Array | None:
    """The output that a caller means who knows no strides, if it is one that has spare rows."""
    return _with_gaps.get((address, shape, dtype))


class Cache:
    """One call's `pasts`, which grow along `axes` to the types `presents`.

    If it has `spare` rows, the call is to append to `arrays`, which hold the pasts already.
    """

    def __init__(self, pasts: Sequence[Array], axes: Sequence[int], presents: Types) -> None:
        self._axes, self._presents = axes, presents
        self._file: _File | None = None
        self.spare, self._streak = 0, 0
        address = pasts[0].ctypes.data
        if newest := _newest.pop(address, None):  # So one call alone, of any thread, appends.
            self._streak = newest.streak + 1
        is_due = self._streak >= PATIENCE and len(_mappings) < MOST_MAPPINGS
        if newest and is_due and self._grow_alike(pasts):
            with contextlib.suppress(OSError):  # It can always be copied.
                self._continue(newest, pasts, address)

    @property
    def arrays(self) -> Sequence[Array]:
        return self._file.arrays if self._file else ()

    def handed_over(self, filled: list[Array]) -> list[Array]:
        """The presents for the caller, from the arrays that the call has filled."""
        owner: object = filled[0]
        newest = _Newest(0 if self._file else self._streak)  # if the call could not use its file
        if self._file and filled[0] is self.arrays[0]:
            try:
                owner, filled = self._file.snapshot(self._presents)
            except OSError:
                pairs = zip(filled, self._presents, strict=True)
                return [_corner(x, shape).copy() for x, (shape, _) in pairs]
            newest = _Newest(self._streak, self._file, places := _places(filled))
            for (address, shape, _, dtype), x in zip(places, filled, strict=True):
                _with_gaps[address, shape, dtype] = x
        _newest[address := filled[0].ctypes.data] = newest
        weakref.finalize(owner, _newest.pop, address, None)
        return filled

    def _grow_alike(self, pasts: Sequence[Array]) -> bool:
        """Only then do all keep the same number of spare rows."""
        parts = zip(pasts, self._presents, self._axes, strict=True)
        return len({shape[axis] - past.shape[axis] for past, (shape, _), axis in parts}) == 1

    def _continue(self, newest: _Newest, pasts: Sequence[Array], address: int) -> None:
        length = self._presents[0][0][self._axes[0]]
        if file := newest.file:
            is_ours = file.process == os.getpid() and newest.places == _places(pasts)
            if not is_ours or _is_written(address, file.nbytes):
                self._streak = 0
                return
            spare = file.arrays[0].shape[self._axes[0]] - length
            if spare > 0 and file.types == self._with_spare(spare):
                self._file, self.spare = file, spare
                return
        if _can_see_writes():
            file = _File(self._with_spare(length))
            for array, past in zip(file.arrays, pasts, strict=True):
                _corner(array, past.shape)[...] = past
            self._file, self.spare = file, length

    def _with_spare(self, rows: int) -> Types:
        return [
            ([*shape[:axis], shape[axis] + rows, *shape[axis + 1 :]], dtype)
            for (shape, dtype), axis in zip(self._presents, self._axes, strict=True)
        ]


def _corner(x: Array, shape: Sequence[int]) -> Array:
    return x[tuple(map(slice, shape))]


def _places(arrays: Sequence[Array]) -> tuple[tuple[int, Shape, Shape, DType], ...]:
    return tuple([(x.ctypes.data, x.shape, x.strides, x.dtype) for x in arrays])


def _is_written(address: int, nbytes: int) -> bool:
    """Whether a private mapping has a page of its own, in memory or swapped out."""
    pages = math.ceil(nbytes / mmap.PAGESIZE)
    with open("/proc/self/pagemap", "rb", buffering=0) as file:
        entries = np.frombuffer(
            os.pread(file.fileno(), 8 * pages, address // mmap.PAGESIZE * 8), np.uint64
        )
    used = entries[entries & _IS_IN_USE != 0]
    return entries.size < pages or not (used & _IS_THE_FILES).all()


@functools.cache
def _can_see_writes() -> bool:
    """Other systems, and some sandboxes, lack the means or give no true answer."""
    try:
        _, (x,) = _File(types := [((1,), UINT8)]).snapshot(types)
        is_clean = x[0] == 0 and not _is_written(x.ctypes.data, 1)
        x[0] = 1
        return bool(is_clean) and _is_written(x.ctypes.data, 1)
    except (AttributeError, OSError):
        return False
