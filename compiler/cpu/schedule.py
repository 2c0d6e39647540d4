"""Tasks in the form in which they are linked to memory. One schedule serves a family of shapes."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symbind.compiler.cpu.arguments import ArgumentTable
from symbind.compiler.cpu.pools import assign_pools
from symbind.compiler.cpu.tasks import Task
from symbind.compiler.program import TaskOrder, with_headroom
from symbind.compiler.schedule.buffers import Buffer
from symbind.compiler.schedule.memory import MemoryPlan, plan_memory
from symbind.compiler.schedule.preparing import Places
from symbind.compiler.schedule.steps import Call, arrays_touched
from symbind.graph.extents import Extent, extents_in, substituted
from symbind.graph.types import Array
from symbind.ops.primitives import Node

# What holds a buffer: a bound array by its name, a prepared block by its number, or else a
# constant or a table, which holds itself. None is the arena.
Owner = str | int | Buffer | None


class NativeRun:
    """Consecutive kernels, from task `first` on."""

    def __init__(self, tasks: Sequence[Task], first: int, schedule: Schedule) -> None:
        self.tasks, self.first = tasks, first
        self.functions = [task.kernel.address() for task in tasks if task.kernel]
        self.table = ArgumentTable(tasks, schedule.number_of)
        owners = [schedule.owner_of(buffer) for buffer in self.table.buffers]
        numbers = {owner: at for at, owner in enumerate(dict.fromkeys(owners))}
        self.owners = list(numbers)
        self._owner_numbers = np.array([numbers[owner] for owner in owners], np.intp)
        self._known: list[tuple[Callable[[], Array | None], int]] = [(lambda: None, 0)] * len(
            numbers
        )

    def addresses(self, memories: Sequence[Array]) -> Array:
        """Where each buffer's owner starts. NumPy is slow to tell, and few ever change."""
        self._known = known = [
            last if last[0]() is memory else (weakref.ref(memory), memory.ctypes.data)
            for last, memory in zip(self._known, memories, strict=True)
        ]
        return self.for_buffers([address for _, address in known])

    def for_buffers(self, numbers: Sequence[int]) -> Array:
        """One number for each of the table's buffers, from one for each of their `owners`."""
        return np.array(numbers, np.int64)[self._owner_numbers]


class Layout(NamedTuple):
    """A memory plan, for any shape at which no temporary outgrows its `room`."""

    plan: MemoryPlan
    room: Sequence[int]
    offsets: Mapping[NativeRun, Array]  # of each run's buffers, in their owners
    orders: Mapping[NativeRun, TaskOrder]


class Schedule:
    """`places` has the buffers that lie in prepared blocks."""

    def __init__(self, stages: Mapping[str, Sequence[Task]], places: Places) -> None:
        self.stages, self.places = stages, places
        self.tasks = [task for tasks in stages.values() for task in tasks]
        self.reads, self.writes = arrays_touched(stages)
        self.extents: dict[Extent, int] = {}  # all that it needs, each with its number

        touched = dict.fromkeys(b for task in self.tasks for b in (*task.writes, *task.reads))
        self._temporaries = [buffer for buffer in touched if self.owner_of(buffer) is None]
        sizes = dict.fromkeys(extents_in(tuple(buffer.nbytes for buffer in self._temporaries)))
        self._varying_sizes = list(map(self.number_of, sizes))
        # The constants that differ between shapes, each with the node that computes it.
        self.tables = {b: b.value for b in touched if isinstance(b.value, Node)}
        for table in self.tables.values():
            for extent in extents_in((table.attrs["arguments"], table.outputs[0].shape)):
                self.number_of(extent)

        for extent in extents_in(tuple(task.wording for task in self.tasks)):
            self.number_of(extent)

        self.segments: dict[str, list[NativeRun | Call]] = {}
        first = 0
        for stage, tasks in stages.items():
            self.segments[stage] = list(self._cut_at_host_calls(tasks, first))
            first += len(tasks)
        self._layout: Layout | None = None

    def number_of(self, extent: Extent) -> int:
        return self.extents.setdefault(extent, len(self.extents))

    def owner_of(self, buffer: Buffer) -> Owner:
        if buffer.is_temporary:
            return self.places[buffer][0] if buffer in self.places else None
        return buffer if buffer.name is None else buffer.name

    def offset_of(self, buffer: Buffer, plan: MemoryPlan) -> int:
        if buffer in plan.placements:
            return plan.placements[buffer].offset
        return self.places[buffer][1] if buffer in self.places else 0

    def reader(self, values: Sequence[int]) -> Callable[[int], int]:
        """Gives a number's value, where `extents` have these."""
        return lambda x: values[self.extents[x]] if type(x) is Extent else x

    def tasks_at(self, values: Sequence[int]) -> list[Task]:
        value_of = self.reader(values)
        return [
            task._replace(
                wording=substituted(task.wording, value_of),
                items=value_of(task.items),
                cost=value_of(task.cost),
            )
            for task in self.tasks
        ]

    def layout(self, values: Sequence[int]) -> Layout:
        """The first one fits its shape exactly, and any later one leaves room to grow.

        Addresses never affect a result, so this may follow the shapes that have been seen.
        """
        needed, layout = list(map(values.__getitem__, self._varying_sizes)), self._layout
        if layout is None:
            layout = self._layout = self._laid_out(values, needed)
        elif any(map(operator.gt, needed, layout.room)):
            room = list(map(max, layout.room, map(with_headroom, needed)))
            layout = self._layout = self._laid_out(values, room)
        return layout

    def fingerprint(self, plan: MemoryPlan) -> Hashable:
        """Equal for schedules of one shape that do the same to the same arrays."""

        def describe(buffer: Buffer) -> Hashable:
            value = buffer.value.tobytes() if isinstance(buffer.value, np.ndarray) else None
            return buffer.name, value, buffer in self.places, self.offset_of(buffer, plan)

        return tuple((*run.functions, run.table.fingerprint(describe)) for run in self._runs())

    def _laid_out(self, values: Sequence[int], room: Sequence[int]) -> Layout:
        tasks, value_of = self.tasks_at(values), self.reader(values)
        pools = assign_pools(tasks, {b: value_of(b.nbytes) for b in self._temporaries})
        roomy = dict(enumerate(values)) | dict(zip(self._varying_sizes, room, strict=True))
        size_of = self.reader(list(roomy.values()))
        plan = plan_memory(tasks, {b: size_of(b.nbytes) for b in self._temporaries}, pools)
        offsets, orders = {}, {}
        for run in self._runs():
            offsets[run] = np.array([self.offset_of(b, plan) for b in run.table.buffers], np.int64)
            waits = plan.waits_for[run.first : run.first + len(run.tasks)]
            orders[run] = TaskOrder(
                run.functions,
                [sorted(at - run.first for at in each if at >= run.first) for each in waits],
                [task.label for task in run.tasks],
                [task.failure for task in run.tasks],
                {at: at + task.jump for at, task in enumerate(run.tasks) if task.jump is not None},
            )
        return Layout(plan, room, offsets, orders)

    def _runs(self) -> Iterator[NativeRun]:
        return (s for each in self.segments.values() for s in each if isinstance(s, NativeRun))

    def _cut_at_host_calls(self, tasks: Sequence[Task], first: int) -> Iterator[NativeRun | Call]:
        for on_host, group in itertools.groupby(tasks, lambda task: task.kernel is None):
            members = list(group)
            if on_host:
                yield from (task.arguments for task in members if isinstance(task.arguments, Call))
            else:
                yield NativeRun(members, first, self)
            first += len(members)
