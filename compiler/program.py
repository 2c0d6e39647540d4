"""What a target makes of a computation, and all that an executor needs to know of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from symbind.graph.types import Array

ALIGNMENT = 64

# The stage that derives the `prepared` block from steady arrays. It must run before the others,
# and again whenever an array that it reads has changed.
PREPARE = "prepare"


@dataclass(frozen=True)
class Kernels:
    """Native tasks in a valid order, as `symbind.engine.TaskGraph` takes them."""

    functions: Sequence[int]
    arguments: Sequence[int]
    sizes: Sequence[int]
    dependencies: Sequence[Sequence[int]]
    costs: Sequence[int]
    labels: Sequence[str]
    failures: Sequence[str]
    keep_alive: object
    threads: int


# Python work is a function, or a generator function that yields where it can be paused.
Segment: TypeAlias = Kernels | Callable[[], Iterator[str] | None]


class Program(ABC):
    """Immutable, and tied to no memory, so one program can serve many executors at once."""

    # For each stage that has work to do, the names of the arrays that it reads and stores to.
    # Every stage may also read `prepared`, and overwrite what earlier ones left in the arena.
    reads: Mapping[str, frozenset[str]]
    writes: Mapping[str, frozenset[str]]

    arena_bytes = 0
    prepared_bytes = 0
    # Programs with equal keys fill `prepared` alike from equal arrays, and can share it.
    prepared_key: Hashable = None

    @abstractmethod
    def instantiate(
        self, arrays: Mapping[str, Array], arena: Array, prepared: Array
    ) -> dict[str, list[Segment]]:
        """For each stage in `reads`, segments that carry it out when run one after another.

        `arrays` are C-contiguous, and of the types that the computation states. `arena` and
        `prepared` are bytes of any contents, aligned to `ALIGNMENT`. Stages run in order,
        each at most once after a run of the first; only skippable ones may be passed over.
        """

    @abstractmethod
    def describe(self) -> str:
        """The kernels and the memory plan, for people to read."""
