"""Restates a graph so that every value which a program is planned for is at hand by then."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from enum import Flag, auto

from symbind.graph import Layer, Port, layers_of, rebuild, topological_order
from symbind.ops.attributes import parser_for
from symbind.ops.calls import declared_outputs
from symbind.ops.counted import FINISH, SURVEY, half_of
from symbind.ops.roles import (
    CONTAINER,
    Use,
    captured,
    captures,
    is_random,
    roles_of,
    uses_of,
    uses_with_bodies,
)

READING = "piece.reading"  # stands for the value of its input, as a constant of a later piece

_IDENTITY = "onnx.Identity"
# The inputs of these are no larger than the output, and of its type. So they are read in its place,
# which may be sooner, and lets the symbols of one count meet.
_ARITHMETIC = frozenset(
    f"onnx.{name}"
    for name in ("Add", "Concat", "Div", "Mul", "Neg", "Reshape", "Squeeze", "Sub", "Unsqueeze")
)
_MOST_SETTINGS = 16  # elements of an input that is read without a cut
_parse_shape = parser_for(tuple[int | None, ...] | None)


class Origin(Flag):
    """What a value follows from, besides constants."""

    NONE = 0
    SHAPES = auto()  # and numbers that have been read
    SETTINGS = auto()  # inputs of a few integers
    WEIGHTS = auto()
    DATA = auto()


class Restated:
    """`outputs` are those of a graph in which every known input follows from shapes and readings.

    hosted: the layers that run between pieces. Their bodies take only their `arguments`.
    containers: the variables that may be sequences or optionals.
    may_host: whether any layer may. Gradients do not pass through those that do.
    """

    def __init__(
        self,
        outputs: Sequence[Port],
        weights: Collection[str],
        containers: Collection[str] = (),
        may_host: bool = True,
    ) -> None:
        self.weights, self.is_changed = weights, False
        self.origins: dict[Layer, Origin] = {}
        self.uses: dict[Layer, list[Use]] = {}
        self.hosted: set[Layer] = set()
        self._containers, self._may_host = containers, may_host
        self._moved: dict[Layer, Sequence[Port]] = {}
        self._known: dict[Port, Port] = {}
        self._on_host: dict[Layer, Layer] = {}
        self._counted: dict[Hashable, Layer] = {}
        for layer in layers_of(outputs):
            self._restate(layer)
        self.outputs = [self._for_host(self._follow(port)) for port in outputs]

    def is_at_hand(self, layer: Layer) -> bool:
        """Whether the host has its outputs without running a piece for them."""
        return layer in self.hosted or (layer.is_variable and layer.name not in self.weights)

    def may_be_container(self, port: Port) -> bool:
        layer = port.layer
        if layer.is_variable:
            return CONTAINER in layer.attrs or layer.name in self._containers
        return roles_of(layer).makes_container or (layer in self.hosted and bool(layer.subgraphs))

    def _follow(self, port: Port) -> Port:
        moved = self._moved[port.layer]
        return moved[port.output] if port.output < len(moved) else port  # Binding reports that.

    def _restate(self, old: Layer) -> None:
        layer = _on(old, map(self._follow, old.inputs))
        if layer.op == _IDENTITY and len(layer.inputs) == 1:
            self._moved[old] = layer.inputs
            return
        if layer.is_variable:
            self.origins[layer], self.uses[layer] = self._origin_of_variable(layer), []
            self.is_changed |= CONTAINER in layer.attrs
        elif (uses := self._uses_in_piece(layer)) is None:
            layer = self._host(layer)
        else:
            pairs = zip(layer.inputs, uses, strict=True)
            inputs = (self._as_known(x) if use is Use.KNOWN else x for x, use in pairs)
            layer = self._note(_on(layer, inputs), uses)
            if roles_of(layer).is_counted and self.origins[layer]:
                layer = self._in_two(layer)
        self._moved[old] = [Port(layer, at) for at in range(len(declared_outputs(old)) or 1)]

    def _origin_of_variable(self, layer: Layer) -> Origin:
        if layer.name in self.weights:
            return Origin.WEIGHTS
        is_whole = layer.attrs.get("__dtype__", "").startswith(("int", "uint", "bool"))
        shape = _parse_shape(layer.attrs.get("__shape__", "None")) if is_whole else None
        is_small = (
            shape is not None and len(shape) < 2 and 0 < ((*shape, 1)[0] or 0) <= _MOST_SETTINGS
        )
        return Origin.SETTINGS if is_small else Origin.DATA

    def _note(self, layer: Layer, uses: list[Use], origin: Origin = Origin.NONE) -> Layer:
        for port, use in zip(layer.inputs, uses, strict=True):
            found = self.origins[port.layer]
            origin |= Origin.SHAPES if found and use is Use.MEASURED else found
        self.origins[layer] = origin | Origin.DATA if is_random(layer) else origin
        self.uses[layer] = uses
        return layer

    def _uses_in_piece(self, layer: Layer) -> list[Use] | None:
        """None for a layer that is to run between pieces."""
        roles, uses = roles_of(layer), uses_of(layer)
        if roles.on_host is None:
            return uses
        if not self._may_host:
            return (uses_with_bodies(layer) if layer.subgraphs else None) or uses
        if not layer.subgraphs:
            if roles.takes_container and any(self.is_at_hand(x.layer) for x in layer.inputs[:1]):
                return None
            known = (x for x, use in zip(layer.inputs, uses, strict=True) if use is Use.KNOWN)
            return uses if all(self.origins[x.layer] in Origin.SHAPES for x in known) else None
        if any(map(self.may_be_container, layer.inputs)) or not (found := uses_with_bodies(layer)):
            return None
        known = (x for x, use in zip(layer.inputs, found, strict=True) if use is Use.KNOWN)
        read = (x for port in known for x in self._cone(port) if self._is_read(x))
        return found if all(self.is_at_hand(x.layer) for x in read) else None

    def _is_read(self, port: Port) -> bool:
        """Whether a value that must be known is read, rather than worked out from its inputs."""
        layer, origin = port.layer, self.origins[port.layer]
        if origin in Origin.SHAPES:
            return False
        is_settled = origin in Origin.SHAPES | Origin.SETTINGS and not layer.is_variable
        return not (is_settled or layer.op in _ARITHMETIC)

    def _cone(self, port: Port) -> list[Port]:
        """What a known value is worked out from, as far back as what is read."""

        def sources(port: Port) -> Iterable[Port]:
            if self._is_read(port) or self.origins[port.layer] in Origin.SHAPES:
                return ()
            pairs = zip(port.layer.inputs, self.uses[port.layer], strict=True)
            return (x for x, use in pairs if use is not Use.MEASURED)

        return topological_order([port], sources)

    def _as_known(self, wanted: Port) -> Port:
        for port in self._cone(wanted):
            layer = port.layer
            if port in self._known or self.origins[layer] in Origin.SHAPES:
                continue
            if self._is_read(port):
                known = Port(Layer(READING, layer.name, (self._for_host(port),)))
                self.origins[known.layer], self.is_changed = Origin.SHAPES, True
            else:
                inputs = map(self._known.get, layer.inputs, layer.inputs)
                known = Port(self._note(_on(layer, inputs), self.uses[layer]), port.output)
            self._known[port] = known
        return self._known.get(wanted, wanted)

    def _in_two(self, layer: Layer) -> Layer:
        """Exporters repeat such layers. Those that are alike share a count, and so a symbol."""
        if (key := (layer.op, layer.inputs, *layer.attrs.items())) not in self._counted:
            survey = self._note(half_of(layer, SURVEY), self.uses[layer], Origin.DATA)
            count, *findings = (Port(survey, at) for at in range(len(declared_outputs(survey))))
            inputs = (*layer.inputs, self._as_known(count), *findings)
            finish = replace(half_of(layer, FINISH), inputs=inputs)
            self._counted[key] = self._note(finish, uses_of(finish), Origin.DATA)
        return self._counted[key]

    def _host(self, layer: Layer) -> Layer:
        """What a body captures of weights and constants moves into it, to be prepared there."""
        places = captures(layer)
        steady = {
            name: port
            for name, at in places.items()
            if self.origins[(port := layer.inputs[at]).layer] in Origin.WEIGHTS
            and not self.may_be_container(port)
        }
        passed = [name for name in places if name not in steady]
        own = layer.inputs[: len(layer.inputs) - len(places)]

        def substitute(variable: Layer) -> Port:
            name = variable.name
            if name in passed:
                name = captured(passed.index(name))
            return steady.get(variable.name) or Port(Layer(None, inner_name(layer, name)))

        inputs = (*own, *(layer.inputs[places[name]] for name in passed))
        bodies = roles_of(layer).bodies_on_host(layer)
        hosted = replace(
            layer,
            inputs=tuple(map(self._for_host, inputs)),
            attrs={**layer.attrs, "num_captured": str(len(passed))},
            subgraphs=tuple(rebuild(body, substitute) for body in bodies),
        )
        self.hosted.add(hosted)
        self.origins[hosted], self.is_changed = Origin.DATA, True
        return hosted

    def _for_host(self, port: Port) -> Port:
        """No piece can store a container, so the host makes its own."""

        def is_traced(layer: Layer) -> bool:
            is_new = layer not in self.hosted and layer not in self._on_host
            return self._may_host and is_new and roles_of(layer).makes_container

        def sources(layer: Layer) -> Iterable[Layer]:
            return filter(is_traced, (x.layer for x in layer.inputs))

        def moved(port: Port) -> Port:
            return Port(self._on_host.get(port.layer, port.layer), port.output)

        for layer in topological_order(filter(is_traced, [port.layer]), sources):
            self._on_host[layer] = self._host(_on(layer, map(moved, layer.inputs)))
        return moved(port)


def inner_name(layer: Layer, variable: str) -> str:
    """What a hosted body calls a variable, so that it is not taken for a weight."""
    return f"{layer.name}: {variable}"


def _on(layer: Layer, inputs: Iterable[Port]) -> Layer:
    return layer if (ports := tuple(inputs)) == layer.inputs else replace(layer, inputs=ports)
