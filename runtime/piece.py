"""A graph whose shapes follow from its inputs': its programs, and memory for each call."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symbind import engine as engines
from symbind.base.collection import collect_if_due
from symbind.base.errors import BadValue, listed
from symbind.base.recent import Recent
from symbind.compiler import Program, Target
from symbind.compiler.build import BACKWARD, FORWARD, UPDATE, gradient_array, output_array
from symbind.compiler.cpu.program import CpuProgram
from symbind.compiler.families import Declarations, Declared, Request
from symbind.engine.profiling import recorder
from symbind.graph import DType, Port, TensorType
from symbind.graph.types import Array
from symbind.ops.tracing import SEED, variable_array
from symbind.runtime import finite
from symbind.runtime.buffer import Buffer, assign_all
from symbind.runtime.context import Context
from symbind.runtime.direct import DirectProgram, DirectRunner, Fit
from symbind.runtime.plan import Mode, Plan
from symbind.runtime.planner import Planner
from symbind.runtime.prepared import Prepared
from symbind.runtime.runner import Runner
from symbind.runtime.seat import Seat
from symbind.runtime.steps import arrays_read

Inputs = Mapping[str, Any]  # buffers or NumPy arrays

_INFERENCE = Mode(is_train=False, with_gradients=False)


class _Signature(NamedTuple):
    """All that decides a call's program, but for the shapes of its inputs."""

    inputs: tuple[tuple[str, DType], ...]
    differentiated: tuple[str, ...]


class _Ready(NamedTuple):
    direct: DirectProgram
    prepared: Prepared  # While it lives, other programs share its blocks.


class Home(NamedTuple):
    """What all the pieces of a model share. `Session` describes the fields."""

    weights: Mapping[str, Buffer]
    ctx: Context
    dtypes: Mapping[str, DType]
    target: Target
    engine: engines.Engine | None
    max_plans: int
    frozen: bool


