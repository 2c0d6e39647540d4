"""Layers: the variables and operator calls of a symbol."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

from symbind.graph.traversal import topological_order


@dataclass(eq=False, repr=False)
class Layer:
    """A variable (`op` is None) or one call of an operator. Immutable, though not frozen, which
    is slow to build.

    The operator is a name and the attributes are text, as in a model file. So any graph can be
    loaded, cut and saved, whether or not its operators are known.
    """

    op: str | None
    name: str
    inputs: tuple[Port, ...] = ()
    attrs: Mapping[str, str] = field(default_factory=dict)
    subgraphs: tuple[tuple[Port, ...], ...] = ()  # the outputs of each body, in control flow
    origin: str | None = None  # the file and line of the user's code that made the layer

    @property
    def is_variable(self) -> bool:
        return self.op is None

    def __repr__(self) -> str:
        return f"<Layer {self.name!r}: {self.op or 'variable'}>"


class Port(NamedTuple):
    """One output of a layer."""

    layer: Layer
    output: int = 0


def layers_of(outputs: Iterable[Port]) -> list[Layer]:
    """Every layer that `outputs` depend on, in the order that MXNet lists them."""
    return _ordered(tuple(outputs)).copy()


@functools.lru_cache(1)  # Binding a graph walks it several times in a row.
def _ordered(outputs: tuple[Port, ...]) -> list[Layer]:
    layer_of = attrgetter("layer")
    return topological_order(map(layer_of, outputs), lambda layer: map(layer_of, layer.inputs))


def rebuild(
    outputs: Sequence[Port], substitute: Callable[[Layer], Port | None]
) -> tuple[Port, ...]:
    """The same graph, with `substitute(variable)` in place of each variable that has one."""
    moved: dict[Layer, Layer] = {}
    substituted: dict[Layer, Port] = {}

    def follow(port: Port) -> Port:
        return substituted.get(port.layer) or Port(moved.get(port.layer, port.layer), port.output)

    for layer in layers_of(outputs):
        if layer.is_variable:
            if (port := substitute(layer)) is not None:
                substituted[layer] = port
        elif (inputs := tuple(map(follow, layer.inputs))) != layer.inputs:
            moved[layer] = replace(layer, inputs=inputs)
    return tuple(map(follow, outputs))


def map_layers(outputs: Sequence[Port], change: Callable[[Layer], Layer]) -> tuple[Port, ...]:
    """A graph of new layers. `change` gets a copy of each, already joined to the new inputs."""
    changed: dict[Layer, Layer] = {}

    def follow(ports: Sequence[Port]) -> tuple[Port, ...]:
        return tuple(Port(changed[layer], output) for layer, output in ports)

    for layer in layers_of(outputs):
        changed[layer] = change(replace(layer, inputs=follow(layer.inputs)))
    return follow(outputs)
