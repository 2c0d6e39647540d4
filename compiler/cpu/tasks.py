"""Tasks: a kernel, its arguments, and the memory that it touches."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symbind import native
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.graph import Shape
from symbind.graph.extents import choose, deferred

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


class Either(NamedTuple):
    """The record `one` at the shapes at which `condition` is 1, and `zero` at the others."""

    condition: int
    one: object
    zero: object


@dataclass(frozen=True)
class Moves:
    """Stands for a list of all the words that point into these rows, which each step changes."""

    rows: Sequence[Buffer]


# Text, and the shapes that stand between its parts. Those differ within a family.
Wording = tuple[str | Shape, ...]


class Task(NamedTuple):
    """`kernel(arguments, begin, end)` does a range of its `items`; None is a call to Python."""

    wording: Wording
    layers: tuple[str, ...]
    kernel: Kernel | None
    arguments: object
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    items: int = 1
    cost: int = 0  # nanoseconds on one core, roughly
    in_place: Sequence[tuple[Buffer, Buffer]] = ()
    failure: str = ""
    jump: int | None = None  # how many tasks ahead to go on, if its kernel returns anything but 0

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
    def summary(self) -> str:
        return "".join(x if isinstance(x, str) else str(list(x)) for x in self.wording)

    @property
    def label(self) -> str:
        return ", ".join(filter(None, self.layers)) or str(self.wording[0]).partition(" ")[0]


def either(condition: int, one: Task, zero: Task) -> Task:
    """One of two tasks of the same kernel, as `condition` is 1 or 0 at the shape."""
    return zero._replace(
        arguments=Either(condition, one.arguments, zero.arguments),
        reads=[*zero.reads, *(buffer for buffer in one.reads if buffer not in zero.reads)],
        writes=[*zero.writes, *(buffer for buffer in one.writes if buffer not in zero.writes)],
        items=choose(condition, one.items, zero.items),
        cost=choose(condition, one.cost, zero.cost),
    )


def only_if(condition: int, tasks: Iterable[Task]) -> Iterator[Task]:
    """Tasks that have nothing to do at the shapes at which `condition` is 0."""
    return (t._replace(items=t.items * condition, cost=t.cost * condition) for t in tasks)


@deferred
def nanoseconds(count: int, each: float) -> int:
    return int(count * each)


@deferred
def share_out(units: int, cost: int) -> tuple[int, int]:
    """How many equal units of work make one item, and the items, when all of them cost `cost`."""
    per_item = (units if cost < SPLIT_COST else units * _ITEM_COST // cost) or 1
    return per_item, -(-units // per_item)
