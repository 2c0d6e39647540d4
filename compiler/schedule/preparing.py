"""Cuts the work of PREPARE into independent parts, so that each result can be shared alone."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from symbind.compiler.schedule.buffers import Buffer
from symbind.compiler.schedule.memory import aligned
from symbind.compiler.schedule.steps import Accessor

Step = TypeVar("Step", bound=Accessor)

# For each buffer that lies in a prepared block: which block, and the offset in it.
Places = Mapping[Buffer, tuple[int, int]]


class Part(NamedTuple, Generic[Step]):
    """Steps that fill one block with the buffers at `offsets`."""

    steps: list[Step]
    offsets: dict[Buffer, int]
    nbytes: int


def independent_parts(preparing: Sequence[Step], later: Iterable[Accessor]) -> list[Part[Step]]:
    """Steps that share a temporary stay together. A block holds only what `later` steps read."""
    leaders = list(range(len(preparing)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    writers: dict[Buffer, int] = {}
    for index, step in enumerate(preparing):
        for buffer in (*step.reads, *step.writes):
            if buffer.is_temporary:
                leaders[leader(writers.setdefault(buffer, index))] = leader(index)
    groups: dict[int, list[Step]] = {}
    for index, step in enumerate(preparing):
        groups.setdefault(leader(index), []).append(step)

    needed = {buffer for step in later for buffer in step.reads}
    return [
        Part(steps, *laid_out(b for step in steps for b in step.writes if b in needed))
        for steps in groups.values()
    ]


def places_in(parts: Sequence[Part[Step]]) -> Places:
    return {b: (at, offset) for at, part in enumerate(parts) for b, offset in part.offsets.items()}


def laid_out(buffers: Iterable[Buffer]) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer in one block, and the size of that block."""
    distinct = list(dict.fromkeys(buffers))
    *starts, nbytes = itertools.accumulate((aligned(b.nbytes) for b in distinct), initial=0)
    return dict(zip(distinct, starts, strict=True)), nbytes
