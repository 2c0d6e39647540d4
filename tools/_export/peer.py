"""What ONNX Runtime computes for any layers of a model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from symbind._export.conversion import convert
from symbind._export.network import Network
from symbind._export.runtimes import on_onnxruntime
from symbind.base import MXNetError
from symbind.formats.onnx import protos
from symbind.graph import Port
from symbind.graph.types import Array


def exported(network: Network) -> bytes:
    """The network as an ONNX model, for the shapes that it has."""
    converted = convert(network, {name: type_.shape for name, type_ in network.inputs.items()})
    if converted.is_random():
        raise MXNetError("The model draws random numbers, which ONNX Runtime draws differently")
    return converted.model().SerializeToString()


def values_in_export(network: Network, inputs: Mapping[str, Array]) -> dict[Port, Array]:
    """The outputs of a network, once it is exported."""
    results = on_onnxruntime(exported(network))({name: inputs[name] for name in network.inputs})
    return dict(zip(network.graph.outputs, results, strict=True))


def values_in_file(
    path: Path, ports: Sequence[Port], inputs: Mapping[str, Array]
) -> dict[Port, Array]:
    """The values of imported layers, but for those that stand inside one node of the file."""
    model, folders = protos.load_model(path)
    graph = model.graph
    # An imported layer has the name of a value that its node puts out.
    outputs = {name: node.output[at:] for node in graph.node for at, name in enumerate(node.output)}
    outputs |= {y.name: [y.name] for y in graph.output if y.name not in outputs}
    names = {
        port: name
        for port in ports
        for name in outputs.get(port.layer.name, ())[port.output : port.output + 1]
        if name
    }
    if not (wanted := list(dict.fromkeys(names.values()))):
        return {}
    graph.ClearField("output")
    for name in wanted:
        graph.output.add(name=name)
    results = on_onnxruntime(model.SerializeToString(), folders[0])(inputs)
    values = dict(zip(wanted, results, strict=True))
    return {port: values[name] for port, name in names.items()}
