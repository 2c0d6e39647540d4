"""The values of small integer tensors that follow from shapes, as numbers that may be symbolic."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symbind.graph import Shape, extents
from symbind.graph.types import Array
from symbind.ops.primitives import views
from symbind.ops.primitives.evaluation import constant_values, evaluate_node, varies
from symbind.ops.primitives.indexing import GATHER
from symbind.ops.primitives.reductions import REDUCE
from symbind.ops.primitives.sources import TABLE, listed
from symbind.ops.primitives.tensor import Node, Tensor, nodes_of

_MOST_ELEMENTS = 1024
_MOVES = (views.RESHAPE, views.TRANSPOSE, views.BROADCAST, views.SLICE, views.SPLIT, views.ASSEMBLE)

# An array of Python objects if some are symbolic. None is beyond the algebra of extents.
_Value = Array | None


def _divide(a: int, b: int) -> int:
    return (abs(a) // abs(b)) * (1 if (a >= 0) == (b > 0) else -1) if b else 0


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": abs,
    "divide": _divide,
    "fmod": lambda a, b: a - _divide(a, b) * b if b else 0,
    "maximum": extents.maximum,
    "minimum": extents.minimum,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": lambda condition, a, b: a if condition else b,
    "cast": lambda a: a,
}


def known_integers(x: Tensor) -> tuple[int, ...]:
    """The elements of a tensor that depends on no placeholder. They are pinned only if need be."""
    nodes = nodes_of([x])
    shapes = tuple(y.shape for node in nodes for y in node.outputs)
    if x.dtype.kind == "f" or extents.is_symbolic(shapes) or not any(map(varies, nodes)):
        return tuple(map(int, constant_values([x])[0].flat))
    values: dict[Tensor, _Value] = {}
    for node in nodes:
        values.update(zip(node.outputs, _evaluated(node, values), strict=True))
    found = values[x]
    return tuple(map(extents.as_extent, (constant_values([x])[0] if found is None else found).flat))


def _evaluated(node: Node, values: Mapping[Tensor, _Value]) -> Sequence[_Value]:
    inputs, y = [values[x] for x in node.inputs], node.outputs[0]
    if node.primitive is TABLE and node.attrs["function"] is listed and y.dtype.kind in "iu":
        return [_array(node.attrs["arguments"], y)]
    if node.primitive is TABLE:
        return [None]
    if varies(node):
        return constant_values(node.outputs)
    arrays = [array for array in inputs if array is not None]
    if len(arrays) == len(inputs) and not any(array.dtype.hasobject for array in arrays):
        return evaluate_node(node, arrays)
    if y.dtype.kind == "f" or y.size > _MOST_ELEMENTS:
        return [None] * len(node.outputs)
    if len(arrays) == len(inputs) and (found := _by_algebra(node, arrays)) is not None:
        return [_array(items, y) for items, y in zip(found, node.outputs, strict=True)]
    return [_by_deferring(y) for y in node.outputs]


def _by_algebra(node: Node, arrays: Sequence[Array]) -> list[Sequence[int]] | None:
    primitive, attrs = node.primitive, node.attrs
    if primitive.elementwise and primitive.name in _FUNCTIONS:
        return [list(map(_FUNCTIONS[primitive.name], *(x.ravel().tolist() for x in arrays)))]
    if primitive is REDUCE and node.outputs[0].size == 1:
        return [[functools.reduce(_FUNCTIONS[attrs["combine"]], arrays[0].ravel().tolist())]]
    if primitive is GATHER and not arrays[1].dtype.hasobject:
        moved, others = arrays[:1], arrays[1:]
    elif primitive in _MOVES:
        moved, others = arrays, []
    else:
        return None
    # Only places are moved, as NumPy would pin the numbers themselves.
    items, places = [attrs.get("fill", 0)], []
    for array in moved:
        places.append(np.arange(array.size).reshape(array.shape) + len(items))
        items += array.ravel().tolist()
    attrs = {key: 0 if key == "fill" else value for key, value in attrs.items()}
    result = primitive.reference(*places, *others, **attrs)
    parts = result if primitive.multiple else [result]
    return [[items[at] for at in np.ravel(part)] for part in parts]


def _by_deferring(y: Tensor) -> Array:
    """For integers that come by way of floats, say. NumPy computes them anew for each shape."""
    nodes = nodes_of([y])
    tables = [node for node in nodes if node.primitive is TABLE]

    def shape_arithmetic(*arguments: Shape) -> tuple[int, ...]:
        given = dict(zip(tables, arguments, strict=True))
        found: dict[Node, list[Array]] = {}
        for node in nodes:
            attrs = {**node.attrs, "arguments": given[node]} if node in given else node.attrs
            fixed = Node(node.primitive, node.inputs, (y.type for y in node.outputs), attrs)
            found[node] = evaluate_node(fixed, [found[x.node][x.index] for x in node.inputs])
        return tuple(map(int, found[y.node][y.index].flat))

    arguments = (node.attrs["arguments"] for node in tables)
    return _array(extents.deferred(shape_arithmetic, least=None)(*arguments), y)


def _array(items: Sequence[int], like: Tensor) -> Array:
    """As a cast does, it wraps what does not fit the tensor's type."""
    if like.dtype.kind == "b":
        items = [bool(item) for item in items]
    elif like.dtype.itemsize < 8:
        limits = np.iinfo(like.dtype)
        fits = all(limits.min <= item <= limits.max for item in items)
        items = items if fits else list(map(int, items))
    if not extents.is_symbolic(tuple(items)):
        return np.array(items).astype(like.dtype).reshape(like.shape)
    return np.fromiter(items, object, math.prod(like.shape)).reshape(like.shape)