class Piece:
    """Any number of threads may run it at once. `declared` is what is known of inputs' shapes."""

    def __init__(self, outputs: Sequence[Port], home: Home) -> None:
        self.outputs = tuple(outputs)
        self._weights, self._ctx, self._dtypes, self._target = home[:4]
        self._engine, self._max_plans = home.engine, home.max_plans
        self._may_skip_engine = home.frozen and home.engine is None
        self._planners: Recent[_Signature, Planner] = Recent(home.max_plans)
        self._idle_seats: list[Seat] = []
        self._direct = DirectRunner(home.ctx, home.max_plans)
        self._ready: Recent[Program, _Ready | None] = Recent(home.max_plans)

    @property
    def plan_count(self) -> int:
        """How many programs are kept."""
        return sum(map(len, self._planners.values()))

    def explain(self) -> str:
        """The symbolic shapes of each program that is kept, and the guard that caused it."""
        return "\n".join(planner.explain() for planner in self._planners.values())

    def run(self, inputs: Inputs, declared: Declarations) -> list[Array]:
        """The outputs of inference, as NumPy arrays that the caller owns."""
        if fit := self._fit(inputs, declared):
            return self._direct.run(fit, inputs)
        return self._run_on_engine(inputs, declared)

    def run_declared(
        self, inputs: Inputs, declared: Declarations
    ) -> tuple[list[Array], list[Declared]]:
        """Both `run` and `declare_outputs`."""
        if fit := self._fit(inputs, declared):
            return self._direct.run(fit, inputs), fit.direct.declared
        return self._run_on_engine(inputs, declared), self.declare_outputs(inputs, declared)

    def _run_on_engine(self, inputs: Inputs, declared: Declarations) -> list[Array]:
        seat = self._take_seat()
        try:
            outputs = self._forward(seat, inputs, declared, False, ()).outputs
            return [y.read(np.ndarray.copy) for y in outputs]  # It may be kept to one core.
        finally:
            self._idle_seats.append(seat)

    def program(self, inputs: Mapping[str, TensorType], declared: Declarations) -> Program:
        """What `run` would run on inputs of these types."""
        request = Request.of({name: x.shape for name, x in inputs.items()}, declared)
        return self._planner_for(inputs).program(request, _INFERENCE, ())

    def output_types(self, inputs: Mapping[str, TensorType]) -> list[TensorType]:
        graph = self._planner_for(inputs).plan({n: x.shape for n, x in inputs.items()}).graph
        return list(map(graph.type_of, graph.outputs))

    def declare_outputs(
        self, inputs: Inputs, declared: Declarations, differentiated: Collection[str] = ()
    ) -> list[Declared]:
        """Which extents of the outputs are fixed and which are equal, at shapes like these."""
        planner = self._planner(self._signature(inputs, tuple(differentiated)))
        return planner.declare_outputs({name: x.shape for name, x in inputs.items()}, declared)

    def call(
        self,
        inputs: Inputs,
        declared: Declarations,
        is_train: bool,
        differentiate: Collection[str] = (),
        gradients: Mapping[str, Buffer] = {},
    ) -> Call:
        """Push a forward pass, whose gradients for the variables `differentiate` can follow.

        `gradients` gives the buffers that some of them are stored to.
        """
        seat = self._take_seat()
        runner = self._forward(seat, inputs, declared, is_train, tuple(differentiate), gradients)
        return Call(runner, lambda: self._idle_seats.append(seat))

    def _fit(self, inputs: Inputs, declared: Declarations) -> Fit | None:
        """How to run on these inputs directly. None, if that needs the engine."""
        if not self._may_skip_engine or recorder.active or finite.switch.stops_at:
            return None

        def find() -> Fit | None:
            if any(inputs[n].dtype != dtype for n, dtype in self._dtypes.items() if n in inputs):
                return None
            request = Request.of({name: x.shape for name, x in inputs.items()}, declared)
            planner = self._planner(self._signature(inputs, ()))
            program, values = planner.family_program(request, _INFERENCE)
            ready = self._ready.get(program, lambda: self._made_ready(program, inputs))
            self._may_skip_engine = isinstance(program, CpuProgram) and bool(program.scope)
            return ready and ready.direct.fit(values, request.sizes)

        return self._direct.fit(inputs, find)

    def _made_ready(self, program: Program, given: Collection[str]) -> _Ready | None:
        arrays = {variable_array(n): x for n, x in self._weights.items() if n not in given}
        read = arrays_read(program).union(program.steady_reads)
        own = {SEED, *map(variable_array, given), *program.writes.get(FORWARD, ())}
        if not (program.scope and DirectProgram.suits(program) and read - own <= arrays.keys()):
            return None
        prepared = Prepared.of(program, arrays, self._ctx)
        prepared.refresh(engines.get())
        weights = {name: arrays[name] for name in read - own}
        for buffer in (*prepared.buffers, *weights.values()):
            buffer.wait()
        direct = DirectProgram(
            program,
            given,
            program.scope.outputs,
            program.scope.extents,
            {name: x.values for name, x in weights.items()},
            [block.values for block in prepared.buffers],
        )
        collect_if_due()
        return _Ready(direct, prepared)

    def _take_seat(self) -> Seat:
        try:
            return self._idle_seats.pop()
        except IndexError:
            return Seat(self._ctx, self._max_plans)

    def _forward(
        self,
        seat: Seat,
        inputs: Inputs,
        declared: Declarations,
        is_train: bool,
        differentiated: tuple[str, ...],
        gradients: Mapping[str, Buffer] = {},
    ) -> Runner:
        signature = self._signature(inputs, differentiated)
        shapes = {name: x.shape for name, x in inputs.items()}

        def bind() -> Runner:
            plan = self._planner(signature).plan(shapes, declared)
            return self._runner(seat, plan, shapes.keys(), is_train, gradients)

        runner = seat.runners.get(
            (signature, is_train, *shapes.values(), *gradients.values()), bind
        )
        arrays = ((x, runner.arrays.get(variable_array(name))) for name, x in inputs.items())
        assign_all([(x, array) for x, array in arrays if array is not None])
        runner.forward(is_train)
        return runner

    def _dtype_of(self, name: str, x: Buffer | Array) -> DType:
        if name in self._dtypes:
            return self._dtypes[name]
        return x.values.dtype if isinstance(x, Buffer) else x.dtype

    def _signature(self, inputs: Inputs, differentiated: tuple[str, ...]) -> _Signature:
        dtypes = tuple([(name, self._dtype_of(name, x)) for name, x in inputs.items()])
        return _Signature(dtypes, differentiated)

    def _planner_for(self, inputs: Mapping[str, TensorType]) -> Planner:
        dtypes = tuple([(name, self._dtypes.get(name, x.dtype)) for name, x in inputs.items()])
        return self._planner(_Signature(dtypes, ()))

    def _planner(self, signature: _Signature) -> Planner:
        def make() -> Planner:
            inputs = dict(signature.inputs)
            weights = {name: x.type for name, x in self._weights.items() if name not in inputs}
            return Planner(
                self.outputs,
                {name: type_.shape for name, type_ in weights.items()},
                {**self._dtypes, **{name: x.dtype for name, x in weights.items()}, **inputs},
                dict.fromkeys(signature.differentiated, "write"),
                self._target,
                frozenset(weights),
                self._max_plans,
            )

        return self._planners.get(signature, make)

    def _runner(
        self,
        seat: Seat,
        plan: Plan,
        given: Collection[str],
        is_train: bool,
        gradients: Mapping[str, Buffer],
    ) -> Runner:
        graph, arrays, absent = plan.graph, {}, []
        for name, port in graph.variables.items():
            array = variable_array(name)
            if name in given:
                arrays[array] = seat.array(array, graph.type_of(port))
            elif name in self._weights:
                arrays[array] = self._weights[name]
            else:
                arrays[array] = Buffer.allocate(graph.type_of(port), self._ctx, zeroed=True)
                absent.append(name)
        results = {output_array(index): port for index, port in enumerate(graph.outputs)}
        own = [name for name in plan.grad_req if name not in gradients]
        results |= {gradient_array(name): graph.variables[name] for name in own}
        arrays |= {gradient_array(name): buffer for name, buffer in gradients.items()}
        arrays |= {name: seat.array(name, graph.type_of(port)) for name, port in results.items()}
        runner = Runner(plan, arrays, self._ctx, seat.workspace, self._engine)
        if absent := [name for name in absent if not name.endswith("label")]:
            program = runner.program(plan.forward_mode(is_train))
            read = arrays_read(program).union(program.steady_reads)
            if needed := [name for name in absent if variable_array(name) in read]:
                raise BadValue(f"Neither the parameters nor the inputs give {listed(needed)}")
        return runner


class Call:
    """A forward pass, which keeps its memory to itself for as long as this object lives.

    Later calls reuse the buffers that it gives: push copies of those that must outlive it.
    """

    def __init__(self, runner: Runner, release: Callable[[], None]) -> None:
        self._runner, self._release = runner, release
        self.outputs = runner.outputs

    def backward(self, head_gradients: Mapping[int, Buffer | Array]) -> dict[str, Buffer]:
        """The gradients by variable, given those of the outputs by position. It may be repeated."""
        runner = self._runner
        runner.backward(head_gradients)
        return {name: runner.arrays[gradient_array(name)] for name in runner.plan.grad_req}

    def uses(self, name: str, is_train: bool) -> tuple[bool, bool]:
        """Whether the backward pass reads a variable, and whether the forward pass updates it."""
        program, array = self._runner.program(Mode(is_train, True)), variable_array(name)
        return array in program.reads.get(BACKWARD, ()), array in program.writes.get(UPDATE, ())

    def __del__(self) -> None:
        self._release()
