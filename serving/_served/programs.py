"""A program apart from its model: all that is saved of it, and how it runs from just that."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from symbind import engine
from symbind._served.plain import NotPlain
from symbind._served.shelf import Shelf, require
from symbind.base.collection import collection_paused
from symbind.base.recent import Recent
from symbind.compiler.build import FORWARD, output_array
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.program import CpuProgram
from symbind.compiler.cpu.schedule import Schedule
from symbind.compiler.cpu.tasks import Kernel, Task
from symbind.compiler.families import Declared, Request
from symbind.compiler.program import with_headroom
from symbind.compiler.schedule.memory import aligned
from symbind.compiler.schedule.preparing import Places
from symbind.engine import TaskGraph
from symbind.graph import DType, Shape, TensorType
from symbind.graph.extents import Evaluator, Family, Guard, extents_in, substituted
from symbind.graph.types import UINT8, Array
from symbind.native import load_all
from symbind.ops.tracing import SEED, variable_array
from symbind.runtime.buffer import Buffer, aligned_bytes
from symbind.runtime.context import cpu
from symbind.runtime.direct import DirectRun
from symbind.runtime.prepared import Prepared
from symbind.runtime.session import Session
from symbind.runtime.steps import Linked, arrays_read

_MOST_BOUND_SHAPES = 16

Arrays = Mapping[str, Array]


class Terms(NamedTuple):
    """The calls that a program serves."""

    guards: list[Guard]
    request: Request
    declared: Mapping[str, Declared]
    dtypes: Mapping[str, DType]
    constants: Mapping[str, tuple[Shape, DType, list[int]]]  # the inputs that it was planned for


class Body(NamedTuple):
    tasks: list[Task]
    kernels: list[Kernel]
    places: Places
    outputs: list[tuple[Shape, DType]]
    weights: Arrays  # those that it reads as they are
    prepared: list[Array]


def captured(
    session: Session, inputs: Arrays, declared: Mapping[str, Declared], constants: Arrays
) -> tuple[Terms, Body]:
    """The program with which a session has just run these inputs."""
    program = session.program({name: TensorType(x.shape, x.dtype) for name, x in inputs.items()})
    if not isinstance(program, CpuProgram) or program.scope is None or SEED in arrays_read(program):
        raise NotPlain("The program draws random numbers, or calls Python")
    family, request, outputs = program.scope
    if list(stages := program.schedule.stages) != [FORWARD] or not stages[FORWARD]:
        raise NotPlain("The program is more or less than a forward pass")
    weights = {variable_array(name): x for name, x in session.weights.items()}
    prepared = Prepared.of(program, weights, session.ctx)
    prepared.refresh(engine.get())
    for block in prepared.buffers:
        block.wait()
    dtypes = {name: x.dtype for name, x in inputs.items()}
    return (
        Terms(list(family.guards.values()), request, declared, dtypes, _listed(constants)),
        Body(
            list(stages[FORWARD]),
            list(dict.fromkeys(kernel for task in stages[FORWARD] for kernel in task.kernels())),
            program.schedule.places,
            outputs,
            {name: weights[name].values for name in sorted(arrays_read(program) & weights.keys())},
            [block.values for block in prepared.buffers],
        ),
    )


def _listed(constants: Arrays) -> dict[str, tuple[Shape, DType, list[int]]]:
    return {name: (x.shape, x.dtype, x.ravel().tolist()) for name, x in constants.items()}


class SavedProgram:
    """Only its terms are read until it is needed. Methods raise `Missing` if it is damaged."""

    def __init__(self, shelf: Shelf, entry: str, machine: Machine) -> None:
        self._shelf, self._entry, self._machine = shelf, entry, machine
        self._terms = Terms(*shelf.load(f"{entry} terms", family := Family())[0])
        self._check = Evaluator(family)
        self._loaded: _Loaded | None = None
        self.is_in_use = False

    @staticmethod
    def documents(entry: str, terms: Terms, body: Body) -> dict[str, object]:
        return {f"{entry} terms": tuple(terms), f"{entry} body": tuple(body)}

    def explain(self) -> str:
        request, guards = self._terms.request, self._check.guards
        example = ", ".join(f"{n} {shape}" for n, shape in request.shapes(request.sizes).items())
        pins = [f"  needs {guard}" for guard in guards if guard.relation == "=="]
        bounds = f"  and {len(guards) - len(pins)} bounds"
        return "\n".join([f"Saved program, planned at {example}", *pins, bounds])

    def sizes_for(self, inputs: Arrays) -> Mapping[Hashable, int] | None:
        """The values of its symbols, if it serves these inputs."""
        terms = self._terms
        if any(inputs[name].dtype != dtype for name, dtype in terms.dtypes.items()):
            return None
        if any(inputs[name].shape != shape for name, (shape, *_) in terms.constants.items()):
            return None
        if _listed({name: inputs[name] for name in terms.constants}) != terms.constants:
            return None
        request = Request.of({name: inputs[name].shape for name in terms.dtypes}, terms.declared)
        with contextlib.suppress(ArithmeticError):
            if request.pattern == terms.request.pattern and self._check(request.sizes) == []:
                return request.sizes
        return None

    @collection_paused()
    def load(self) -> _Loaded:
        if self._loaded is None:
            body, parts = self._shelf.load(f"{self._entry} body", family := Family())
            require(parts)
            self._loaded = _Loaded(Body(*body), family, self._machine)
            self.is_in_use = True
        return self._loaded


class _Loaded:
    def __init__(self, body: Body, family: Family, machine: Machine) -> None:
        load_all(body.kernels)
        self._program = CpuProgram(Schedule({FORWARD: body.tasks}, body.places), machine)
        self._outputs = body.outputs
        shapes = tuple(shape for shape, _ in body.outputs)
        self._evaluate = Evaluator(family, [*self._program.extents, *extents_in(shapes)])
        self.weights = {name: Buffer.adopt(x, cpu()) for name, x in body.weights.items()}
        self.prepared = [Buffer.adopt(x, cpu()) for x in body.prepared]

    def at(self, sizes: Mapping[Hashable, int]) -> tuple[CpuProgram, list[TensorType]]:
        """The program for one shape, and the types of its outputs."""
        values, positions = self._evaluate(sizes), self._evaluate.positions
        assert isinstance(values, list)
        return self._program.at(values[: len(self._program.extents)]), [
            TensorType(substituted(shape, lambda x: values[positions[x]]), dtype)
            for shape, dtype in self._outputs
        ]


class Seat:
    """The memory of one call at a time, which grows to suit the largest."""

    def __init__(self) -> None:
        self.runs: Recent[Hashable, DirectRun] = Recent(_MOST_BOUND_SHAPES)
        self._block = aligned_bytes(0)

    def bind(self, saved: SavedProgram, sizes: Mapping[Hashable, int], inputs: Arrays) -> DirectRun:
        loaded = saved.load()
        program, outputs = loaded.at(sizes)
        given = {variable_array(n): TensorType(x.shape, x.dtype) for n, x in inputs.items()}
        results = {output_array(at): type_ for at, type_ in enumerate(outputs)}
        types = {"arena": TensorType((program.arena_bytes,), UINT8), **given, **results}
        arrays = dict(zip(types, self._carved(list(types.values())), strict=True))
        linked = Linked(program, loaded.weights | arrays, arrays["arena"], loaded.prepared, ())
        ((graph, *_),) = linked.steps(FORWARD)
        assert isinstance(graph, TaskGraph)
        return (DirectRun if DirectRun.suits(graph) else _PushedRun)(
            [arrays[name].values for name in given], graph, [arrays[n].values for n in results]
        )

    def _carved(self, types: list[TensorType]) -> list[Buffer]:
        *starts, nbytes = itertools.accumulate((aligned(x.nbytes) for x in types), initial=0)
        if nbytes > self._block.size:
            self.runs.clear()  # so that the smaller block is freed
            self._block = aligned_bytes(with_headroom(nbytes) if self._block.size else nbytes)
        return [
            Buffer.adopt(self._block[at : at + x.nbytes].view(x.dtype).reshape(x.shape), cpu())
            for at, x in zip(starts, types, strict=True)
        ]


class _PushedRun(DirectRun):
    """A long run goes through the engine, so that Ctrl-C and other work get their turn."""

    def _run(self) -> None:
        engine.push(self._graph, (), (done := engine.new_variable(),), name=FORWARD)
        engine.wait_for_var(done)
