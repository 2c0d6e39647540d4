"""From primitives to ONNX values. What follows from the weights alone is computed on the way."""

from collections.abc import Mapping, Sequence

import numpy as np

from symbind.base.errors import listed
from symbind.formats.onnx.export import values as V
from symbind.formats.onnx.export.detection import ROUTINES
from symbind.formats.onnx.export.layouts import Held
from symbind.formats.onnx.export.operators import RULES, Rule
from symbind.formats.onnx.export.values import NoOnnxForm, Value
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Tensor

_MOST_NEW_ELEMENTS = 2**16
_MOST_NAMED_LAYERS = 10


def translate(outputs: Sequence[Tensor], sources: Mapping[str, Value]) -> list[Value]:
    """The values of decomposed tensors, given one for each placeholder."""
    held: dict[Tensor, Held] = {}
    refused: dict[str, None] = {}
    for node in P.nodes_of(outputs):
        results: Sequence[Held]
        if not all(x in held for x in node.inputs):
            results = _refuse(node, refused) if _rule(node) is None else []
        elif node.primitive is P.PLACEHOLDER:
            results = [Held.of(sources[node.attrs["name"]])]
        else:
            inputs = [held[x] for x in node.inputs]
            folded = None if P.varies(node) else _fold(node, inputs)
            results = folded or _apply(node, inputs) or _refuse(node, refused)
        for y, result in zip(node.outputs, results, strict=False):
            result.value.layer = result.value.layer or node.layer
            held[y] = result
    if refused:
        names = listed(list(map(repr, refused)), _MOST_NAMED_LAYERS)
        raise NoOnnxForm(f"ONNX has no form for the layer{'s' * (len(refused) > 1)} {names}")
    values = [held[y].whole() for y in outputs]
    for value, y in zip(values, outputs, strict=True):
        value.layer = value.layer or y.node.layer
    V.credit_layers(values)
    return values


def _rule(node: Node) -> Rule | None:
    if node.primitive is P.ROUTINE:
        return ROUTINES.get(node.attrs["function"].__name__)
    return RULES.get(node.primitive)


def _refuse(node: Node, refused: dict[str, None]) -> list[Held]:
    refused[node.layer] = None
    return []


def _apply(node: Node, inputs: Sequence[Held]) -> Sequence[Held]:
    if (rule := _rule(node)) is None:
        return []
    with P.in_layer(node.layer):  # It is to blame for any guard.
        result = rule(node.outputs[0].shape, *inputs, **node.attrs)
    return [result] if isinstance(result, Held) else result


def _fold(node: Node, inputs: Sequence[Held]) -> list[Held] | None:
    """Constants for the outputs, if the inputs are constants and the file would not grow much."""
    if not node.primitive.pure or node.primitive is P.BROADCAST:
        return None
    if any(x.value.array is None for x in inputs):
        return None
    room = _MOST_NEW_ELEMENTS + sum(x.value.size for x in inputs)
    if sum(y.size for y in node.outputs) > room and _rule(node) is not None:
        return None
    arrays = [np.broadcast_to(x.compact().attrs["value"], x.shape) for x in inputs]
    name = max(inputs, key=lambda x: x.value.size).value.layer if inputs else ""
    return [Held.of(V.constant(array, layer=name)) for array in P.evaluate_in_layer(node, arrays)]
