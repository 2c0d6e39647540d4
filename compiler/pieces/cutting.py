"""Puts each layer into the first piece that needs it, and works out what passes between pieces."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from symbind.compiler.pieces import carriers
from symbind.compiler.pieces.restating import READING, Origin, Restated, inner_name
from symbind.graph import Layer, Port, layers_of, topological_order
from symbind.graph.types import Array
from symbind.ops import primitives as P
from symbind.ops.calls import declared_outputs, output_name
from symbind.ops.roles import Use, roles_of
from symbind.ops.tracing import Tracer


@dataclass(eq=False)
class PieceStep:
    """A graph whose outputs give the values called `results`. Its variables are values too.

    `readings` has the variables that stand for constants, with the value that each is to hold.
    """

    outputs: list[Port] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    given: list[str] = field(default_factory=list)
    readings: dict[str, str] = field(default_factory=dict)

    @property
    def inputs(self) -> list[str]:
        return [*self.given, *self.readings.values()]


@dataclass(eq=False)
class HostStep:
    """A layer that runs between pieces."""

    layer: Layer
    inputs: list[str]
    results: list[str]
    bodies: list[Course]


@dataclass(eq=False)
class Course:
    """Steps that lead from variables and `constants` to the values called `results`."""

    steps: list[PieceStep | HostStep]
    results: list[str]
    constants: dict[str, Array]


def cut(outputs: Sequence[Port], weights: Collection[str], may_host: bool = True) -> Course | None:
    """None, if the graph is one program as it stands."""
    restated = Restated(outputs, weights, may_host=may_host)
    return _Cutter(restated).course() if restated.is_changed else None


class _Cutter:
    def __init__(self, graph: Restated) -> None:
        self._graph, self._layers = graph, layers_of(graph.outputs)
        self._taken = {layer.name for layer in self._layers if layer.is_variable}
        self._names: dict[tuple[Port, str], str] = {}
        self._constants: dict[str, Array] = {}
        self._stages: dict[Layer, int] = {}  # the first piece that can use its outputs
        self._homes: dict[Layer, tuple[PieceStep, Layer]] = {}  # of data that has been computed

    def course(self) -> Course:
        graph, wanted = self._graph, defaultdict[int, list[Port]](list)
        hosted = defaultdict[int, list[Layer]](list)
        for layer in self._layers:
            if layer.op == READING or layer in graph.hosted:
                stage = max(map(self._ready, layer.inputs), default=0)
                hosted[stage] += [layer] * (layer in graph.hosted)
                for port in filter(self._needs_piece, layer.inputs):
                    wanted[self._stages[port.layer]].append(port)
            else:
                stage = max((self._stages[x.layer] for x in layer.inputs), default=0)
            self._stages[layer] = stage
        ends = list(filter(self._needs_piece, graph.outputs))
        wanted[max([0, *wanted, *(self._stages[y.layer] for y in ends)])] += ends

        steps: list[PieceStep | HostStep] = []
        for stage in sorted({*wanted, *hosted}):
            steps += map(self._host_step, hosted[stage])
            if ports := [y for y in wanted[stage] if not self._is_stored_earlier(y)]:
                steps.append(self._piece(ports))
        return Course(steps, list(map(self._name, graph.outputs)), self._constants)

    def _needs_piece(self, port: Port) -> bool:
        layer = port.layer
        if layer.op == "onnx.Constant":
            (self._constants[self._name(port)],) = P.constant_values(Tracer().layer(layer, []))
            return False
        return not self._graph.is_at_hand(layer)

    def _ready(self, port: Port) -> int:
        """The first piece before which the host has a value."""
        return self._stages[port.layer] + self._needs_piece(port)

    def _name(self, port: Port, kind: str = "") -> str:
        if not kind and port.layer.is_variable and self._graph.is_at_hand(port.layer):
            return port.layer.name
        if (port, kind) not in self._names:
            name = f"{output_name(port)}{kind}"
            while name in self._taken:
                name += "'"
            self._taken.add(name)
            self._names[port, kind] = name
        return self._names[port, kind]

    def _is_stored_earlier(self, port: Port) -> bool:
        if port.layer in self._homes:
            self._stored(port, Use.READ)
        return port.layer in self._homes

    def _stored(self, port: Port, use: Use) -> str:
        """The name under which an earlier piece stores a value, or its outline."""
        piece, layer = self._homes[port.layer]
        name = self._name(port, ".shape" * (use is Use.MEASURED))
        if name not in piece.results:
            y = Port(layer, port.output)
            piece.outputs.append(carriers.outline(name, y) if use is Use.MEASURED else y)
            piece.results.append(name)
        return name

    def _piece(self, ports: Sequence[Port]) -> PieceStep:
        """Data is computed once. What follows from shapes and weights is, wherever it is used."""
        graph, piece = self._graph, PieceStep()
        built: dict[Layer, Layer] = {}
        variables: dict[str, Port] = {}

        def is_inside(layer: Layer) -> bool:
            return not (layer.op == READING or layer in graph.hosted or layer in self._homes)

        def sources(layer: Layer) -> Iterator[Layer]:
            return filter(is_inside, (x.layer for x in layer.inputs))

        def variable(name: str) -> Port:
            return variables.setdefault(name, Port(Layer(None, name)))

        def follow(port: Port, use: Use) -> Port:
            layer = port.layer
            if layer in built:
                return Port(built[layer], port.output)
            if layer.op == READING:
                piece.readings[name := self._name(layer.inputs[0], ".value")] = self._name(
                    layer.inputs[0]
                )
                return variable(name)
            if layer in graph.hosted:
                return variable(self._name(port))
            found = variable(self._stored(port, use))
            return carriers.blank(found) if use is Use.MEASURED else found

        for layer in topological_order((y.layer for y in ports), sources):
            inputs = tuple(map(follow, layer.inputs, graph.uses[layer]))
            built[layer] = layer if inputs == layer.inputs else replace(layer, inputs=inputs)
        for port in dict.fromkeys(ports):
            piece.outputs.append(follow(port, Use.READ))
            piece.results.append(self._name(port))
        given = [x.name for x in built if x.is_variable and graph.is_at_hand(x)]
        piece.given = [n for n in dict.fromkeys([*given, *variables]) if n not in piece.readings]
        for layer, own in built.items():
            is_data = Origin.DATA in graph.origins[layer] and not layer.is_variable
            if is_data and not roles_of(layer).makes_container:
                self._homes[layer] = piece, own
        return piece

    def _host_step(self, layer: Layer) -> HostStep:
        graph, bodies = self._graph, []
        for body in layer.subgraphs:
            names = [x.name for x in layers_of(body) if x.is_variable]
            own = [name for name in names if name.startswith(inner_name(layer, ""))]
            containers = own if any(map(graph.may_be_container, layer.inputs)) else ()
            bodies.append(_Cutter(Restated(body, graph.weights, containers)).course())
        results = [self._name(Port(layer, at)) for at in range(len(declared_outputs(layer)))]
        return HostStep(layer, list(map(self._name, layer.inputs)), results, bodies)
