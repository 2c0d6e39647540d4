"""Sorts nodes. ONNX demands an order, but tools that edit models often fail to keep it."""

from collections.abc import Iterator, Sequence

from onnx import NodeProto

from symbind.graph.traversal import topological_order


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Each node after those that it reads. An order that is valid is kept."""
    listed = list(nodes)
    makers = {name: at for at, node in reversed(list(enumerate(listed))) for name in node.output}

    def sources(at: int) -> Iterator[int]:
        return (makers[name] for name in _names_read(listed[at]) if name and name in makers)

    return [listed[at] for at in topological_order(range(len(listed)), sources)]


def _names_read(node: NodeProto) -> Iterator[str]:
    """Also those that its bodies take from the graph around them."""
    yield from node.input
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {x.name for group in (body.input, body.initializer) for x in group}
        own.update(name for inner in body.node for name in inner.output)
        read = [name for inner in body.node for name in _names_read(inner)]
        yield from (name for name in (*read, *(y.name for y in body.output)) if name not in own)
