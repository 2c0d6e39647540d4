"""Decomposes layers into primitives, by running their operators' bodies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from symbind.base import MXNetError
from symbind.graph import Layer, Port, Shape, layers_of
from symbind.ops import primitives as P
from symbind.ops.calls import Call, blamed_on, call_of, require_known_operators
from symbind.ops.definition import Updated
from symbind.ops.primitives import Tensor

SEED = "seed"  # The name of the placeholder that all random numbers come from.
MAX_NESTED_STEPS = 1_000_000


def variable_array(name: str) -> str:
    """The name of the placeholder that stands for a variable."""
    return f"variable:{name}"


class Trace(NamedTuple):
    """A graph of layers, as primitives. `updates` has the new value of each state that changes."""

    variables: Mapping[str, Tensor]
    outputs: Sequence[Tensor]
    updates: Mapping[Tensor, Tensor]


@dataclass(frozen=True)
class Body:
    """A subgraph of a control-flow layer. Call it with a tensor per name in `variables`."""

    outputs: Sequence[Port]
    variables: tuple[str, ...]
    _trace: Callable[[Mapping[str, Tensor], int], list[Tensor]]
    _tracer: "Tracer"
    _runs: int = 1  # how often it is traced, with the steps of the loops around it

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self._trace(dict(zip(self.variables, inputs, strict=True)), self._runs)

    def scan(
        self,
        take_step: Callable[[list[Tensor], Tensor], tuple[Sequence[Tensor], Sequence[Tensor]]],
        steps: int,
        inputs: Sequence[Tensor],
        carried: Sequence[int] = (),
        sliced: Sequence[int] = (),
        **course: Any,
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """`P.scan`, for a step that calls the bodies of this layer.

        `take_step` gets `inputs` as they are at a step, and its number. It gives new values for
        those that are `carried`, and outputs. Auxiliary states are carried too, and each step has
        its own random numbers. If steps may be left out, nothing is computed ahead of them.
        """
        tracer = self._tracer
        latest = [tracer.updates.get(x, x).astype(x.dtype) for x in inputs]
        may_skip = "count" in course or "stops" in course
        updated: list[int] = []

        def attempt(states: Sequence[int]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
            changing = [*carried, *states]
            held = [at for at in range(len(inputs)) if may_skip and at not in (*changing, *sliced)]

            def traced(step: P.Step) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
                values = zip(
                    (*changing, *sliced, *held), (*step.states, *step.rows, *step.held), strict=True
                )
                given = list((dict(enumerate(latest)) | dict(values)).values())
                with tracer.in_step(step.number) as updates:
                    following, outputs = take_step(given.copy(), step.number)
                updated[:] = [at for at, x in enumerate(given) if x in updates]
                changed = (
                    updates.get(x, x).astype(x.dtype) for x in map(given.__getitem__, states)
                )
                return [*following, *changed], outputs

            parts = ([latest[at] for at in part] for part in (changing, sliced, held))
            return P.scan(traced, steps, *parts, **course)

        lasts, stacks = attempt(())
        if states := updated.copy():
            lasts, stacks = attempt(states)
            tracer.updates.update(
                zip([inputs[at] for at in states], lasts[len(carried) :], strict=True)
            )
        return lasts[: len(carried)], stacks

    def if_taken(self, is_taken: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The results, which are zeros and cost nothing unless `is_taken`."""
        _, stacks = self.scan(lambda given, _: ((), self(given)), 1, inputs, count=is_taken)
        return [stack[0] for stack in stacks]

    def repeated(self, steps: int) -> "Body":
        """The body for a loop that is unrolled to so many steps."""
        if (runs := self._runs * steps) > MAX_NESTED_STEPS:
            raise MXNetError(
                f"nested loops are unrolled, so together they may have at most "
                f"{MAX_NESTED_STEPS} steps, not {runs}"
            )
        return replace(self, _runs=runs)


def _seeded() -> P.Random:
    return P.Random(P.placeholder(SEED, P.SEED_TYPE))


