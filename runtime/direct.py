"""Inference on weights that never change, with no copies and none of the engine's bookkeeping.

The kernels read the caller's arrays and fill new ones. Each call's addresses, and the extents of
a new shape, are patched into arguments that were linked once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from symbind import engine
from symbind.base import MXNetError
from symbind.base.addresses import address_of
from symbind.base.recent import Recent
from symbind.compiler.build import FORWARD, output_array
from symbind.compiler.cpu.program import CpuProgram
from symbind.compiler.cpu.relinking import Relinkable
from symbind.compiler.cpu.schedule import Layout
from symbind.compiler.families import Declared
from symbind.compiler.program import Program
from symbind.compiler.schedule.appends import ROOM
from symbind.graph import DType, Shape
from symbind.graph.extents import Evaluator, Extent, Sizes, substituted
from symbind.graph.types import Array
from symbind.ops.tracing import SEED, variable_array
from symbind.runtime import caches
from symbind.runtime.buffer import aligned_bytes
from symbind.runtime.context import Context
from symbind.runtime.seeds import next_seed
from symbind.runtime.steps import NO_BYTES, arrays_read, task_graph

_MOST_FITS = 64


class DirectProgram:
    """A program with all that its calls share.

    inputs: the variables that each call gives.
    outputs, extents: as in a `Scope`. `fit` gets the values of those extents.
    weights, prepared: the other memory that it reads, which is ready.
    """

    def __init__(
        self,
        program: CpuProgram,
        inputs: Iterable[str],
        outputs: Sequence[tuple[Shape, DType]],
        extents: Iterable[Extent],
        weights: Mapping[str, Array],
        prepared: Sequence[Array],
    ) -> None:
        self._positions = positions = {extent: at for at, extent in enumerate(extents)}
        self.program, self.weights, self.prepared = program, weights, prepared
        read = arrays_read(program)
        self.inputs = [name for name in inputs if variable_array(name) in read]
        self.is_random = SEED in read
        self.declared: list[Declared] = [substituted(shape, str) for shape, _ in outputs]
        # The arrays of one call, in the order in which it lists them.
        self.moving = [*map(output_array, range(len(outputs))), *map(variable_array, self.inputs)]
        self.moving += [SEED] * self.is_random
        # For each part of a cache: the number of its output, that of its input, and its axis.
        self.appends = [
            (self.moving.index(present), self.moving.index(past) - len(outputs), axis)
            for present, past, axis in program.appends
        ]
        # Outputs are often of a few types. An extent is a place among the values, or a number.
        types = [
            (tuple((positions[n], True) if type(n) is Extent else (n, False) for n in shape), dtype)
            for shape, dtype in outputs
        ]
        self._types = list(dict.fromkeys(types))
        self._type_of = list(map(self._types.index, types))

    @staticmethod
    def suits(program: Program) -> TypeGuard[CpuProgram]:
        """Whether it is at most a forward pass, and all in kernels."""
        if not isinstance(program, CpuProgram):
            return False
        schedule = program.schedule
        return schedule.stages.keys() <= {FORWARD} and all(task.kernel for task in schedule.tasks)

    def fit(self, values: Sequence[int], sizes: Sizes) -> Fit:
        types = [
            (tuple([values[n] if is_place else n for n, is_place in shape]), dtype)
            for shape, dtype in self._types
        ]
        outputs = list(map(types.__getitem__, self._type_of))
        return Fit(self, sizes, values, outputs, self.program.tables_at(values))

    def with_spare_rows(self, fit: Fit, rows: int) -> Fit | None:
        """For a cache that grows in place."""
        values = self._evaluate({**fit.sizes, ROOM: rows + 1})
        return fit._replace(extents=values) if type(values) is list else None

    @functools.cached_property
    def _evaluate(self) -> Evaluator:
        return Evaluator(next(iter(self._positions)).family, self._positions)


class Fit(NamedTuple):
    """A program at one shape."""

    direct: DirectProgram
    sizes: Sizes
    extents: Sequence[int]
    outputs: Sequence[tuple[Sequence[int], DType]]
    tables: Sequence[Array]


class DirectRunner:
    """Any number of threads may use it at once. Each keeps its links to `most` programs."""

    def __init__(self, ctx: Context, most: int) -> None:
        self._ctx, self._most = ctx, most
        self._fits: Recent[Hashable, Fit | None] = Recent(_MOST_FITS)
        self._idle_seats: list[_Seat] = []

    def fit(
        self, inputs: Mapping[str, Array], find: Callable[[], Fit | None], also: Hashable = None
    ) -> Fit | None:
        """What `find` gave lately for inputs of these types, and for this value of `also`."""
        key = [also, *inputs]
        for x in inputs.values():
            if type(x) is not np.ndarray:
                return None
            key += x.shape, x.dtype
        return self._fits.get(tuple(key), find)

    def run(self, fit: Fit, inputs: Mapping[str, Array]) -> list[Array]:
        arrays, appends = [inputs[name] for name in fit.direct.inputs], fit.direct.appends
        if appends and sum([arrays[past].nbytes for _, past, _ in appends]) >= caches.LEAST_BYTES:
            return self._run_on_cache(fit, arrays)
        return self._run(fit, arrays, [_empty(*type_) for type_ in fit.outputs])

    def _run_on_cache(self, fit: Fit, inputs: list[Array]) -> list[Array]:
        presents, pasts, axes = zip(*fit.direct.appends, strict=True)
        types = [fit.outputs[at] for at in presents]
        cache, in_place = caches.Cache([inputs[at] for at in pasts], axes, types), {}
        if cache.spare and (roomy := fit.direct.with_spare_rows(fit, cache.spare)):
            fit = roomy
            for present, past, array in zip(presents, pasts, cache.arrays, strict=True):
                in_place[present] = inputs[past] = array
        outputs = [
            in_place[at] if at in in_place else _empty(*type_)
            for at, type_ in enumerate(fit.outputs)
        ]
        self._run(fit, inputs, outputs)
        handed = cache.handed_over([outputs[at] for at in presents])
        for at, y in zip(presents, handed, strict=True):
            outputs[at] = y
        return outputs

    def _run(self, fit: Fit, inputs: Sequence[Array], outputs: list[Array]) -> list[Array]:
        if not fit.direct.program.schedule.tasks:  # The outputs are all empty.
            return outputs
        arrays = [*outputs, *map(_readable, inputs)]
        if fit.direct.is_random:
            arrays.append(next_seed(self._ctx))
        try:
            seat = self._idle_seats.pop()
        except IndexError:
            seat = _Seat(self._most)
        try:
            seat.run(fit, [*arrays, *fit.tables])
        except MXNetError:  # After any other error, such as Ctrl-C, a worker may still be using it.
            self._idle_seats.append(seat)
            raise
        self._idle_seats.append(seat)
        return outputs


class _Link:
    """A program's kernels on one arena, at the shape of `fit`."""

    def __init__(self, fit: Fit, layout: Layout, arena: Array) -> None:
        direct = fit.direct
        self.fit, self.layout = fit, layout
        self._kernels = Relinkable(
            direct.program, layout, direct.moving, direct.weights, arena, direct.prepared
        )
        self._kernels.resize(fit.extents)
        self._graph = task_graph(self._kernels.linked)

    def resize(self, fit: Fit) -> None:
        self._kernels.resize(fit.extents)
        self._graph.resize(self._kernels.linked.work)
        self.fit = fit

    def run(self, arrays: Sequence[Array]) -> None:
        self._kernels.move(list(map(address_of, arrays)))
        if self._graph.is_interruptible:
            self._graph.run()
        else:  # A worker runs it, and may outlast this call.
            graph = self._graph.resized(self._kernels.linked.work, (self, arrays))
            engine.push(graph, (), (done := engine.new_variable(),), name=FORWARD)
            engine.wait_for_var(done)


