"""Operators that are defined by others: ONNX's own functions, and those that a model brings."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, TypeProto

from symbind.base import MXNetError
from symbind.formats.onnx.protos import Unsupported, contained

MAX_NODES = 1_000_000
MAX_NESTING = 32

Schema: TypeAlias = Any  # onnx.defs.OpSchema, whose type stubs lack its functions.
# A model's own function, by domain, name and overload.
Key = tuple[str, str, str]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def full_name(node: NodeProto) -> str:
    """The node's operator, with its domain unless that is ONNX's own."""
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def check_size(graph: GraphProto, functions: Mapping[Key, FunctionProto]) -> None:
    """Refuse a model whose functions would expand without measure, before expanding any."""
    sizes: dict[tuple[Key, int], int] = {}

    def count(nodes: Sequence[NodeProto], depth: int) -> int:
        if depth > MAX_NESTING:
            raise MXNetError(f"its functions and subgraphs nest more than {MAX_NESTING} deep")
        total = len(nodes)
        for node in nodes:
            bodies = [a.g.node for a in node.attribute if a.HasField("g")]
            total += sum(count(body, depth + 1) for body in bodies)
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                if bodies or any(a.HasField("g") for a in functions[key].attribute_proto):
                    raise MXNetError(f"a graph as an attribute of {node.op_type} is not supported")
                if (key, depth) not in sizes:
                    sizes[key, depth] = count(functions[key].node, depth + 1)
                total += sizes[key, depth]
        return total

    if count(graph.node, 0) > MAX_NODES:
        raise MXNetError(f"it has more than {MAX_NODES} nodes, with its functions expanded")


def find_schema(node: NodeProto, opsets: Mapping[str, int]) -> Schema | None:
    domain = domain_of(node.domain)
    try:
        return onnx.defs.get_schema(node.op_type, opsets.get(domain, 1), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def standard_function(
    schema: Schema, node: NodeProto, opset: int, input_types: Sequence[TypeProto]
) -> FunctionProto:
    """ONNX's definition of the node's operator, with the defaults of its attributes."""
    fixed: list[int] = schema.function_opset_versions
    versions: list[int] = fixed or schema.context_dependent_function_opset_versions
    if not versions:
        raise Unsupported(node.op_type)
    version = max((v for v in versions if v <= opset), default=min(versions))
    if fixed:
        content = schema.get_function_with_opset_version(version)
    else:
        content = _built_for(schema, version, node, input_types)
    function = FunctionProto.FromString(content)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def _built_for(
    schema: Schema, version: int, node: NodeProto, input_types: Sequence[TypeProto]
) -> bytes:
    given = zip(node.input, input_types, strict=True)
    if not all(contained(type_).tensor_type.elem_type for name, type_ in given if name):
        raise Unsupported(f"{node.op_type} (on inputs of unknown type)")
    try:
        content: bytes = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [type_.SerializeToString() for type_ in input_types]
        )
    except (IndexError, RuntimeError, ValueError, onnx.shape_inference.InferenceError):
        content = b""
    if not content:
        raise Unsupported(f"{node.op_type} (with these inputs and attributes)")
    return content


def with_arguments(node: NodeProto, arguments: Mapping[str, AttributeProto]) -> NodeProto:
    """A node of a function's body, with the caller's attributes in place of references to them."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        given = arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if given is not None:
            bound.attribute.append(given)
            bound.attribute[-1].name = attribute.name
    return bound