@dataclass
class Tracer:
    """Decomposes layers for one mode, and collects the new values of the states that they change.

    `shapes` holds inferred output shapes, which a few operators cannot work out alone.
    """

    is_train: bool = False
    shapes: Mapping[Port, Shape] = field(default_factory=dict)
    random: P.Random = field(default_factory=_seeded)
    updates: dict[Tensor, Tensor] = field(default_factory=dict)
    _runs: int = field(default=1, init=False)  # of the body that is being traced

    def graph(self, outputs: Sequence[Port], variables: Mapping[str, Tensor]) -> list[Tensor]:
        """The tensors for `outputs`, given one for each variable."""
        layers = layers_of(outputs)
        require_known_operators(layers)
        traced: dict[Layer, Sequence[Tensor]] = {}
        for layer in layers:
            inputs = [traced[port.layer][check_port(port).output] for port in layer.inputs]
            is_given = layer.is_variable
            traced[layer] = [variables[layer.name]] if is_given else self.layer(layer, inputs)
        return [traced[port.layer][check_port(port).output] for port in outputs]

    def layer(self, layer: Layer, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of one layer. A failure names the layer and its inputs."""
        call = call_of(layer)
        assert call is not None
        with blamed_on(layer, _describe(call, inputs)), P.in_layer(layer.name):
            bodies = [self._body(outputs) for outputs in layer.subgraphs]
            return self.call(call, inputs, self.shapes.get(Port(layer)), bodies)

    def call(
        self,
        call: Call,
        inputs: Sequence[Tensor],
        output: Shape | None = None,
        bodies: Sequence[Body] = (),
    ) -> list[Tensor]:
        operator = call.operator
        if "output" in operator.supplied and output is None:
            output = _declared_output(call, inputs)
        supplied = {"is_train": self.is_train, "random": self.random, "output": output}
        keywords: dict[str, Any] = {**supplied, "bodies": bodies}
        named = dict(zip(call.input_names, inputs, strict=False))
        for name in operator.states & named.keys():  # Layers that share a state update it in turn.
            named[name] = self.updates.get(named[name], named[name]).astype(named[name].dtype)
        result = operator.body(
            *map(named.get, operator.inputs),
            *inputs[len(named) :],
            **call.values,
            **{name: keywords[name] for name in operator.supplied},
        )
        if isinstance(result, Updated):
            given = {call.input_name(position): x for position, x in enumerate(inputs)}
            self.updates.update((given[name], value) for name, value in result.states.items())
            result = result.outputs
        outputs = [result] if isinstance(result, Tensor) else list(result)
        if len(outputs) != len(call.output_names):
            raise MXNetError(f"it has {len(outputs)} outputs, not {len(call.output_names)}")
        return outputs

    @contextmanager
    def in_step(self, number: Tensor) -> Iterator[dict[Tensor, Tensor]]:
        """Within one step of a loop. Gives the new values of the states that it changes."""
        outer = self.updates, self.random
        self.updates, self.random = {}, self.random.at_step(number)
        try:
            yield self.updates
        finally:
            self.updates, self.random = outer

    def _body(self, outputs: Sequence[Port]) -> Body:
        names = dict.fromkeys(layer.name for layer in layers_of(outputs) if layer.is_variable)

        def trace(variables: Mapping[str, Tensor], runs: int) -> list[Tensor]:
            # Each pass through a loop's body finds the states as the last one left them.
            latest = {name: self.updates.get(x, x) for name, x in variables.items()}
            outer, self._runs = self._runs, runs
            try:
                results = self.graph(outputs, latest)
            finally:
                self._runs = outer
            for name, x in variables.items():
                if latest[name] in self.updates:
                    self.updates[x] = self.updates.pop(latest[name])
            return results

        return Body(outputs, tuple(names), trace, self, self._runs)


def check_port(port: Port) -> Port:
    """A file may refer to an output that its layer does not have."""
    call = call_of(port.layer)
    if port.output >= (count := 1 if call is None else len(call.output_names)):
        with blamed_on(port.layer):
            raise MXNetError(f"it has {count} outputs, but output {port.output} is used")
    return port


def _declared_output(call: Call, inputs: Sequence[Tensor]) -> Shape:
    """With no graph around a layer to infer from, its own rules must give the whole shape."""
    known = call.by_name([x.shape for x in inputs])
    for rule in call.operator.shape_rules:
        shape = (rule(known) or {}).get("output")
        if shape is not None and None not in shape:
            return tuple(shape)
    raise MXNetError("the shape of its output is not known")


def _describe(call: Call, inputs: Sequence[Tensor]) -> Iterator[str]:
    for position, x in enumerate(inputs):
        yield f"input {call.input_name(position)}: {x.shape} {x.dtype.name}"
