"""What a target makes of a computation, and all that an executor needs to know of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from symbind.compiler.families import Request
from symbind.graph import DType, Shape
from symbind.graph.extents import Extent, Family
from symbind.graph.types import Array

ALIGNMENT = 64

# The stage that derives values from steady arrays. It must run before the others, and again
# whenever an array that it reads has changed.
PREPARE = "prepare"


def with_headroom(nbytes: int) -> int:
    """The size for memory that has had to grow. Pages that nothing touches cost nothing."""
    return nbytes + nbytes // 2


@dataclass(frozen=True, eq=False)
class TaskOrder:
    """Native tasks in a valid order: what `symbind.engine.TaskGraph` needs at any shape."""

    functions: Sequence[int]
    dependencies: Sequence[Sequence[int]]
    labels: Sequence[str]
    failures: Sequence[str]
    jumps: Mapping[int, int]


class Kernels(NamedTuple):
    """Those tasks on particular memory."""

    order: TaskOrder
    work: Array  # three rows: the tasks' arguments, their items and their costs
    keep_alive: object
    threads: int


class Preparation(NamedTuple):
    """A program whose one stage, PREPARE, fills its one prepared block of `nbytes`.

    Those with equal keys fill it alike from equal arrays, and so share it.
    """

    program: Program
    nbytes: int
    key: Hashable = None


class Scope(NamedTuple):
    """The shapes that a program serves, the one that it was planned at, and its outputs at each."""

    family: Family
    request: Request
    outputs: list[tuple[Shape, DType]]
    extents: list[Extent]  # the program's, and then any others of the outputs


# Python work is a function, or a generator function that yields where it can be paused.
Segment: TypeAlias = Kernels | Callable[[], Iterator[str] | None]


class Program(ABC):
    """Immutable, and tied to no memory, so one program can serve many executors at once."""

    # For each stage that has work to do, the names of the arrays that it reads and stores to.
    # Every stage may also read prepared blocks, and overwrite what earlier ones left in the arena.
    reads: Mapping[str, frozenset[str]]
    writes: Mapping[str, frozenset[str]]

    arena_bytes = 0
    preparations: Sequence[Preparation] = ()
    steady_reads: Sequence[str] = ()  # the arrays that those read
    extents: Sequence[Extent] = ()  # what differs between the shapes that it serves
    scope: Scope | None = None  # if a planner shares it

    @property
    def prepared_bytes(self) -> int:
        return sum(preparation.nbytes for preparation in self.preparations)

    def prepare_by(self, preparations: Sequence[Preparation]) -> None:
        """For the target, as it makes the program."""
        self.preparations = preparations
        self.steady_reads = sorted(
            {n for each in preparations for n in each.program.reads[PREPARE]}
        )

    def at(self, values: Sequence[int]) -> Program:
        """The program for the shape at which `extents` have the first of these values."""
        return self

    @abstractmethod
    def instantiate(
        self, arrays: Mapping[str, Array], arena: Array, prepared: Sequence[Array]
    ) -> dict[str, list[Segment]]:
        """For each stage in `reads`, segments that carry it out when run one after another.

        `arrays` are C-contiguous, and of the types that the computation states. `arena` is bytes of
        any contents, and `prepared` has the block of each preparation; all are aligned to
        `ALIGNMENT`. Stages run in order, each at most once after a run of the first; only
        skippable ones may be passed over.
        """

    @abstractmethod
    def describe(self) -> str:
        """The kernels and the memory plan, for people to read."""
