"""The values of a graph that is being read: where each is visible, and what type it has."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx
from onnx import AttributeProto, NodeProto, TensorProto, TypeProto, ValueInfoProto
from onnx.defs import OpSchema

from symbind.base import MXNetError
from symbind.formats.onnx import protos
from symbind.graph import Layer, Port
from symbind.ops.calls import call_of
from symbind.ops.roles import captured


@dataclass(eq=False)
class Value:
    """`level` is the graph that `port` is in. `type` is empty until a `TypeLedger` settles it."""

    port: Port
    level: Level
    type: TypeProto = field(default_factory=TypeProto)
    data: TensorProto | None = None


@dataclass(eq=False)
class Level:
    """The main graph, or the bodies of one control-flow node."""

    outer: Level | None = None
    captures: dict[Port, Port] = field(default_factory=dict)  # from the outer graph to this one

    def port_of(self, value: Value) -> Port:
        """The value as layers of this graph read it. One from further out is captured."""
        if value.level is self or self.outer is None:
            return value.port
        variable = Port(Layer(None, captured(len(self.captures))))
        return self.captures.setdefault(self.outer.port_of(value), variable)


@dataclass(frozen=True)
class Scope:
    """What the names in a list of nodes refer to. A name of None is an input left out."""

    level: Level
    opsets: Mapping[str, int]
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    declared: Mapping[str, TypeProto] = field(default_factory=dict)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    prefix: str = ""  # of the layers' names, inside a function
    results: Mapping[str, str] = field(default_factory=dict)  # the caller's names for its outputs

    def find(self, name: str) -> Value | None:
        if name and name not in self.values:
            raise MXNetError(f"{name!r} is used, but nothing before it has that name")
        return self.values[name] if name else None

    def get(self, name: str) -> Value:
        if (value := self.find(name)) is None:
            raise MXNetError(f"{name!r} is needed, but was left out")
        return value

    def layer_name(self, name: str) -> str:
        return self.results.get(name) or f"{self.prefix}{name}"


def declared_types(*groups: Iterable[ValueInfoProto]) -> dict[str, TypeProto]:
    return {value.name: value.type for group in groups for value in group}


def without_shape(type_: TypeProto) -> TypeProto:
    if protos.containers(type_):
        return type_
    return TypeProto(tensor_type=TypeProto.Tensor(elem_type=type_.tensor_type.elem_type))


_Noted = tuple[OpSchema | None, NodeProto, dict[str, Value], dict[str, Value]]


class TypeLedger:
    """Runs ONNX's type inference, but only once a type is asked for. Most models never ask."""

    def __init__(self) -> None:
        self._pending: list[_Noted] = []

    def note(
        self,
        schema: OpSchema | None,
        node: NodeProto,
        inputs: Sequence[Value | None],
        outputs: Sequence[Value],
    ) -> None:
        given = {name: x for name, x in zip(node.input, inputs, strict=True) if x is not None}
        self._pending.append((schema, node, given, dict(zip(node.output, outputs, strict=False))))

    def type_of(self, value: Value | None) -> TypeProto:
        for schema, node, inputs, outputs in self._pending:
            if schema is None:
                _follow_own_rules([inputs[n] for n in node.input if n in inputs], outputs.values())
                continue
            types = {name: x.type for name, x in inputs.items()}
            data = {name: x.data for name, x in inputs.items() if x.data is not None}
            found = _infer(schema, node, types, data)
            found = found or _infer(
                schema, node, {n: without_shape(t) for n, t in types.items()}, {}
            )
            for name, output in outputs.items():
                if name in found and not output.type.tensor_type.HasField("shape"):
                    output.type = found[name]
        self._pending.clear()
        return TypeProto() if value is None else value.type


def _follow_own_rules(inputs: Sequence[Value], outputs: Iterable[Value]) -> None:
    """Element types for an operator that ONNX does not know."""
    codes = [x.type.tensor_type.elem_type for x in inputs]
    for output in outputs:
        if output.type.tensor_type.elem_type or (call := call_of(output.port.layer)) is None:
            continue
        rule, roles = call.operator.dtype_rule, call.parameters(len(codes))
        stated = rule and rule(call.by_name([protos.held_as(code) for code in codes]))
        if stated and (name := call.output_names[output.port.output]) in stated:
            code: int = onnx.helper.np_dtype_to_tensor_dtype(stated[name])
        else:
            tied = (c for c, r in zip(codes, roles, strict=True) if r not in call.operator.any_type)
            code = next(tied, TensorProto.UNDEFINED)
        output.type = TypeProto(tensor_type=TypeProto.Tensor(elem_type=code))


def _infer(
    schema: OpSchema, node: NodeProto, types: dict[str, TypeProto], data: dict[str, TensorProto]
) -> dict[str, TypeProto]:
    """Nothing, if ONNX finds fault with the node. Binding reports the faults that matter."""
    faults = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)
    try:
        return onnx.shape_inference.infer_node_outputs(schema, node, types, data)
    except (*faults, IndexError, RuntimeError, ValueError):
        return {}
