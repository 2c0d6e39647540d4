"""Turns a program and its buffers into steps for the engine."""

import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from symbind.compiler.program import PREPARE, Kernels, Program, Segment, TaskOrder
from symbind.engine import Operation, TaskGraph, Variable
from symbind.runtime.buffer import Buffer, Storage, aligned_bytes, effects
from symbind.runtime.context import Context, gpu_device

NO_BYTES = aligned_bytes(0)
_add_quietly = np.errstate(all="ignore")(np.add)
# These are never run, but copied for each shape and each executor.
_graphs: weakref.WeakKeyDictionary[TaskOrder, TaskGraph] = weakref.WeakKeyDictionary()


class Step(NamedTuple):
    """The first arguments of `Engine.push` and of `Operation`."""

    body: Callable[[], object] | TaskGraph
    reads: Sequence[Variable]
    writes: Sequence[Variable]
    updates: Sequence[Variable]


def block(nbytes: int, ctx: Context) -> Buffer:
    """Memory for a program's arena or its prepared values."""
    if device := gpu_device(ctx):
        return Buffer.adopt(device.allocate(nbytes), ctx)
    return Buffer.adopt(aligned_bytes(nbytes) if nbytes else NO_BYTES, ctx)


def arrays_read(program: Program) -> frozenset[str]:
    return frozenset[str]().union(*program.reads.values())


class Linked:
    """A program on particular memory.

    Of the arrays that are stored to, the old values of only those in `updated` matter. Of these,
    `sums` are only added to.

    A program must not store to an array that overlaps another, so such an array gets a stand-in,
    which is copied to it after the stage.
    """

    def __init__(
        self,
        program: Program,
        arrays: Mapping[str, Buffer],
        arena: Buffer,
        prepared: Sequence[Buffer],
        updated: Collection[str],
        sums: Collection[str] = (),
    ) -> None:
        self._program, self._arena, self._prepared = program, arena, prepared
        self._updated, self._sums = updated, sums
        stored = {name for names in program.writes.values() for name in names}
        self._arrays = bound = {name: arrays[name] for name in stored | arrays_read(program)}
        self._stand_ins = {
            name: Buffer.allocate(bound[name].type, bound[name].storage.ctx)
            for name in sorted(_overlapping(bound) & stored)
        }
        self._used = bound | self._stand_ins
        self._values = {name: buffer.values for name, buffer in self._used.items()}
        self.stages = program.instantiate(self._values, arena.values, [x.values for x in prepared])

    def steps(self, stage: str) -> list[Step]:
        writes = self._program.writes.get(stage, frozenset())
        # A stage may read back what it has just stored, which does not make that an input.
        reads = {n for n in self._program.reads[stage] if n in self._updated or n not in writes}
        return [
            *(self._load(name) for name in self._stand_ins if name in reads),
            *self._segment_steps(stage, reads, writes),
            *(self._unload(name) for name in self._stand_ins if name in writes),
        ]

    def _load(self, name: str) -> Step:
        array, stand_in = self._arrays[name], self._stand_ins[name]
        if name in self._sums:
            return Step(partial(stand_in.values.fill, 0), *effects([], [stand_in]))
        copy = partial(np.copyto, stand_in.values, array.values)
        return Step(copy, *effects([array], [stand_in]))

    def _unload(self, name: str) -> Step:
        array, stand_in = self._arrays[name], self._stand_ins[name]
        if name in self._sums:
            add = partial(_add_quietly, array.values, stand_in.values, array.values)
            return Step(add, *effects([stand_in, array], [array]))
        copy = partial(np.copyto, array.values, stand_in.values)
        return Step(copy, *effects([stand_in], [array]))

    def _segment_steps(
        self, stage: str, reads: Iterable[str], writes: Iterable[str]
    ) -> Iterator[Step]:
        inputs, results = [self._used[n] for n in reads], [self._used[n] for n in writes]
        (results if stage == PREPARE else inputs).extend(self._prepared)
        read, written, updated = effects(inputs, results)
        arena, memory = self._arena.storage.variable, (self._values, self._arena, self._prepared)
        first = next(iter(self._program.reads))
        for position, segment in enumerate(self.stages[stage]):
            # The arena carries a failure on to the later steps of a run, until the next run starts.
            carried = [arena] * (position > 0 or stage != first)
            yield Step(_body(segment, memory), [*read, *carried], [*written, arena], updated)


def all_steps(
    program: Program, arrays: Mapping[str, Buffer], updated: Collection[str], ctx: Context
) -> list[Step]:
    """The steps of every stage in turn, on scratch memory of their own."""
    steps, prepared = [], [block(recipe.nbytes, ctx) for recipe in program.preparations]
    parts = [
        (recipe.program, [x]) for recipe, x in zip(program.preparations, prepared, strict=True)
    ]
    for part, blocks in (*parts, (program, prepared)):
        linked = Linked(part, arrays, block(part.arena_bytes, ctx), blocks, updated)
        steps += [step for stage in linked.stages for step in linked.steps(stage)]
    return steps


def reusable(steps: Sequence[Step], name: str, ctx: Context) -> list[Operation]:
    return [Operation(*step, name=name, context=ctx.name, atomic_updates=True) for step in steps]


def _body(segment: Segment, memory: object) -> Callable[[], object] | TaskGraph:
    return task_graph(segment, memory) if isinstance(segment, Kernels) else segment


def task_graph(kernels: Kernels, memory: object = None) -> TaskGraph:
    """It keeps `memory` alive."""
    order, work, owners, threads = kernels
    if (graph := _graphs.get(order)) is None:
        arguments, sizes, costs = work.tolist()
        graph = _graphs[order] = TaskGraph(
            order.functions,
            arguments,
            sizes,
            order.dependencies,
            costs,
            order.labels,
            order.failures,
            threads=threads,
            jumps=order.jumps,
            self_contained=True,
        )
    return graph.resized(work, (owners, memory))


def _overlapping(arrays: Mapping[str, Buffer]) -> set[str]:
    """The names of the arrays that share memory with another."""
    groups: dict[Storage | None, list[str]] = {}
    for name, buffer in arrays.items():
        # Exposed memory may have come back as another storage.
        groups.setdefault(None if buffer.storage.is_exposed else buffer.storage, []).append(name)
    found: set[str] = set()
    for names in (names for names in groups.values() if len(names) > 1):
        reach, furthest = 0, ""
        for (start, stop), name in sorted((byte_bounds(arrays[n].values), n) for n in names):
            if start < min(reach, stop):
                found |= {name, furthest}
            if stop > reach:
                reach, furthest = stop, name
    return found
