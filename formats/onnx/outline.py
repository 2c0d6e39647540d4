"""What a file says of itself. Any ONNX model has an outline, also one that cannot be run."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from onnx import ModelProto, NodeProto, TypeProto, ValueInfoProto

from symbind.formats.onnx import protos
from symbind.formats.onnx.functions import full_name, opsets_of

_FIRST_IR_WITH_DEFAULTS = 4


@dataclass(frozen=True)
class Declaration:
    """An input or an output. `type` is in ONNX's notation, such as "tensor(float)"."""

    name: str
    type: str
    shape: tuple[protos.Dimension, ...] | None

    @property
    def dtype(self) -> str:
        """NumPy's name for a tensor's element type."""
        if not self.type.startswith("tensor("):
            return self.type
        name = self.type.removeprefix("tensor(").removesuffix(")")
        return {"float": "float32", "double": "float64"}.get(name, name)


@dataclass(frozen=True)
class Outline:
    """`defaults` are the inputs that have a stored value. `operators` counts the nodes."""

    inputs: list[Declaration]
    defaults: list[Declaration]
    outputs: list[Declaration]
    opsets: dict[str, int]
    operators: dict[str, int]

    @classmethod
    def of(cls, model: ModelProto) -> "Outline":
        graph = model.graph
        stored = {tensor.name for tensor in graph.initializer}
        return cls(
            [_declaration(x) for x in graph.input if x.name not in stored],
            list(map(_declaration, inputs_with_defaults(model))),
            list(map(_declaration, graph.output)),
            {domain or "ai.onnx": n for domain, n in opsets_of(model.opset_import).items()},
            dict(Counter(map(full_name, _all_nodes(graph.node))).most_common()),
        )


def inputs_with_defaults(model: ModelProto) -> list[ValueInfoProto]:
    """Older files had to list every initializer as an input, so there it means nothing."""
    if model.ir_version < _FIRST_IR_WITH_DEFAULTS:
        return []
    stored = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name in stored]


def _declaration(value: ValueInfoProto) -> Declaration:
    return Declaration(value.name, _notation(value.type), protos.declared_shape(value.type))


def _notation(type_: TypeProto) -> str:
    match type_.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_notation(type_.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_notation(type_.optional_type.elem_type)})"
        case "map_type":
            key, value = type_.map_type.key_type, type_.map_type.value_type
            return f"map({protos.type_name(key)},{_notation(value)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({protos.type_name(type_.sparse_tensor_type.elem_type)})"
    return f"tensor({protos.type_name(type_.tensor_type.elem_type)})"


def _all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g.node)
