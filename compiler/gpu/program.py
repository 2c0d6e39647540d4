"""A computation as launches on one device, with its memory plan."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from symbind.base import MXNetError
from symbind.compiler.computation import Computation
from symbind.compiler.gpu.devices import Device, as_bytes, copy, device_of, devices, stream_count
from symbind.compiler.gpu.expressions import stored_as
from symbind.compiler.gpu.host import HostCall
from symbind.compiler.gpu.launches import Geometry, Launch
from symbind.compiler.gpu.loops import loop_launches
from symbind.compiler.gpu.products import product_launches
from symbind.compiler.gpu.routines import routine_launches
from symbind.compiler.gpu.streams import deal
from symbind.compiler.program import PREPARE, Preparation, Program, Segment
from symbind.compiler.schedule.buffers import Buffer
from symbind.compiler.schedule.fusion import fuse
from symbind.compiler.schedule.lowering import lower
from symbind.compiler.schedule.memory import plan_memory
from symbind.compiler.schedule.preparing import Places, independent_parts, laid_out, places_in
from symbind.compiler.schedule.steps import Call, Loop, Step, arrays_touched
from symbind.graph.types import Array

Task: TypeAlias = Launch | HostCall


def gpu_program(computation: Computation, geometry: Geometry) -> Program:
    """Making one needs no device."""
    stages = {
        stage: [task for step in steps for task in _tasks(step, geometry)]
        for stage, steps in fuse(lower(computation)).items()
        if steps or computation.stages.get(stage)
    }
    parts = independent_parts(stages.pop(PREPARE, ()), (t for ts in stages.values() for t in ts))
    program = GpuProgram(stages, places_in(parts))
    program.prepare_by(
        [Preparation(GpuProgram({PREPARE: p.steps}, places_in([p])), p.nbytes) for p in parts]
    )
    return program


class GpuProgram(Program):
    """It runs on the device that holds its memory, or the first."""

    def __init__(self, stages: Mapping[str, Sequence[Task]], prepared: Places) -> None:
        self.stages, self._prepared = stages, prepared
        self.tasks = tasks = [task for members in stages.values() for task in members]
        self.reads, self.writes = arrays_touched(stages)
        used = (b for t in tasks for b in (t.arguments if isinstance(t, Launch) else t.reads))
        self._constants, self._constant_bytes = laid_out(b for b in used if b.value is not None)
        touched = (b for task in tasks for b in (*task.writes, *task.reads))
        self.plan = plan_memory(
            tasks, {b: b.nbytes for b in touched if b.is_temporary and b not in prepared}
        )
        self.arena_bytes = self.plan.nbytes

    def instantiate(
        self, arrays: Mapping[str, Array], arena: Array, prepared: Sequence[Array]
    ) -> dict[str, list[Segment]]:
        """Memory of the host's gets a twin on the device, and is copied around each stage."""
        stored = sorted(frozenset[str]().union(*self.writes.values()))
        device = _device_for([arena, *(arrays[name] for name in stored)])

        def on_device(array: Array) -> Array:
            return as_bytes(array) if device_of(array) else device.allocate(array.nbytes)

        bound = {name: on_device(arrays[name]) for name in set(stored).union(*self.reads.values())}
        arena, blocks = on_device(arena), list(map(on_device, prepared))
        constants = device.allocate(self._constant_bytes)

        def locate(buffer: Buffer) -> Array:
            if buffer.name is not None:
                block, start = bound[buffer.name], 0
            elif buffer.value is not None:
                block, start = constants, self._constants[buffer]
            elif buffer in self._prepared:
                number, start = self._prepared[buffer]
                block = blocks[number]
            else:
                block, start = arena, self.plan.placements[buffer].offset
            return block[start : start + buffer.nbytes].view(buffer.dtype)

        for buffer in self._constants:
            locate(buffer)[:] = buffer.value

        stages: dict[str, list[Segment]] = {}
        numbered = enumerate(self.tasks)
        for stage, members in self.stages.items():
            loads = [(arrays[n], bound[n]) for n in self.reads[stage] if not device_of(arrays[n])]
            stores = [(bound[n], arrays[n]) for n in self.writes[stage] if not device_of(arrays[n])]
            twins = [pair for pair in zip(prepared, blocks, strict=True) if not device_of(pair[0])]
            if stage == PREPARE:
                stores += [pair[::-1] for pair in twins]
            else:
                loads += twins
            work = self._segments(itertools.islice(numbered, len(members)), device, locate)
            stages[stage] = [*_copying(loads), *work, *_copying(stores)]
        return stages

    def _segments(
        self,
        numbered: Iterable[tuple[int, Task]],
        device: Device,
        locate: Callable[[Buffer], Array],
    ) -> list[Segment]:
        segments: list[Segment] = []
        for _, group in itertools.groupby(numbered, lambda pair: type(pair[1])):
            indices, tasks = zip(*group, strict=True)
            if isinstance(tasks[0], HostCall):
                segments += [segment for task in tasks for segment in task.segments(locate)]
            else:
                first = indices[0]
                waits = [
                    {i - first for i in self.plan.waits_for[at] if i >= first} for at in indices
                ]
                segments.append(_Launcher(device, tasks, waits, locate))
        return segments

    def describe(self) -> str:
        lines, numbers = ["Target gpu"], itertools.count()
        for stage, tasks in self.stages.items():
            lines.append(f"Kernels of {stage}:")
            for task in tasks:
                layers = ", ".join(filter(None, task.layers))
                lines.append(f"  {next(numbers):4} {task.summary.strip()}  # {layers}")
        lines += [
            f"Kernels: {len(self.tasks)}",
            f"Arena: {self.arena_bytes} bytes ({self.plan.unshared_bytes} without sharing)",
            f"Prepared weights: {self.prepared_bytes} bytes",
        ]
        return "\n".join(lines)


