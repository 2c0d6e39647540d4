"""Buffers, and strided views of them. Strides and offsets count elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symbind.graph import DType, Shape, TensorType
from symbind.graph.extents import exact_quotient, is_symbolic, length, same, typical
from symbind.graph.types import Array
from symbind.ops.primitives import Node, Region, Window, whole, with_extent

CACHE_LINE = 64
_CONFLICTING_BYTES = 2048


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory: a bound array if it has a `name`, a constant if a `value`, or else a temporary.

    The value of a table, which differs between shapes, is its node. In the body of a loop, a
    buffer may be the present step's row of a view, which starts at that row's first element.
    """

    size: int
    dtype: DType
    name: str | None = None
    value: Array | Node | None = None
    row_of: View | None = None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_scalar(self) -> bool:
        """Whether it is a single constant."""
        return self.value is not None and same(self.size, 1)

    @property
    def is_temporary(self) -> bool:
        return self.name is None and self.value is None and self.row_of is None


class View(NamedTuple):
    """An axis of extent 1 has stride 0, so that views of the same elements are equal."""

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def dense(buffer: Buffer, shape: Shape, order: Sequence[int] | None = None) -> View:
        """All of a buffer. `order` lists the axes from outermost to innermost."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = stride if is_long(shape[axis]) else 0
            stride *= shape[axis]
        return View(buffer, shape, tuple(strides), 0)

    @staticmethod
    def temporary(type_: TensorType, order: Sequence[int] | None = None) -> View:
        return View.dense(Buffer(type_.size, type_.dtype), type_.shape, order)

    @staticmethod
    def spaced(type_: TensorType, order: Sequence[int]) -> View:
        """A temporary with a gap after each row, if its rows would all fall in a few cache sets."""
        inner = next((axis for axis in reversed(order) if is_long(type_.shape[axis])), None)
        row_bytes = 0 if inner is None else type_.shape[inner] * type_.dtype.itemsize
        conflicts = not is_symbolic(row_bytes) and not row_bytes % _CONFLICTING_BYTES
        if inner is None or not conflicts or typical(type_.nbytes) < 8 * row_bytes:
            return View.temporary(type_, order)
        extent = (row_bytes + CACHE_LINE) // type_.dtype.itemsize
        padded = TensorType(with_extent(type_.shape, inner, extent), type_.dtype)
        return View.temporary(padded, order).sliced(whole(type_.shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The extent and the stride of each axis."""
        return list(zip(self.shape, self.strides, strict=True))

    @property
    def byte_strides(self) -> list[int]:
        itemsize = self.buffer.dtype.itemsize
        return [stride * itemsize for stride in self.strides]

    @property
    def distinct_size(self) -> int:
        """The typical size, without the repeats along axes of stride 0."""
        return math.prod(map(typical, itertools.compress(self.shape, self.strides)))

    @property
    def repeats(self) -> bool:
        return any(is_long(self.shape[at]) for at, stride in enumerate(self.strides) if not stride)

    @property
    def is_row_major(self) -> bool:
        return same(self.strides, View.dense(self.buffer, self.shape).strides)

    def is_beside(self, other: View) -> bool:
        """Whether the two are known to be different columns of the same rows."""
        if not same((self.shape, self.strides), (other.shape, other.strides)) or is_symbolic(
            (self.strides, self.offset, other.offset)
        ):
            return False
        widths = [extent for extent, stride in self.axes if stride == 1]
        pitch = math.gcd(*(stride for stride in self.strides if stride != 1))
        if len(widths) != 1 or is_symbolic(widths[0]) or not pitch:
            return False
        return widths[0] <= (self.offset - other.offset) % pitch <= pitch - widths[0]

    def order(self) -> list[int]:
        """The axes from outermost to innermost in memory. Those of stride 0 keep their place."""
        order = list(range(len(self.strides)))
        ranked = [
            (-abs(typical(stride)), axis) for axis, stride in enumerate(self.strides) if stride
        ]
        for (_, place), (_, axis) in zip(ranked, sorted(ranked), strict=True):
            order[place] = axis
        return order

    def restrided(self, axes: Iterable[tuple[int, int]], shift: int = 0) -> View:
        """Another view of the same buffer, from an extent and a stride per axis."""
        shape, strides = [], []
        for extent, stride in axes:
            shape.append(extent)
            strides.append(stride if is_long(extent) else 0)
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + shift)

    def transposed(self, axes: Sequence[int]) -> View:
        shape = tuple(map(self.shape.__getitem__, axes))
        return View(self.buffer, shape, tuple(map(self.strides.__getitem__, axes)), self.offset)

    def broadcast(self, shape: Shape) -> View:
        return View(self.buffer, shape, self.strides, self.offset)

    def sliced(self, region: Region) -> View:
        axes, shift = [], 0
        for indices, stride in zip(region, self.strides, strict=True):
            axes.append((length(indices), indices.step * stride))
            shift += indices.start * stride
        return self.restrided(axes, shift)

    def row(self) -> View:
        """What a loop's body sees of this sequence."""
        buffer = Buffer(math.prod(self.shape[1:]), self.dtype, row_of=self)
        return View(buffer, self.shape[1:], self.strides[1:], 0)

    def windows(self, window: Window) -> View:
        batch, *spatial, channels = self.axes
        strides = [stride for _, stride in spatial]
        places = zip(window.positions(self.shape), window.stride, strides, strict=True)
        taps = zip(window.kernel, window.dilation, strides, strict=True)
        return self.restrided([batch, *((n, a * b) for n, a, b in (*places, *taps)), channels])

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in row-major order, if strides can express that."""
        runs = coalesce(zip(self.shape, self.strides, strict=True)) or [(1, 1)]
        strides, (room, stride) = [], runs.pop()
        for extent in reversed(shape):
            if runs and same(room, 1) and not same(extent, 1):
                room, stride = runs.pop()
            if runs:  # All that is left fits the last run, even if only a guard says so.
                if (rest := exact_quotient(room, extent)) is None:
                    return None
                room = rest
            strides.append(stride if is_long(extent) else 0)
            stride *= extent
        return View(self.buffer, shape, tuple(reversed(strides)), self.offset)


def coalesce(axes: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """The fewest (extent, stride) pairs that visit the same elements in the same order."""
    runs: list[tuple[int, int]] = []
    for extent, stride in axes:
        if runs and same(runs[-1][1], extent * stride):
            runs[-1] = (runs[-1][0] * extent, stride)
        elif not same(extent, 1):
            runs.append((extent, stride))
    return runs


def is_long(extent: int) -> bool:
    """Whether an axis may have several elements."""
    return type(extent) is not int or extent > 1
