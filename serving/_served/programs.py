"""A program apart from its model: all that is saved of it, and how it runs from just that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from symbind import engine
from symbind._served.plain import NotPlain
from symbind._served.shelf import Shelf
from symbind.base.collection import collection_paused
from symbind.compiler.build import FORWARD
from symbind.compiler.cpu.machine import Machine
from symbind.compiler.cpu.program import CpuProgram
from symbind.compiler.cpu.schedule import Schedule
from symbind.compiler.cpu.tasks import Task
from symbind.compiler.families import Declared, Request
from symbind.compiler.schedule.appends import Append
from symbind.compiler.schedule.preparing import Places
from symbind.graph import DType, Shape, TensorType
from symbind.graph.extents import Evaluator, Family, Guard, extents_in
from symbind.graph.types import Array
from symbind.native import cache_key, load_by_keys
from symbind.native.sources import Function
from symbind.ops.tracing import variable_array
from symbind.runtime.direct import DirectProgram, Fit
from symbind.runtime.locks import new_lock
from symbind.runtime.prepared import Prepared
from symbind.runtime.steps import arrays_read

if TYPE_CHECKING:
    from symbind.runtime.session import Session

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
    kernels: dict[Function, str]  # with their keys in the cache
    places: Places
    appends: list[Append]
    outputs: list[tuple[Shape, DType]]
    weights: Arrays  # those that it reads as they are
    prepared: list[Array]


def captured(
    session: Session, inputs: Arrays, declared: Mapping[str, Declared], constants: Arrays
) -> tuple[Terms, Body]:
    """The program with which a session has just run these inputs."""
    program = session.program({name: TensorType(x.shape, x.dtype) for name, x in inputs.items()})
    if not (program.scope and DirectProgram.suits(program)):
        raise NotPlain("The program is more or less than a forward pass in kernels")
    family, request, outputs, _ = program.scope
    weights = {variable_array(name): x for name, x in session.weights.items()}
    prepared = Prepared.of(program, weights, session.ctx)
    prepared.refresh(engine.get())
    for block in prepared.buffers:
        block.wait()
    dtypes, tasks = {name: x.dtype for name, x in inputs.items()}, program.schedule.tasks
    return (
        Terms(list(family.guards.values()), request, declared, dtypes, _listed(constants)),
        Body(
            tasks,
            {kernel: cache_key(kernel) for task in tasks for kernel in task.kernels()},
            program.schedule.places,
            list(program.appends),
            outputs,
            {name: weights[name].values for name in sorted(arrays_read(program) & weights.keys())},
            [block.values for block in prepared.buffers],
        ),
    )


def _listed(constants: Arrays) -> dict[str, tuple[Shape, DType, list[int]]]:
    return {name: (x.shape, x.dtype, x.ravel().tolist()) for name, x in constants.items()}


class SavedProgram:
    """Only its terms are read until a call meets them. Methods raise `Missing` if it is damaged."""

    def __init__(self, shelf: Shelf, entry: str, machine: Machine) -> None:
        self._shelf, self._entry, self._machine = shelf, entry, machine
        self._family = Family()
        self._terms = Terms(*shelf.load(f"{entry} terms", self._family)[0])
        self._loaded: tuple[DirectProgram, Evaluator] | None = None
        self._loading = new_lock()
        self.is_in_use = False

    @staticmethod
    def documents(entry: str, terms: Terms, body: Body) -> dict[str, object]:
        return {f"{entry} terms": tuple(terms), f"{entry} body": tuple(body)}

    def explain(self) -> str:
        request, guards = self._terms.request, self._family.guards.values()
        example = ", ".join(f"{n} {shape}" for n, shape in request.shapes(request.sizes).items())
        pins = [f"  needs {guard}" for guard in guards if guard.relation == "=="]
        bounds = f"  and {len(guards) - len(pins)} bounds"
        return "\n".join([f"Saved program, planned at {example}", *pins, bounds])

    def fit(self, inputs: Arrays) -> Fit | None:
        """None, unless it serves these inputs."""
        if (request := self._request(inputs)) is None:
            return None
        direct, evaluate = self._loaded or self.load()
        try:
            values = evaluate(request.sizes)
        except ArithmeticError:  # A choice of tiles may have no answer out there.
            return None
        if not isinstance(values, list):
            return None
        self.is_in_use = True
        return direct.fit(values, request.sizes)

    @collection_paused()
    def load(self) -> tuple[DirectProgram, Evaluator]:
        with self._loading:
            self._loaded = self._loaded or self._from_shelf()
        return self._loaded

    def _from_shelf(self) -> tuple[DirectProgram, Evaluator]:
        found, parts = self._shelf.load(f"{self._entry} body", self._family)
        self._shelf.require_for_program(parts)
        tasks, kernels, places, appends, outputs, weights, prepared = Body(*found)
        load_by_keys(kernels)
        program = CpuProgram(Schedule({FORWARD: tasks}, places), self._machine)
        program.appends = appends
        extents = [*program.extents, *extents_in(tuple(shape for shape, _ in outputs))]
        evaluate, inputs = Evaluator(self._family, extents), self._terms.dtypes
        direct = DirectProgram(program, inputs, outputs, evaluate.positions, weights, prepared)
        return direct, evaluate

    def _request(self, inputs: Arrays) -> Request | None:
        """None, if it differs from the program's in more than its sizes."""
        terms = self._terms
        if [inputs[name].dtype for name in terms.dtypes] != list(terms.dtypes.values()):
            return None
        if any(inputs[name].shape != shape for name, (shape, *_) in terms.constants.items()):
            return None
        if _listed({name: inputs[name] for name in terms.constants}) != terms.constants:
            return None
        request = Request.of({name: inputs[name].shape for name in terms.dtypes}, terms.declared)
        return request if request.pattern == terms.request.pattern else None
