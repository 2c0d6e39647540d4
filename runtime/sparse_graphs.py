"""Graphs with sparse layers. Those run eagerly, and the dense parts between them are compiled."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from symbind.base import MXNetError
from symbind.formats.entries import CSR, DENSE, ROW_SPARSE, STORAGE_TYPES
from symbind.graph import Layer, Port, layers_of
from symbind.graph.layer import map_layers
from symbind.ops.calls import call_of
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import Context
from symbind.runtime.eager import sparse
from symbind.runtime.eager.sparse.rule import is_set
from symbind.runtime.graph_function import Buffers, GraphFunction

_Call = Callable[[Buffers, Buffers, Context], list[Buffer]]
_GRAPHS_KEPT = 16  # A module asks again for each size of its inputs.


@functools.lru_cache(_GRAPHS_KEPT)
def declared_stypes(outputs: tuple[Port, ...]) -> Mapping[str, str]:
    """The variables that say that they are sparse."""
    codes = {str(code): stype for code, stype in enumerate(STORAGE_TYPES) if stype != DENSE}
    marks = ((x.name, x.attrs.get("__storage_type__")) for x in layers_of(outputs) if x.is_variable)
    return {name: codes[code] for name, code in marks if code in codes}


class Storing:
    """How each value of a graph is stored, given the variables that are sparse."""

    def __init__(self, outputs: Sequence[Port], variables: Mapping[str, str]) -> None:
        self.outputs, self.variables = tuple(outputs), variables
        self.layers: dict[Layer, str] = {}  # those that have a sparse rule
        for layer in layers_of(outputs):
            if call := call_of(layer):
                stypes = list(map(self.of, layer.inputs))
                if stype := sparse.result_stype(call.operator, _attrs(layer), stypes):
                    self.layers[layer] = stype

    def of(self, port: Port) -> str:
        layer = port.layer
        found = self.variables.get(layer.name) if layer.is_variable else self.layers.get(layer)
        return found or DENSE

    def gradients(self) -> dict[str, str]:
        """The variables whose every use gives a gradient for some rows only."""
        if not self.layers:
            return {}
        is_sparse = {y.layer.name: False for y in self.outputs if y.layer.is_variable}
        for layer in layers_of(self.outputs):
            for position, (source, _) in enumerate(layer.inputs):
                if source.is_variable:
                    gives_rows = layer in self.layers and self._gives_rows(layer, position)
                    is_sparse[source.name] = is_sparse.get(source.name, True) and gives_rows
        return {name: ROW_SPARSE for name, holds in is_sparse.items() if holds}

    def _gives_rows(self, layer: Layer, position: int) -> bool:
        call = call_of(layer)
        assert call is not None
        match call.operator.name, position:
            case "Embedding", 1:
                return is_set(_attrs(layer), "sparse_grad")
            case "dot", 1:
                is_turned = call.values["transpose_a"] or call.values["transpose_b"]
                return self.of(layer.inputs[0]) == CSR and not is_turned
        return (call.operator.name, position) in (("_square_sum", 0), ("_sparse_retain", 0))


def storing_for(outputs: tuple[Port, ...], stypes: Mapping[str, str]) -> Storing:
    return _storing(outputs, frozenset(item for item in stypes.items() if item[1] != DENSE))


@functools.lru_cache(_GRAPHS_KEPT)
def _storing(outputs: tuple[Port, ...], stypes: frozenset[tuple[str, str]]) -> Storing:
    return Storing(outputs, dict(stypes))


def _attrs(layer: Layer) -> Mapping[str, str]:
    is_implied = layer.op == "_contrib_SparseEmbedding"
    return {**layer.attrs, "sparse_grad": "True"} if is_implied else layer.attrs


def _narrowed(storing: Storing) -> tuple[Port, ...]:
    """The graph, with the squares of a table summed only for the rows that a product uses."""

    def narrow(layer: Layer) -> Layer:
        calls = call_of(layer), layer.inputs and call_of(layer.inputs[-1].layer)
        if not all(calls) or [x.operator.name for x in calls if x] != ["dot", "_square_sum"]:
            return layer
        (product, sums), (matrix, (squares, _)) = (x.values for x in calls if x), layer.inputs
        own = Storing([matrix, *squares.inputs], storing.variables)
        if product["transpose_a"] or product["transpose_b"] or own.of(matrix) != CSR:
            return layer
        if not sparse.lookups.sums_each_row(sums) or own.of(squares.inputs[0]) != ROW_SPARSE:
            return layer
        used = Layer("_sparse_retain", f"{squares.name}_rows", (*squares.inputs, matrix))
        return replace(layer, inputs=(matrix, Port(replace(squares, inputs=(Port(used),)))))

    return map_layers(storing.outputs, narrow)


class _Part(NamedTuple):
    """Dense layers as one function. It takes `variables`, and `inputs` from earlier layers."""

    function: GraphFunction
    variables: list[str]
    inputs: dict[str, Port]
    outputs: list[Port]


class SparseFunction:
    """Called as a `GraphFunction` is. Autograd records each of its steps."""

    def __init__(self, storing: Storing, name: str, **options: Any) -> None:
        """`options` are for each `GraphFunction`."""
        storing = Storing(_narrowed(storing), storing.variables)
        self._outputs = storing.outputs
        layers = [layer for layer in layers_of(self._outputs) if not layer.is_variable]
        # A dense layer runs as late as it can, so that it stays with the layers that it feeds.
        lead = Counter[Layer]()  # the most sparse layers on a way from there to an output
        for layer in reversed(layers):
            for source, _ in layer.inputs:
                lead[source] = max(lead[source], lead[layer] + (layer in storing.layers))
        self._steps: list[Layer | _Part] = []
        for level in sorted({lead[layer] for layer in layers}, reverse=True):
            peers = [layer for layer in layers if lead[layer] == level]
            self._steps += [layer for layer in peers if layer in storing.layers]
            if dense := [layer for layer in peers if layer not in storing.layers]:
                others = set(layers).difference(dense)
                needed = {*self._outputs, *(port for layer in others for port in layer.inputs)}
                self._steps.append(_part(dense, needed, name, options))

    def __call__(self, inputs: Buffers, weights: Buffers, ctx: Context) -> list[Buffer]:
        variables, values = {**inputs, **weights}, dict[Port, Buffer]()

        def value(port: Port) -> Buffer:
            return variables[port.layer.name] if port.layer.is_variable else values[port]

        for step in self._steps:
            if isinstance(step, _Part):
                given = {name: inputs[name] for name in step.variables if name in inputs}
                given |= {name: values[port] for name, port in step.inputs.items()}
                own = {name: weights[name] for name in step.variables if name in weights}
                values.update(zip(step.outputs, step.function(given, own, ctx), strict=True))
                continue
            try:
                operands = list(map(value, step.inputs))
                (values[Port(step)],) = sparse.run_operator(step.op or "", operands, _attrs(step))
            except MXNetError as error:
                raise MXNetError(f"Layer {step.name!r}: {error}") from error
        return list(map(value, self._outputs))


def _part(
    layers: Sequence[Layer], needed: set[Port], name: str, options: Mapping[str, Any]
) -> _Part:
    """`layers`, cut from the layers before them. Of their values, it gives those `needed`."""
    moved: dict[Layer, Layer] = {}
    stand_ins: dict[Port, Layer] = {}

    def follow(port: Port) -> Port:
        if port.layer.is_variable or port.layer in moved:
            return Port(moved.get(port.layer, port.layer), port.output)
        label = f"{port.layer.name} (value {len(stand_ins)})"
        return Port(stand_ins.setdefault(port, Layer(None, label)))

    for layer in layers:
        moved[layer] = replace(layer, inputs=tuple(map(follow, layer.inputs)))
    order = {layer: number for number, layer in enumerate(layers)}
    outputs = sorted((y for y in needed if y.layer in moved), key=lambda y: (order[y[0]], y[1]))
    variables = [x.name for layer in layers for x, _ in layer.inputs if x.is_variable]
    inputs = {variable.name: port for port, variable in stand_ins.items()}
    function = GraphFunction(list(map(follow, outputs)), name, **options)
    return _Part(function, list(dict.fromkeys(variables)), inputs, outputs)


class AnyStorageFunction(GraphFunction):
    """A `GraphFunction` that is cut at the layers that a call's arrays make sparse."""

    def __init__(self, outputs: Sequence[Port], name: str) -> None:
        super().__init__(outputs, name)
        self._cut: dict[tuple[tuple[str, str], ...], _Call | None] = {}

    def __call__(self, inputs: Buffers, weights: Buffers, ctx: Context) -> list[Buffer]:
        given = (*inputs.items(), *weights.items())
        key = tuple([(name, x.stype) for name, x in given if x.stype != DENSE])
        if key not in self._cut:
            storing = Storing(self.outputs, dict(key))
            self._cut[key] = SparseFunction(storing, self.name) if storing.layers else None
        return (self._cut[key] or super().__call__)(inputs, weights, ctx)
