"""From JSON text to layers. Whatever the text, the result is a sound graph or an MXNetError."""

import json
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from symbind.base import MXNetError
from symbind.formats import files
from symbind.formats.symbol_json.dialects import Dialect, Node
from symbind.graph import Layer, Port, topological_order
from symbind.graph.analysis import cycle_through
from symbind.ops.attributes import to_text
from symbind.ops.calls import declared_outputs
from symbind.ops.declaration import MAX_OUTPUTS

MAX_SUBGRAPH_DEPTH = 32

Kind = TypeVar("Kind")
_JSON_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


def read(source: files.Source, legacy_pooling: bool = False) -> tuple[Port, ...]:
    """The outputs of the graph in a file, stream or buffer."""
    return loads(files.read_bytes(source), legacy_pooling, files.describe(source))


def loads(
    text: str | bytes, legacy_pooling: bool = False, source: str = "the JSON text"
) -> tuple[Port, ...]:
    """The outputs of a graph. With `legacy_pooling`, pooling that does not say rounds up."""
    try:
        graph = _parse(text)
        dialect = Dialect(_version(graph), legacy_pooling)
        outputs = _Reader(source, dialect).graph(graph, depth=0)
    except MXNetError as error:
        raise MXNetError(f"Cannot load a symbol from {source}: {error}") from None
    dialect.warn_of_unknown_attributes(source)
    return outputs


def _parse(text: str | bytes) -> dict[str, Any]:
    if not isinstance(text, str | bytes | bytearray):
        raise MXNetError(f"expected text, not {type(text).__name__}")
    if not isinstance(text, str):
        text = files.decode(bytes(text), "it")
    text = text.lstrip("\ufeff")
    try:
        # MXNet writes control characters as they are, and C programs leave a final NUL.
        graph = json.loads(text.rstrip("\0\x1a"), strict=False)
    except RecursionError:
        raise MXNetError("its JSON is nested too deeply") from None
    except ValueError as error:
        if "\0" in text[:2]:
            raise MXNetError("it is not UTF-8 text: it has zero bytes") from None
        kind = "" if text.startswith("{") else files.guess_kind(text[:32].encode(errors="replace"))
        raise MXNetError(f"it is not valid JSON{kind}: {error}") from None
    return _expect(graph, dict, "the graph")


def _version(graph: dict[str, Any]) -> int | None:
    match graph.get("attrs"):
        case {"mxnet_version": ["int", int(version)]}:
            return version
    return None


@dataclass(frozen=True)
class _Reader:
    source: str
    dialect: Dialect

    def graph(self, graph: object, depth: int) -> tuple[Port, ...]:
        if depth > MAX_SUBGRAPH_DEPTH:
            raise MXNetError(f"subgraphs are nested more than {MAX_SUBGRAPH_DEPTH} deep")
        fields = _expect(graph, dict, "a subgraph")
        records = _expect(fields.get("nodes"), list, '"nodes"')
        nodes = [self._node(record, at, len(records), depth) for at, record in enumerate(records)]
        heads = _references(fields.get("heads"), len(nodes), '"heads"')
        if not heads:
            raise MXNetError("it has no outputs")
        order = _dependency_order(nodes)
        self.dialect.upgrade(nodes)

        layers: dict[int, Layer] = {}
        for index in order:
            inputs = _ports(nodes[index].inputs, layers)
            layers[index] = nodes[index].as_layer(inputs, f"{self.source}, node {index}")
        return _ports(heads, layers)

    def _node(self, record: object, index: int, node_count: int, depth: int) -> Node:
        fields = _expect(record, dict, f"node {index}")
        name = _expect(fields.get("name"), str, f"the name of node {index}")
        label = f"node {index} ({name[:80]!r})"
        op = _expect(fields.get("op"), str, f"the operator of {label}")
        inputs = _references(fields.get("inputs", []), node_count, f"the inputs of {label}")
        if op == "null" and inputs:
            raise MXNetError(f"{label} is a variable, but has inputs")
        attrs = {
            key: _attribute_text(value, f"the attribute {key[:80]!r} of {label}")
            for field in ("attr", "attrs", "param")
            for key, value in _expect(fields.get(field) or {}, dict, f"{field} of {label}").items()
        }
        bodies = _expect(fields.get("subgraphs") or [], list, f"the subgraphs of {label}")
        subgraphs = tuple(self.graph(body, depth + 1) for body in bodies)
        return Node(None if op == "null" else op, name, inputs, attrs, subgraphs, "param" in fields)


def _expect(value: object, kind: type[Kind], what: str) -> Kind:
    if not isinstance(value, kind):
        raise MXNetError(f"expected {_JSON_NAMES[kind]} for {what}")
    return value


def _attribute_text(value: object, what: str) -> str:
    """MXNet writes strings only, but people who edit a file write `3` and `[3, 3]`."""
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise MXNetError(f"expected a string for {what}")
    return to_text(value)


def _references(entries: object, node_count: int, what: str) -> list[tuple[int, int]]:
    references = []
    for entry in _expect(entries, list, what):
        match entry:
            case [int(node), int(output), *_] if 0 <= output < MAX_OUTPUTS:
                if not 0 <= node < node_count:
                    raise MXNetError(f"{what} refer to node {node}, but there are {node_count}")
                references.append((int(node), int(output)))
            case _:
                raise MXNetError(f"expected [node, output] in {what}, not {reprlib.repr(entry)}")
    return references


def _ports(references: Sequence[tuple[int, int]], layers: dict[int, Layer]) -> tuple[Port, ...]:
    ports = tuple(Port(layers[node], output) for node, output in references)
    for layer, output in ports:
        if output and (layer.is_variable or 0 < len(declared_outputs(layer)) <= output):
            raise MXNetError(f"output {output} of {layer.name[:80]!r} is used, but does not exist")
    return ports


def _dependency_order(nodes: Sequence[Node]) -> list[int]:
    """MXNet lists a node after its inputs. A file that was edited may not, or may have a cycle."""
    order = topological_order(range(len(nodes)), lambda at: (node for node, _ in nodes[at].inputs))
    position = {index: at for at, index in enumerate(order)}
    edges = [(source, sink) for sink, node in enumerate(nodes) for source, _ in node.inputs]
    for source, sink in edges:
        if position[source] >= position[sink]:
            names = [repr(nodes[index].name[:80]) for index in cycle_through(edges, source, sink)]
            shown = names if len(names) <= 10 else [*names[:9], "..."]
            raise MXNetError(f"it has a cycle: {' -> '.join([*shown, names[0]])}")
    return order
