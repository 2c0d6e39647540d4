"""ONNX's nodes as layers. Each layer is named after the first value that its node makes."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from symbind.base import MXNetError
from symbind.formats import files
from symbind.formats.onnx import functions, protos, upgrades
from symbind.formats.onnx.batched_scan import FIRST_UNBATCHED_OPSET, unbatched
from symbind.formats.onnx.order import in_order
from symbind.formats.onnx.protos import Unsupported
from symbind.formats.onnx.refusals import Refusal, stand_in
from symbind.formats.onnx.values import (
    Level,
    Scope,
    TypeLedger,
    Value,
    declared_types,
    without_shape,
)
from symbind.graph import DType, Layer, Port
from symbind.graph.types import FLOAT32, INT64, Array
from symbind.ops import registry
from symbind.ops.attributes import to_text
from symbind.ops.calls import make_call
from symbind.ops.declaration import Operator
from symbind.ops.onnx.definition import MICROSOFT, PREFIX
from symbind.ops.onnx.sources import constant_attributes
from symbind.ops.roles import CONTAINER, argument

_READERS_OF_FOUR_BITS = ("DequantizeLinear", "GatherBlockQuantized")
_NCHWC = (
    "com.microsoft.nchwc (a layout for one processor, which ONNX Runtime saves at ORT_ENABLE_ALL: "
    "use the original model, or save it at ORT_ENABLE_EXTENDED)"
)
_LARGEST_INLINE = 64
_CONSTANT_TYPES = {"value_float": FLOAT32, "value_floats": FLOAT32}
_CONSTANT_TYPES |= {"value_int": INT64, "value_ints": INT64}


def make_layer(op: str, name: str, inputs: Iterable[Port] = (), /, **attrs: object) -> Layer:
    return Layer(PREFIX + op, name, tuple(inputs), {k: to_text(v) for k, v in attrs.items()})


def make_constant(name: str, value: Array) -> Port:
    return Port(make_layer("Constant", name, **constant_attributes(value)))


def make_zeros(name: str, shape: Sequence[int], dtype: DType) -> Port:
    extents = make_constant(f"{name}/shape", np.array(shape, INT64))
    return Port(make_layer("ConstantOfShape", name, [extents], dtype=dtype))


def make_variable(
    name: str, shape: Sequence[protos.Dimension] | None, dtype: DType, is_parameter: bool
) -> Port:
    attrs = {"__dtype__": dtype.name} | ({"__parameter__": "1"} if is_parameter else {})
    if shape is not None:
        attrs["__shape__"] = to_text(tuple(n if isinstance(n, int) else 0 for n in shape))
    return Port(Layer(None, name, attrs=attrs))


class Converter:
    """Reads a model's main graph into `scope`, and its weights, still undecoded, into `weights`."""

    def __init__(self, model: ModelProto, folders: list[Path]) -> None:
        graph = model.graph
        self.weights: dict[str, TensorProto] = {}
        self.scope = Scope(
            Level(),
            functions.opsets_of(model.opset_import),
            declared=declared_types(graph.value_info, graph.output),
        )
        self._folders = folders
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        functions.check_size(graph, self._functions)
        self._types = TypeLedger()
        self._node_names: dict[str, str] = {}
        stored = {tensor.name for tensor in graph.initializer}
        self.inputs = [value for value in graph.input if value.name not in stored]
        self._variable_names = {value.name for value in self.inputs}
        for value in self.inputs:
            try:
                shape, dtype = protos.declared_shape(value.type), protos.declared_dtype(value)
                port = make_variable(value.name, shape, dtype, is_parameter=False)
                if kinds := protos.containers(value.type):
                    port = Port(
                        replace(port.layer, attrs={**port.layer.attrs, CONTAINER: kinds[0]})
                    )
            except Unsupported as reason:
                port = stand_in(Refusal(str(reason), f"input {value.name!r}"))
            self.scope.values[value.name] = Value(port, self.scope.level, value.type)
        self._graph(graph, self.scope)

    def describe(self, layer_name: str) -> str:
        """What to call the node that a layer comes from."""
        return f"node {self._node_names.get(layer_name) or layer_name!r}"

    def _graph(self, graph: GraphProto, scope: Scope) -> None:
        for sparse in graph.sparse_initializer:
            port = stand_in(Refusal("a sparse tensor", f"initializer {sparse.values.name!r}"))
            scope.values[sparse.values.name] = Value(port, scope.level)
        for tensor in graph.initializer:
            scope.values[tensor.name] = self._tensor(tensor.name, tensor, scope, learns=True)
        self._nodes(graph.node, scope)

    def _tensor(self, name: str, tensor: TensorProto, scope: Scope, learns: bool) -> Value:
        """A constant layer if it is small and no weight, or else a variable of the main graph."""
        proto = onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        try:
            type_ = protos.type_of(tensor)
        except Unsupported as reason:
            return Value(stand_in(Refusal(str(reason), f"tensor {name!r}")), scope.level, proto)
        learns = learns and type_.dtype.kind == "f" and type_.shape != () and type_.size > 0
        if type_.size <= _LARGEST_INLINE and not learns:
            array = protos.to_array(tensor, self._folders)
            data = onnx.numpy_helper.from_array(array)
            return Value(make_constant(name, array), scope.level, proto, data)
        while name in self._variable_names:
            name = f"{name}_{len(self._variable_names)}"
        self._variable_names.add(name)
        self.weights[name] = tensor
        port = make_variable(name, type_.shape, type_.dtype, is_parameter=True)
        port = port if learns else Port(make_layer("Buffer", f"{name}_buffer", [port]))
        return Value(port, self.scope.level, proto)

    def _nodes(self, nodes: Sequence[NodeProto], scope: Scope) -> None:
        for node in in_order(nodes):
            if not any(node.output):
                continue
            node = functions.with_arguments(node, scope.arguments)
            inputs = [scope.find(name) for name in node.input]
            schema = functions.find_schema(node, scope.opsets)
            layer_name = scope.layer_name(next(filter(None, node.output)))
            self._node_names[layer_name] = node.name
            try:
                outputs = self._node(layer_name, node, schema, inputs, scope)
            except Unsupported as reason:
                ports = tuple(scope.level.port_of(x) for x in inputs if x is not None)
                port = stand_in(Refusal(str(reason), self.describe(layer_name)), ports)
                outputs = [Value(port, scope.level) for _ in node.output]
            for name, value in zip(node.output, outputs, strict=False):
                scope.values[name] = value
                declared = scope.declared.get(name)
                if declared is not None and declared.tensor_type.HasField("shape"):
                    value.type = declared
            is_own = (node.domain, node.op_type, node.overload) in self._functions
            if not (is_own or any(a.HasField("g") for a in node.attribute)):
                self._types.note(schema, node, inputs, outputs)

    def _node(
        self,
        name: str,
        node: NodeProto,
        schema: functions.Schema | None,
        inputs: list[Value | None],
        scope: Scope,
    ) -> list[Value]:
        if (own := self._functions.get((node.domain, node.op_type, node.overload))) is not None:
            return self._expand(own, name, node, inputs, scope)
        op = functions.full_name(node)
        operator = registry.find(PREFIX + upgrades.current_name(op))
        if _has_four_bits(inputs) and node.op_type not in _READERS_OF_FOUR_BITS:
            raise Unsupported(f"{op} (on four-bit integers)")
        if schema is None or functions.domain_of(node.domain):
            if operator is None or not (op.startswith(MICROSOFT) or op in upgrades.IN_ANY_OPSET):
                raise Unsupported(_NCHWC if node.domain == "com.microsoft.nchwc" else op)
            return self._call(operator, name, node, inputs, scope)
        if node.op_type == "Scan" and scope.opsets.get("", 1) < FIRST_UNBATCHED_OPSET:
            later = replace(scope, opsets={**scope.opsets, "": FIRST_UNBATCHED_OPSET})
            return self._node(name, unbatched(node), schema, inputs[1:], later)
        if node.op_type == "Constant":
            return [self._tensor(name, _constant_tensor(node), scope, learns=False)]
        if operator is not None and schema.since_version <= upgrades.NEWEST_OPSET:
            return self._call(operator, name, node, inputs, scope)
        types = list(map(self._types.type_of, inputs)) if not schema.has_function else []
        given = NodeProto()
        given.CopyFrom(node)
        given.input[:] = [n if x else "" for n, x in zip(node.input, inputs, strict=True)]
        function = functions.standard_function(schema, given, scope.opsets.get("", 1), types)
        return self._expand(function, name, node, inputs, scope)

    def _expand(
        self,
        function: FunctionProto,
        name: str,
        node: NodeProto,
        inputs: list[Value | None],
        scope: Scope,
    ) -> list[Value]:
        padded = [*inputs, *[None] * len(function.input)]
        results = dict(zip(function.output, node.output, strict=False))
        inner = Scope(
            scope.level,
            {**scope.opsets, **functions.opsets_of(function.opset_import)},
            ChainMap(dict(zip(function.input, padded, strict=False))),
            arguments={a.name: a for a in (*function.attribute_proto, *node.attribute)},
            prefix=f"{name}/",
            results={own: scope.layer_name(outer) for own, outer in results.items() if outer},
        )
        self._nodes(function.node, inner)
        unused = Value(stand_in(Refusal(node.op_type, self.describe(name))), scope.level)
        return [inner.get(own) if outer else unused for own, outer in results.items()]

    def _call(
        self,
        operator: Operator,
        name: str,
        node: NodeProto,
        inputs: list[Value | None],
        scope: Scope,
    ) -> list[Value]:
        bodies = sorted((a for a in node.attribute if a.HasField("g")), key=lambda a: a.name)
        plain = (a for a in node.attribute if not (_is_structure(a) or a.name.startswith("__")))
        count = max(at for at, output in enumerate(node.output) if output) + 1
        op = functions.full_name(node)
        form = upgrades.Form[Value](op, list(inputs), {a.name: self._attribute(a) for a in plain})
        if op == "CastLike" and self._is_bfloat16(inputs[-1]):
            form = upgrades.Form("Cast", form.inputs[:1], {"to": TensorProto.BFLOAT16})
        elif op == MICROSOFT + "GatherBlockQuantized" and _has_four_bits(inputs):
            form.attrs["unpacked"] = True
        upgrades.upgrade(form, scope.opsets.get("", 1), count)
        operator, attrs = registry.find(PREFIX + form.op) or operator, form.attrs
        ports = [
            scope.level.port_of(x) if isinstance(x, Value) else make_constant(f"{name}/{at}", x)
            for at, x in enumerate(form.inputs)
            if x is not None
        ]
        given = [n for n, x in zip(operator.inputs, form.inputs, strict=False) if x is not None]
        if optional := tuple(n for n in given if n in operator.optional):
            attrs["optional_inputs"] = optional
        if "num_outputs" in operator.attributes and len(node.output) > 1:
            attrs["num_outputs"] = len(node.output)

        level = Level(scope.level)
        results = [self._body(body.g, inputs, replace(scope, level=level)) for body in bodies]
        subgraphs = tuple(tuple(map(level.port_of, values)) for values in results)
        last = results[0][-len(node.output) :] if results else []
        types = [without_shape(self._types.type_of(value)) for value in last]
        if bodies:
            codes = (type_.tensor_type.elem_type or TensorProto.FLOAT for type_ in types)
            attrs["output_dtypes"] = tuple(map(protos.dtype_of, codes))
            attrs["num_captured"] = len(level.captures)
        kept = {key: value for key, value in attrs.items() if key not in operator.ignored}
        layer = make_layer(form.op, name, [*ports, *level.captures], **kept)
        _check(operator, layer, op, count)
        layer = _stabilized(replace(layer, subgraphs=subgraphs))
        outputs = [Value(Port(layer, at), scope.level) for at in range(count)]
        for output, type_ in zip(outputs, types, strict=False):
            output.type = type_
        return outputs

    def _is_bfloat16(self, value: Value | None) -> bool:
        return self._types.type_of(value).tensor_type.elem_type == TensorProto.BFLOAT16

    def _body(self, graph: GraphProto, inputs: list[Value | None], scope: Scope) -> list[Value]:
        """The outputs of a subgraph. The node's `inputs` line up with the subgraph's own."""
        values: dict[str, Value | None] = {}
        for at, (formal, actual) in enumerate(zip(graph.input, inputs, strict=False)):
            is_typed = formal.type.tensor_type.elem_type
            type_ = formal.type if is_typed else without_shape(self._types.type_of(actual))
            values[formal.name] = Value(Port(Layer(None, argument(at))), scope.level, type_)
        inner = replace(
            scope,
            values=scope.values.new_child(values),
            declared=declared_types(graph.value_info, graph.output),
            results={},
        )
        self._graph(graph, inner)
        return [inner.get(output.name) for output in graph.output]

    def _attribute(self, attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.INT:
                return attribute.i
            case AttributeProto.INTS:
                return tuple(attribute.ints)
            case AttributeProto.FLOAT:
                return attribute.f
            case AttributeProto.FLOATS:
                return tuple(attribute.floats)
            case AttributeProto.STRING:
                return files.decode(attribute.s, f"The attribute {attribute.name}")
            case AttributeProto.STRINGS:
                return tuple(
                    files.decode(x, f"The attribute {attribute.name}") for x in attribute.strings
                )
            case AttributeProto.TENSOR:
                return protos.to_array(attribute.t, self._folders)
        raise Unsupported(f"the kind of the attribute {attribute.name}")


def _is_structure(attribute: AttributeProto) -> bool:
    """Whether it is a body, or the type of an empty optional."""
    return attribute.HasField("g") or attribute.HasField("tp")


def _has_four_bits(inputs: Iterable[Value | None]) -> bool:
    return any(x and x.type.tensor_type.elem_type in protos.FOUR_BITS for x in inputs)


def _constant_tensor(node: NodeProto) -> TensorProto:
    for attribute in node.attribute:
        if attribute.name == "value":
            return attribute.t
        if attribute.name in _CONSTANT_TYPES:
            numbers = onnx.helper.get_attribute_value(attribute)
            return onnx.numpy_helper.from_array(np.array(numbers, _CONSTANT_TYPES[attribute.name]))
    raise Unsupported("Constant (sparse, or of strings)")


def _stabilized(layer: Layer) -> Layer:
    """Log(ReduceSum(Exp(x))) as one layer, which neither overflows nor loses small terms."""
    if layer.op == PREFIX + "Log" and (total := layer.inputs[0].layer).op == PREFIX + "ReduceSum":
        powers, *axes = total.inputs
        if powers.layer.op == PREFIX + "Exp":
            inputs = (*powers.layer.inputs, *axes)
            return Layer(PREFIX + "ReduceLogSumExp", layer.name, inputs, total.attrs)
    return layer


def _check(operator: Operator, layer: Layer, op_type: str, output_count: int) -> None:
    try:
        if unknown := [key for key in layer.attrs if key not in operator.attributes]:
            raise MXNetError(f"with the attribute {unknown[0]}")
        if len(make_call(operator, layer.attrs, len(layer.inputs)).output_names) < output_count:
            raise MXNetError(f"with {output_count} outputs")
    except MXNetError as error:
        raise Unsupported(f"{op_type} ({error})") from None
