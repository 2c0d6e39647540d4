"""A computation as native tasks, at one shape of its family."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from symbind import native
from symbind.compiler.computation import Computation
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.report import report
from symbind.compiler.cpu.schedule import NativeRun, Owner, Schedule
from symbind.compiler.cpu.selection import select_tasks
from symbind.compiler.cpu.tasks import Task
from symbind.compiler.program import PREPARE, Kernels, Preparation, Program, Segment
from symbind.compiler.schedule.appends import Append, find_appends
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.delivering import deliver
from symbind.compiler.schedule.fusion import fuse
from symbind.compiler.schedule.lowering import lower
from symbind.compiler.schedule.memory import MemoryPlan
from symbind.compiler.schedule.preparing import Part, independent_parts, places_in
from symbind.compiler.schedule.steps import Call
from symbind.graph.extents import substituted
from symbind.graph.types import Array
from symbind.ops import primitives as P


def cpu_program(computation: Computation, machine: Machine) -> CpuProgram:
    stages = select_tasks(deliver(fuse(lower(computation))), computation, machine)
    native.load_all(k for tasks in stages.values() for task in tasks for k in task.kernels())
    later = {stage: tasks for stage, tasks in stages.items() if stage != PREPARE}
    parts = independent_parts(stages.get(PREPARE, ()), (t for ts in later.values() for t in ts))
    program = CpuProgram(Schedule(later, places_in(parts)), machine)
    program.appends = list(find_appends(computation).values())
    program.preparing = {stage: stages[stage] for stage in stages.keys() & {PREPARE}}
    program.prepare_by([_preparation(part, machine) for part in parts])
    return program


def _preparation(part: Part[Task], machine: Machine) -> Preparation:
    schedule = Schedule({PREPARE: part.steps}, places_in([part]))
    program = CpuProgram(schedule, machine)
    return Preparation(program, part.nbytes, schedule.fingerprint(program.plan))


class CpuProgram(Program):
    """It is made at the example of its family."""

    def __init__(self, schedule: Schedule, machine: Machine) -> None:
        self.machine = machine
        self.preparing: Mapping[str, Sequence[Task]] = {}
        self.appends: Sequence[Append] = ()
        self.reads, self.writes = schedule.reads, schedule.writes
        self.extents = list(schedule.extents)
        self.schedule = schedule
        self._resize([extent.value for extent in self.extents])

    @property
    def tasks(self) -> list[Task]:
        return self.schedule.tasks_at(self._values)

    @property
    def stages(self) -> dict[str, Sequence[Task]]:
        tasks = iter(self.tasks)
        later = {stage: [next(tasks) for _ in each] for stage, each in self.schedule.stages.items()}
        return {**self.preparing, **later}

    @property
    def plan(self) -> MemoryPlan:
        return self._layout.plan

    def at(self, values: Sequence[int]) -> CpuProgram:
        sized = copy.copy(self)
        sized._resize(values)
        return sized

    def instantiate(
        self, arrays: Mapping[str, Array], arena: Array, prepared: Sequence[Array]
    ) -> dict[str, list[Segment]]:
        def memory_of(owner: Owner) -> Array:
            return self.memory_of(owner, arrays, arena, prepared)

        return {
            stage: [
                self._on_host(s, memory_of) if isinstance(s, Call) else self._linked(s, memory_of)
                for s in segments
            ]
            for stage, segments in self.schedule.segments.items()
        }

    def memory_of(
        self, owner: Owner, arrays: Mapping[str, Array], arena: Array, prepared: Sequence[Array]
    ) -> Array:
        if isinstance(owner, str):
            return arrays[owner]
        if isinstance(owner, int):
            return prepared[owner]
        if owner is None:
            return arena
        if isinstance(owner.value, np.ndarray):
            return owner.value
        return self._table(owner, self._values)

    def tables_at(self, values: Sequence[int]) -> list[Array]:
        return [self._table(buffer, values) for buffer in self.schedule.tables]

    def describe(self) -> str:
        return report(self.stages, self.plan, self.machine.lanes, self.prepared_bytes)

    def _resize(self, values: Sequence[int]) -> None:
        self._values = values
        self._layout = self.schedule.layout(self._values)
        self.arena_bytes = self._layout.plan.nbytes

    def _table(self, buffer: Buffer, values: Sequence[int]) -> Array:
        attrs = self.schedule.tables[buffer].attrs
        arguments = substituted(attrs["arguments"], self.schedule.reader(values))
        table = np.asarray(attrs["function"](*arguments)).ravel()
        return table if table.dtype == buffer.dtype else P.convert(table, buffer.dtype)

    def _linked(self, run: NativeRun, memory_of: Callable[[Owner], Array]) -> Kernels:
        owners = list(map(memory_of, run.owners))
        addresses = run.addresses(owners) + self._layout.offsets[run]
        words, work = run.table.link(np.array(self._values, np.int64), addresses)
        return Kernels(self._layout.orders[run], work, (words, owners), self.machine.threads)

    def _on_host(self, call: Call, memory_of: Callable[[Owner], Array]) -> Segment:
        """Its shapes were pinned, so they are those of the example."""

        def as_array(view: View) -> Array:
            shape, offset = substituted((view.shape, view.offset), lambda extent: extent.value)
            memory = memory_of(self.schedule.owner_of(view.buffer)).reshape(-1).view(np.uint8)
            start = self.schedule.offset_of(view.buffer, self.plan) + offset * view.dtype.itemsize
            return np.ndarray(shape, view.dtype, memory, start)

        inputs, outputs = list(map(as_array, call.inputs)), list(map(as_array, call.outputs))
        return functools.partial(_run_on_host, call.node, inputs, outputs)


def _run_on_host(node: P.Node, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    for output, value in zip(outputs, P.evaluate_in_layer(node, inputs), strict=True):
        np.copyto(output, value)
