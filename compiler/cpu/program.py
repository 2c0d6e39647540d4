"""A computation as native tasks, with its memory plan and their dependencies."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

from symbind import native
from symbind.compiler.computation import Computation
from symbind.compiler.cpu.arguments import ArgumentTable
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.pools import assign_pools
from symbind.compiler.cpu.selection import select_tasks
from symbind.compiler.cpu.tasks import Task
from symbind.compiler.program import PREPARE, Kernels, Program, Segment
from symbind.compiler.schedule.buffers import Buffer, View
from symbind.compiler.schedule.fusion import fuse
from symbind.compiler.schedule.lowering import lower
from symbind.compiler.schedule.memory import MemoryPlan, plan_memory
from symbind.compiler.schedule.steps import Call, arrays_touched
from symbind.graph.types import Array
from symbind.ops import primitives as P

Locate = Callable[[Buffer], tuple[Array, int]]


class CpuProgram(Program):
    def __init__(self, computation: Computation, machine: Machine) -> None:
        self.machine = machine
        self.stages = select_tasks(fuse(lower(computation)), computation, machine)
        self.reads, self.writes = arrays_touched(self.stages)
        native.load_all(k for tasks in self.stages.values() for t in tasks for k in t.kernels())

        preparing = self.stages.get(PREPARE, [])
        self.tasks = [t for stage, tasks in self.stages.items() if stage != PREPARE for t in tasks]
        read = {buffer for task in self.tasks for buffer in task.reads}
        kept = [buffer for task in preparing for buffer in task.writes if buffer in read]
        self._prepared = plan_memory(preparing, kept=kept)
        self.prepared_bytes = self._prepared.nbytes
        pools = assign_pools(self.tasks)
        self.plan = plan_memory(self.tasks, elsewhere=self._prepared.placements, pools=pools)
        self.arena_bytes = self.plan.nbytes

        self._segments: dict[str, list[_NativeSegment | Call]] = {}
        first = 0
        for stage, tasks in self.stages.items():
            if stage == PREPARE:
                self._segments[stage] = list(_cut_at_host_calls(tasks, self._prepared, 0))
            else:
                self._segments[stage] = list(_cut_at_host_calls(tasks, self.plan, first))
                first += len(tasks)
        self.prepared_key = self._fingerprint() if preparing else None

    def instantiate(
        self, arrays: Mapping[str, Array], arena: Array, prepared: Array
    ) -> dict[str, list[Segment]]:
        def locate(buffer: Buffer) -> tuple[Array, int]:
            if buffer.name is not None:
                return arrays[buffer.name], 0
            if buffer.value is not None:
                return buffer.value, 0
            if buffer in self._prepared.placements:
                return prepared, self._prepared.placements[buffer].offset
            return arena, self.plan.placements[buffer].offset

        threads = self.machine.threads
        return {
            stage: [
                _host_segment(s, locate) if isinstance(s, Call) else s.link(locate, threads)
                for s in segments
            ]
            for stage, segments in self._segments.items()
        }

    def describe(self) -> str:
        from symbind.compiler.cpu.report import report

        return report(self.stages, self.plan, self.machine.lanes, self.prepared_bytes)

    def _fingerprint(self) -> Hashable:
        def describe(buffer: Buffer) -> Hashable:
            value = None if buffer.value is None else buffer.value.tobytes()
            return buffer.name, value, self._prepared.placements.get(buffer)

        (segment,) = self._segments[PREPARE]
        assert isinstance(segment, _NativeSegment)
        return tuple(segment.functions), segment.table.fingerprint(describe)


class _NativeSegment:
    def __init__(self, tasks: Sequence[Task], waits: Sequence[Sequence[int]]) -> None:
        self._tasks, self._waits = tasks, waits
        self.functions = [task.kernel.address() for task in tasks if task.kernel]
        self.table = ArgumentTable(task.arguments for task in tasks)

    def link(self, locate: Locate, threads: int) -> Kernels:
        addresses: dict[int, int] = {}
        owners: list[Array] = []

        def address_of(buffer: Buffer) -> int:
            owner, offset = locate(buffer)
            if id(owner) not in addresses:
                addresses[id(owner)] = owner.ctypes.data
                owners.append(owner)
            return addresses[id(owner)] + offset

        words = self.table.link(address_of)
        return Kernels(
            functions=self.functions,
            arguments=(self.table.positions + words.ctypes.data).tolist(),
            sizes=[task.items for task in self._tasks],
            dependencies=self._waits,
            costs=[task.cost for task in self._tasks],
            labels=[task.label for task in self._tasks],
            failures=[task.failure for task in self._tasks],
            keep_alive=(words, owners),
            threads=threads,
        )


def _cut_at_host_calls(
    tasks: Sequence[Task], plan: MemoryPlan, first: int
) -> Iterator[_NativeSegment | Call]:
    """`first` is the place of the first task in the plan."""
    for on_host, group in itertools.groupby(tasks, lambda task: task.kernel is None):
        members = list(group)
        if on_host:
            yield from (task.arguments for task in members if isinstance(task.arguments, Call))
        else:
            own = plan.waits_for[first : first + len(members)]
            yield _NativeSegment(members, [sorted(i - first for i in w if i >= first) for w in own])
        first += len(members)


def _host_segment(call: Call, locate: Locate) -> Segment:
    def as_array(view: View) -> Array:
        owner, offset = locate(view.buffer)
        start = offset + view.offset * view.dtype.itemsize
        raw = owner.reshape(-1).view(np.uint8)[start : start + view.size * view.dtype.itemsize]
        return raw.view(view.dtype).reshape(view.shape)

    inputs, outputs = list(map(as_array, call.inputs)), list(map(as_array, call.outputs))
    return functools.partial(_run_on_host, call.node, inputs, outputs)


def _run_on_host(node: P.Node, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    for output, value in zip(outputs, P.evaluate_in_layer(node, inputs), strict=True):
        np.copyto(output, value)
