"""A network as an ONNX graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnx import ModelProto, TensorProto

from symbind._export.network import Network
from symbind._export.sizes import Declared
from symbind.compiler import passes
from symbind.formats.onnx.export import values as V
from symbind.formats.onnx.export import writer
from symbind.formats.onnx.export.decompositions import Restated, decompose
from symbind.formats.onnx.export.dynamic import generalize, varying_nodes
from symbind.formats.onnx.export.fusions import fuse
from symbind.formats.onnx.export.translation import translate
from symbind.formats.onnx.export.values import Value
from symbind.formats.onnx.protos import Dimension
from symbind.graph import layers_of
from symbind.graph.types import FLOAT64, UINT32, Array
from symbind.ops import primitives as P
from symbind.ops.calls import call_of, output_name
from symbind.ops.primitives import Node, Tensor
from symbind.ops.tracing import SEED, variable_array


@dataclass(frozen=True)
class Converted:
    """An ONNX graph, whose random numbers, if it draws any, all come from `seed`."""

    inputs: Sequence[writer.Declared]
    outputs: Sequence[writer.Declared]
    seed: Value

    def model(self) -> ModelProto:
        return writer.make_model(self.inputs, self.outputs)

    def is_random(self) -> bool:
        return self.seed in V.values_of(y.value for y in self.outputs)

    def with_seed(self, seed: Array) -> "Converted":
        fixed = V.constant(seed)
        old = [y.value for y in self.outputs]
        new = V.rewrite(old, lambda value, same: fixed if value is self.seed else same)
        outputs = [y._replace(value=value) for y, value in zip(self.outputs, new, strict=True)]
        return Converted(self.inputs, outputs, fixed)


def convert(networks: Sequence[Network], declared: Declared) -> Converted:
    """One network, or the same at several sizes, whose inputs then have `declared` shapes."""
    first = networks[0]
    drawn = {"shape": P.SEED_TYPE.shape, "high": 2.0**32, "dtype": TensorProto.DOUBLE}
    seed = V.cast(Value("RandomUniform", (), P.SEED_TYPE.shape, FLOAT64, drawn), UINT32)
    shared = {variable_array(name): V.constant(x, layer=name) for name, x in first.weights.items()}
    rounding_up = _pools_that_round_up(networks)
    traces = [_primitives(network, rounding_up) for network in networks]
    varying = varying_nodes(traces) if networks[1:] else set()
    inputs, outputs = [], []
    for network, trace in zip(networks, traces, strict=True):
        given = {
            variable_array(name): Value(V.INPUT, (), type_.shape, type_.dtype, {}, name)
            for name, type_ in network.inputs.items()
        }
        inputs.append(list(given.values()))
        outputs.append(fuse(translate(trace, {SEED: seed, **shared, **given}, varying)))

    names: dict[tuple[int, ...], Dimension] = {}
    for name, twins in zip(first.inputs, zip(*inputs, strict=True), strict=True):
        names.update(zip(_extents(twins), declared[name], strict=True))
    shapes = [
        [names.get(series) if len(set(series)) > 1 else series[0] for series in _extents(twins)]
        for twins in zip(*outputs, strict=True)
    ]
    results = generalize(inputs, outputs) if networks[1:] else outputs[0]
    titles = [output_name(port).removesuffix("_output") for port in first.graph.outputs]
    return Converted(
        [writer.Declared(x.layer, x, declared[x.layer]) for x in inputs[0]],
        list(map(writer.Declared, titles, results, shapes)),
        seed,
    )


def _extents(twins: Sequence[Value]) -> list[tuple[int, ...]]:
    return list(zip(*(value.shape for value in twins), strict=False))


def _pools_that_round_up(networks: Sequence[Network]) -> set[str]:
    """The pooling layers whose padding depends on a free extent."""
    return {
        layer.name
        for layer in layers_of(networks[0].graph.outputs)
        if (call := call_of(layer)) and call.values.get("pooling_convention") == "full"
        if len({network.graph.type_of(layer.inputs[0]).shape[1:] for network in networks}) > 1
    }


def _primitives(network: Network, rounding_up: set[str]) -> list[Tensor]:
    sample_ratios = {
        layer.name: call.values["sample_ratio"]
        for layer in layers_of(network.graph.outputs)
        if (call := call_of(layer)) and call.operator.name == "_contrib_ROIAlign"
    }

    def hinted(node: Node) -> Restated:
        """`node`, with what its ONNX form needs to know of its layer."""
        if node.layer in rounding_up and node.primitive in (P.MAX_POOL, P.SUM_POOL):
            # The most padding that rounding up can need gives the right windows at every size.
            window = node.attrs["window"]
            axes = zip(window.padding, window.stride, strict=True)
            padding = tuple((before, before + stride - 1) for (before, _), stride in axes)
            window = replace(window, padding=padding)
            return P.apply_composite(node.primitive, *node.inputs, window=window)
        if node.layer in sample_ratios and node.primitive is P.ROUTINE and not node.is_constant:
            attrs = {**node.attrs, "sample_ratio": sample_ratios[node.layer]}
            return Node(node.primitive, node.inputs, (y.type for y in node.outputs), attrs).outputs
        return None

    computation = network.inference().rewrite(hinted)
    # What stands for a node may need decomposing too.
    while (decomposed := computation.rewrite(decompose)).results() != computation.results():
        computation = decomposed
    return passes.simplify(computation).results()
