"""A model with its weights, its programs, and memory for each call in progress."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from symbind import engine as engines
from symbind.base.errors import BadValue, listed
from symbind.base.recent import Recent
from symbind.compiler import Program, Target
from symbind.compiler.build import BACKWARD, UPDATE, gradient_array, output_array
from symbind.compiler.families import Declared
from symbind.engine.profiling import recorder
from symbind.graph import DType, Port, Shape, TensorType
from symbind.graph.types import Array
from symbind.ops.tracing import variable_array
from symbind.runtime import finite
from symbind.runtime.buffer import Buffer, assign_all
from symbind.runtime.context import Context, usable
from symbind.runtime.plan import Mode, Plan, target_for
from symbind.runtime.planner import Planner
from symbind.runtime.runner import Runner
from symbind.runtime.seat import Seat
from symbind.runtime.steps import arrays_read

Inputs = Mapping[str, Buffer | Array]


class _Signature(NamedTuple):
    """All that decides a call's program, but for the shapes of its inputs."""

    inputs: tuple[tuple[str, DType], ...]
    differentiated: tuple[str, ...]
    constants: tuple[tuple[str, Shape, bytes], ...]


class Session:
    """Runs a graph on inputs of any shape, from any number of threads at once.

    All calls share `weights`, and what is prepared from them. A change to one is seen.

    dtypes: the types that inputs are converted to. Any other input keeps its own.
    declared: what is known of the inputs' shapes.
    specialise: the graph in which some inputs are constants, for those whose values decide shapes.
    max_plans: how many programs are kept.
    frozen: a promise that `weights` never change, so that short runs need no engine.
    """

    def __init__(
        self,
        outputs: Sequence[Port],
        weights: Mapping[str, Buffer],
        ctx: Context | None = None,
        *,
        dtypes: Mapping[str, DType] = {},
        declared: Mapping[str, Declared] = {},
        specialise: Callable[[Mapping[str, Array]], tuple[Port, ...]] | None = None,
        target: Target | str | None = None,
        engine: engines.Engine | str | None = None,
        max_plans: int = 16,
        frozen: bool = False,
    ) -> None:
        self.outputs = tuple(outputs)
        self.weights = dict(weights)
        self.ctx = usable(ctx)
        self.target = target_for(self.ctx, target)
        self._dtypes, self._declared, self._specialise = dtypes, declared, specialise
        self._engine = None if engine is None else engines.get(engine)
        self._max_plans = max_plans
        self._may_skip_engine = frozen and engine is None
        self._planners: Recent[_Signature, Planner] = Recent(max_plans)
        self._idle_seats: list[Seat] = []

    @property
    def plan_count(self) -> int:
        """How many programs are kept."""
        return sum(map(len, self._planners.values()))

    def explain(self) -> str:
        """The symbolic shapes of each program that is kept, and the guard that caused it."""
        texts = [planner.explain() for planner in self._planners.values()]
        return "\n".join(texts) or "No program has been planned yet."

    def run(self, inputs: Inputs, constants: Mapping[str, Array] = {}) -> list[Array]:
        """The outputs of inference, as NumPy arrays that the caller owns."""
        seat = self._take_seat()
        try:
            key = self._direct_key(inputs, constants)
            if key and not seat.is_pending and (direct := seat.direct.get(key)) is not None:
                return direct(inputs.values())
            runner = self._forward(seat, inputs, constants, False, ())
            results = [y.to_numpy() for y in runner.outputs]
            if key and (direct := runner.direct(map(variable_array, inputs))) is not None:
                seat.direct[key], seat.is_pending = direct, False
            return results
        finally:
            self._idle_seats.append(seat)

    def program(self, inputs: Mapping[str, TensorType]) -> Program:
        """What `run` would run on inputs of these types."""
        dtypes = tuple([(name, self._dtypes.get(name, x.dtype)) for name, x in inputs.items()])
        signature = _Signature(dtypes, (), ())
        planner = self._planners.get(signature, lambda: self._planner(signature, {}))
        plan = planner.plan({name: x.shape for name, x in inputs.items()})
        return plan.program(plan.forward_mode(is_train=False))

    def call(
        self,
        inputs: Inputs,
        is_train: bool,
        differentiate: Collection[str] = (),
        gradients: Mapping[str, Buffer] = {},
    ) -> Call:
        """Push a forward pass, whose gradients for the variables `differentiate` can follow.

        `gradients` gives the buffers that some of them are stored to.
        """
        seat = self._take_seat()
        runner = self._forward(seat, inputs, {}, is_train, tuple(differentiate), gradients)
        return Call(runner, lambda: self._idle_seats.append(seat))

    def _direct_key(self, inputs: Inputs, constants: Mapping[str, Array]) -> Hashable:
        """What a call must share with an earlier one to repeat it. None, if it needs the engine."""
        if not self._may_skip_engine or recorder.active or finite.switch.stops_at:
            return None
        key: list[Hashable] = []
        for name, x in inputs.items():
            if isinstance(x, Buffer) or self._dtypes.get(name, x.dtype) != x.dtype:
                return None
            key += name, x.shape, x.dtype
        for name, x in constants.items():
            key += name, x.shape, x.tobytes()
        return tuple(key)

    def _take_seat(self) -> Seat:
        try:
            return self._idle_seats.pop()
        except IndexError:
            return Seat(self.ctx, self._max_plans)

    def _forward(
        self,
        seat: Seat,
        inputs: Inputs,
        constants: Mapping[str, Array],
        is_train: bool,
        differentiated: tuple[str, ...],
        gradients: Mapping[str, Buffer] = {},
    ) -> Runner:
        seat.is_pending = True
        signature = _Signature(
            tuple([(name, self._dtype_of(name, x)) for name, x in inputs.items()]),
            differentiated,
            tuple([(name, x.shape, x.tobytes()) for name, x in constants.items()]),
        )
        shapes = {name: x.shape for name, x in inputs.items()}

        def bind() -> Runner:
            planner = self._planners.get(signature, lambda: self._planner(signature, constants))
            return self._runner(seat, planner.plan(shapes), shapes.keys(), is_train, gradients)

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

    def _planner(self, signature: _Signature, constants: Mapping[str, Array]) -> Planner:
        inputs = dict(signature.inputs)
        weights = {name: x.type for name, x in self.weights.items() if name not in inputs}
        return Planner(
            self._specialise(constants) if constants and self._specialise else self.outputs,
            {name: type_.shape for name, type_ in weights.items()},
            {**self._dtypes, **{name: type_.dtype for name, type_ in weights.items()}, **inputs},
            dict.fromkeys(signature.differentiated, "write"),
            self.target,
            self._declared,
            frozenset(weights),
            self._max_plans,
        )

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
            elif name in self.weights:
                arrays[array] = self.weights[name]
            else:
                arrays[array] = Buffer.allocate(graph.type_of(port), self.ctx, zeroed=True)
                absent.append(name)
        results = {output_array(index): port for index, port in enumerate(graph.outputs)}
        own = [name for name in plan.grad_req if name not in gradients]
        results |= {gradient_array(name): graph.variables[name] for name in own}
        arrays |= {gradient_array(name): buffer for name, buffer in gradients.items()}
        arrays |= {name: seat.array(name, graph.type_of(port)) for name, port in results.items()}
        runner = Runner(plan, arrays, self.ctx, seat.workspace, self._engine)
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
