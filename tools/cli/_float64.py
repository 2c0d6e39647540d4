"""A network's values in float64, by NumPy: what two runtimes that round are both judged against."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from symbind._export.network import Network, allocating
from symbind.cli._running import open_session
from symbind.compiler import Computation, Target
from symbind.compiler.build import FORWARD
from symbind.compiler.passes import drop_gradient_marks, unroll_loops
from symbind.compiler.ref import ReferenceProgram
from symbind.graph import Layer, Port, TensorType, layers_of
from symbind.graph.types import FLOAT64, Array
from symbind.ops import primitives as P
from symbind.ops.tracing import SEED, variable_array
from symbind.runtime.context import cpu
from symbind.runtime.seeds import next_seed


@allocating()
def in_float64(
    network: Network, inputs: Mapping[str, Array], taken_as: Mapping[Port, Array] = {}
) -> dict[Port, Array]:
    """The outputs. Layers that read one of `taken_as` get the value there, and not our own."""
    if network.graph.is_cut:
        return _in_pieces(network, inputs, taken_as)
    computation = unroll_loops(network.inference())
    ends = dict(zip(network.graph.outputs, computation.stages[FORWARD].values(), strict=True))
    given = {ends[port]: x for port, x in taken_as.items() if x.shape == ends[port].shape}
    arrays = {variable_array(name): x for name, x in {**network.weights, **inputs}.items()}
    arrays[SEED] = next_seed(cpu())
    uses = Counter(x for node in computation.nodes() for x in node.inputs)
    values: dict[P.Tensor, Array] = {}
    results = dict.fromkeys(ends.values(), np.empty(0))
    for node in computation.nodes():
        if node.primitive is P.PLACEHOLDER:
            (y,) = node.outputs
            found = [_widened(arrays.get(node.attrs["name"], np.zeros(y.shape, y.dtype)))]
        else:
            found = _evaluate(node, [values[x] for x in node.inputs])
        for y, value in zip(node.outputs, found, strict=True):
            values[y] = _widened(given[y]) if y in given else value
            if y in results:
                results[y] = value
        uses.subtract(node.inputs)
        for x in {x for x in node.inputs if not uses[x]}:
            del values[x]
    return {port: results[y] for port, y in ends.items()}


def _in_pieces(
    network: Network, inputs: Mapping[str, Array], taken_as: Mapping[Port, Array]
) -> dict[Port, Array]:
    """What passes from one piece to the next is rounded to its own type."""
    values = {name: inputs[name] for name in network.inputs}
    stand_ins, moved = dict[Port, Port](), dict[Layer, Layer]()
    for number, (port, x) in enumerate(taken_as.items()):
        if isinstance(x, np.ndarray):
            stand_ins[port] = Port(Layer(None, name := f"{port.layer.name} (value {number})"))
            values[name] = x

    def own(port: Port) -> Port:
        return Port(moved[port.layer], port.output)

    for layer in layers_of(ports := network.graph.outputs):
        sources = tuple(stand_ins.get(port) or own(port) for port in layer.inputs)
        moved[layer] = layer if layer.is_variable else replace(layer, inputs=sources)
    types = {name: TensorType(x.shape, x.dtype) for name, x in values.items()}
    apart = Network.in_pieces(list(map(own, ports)), network.weights, types)
    session = open_session(apart, Target("float64", [drop_gradient_marks], _Float64Program))
    return dict(zip(ports, session.run({name: values[name] for name in apart.inputs}), strict=True))


class _Float64Program(ReferenceProgram):
    def __init__(self, computation: Computation) -> None:
        super().__init__(unroll_loops(computation))

    def evaluate(self, node: P.Node, inputs: list[Array]) -> list[Array]:
        return _evaluate(node, list(map(_widened, inputs)))


def _widened(x: Array) -> Array:
    return x.astype(FLOAT64, copy=False) if x.dtype.kind == "f" else x


@np.errstate(all="ignore")
def _evaluate(node: P.Node, arrays: list[Array]) -> list[Array]:
    if node.primitive in (P.HOST, P.ROUTINE):  # These are written for the types that they declare.
        own = [x.astype(tensor.dtype) for x, tensor in zip(arrays, node.inputs, strict=True)]
        return list(map(_widened, P.evaluate_in_layer(node, own)))

    def wide(value: object) -> object:
        return FLOAT64 if isinstance(value, np.dtype) and value.kind == "f" else value

    result = node.primitive.reference(*arrays, **{k: wide(v) for k, v in node.attrs.items()})
    pairs = zip(result if node.primitive.multiple else [result], node.outputs, strict=True)
    return [np.asarray(x, FLOAT64 if y.dtype.kind == "f" else y.dtype) for x, y in pairs]