class _Seat:
    """The arena of one call at a time, which grows to suit the largest."""

    def __init__(self, most: int) -> None:
        self._arena = NO_BYTES
        self._links: Recent[DirectProgram, _Link] = Recent(most)
        self._latest: _Link | None = None

    def run(self, fit: Fit, arrays: Sequence[Array]) -> None:
        if self._latest is None or self._latest.fit is not fit:
            self._latest = None
            self._latest = self._link(fit)
        self._latest.run(arrays)

    def _link(self, fit: Fit) -> _Link:
        layout = fit.direct.program.schedule.layout(fit.extents)
        if layout.plan.nbytes > self._arena.size:
            self._links.clear()
            self._arena = NO_BYTES  # so that the two are never held at once
            self._arena = aligned_bytes(layout.plan.nbytes)

        def make() -> _Link:
            return _Link(fit, layout, self._arena)

        if (link := self._links.get(fit.direct, make)).layout is not layout:
            self._links.discard(fit.direct)
            return self._links.get(fit.direct, make)
        if link.fit is not fit:
            link.resize(fit)
        return link


def _empty(shape: Sequence[int], dtype: DType) -> Array:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise MXNetError(f"Out of memory: cannot allocate an output of shape {shape}") from None


def _readable(x: Array) -> Array:
    flags = x.flags
    return x if flags.c_contiguous and flags.aligned else x.copy()
