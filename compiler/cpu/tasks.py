"""Tasks: a kernel, its arguments, and the memory that it touches."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from symbind import native
from symbind.compiler.schedule.buffers import Buffer, View

KERNELS = "symbind.compiler.cpu.kernels"

# Below this many nanoseconds, sharing a task costs more than it saves.
SPLIT_COST = 8_000
_ITEM_COST = 3_000


class Kernel(NamedTuple):
    """A native function, as `symbind.native.load` takes it."""

    source: str
    name: str
    arity: int = 3

    @staticmethod
    def imported(module: str, name: str) -> "Kernel":
        return Kernel(f"from {KERNELS}.{module} import {name}\n", name)

    @staticmethod
    @functools.cache
    def specialised(module: str, factory: str, *arguments: object, arity: int = 3) -> "Kernel":
        call = f"{factory}({', '.join(map(repr, arguments))})"
        return Kernel(
            f"from {KERNELS}.{module} import {factory}\n\nkernel = {call}\n", "kernel", arity
        )

    def address(self) -> int:
        return native.load(*self)


class Task(NamedTuple):
    """`kernel(arguments, begin, end)` does a range of its `items`; None is a call to Python."""

    summary: str
    layers: tuple[str, ...]
    kernel: Kernel | None
    arguments: object
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    items: int = 1
    cost: int = 0  # nanoseconds on one core, roughly
    in_place: Sequence[tuple[Buffer, Buffer]] = ()
    failure: str = ""

    def kernels(self) -> list[Kernel]:
        """Its own kernel, and those that its arguments tell that one to call."""
        found, pending = [], [self.arguments, self.kernel]
        while pending:
            if isinstance(item := pending.pop(), Kernel):
                found.append(item)
            elif isinstance(item, list | tuple) and not isinstance(item, View):
                pending += item
        return found

    @property
    def label(self) -> str:
        return ", ".join(filter(None, self.layers)) or self.summary.partition(" ")[0]


def units_per_item(units: int, cost: float) -> int:
    """How many equal units of work make one item, when all of them cost `cost`."""
    if cost < SPLIT_COST:
        return units
    return min(units, max(int(units * _ITEM_COST / cost), 1))
