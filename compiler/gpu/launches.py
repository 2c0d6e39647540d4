"""Kernels as text, and the launches that give them their arrays and numbers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symbind.compiler.gpu.expressions import stored_as, with_helpers
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.nests import axes_of, merged
from symbind.graph import DType
from symbind.graph.extents import ceil_div
from symbind.graph.types import INT64


class Geometry(NamedTuple):
    """How work is cut up. Every geometry gives right results, on hardware and in the simulator."""

    side: int  # A block is a square of threads. This is a power of two.
    each: int  # In a product, each thread keeps a square of sums in registers.
    depth: int  # The terms of a product that are in shared memory at once: a multiple of `side`.
    blocks: int  # Enough to fill a device.

    @property
    def threads(self) -> int:
        return self.side**2

    @property
    def tile(self) -> int:
        return self.side * self.each


FOR_HARDWARE = Geometry(side=16, each=4, depth=16, blocks=512)
FOR_SIMULATOR = Geometry(side=2, each=3, depth=8, blocks=2)  # There, each thread is Python's.


class Kernel(NamedTuple):
    """The source of a function called `kernel`, which takes flat arrays of these types."""

    source: str
    dtypes: tuple[DType, ...]


@dataclass(frozen=True)
class Launch:
    summary: str
    layers: tuple[str, ...]
    kernel: Kernel
    arguments: Sequence[Buffer]
    blocks: int
    threads: int
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    in_place: Sequence[tuple[Buffer, Buffer]] = ()


def power_of_two_within(count: int) -> int:
    return 1 << max(count.bit_length() - 1, 0)


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def element(array: str, offset: str) -> str:
    """An unsigned index spares the test for a negative one, which the simulator then refuses."""
    return f"{array}[uint64({offset})]"


def counting(name: str, start: str, stop: str, step: str, body: Iterable[str]) -> list[str]:
    """A loop. Unlike `range`, it needs no division to start."""
    return [f"{name} = {start}", f"while {name} < {stop}:", *indented([*body, f"{name} += {step}"])]


class KernelWriter:
    """Names the arguments of one kernel.

    Extents, strides and offsets reach it as words of a table. So its text is shared between shapes,
    and holds nothing of a user's.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self._words: list[int] = []
        self._arrays: dict[Buffer, str] = {}
        self._reads: dict[Buffer, None] = {}
        self._writes: dict[Buffer, None] = {}

    def word(self, value: int) -> str:
        self._words.append(value)
        return f"w{len(self._words) - 1}"

    def input(self, view: View) -> tuple[str, str]:
        """The names of a view's array and of its offset."""
        self._reads[view.buffer] = None
        return self._array(view)

    def output(self, view: View) -> tuple[str, str]:
        self._writes[view.buffer] = None
        return self._array(view)

    def _array(self, view: View) -> tuple[str, str]:
        return self._arrays.setdefault(view.buffer, f"x{len(self._arrays)}"), self.word(view.offset)

    def for_each_item(self, count: int, body: Iterable[str]) -> tuple[list[str], int]:
        """Lines that share the values of `item` among all threads, and the blocks they can use."""
        lines = counting("item", "int64(cuda.grid(1))", self.word(count), "cuda.gridsize(1)", body)
        return lines, ceil_div(count, self.geometry.threads)

    def for_each_job(self, count: int, body: Iterable[str]) -> list[str]:
        """Lines that share the values of `job` among blocks."""
        return counting("job", "int64(cuda.blockIdx.x)", self.word(count), "cuda.gridDim.x", body)

    def launch(
        self,
        summary: str,
        layers: tuple[str, ...],
        body: Iterable[str],
        blocks: int,
        in_place: Sequence[tuple[Buffer, Buffer]] = (),
    ) -> Launch:
        words = np.array(self._words, INT64)
        arguments = [Buffer(words.size, INT64, value=words), *self._arrays]
        lines = [
            f"def kernel(words, {', '.join(self._arrays.values())}):",
            *indented(f"w{i} = words[{i}]" for i in range(words.size)),
            *indented(with_helpers(list(body))),
        ]
        kernel = Kernel("\n".join(lines) + "\n", tuple(stored_as(b.dtype) for b in arguments))
        grid = min(blocks, self.geometry.blocks), self.geometry.threads
        accesses = list(self._reads), list(self._writes)
        return Launch(summary, layers, kernel, arguments, *grid, *accesses, in_place)


class Walk:
    """Turns a position among some axes, counted in row-major order, into offsets in views."""

    def __init__(
        self, writer: KernelWriter, name: str, views: Sequence[View], axes: Iterable[int]
    ) -> None:
        runs = merged(axes_of(views, axes))
        self.count = math.prod(extent for extent, _ in runs)
        self._indices = [f"{name}{axis}" for axis in range(len(runs))]
        self._extents = [writer.word(extent) for extent, _ in runs[1:]]
        self._terms = [
            [
                index if strides[at] == 1 else f"{index} * {writer.word(strides[at])}"
                for index, (_, strides) in zip(self._indices, runs, strict=True)
                if strides[at]
            ]
            for at in range(len(views))
        ]

    def move_to(self, position: str) -> list[str]:
        if not self._indices:
            return []
        lines = [f"{self._indices[-1]} = {position}"]
        for axis in reversed(range(len(self._extents))):
            outer, inner, extent = *self._indices[axis : axis + 2], self._extents[axis]
            # A signed division has special cases, for each of which the compiler copies the loop.
            lines.append(f"{outer} = int64(uint64({inner}) // uint64({extent}))")
            lines.append(f"{inner} -= {outer} * {extent}")
        return lines

    def offset(self, view: int, start: str) -> str:
        """Where the view of this number is after `move_to`, if it began at `start`."""
        return " + ".join([start, *self._terms[view]])
