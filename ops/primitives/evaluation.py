"""Runs nodes through their NumPy references."""

from collections.abc import Sequence

import numpy as np

from symbind.base import MXNetError
from symbind.graph.extents import Span, is_symbolic
from symbind.graph.types import Array
from symbind.ops.primitives.tensor import Node, Tensor, nodes_of


def evaluate_node(node: Node, arrays: Sequence[Array]) -> list[Array]:
    """The values of a node's outputs. They may share memory with `arrays`."""
    with np.errstate(all="ignore"):
        result = node.primitive.reference(*arrays, **node.attrs)
        results = result if node.primitive.multiple else (result,)
        values = [np.asarray(r, y.dtype) for r, y in zip(results, node.outputs, strict=True)]
    for value, output in zip(values, node.outputs, strict=True):
        assert value.shape == output.shape, f"{output} has a value of shape {value.shape}"
    return values


def evaluate_in_layer(node: Node, arrays: Sequence[Array]) -> list[Array]:
    """`evaluate_node`, where a failure names the node's layer."""
    try:
        return evaluate_node(node, arrays)
    except (MXNetError, MemoryError) as error:
        raise MXNetError(f"{node.layer}: {error}") from error


def constant_values(tensors: Sequence[Tensor]) -> list[Array]:
    """The values of tensors that depend on no placeholder."""
    values: dict[Node, list[Array]] = {}
    for node in nodes_of(tensors):
        values[node] = evaluate_node(node, [values[x.node][x.index] for x in node.inputs])
    return [values[tensor.node][tensor.index] for tensor in tensors]


def constant_value(tensor: Tensor) -> Array | None:
    """The value of `tensor`, if it is known before the program runs, and alike at every shape."""
    is_fixed = tensor.node.is_constant and not any(map(varies, nodes_of([tensor])))
    return constant_values([tensor])[0] if is_fixed else None


def varies(node: Node) -> bool:
    """Whether a node's shapes or attributes are symbolic."""
    sizes = tuple([x.size for x in (*node.inputs, *node.outputs)])
    return _is_symbolic((sizes, *node.attrs.values()))


def _is_symbolic(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, Span) or is_symbolic(value)