class _Launcher:
    """A run of kernels on particular memory. A call returns once all of them have finished."""

    def __init__(
        self,
        device: Device,
        launches: Sequence[Launch],
        waits: Sequence[set[int]],
        locate: Callable[[Buffer], Array],
    ) -> None:
        self._device, self._launches, self._stream_count = device, launches, stream_count()
        self._turns = deal(waits, self._stream_count)

        @functools.cache
        def argument(buffer: Buffer) -> object:
            return device.driver.argument(locate(buffer).view(stored_as(buffer.dtype)))

        with device.driver.current():
            self._functions = [device.load(launch.kernel) for launch in launches]
            self._arguments = [list(map(argument, launch.arguments)) for launch in launches]

    def __call__(self) -> None:
        driver = self._device.driver
        work = zip(self._launches, self._functions, self._arguments, self._turns, strict=True)
        with self._device.streams(self._stream_count) as streams:
            for launch, function, arguments, (own, follows) in work:
                for other in follows:
                    driver.follow(streams[own], streams[other])
                driver.launch(function, launch.blocks, launch.threads, streams[own], arguments)


def _tasks(step: Step, geometry: Geometry) -> Sequence[Task]:
    if isinstance(step, Call):
        launches = routine_launches(step, geometry)
        return [HostCall(step)] if launches is None else launches
    assert isinstance(step, Loop)
    if step.contraction is None:
        return loop_launches(step, geometry)
    return product_launches(step, step.contraction, geometry)


def _device_for(arrays: Iterable[Array]) -> Device:
    if not devices():
        raise MXNetError(
            "The target 'gpu' has no device to run on. It needs an NVIDIA GPU, and "
            "`pip install 'symbind[cuda]'`. See docs/gpu.md."
        )
    return next(filter(None, map(device_of, arrays)), devices()[0])


def _copying(pairs: Sequence[tuple[Array, Array]]) -> list[Segment]:
    def copy_all() -> None:
        for source, target in pairs:
            copy(source, target)

    return [copy_all] if pairs else []
