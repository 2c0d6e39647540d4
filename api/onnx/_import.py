"""ONNX models as symbols."""

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike
from onnx import ModelProto, ValueInfoProto

from symbind.formats import files
from symbind.formats.onnx import protos, reader
from symbind.graph.types import Array
from symbind.ndarray import array
from symbind.runtime.eager.ndarray import NDArray
from symbind.symbol import Symbol

Parameters = dict[str, NDArray]
Declared = list[tuple[str, tuple[protos.Dimension, ...] | None]]


def import_model(
    model_file: files.Source | ModelProto,
    *,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    float16: bool = False,
) -> tuple[Symbol, Parameters, Parameters]:
    """The symbol, the arguments and the auxiliary states of an ONNX model.

    `outputs` names the values to compute, in place of the model's outputs. `constants` fixes
    inputs by name, as those that decide shapes or axes must be. `float16` halves the weights.
    """
    model = reader.read(model_file, outputs, float16)
    symbol = Symbol(model.with_constants(constants or {}))

    def parameters(names: Sequence[str]) -> Parameters:
        return {name: to_ndarray(model.weights[name]) for name in names if name in model.weights}

    return symbol, parameters(symbol.list_arguments()), parameters(symbol.list_auxiliary_states())


def get_model_metadata(model_file: files.Source | ModelProto) -> dict[str, Declared]:
    """The names and shapes of a model's inputs and outputs. A symbolic extent is its name."""
    graph = protos.load_model(model_file)[0].graph
    stored = {tensor.name for tensor in graph.initializer}

    def declared(values: Sequence[ValueInfoProto]) -> Declared:
        return [(value.name, protos.declared_shape(value.type)) for value in values]

    return {
        "input_tensor_data": declared([x for x in graph.input if x.name not in stored]),
        "output_tensor_data": declared(graph.output),
    }


def to_ndarray(values: Array) -> NDArray:
    """A copy with exactly the same shape and element type."""
    return array(values, dtype=values.dtype)
