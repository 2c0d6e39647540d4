"""From layers to JSON text that MXNet 1.9.1 reads."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from symbind.base import MXNetError
from symbind.base.numpy_shapes import is_np_shape
from symbind.graph import Layer, Port
from symbind.graph.names import is_annotation
from symbind.ops import registry
from symbind.ops.attributes import Attribute, to_text
from symbind.ops.calls import output_counts

_VERSION = {"mxnet_version": ["int", 10901]}
_AMP_CASTS = ("amp_cast", "amp_multicast")
_WHOLE_NUMBERS = re.compile(r"[\s()\[\],+\-0-9LNone]*")


def dumps(outputs: Sequence[Port], remove_amp_cast: bool = False) -> str:
    """The graph as JSON, with a node on each line."""
    notes = _VERSION | ({"is_np_shape": ["int", 1]} if is_np_shape() else {})
    graph = _graph(outputs, remove_amp_cast) | {"attrs": notes}
    nodes = ",\n".join(f"    {_json(node)}" for node in graph.pop("nodes"))
    fields = "".join(f',\n  "{key}": {_json(value)}' for key, value in graph.items())
    return f'{{\n  "nodes": [\n{nodes}\n  ]{fields}\n}}\n'


def encode(outputs: Sequence[Port], remove_amp_cast: bool = False) -> bytes:
    """The content of a file."""
    return dumps(outputs, remove_amp_cast).encode(errors="backslashreplace")


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # MXNet cannot read \u escapes.


def _graph(outputs: Sequence[Port], remove_amp_cast: bool) -> dict[str, Any]:
    counts = output_counts(outputs)
    indices: dict[Layer, int] = {}
    bypassed: dict[Port, Port] = {}
    for layer, count in counts.items():
        if remove_amp_cast and layer.op in _AMP_CASTS and count == len(layer.inputs):
            for output, source in enumerate(layer.inputs):
                bypassed[Port(layer, output)] = bypassed.get(source, source)
        else:
            indices[layer] = len(indices)

    def entries(ports: Sequence[Port]) -> list[list[int]]:
        return [[indices[layer], output, 0] for layer, output in map(bypassed.get, ports, ports)]

    def node(layer: Layer) -> dict[str, Any]:
        fields: dict[str, Any] = {"op": "null" if layer.op is None else layer.op}
        fields["name"] = layer.name
        if attrs := dict(sorted(_portable_attributes(layer))):
            fields["attrs"] = attrs
        fields["inputs"] = entries(layer.inputs)
        if layer.subgraphs:
            fields["subgraphs"] = [_graph(body, remove_amp_cast) for body in layer.subgraphs]
        return fields

    return {
        "nodes": list(map(node, indices)),
        "arg_nodes": [index for layer, index in indices.items() if layer.is_variable],
        "node_row_ptr": [0, *itertools.accumulate(counts[layer] for layer in indices)],
        "heads": entries(outputs),
    }


def _portable_attributes(layer: Layer) -> Iterator[tuple[str, str]]:
    """MXNet is stricter: it refuses notes that look like attributes, and `2.0` for 2."""
    if (operator := registry.find(layer.op or "")) is None:
        yield from layer.attrs.items()
        return
    if operator.count and operator.count not in layer.attrs:
        yield operator.count, str(len(layer.inputs))
    for key, text in layer.attrs.items():
        if (attribute := operator.attributes.get(key)) is None:
            yield key if operator.accepts(key) or is_annotation(key) else f"__{key}__", text
        elif text != "None" or attribute.allows_none:
            yield key, _portable_text(attribute, text)


def _portable_text(attribute: Attribute, text: str) -> str:
    try:
        value = attribute.parse(text)
    except MXNetError:
        return text  # A graph that cannot run can still be saved.
    items = value if isinstance(value, tuple) else (value,)
    is_whole = any(type(item) is int for item in items)
    is_number = is_whole or isinstance(value, float)
    if (is_whole and not _WHOLE_NUMBERS.fullmatch(text)) or (is_number and text.isalpha()):
        return to_text(value)
    return text
