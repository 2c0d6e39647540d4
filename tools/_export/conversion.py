"""A network as an ONNX graph."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from onnx import ModelProto, TensorProto

from symbind._export.network import Network
from symbind._export.sizes import Declared
from symbind.compiler import passes
from symbind.formats.onnx.export import values as V
from symbind.formats.onnx.export import writer
from symbind.formats.onnx.export.decompositions import Restated, decompose
from symbind.formats.onnx.export.fusions import fuse
from symbind.formats.onnx.export.measures import enforcing, measured
from symbind.formats.onnx.export.translation import translate
from symbind.formats.onnx.export.values import Value
from symbind.formats.onnx.protos import Dimension
from symbind.graph import layers_of
from symbind.graph.extents import Guard, is_symbolic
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


def convert(network: Network, declared: Declared, enforced: Sequence[Guard] = ()) -> Converted:
    """The inputs' extents are symbolic where `declared` has names.

    The model stops with an error at sizes that fail one of the guards in `enforced`.
    """
    drawn = {"shape": P.SEED_TYPE.shape, "high": 2.0**32, "dtype": TensorProto.DOUBLE}
    seed = V.cast(Value("RandomUniform", (), P.SEED_TYPE.shape, FLOAT64, drawn), UINT32)
    inputs = [Value(V.INPUT, (), x.shape, x.dtype, {}, name) for name, x in network.inputs.items()]
    weights = [V.constant(x, layer=name) for name, x in network.weights.items()]
    sources = {SEED: seed} | {variable_array(x.layer): x for x in (*weights, *inputs)}
    axes: dict[Hashable, tuple[Value, int]] = {}
    names: dict[int, Dimension] = {}
    for x in inputs:
        for axis, label in enumerate(declared[x.layer]):
            axes.setdefault(label, (x, axis))
            names.setdefault(x.shape[axis], label)

    first, *others = fuse(translate(_primitives(network), sources))
    results = measured([enforcing(enforced, first) if enforced else first, *others], axes)
    ports = network.graph.outputs
    titles = [output_name(port).removesuffix("_output") for port in ports]
    shapes = [
        [names.get(n) if is_symbolic(n) else n for n in network.graph.type_of(port).shape]
        for port in ports
    ]
    return Converted(
        [writer.Declared(x.layer, x, declared[x.layer]) for x in inputs],
        list(map(writer.Declared, titles, results, shapes)),
        seed,
    )


def _primitives(network: Network) -> list[Tensor]:
    calls = {x.name: call for x in layers_of(network.graph.outputs) if (call := call_of(x))}
    rounding_up = {n for n, x in calls.items() if x.values.get("pooling_convention") == "full"}
    sample_ratios = {
        name: call.values["sample_ratio"]
        for name, call in calls.items()
        if call.operator.name == "_contrib_ROIAlign"
    }

    def hinted(node: Node) -> Restated:
        """`node`, with what its ONNX form needs to know of its layer."""
        if node.layer in rounding_up and node.primitive in (P.MAX_POOL, P.SUM_POOL):
            # The most padding that rounding up can need gives the right windows at every size.
            window = node.attrs["window"]
            axes = zip(window.padding, window.stride, strict=True)
            padding = tuple(
                (before, before + stride - 1 if is_symbolic(after) else after)
                for (before, after), stride in axes
            )
            window = replace(window, padding=padding)
            return node.primitive(node.inputs, node.outputs[0].type, window=window)
        if node.layer in sample_ratios and node.primitive is P.ROUTINE and not node.is_constant:
            attrs = {**node.attrs, "sample_ratio": sample_ratios[node.layer]}
            return Node(node.primitive, node.inputs, (y.type for y in node.outputs), attrs).outputs
        return None

    computation = network.unrolled().rewrite(hinted)
    # What stands for a node may need decomposing too.
    while (decomposed := computation.rewrite(decompose)).results() != computation.results():
        computation = decomposed
    return passes.simplify(computation).results()
