"""Restates matrix products and convolutions as one kind of node, over views.

A convolution is a product whose left operand is the windows of its data. Nothing is copied to
form them, because a contraction's rows and depth may each span several axes.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from symbind.compiler.computation import Computation
from symbind.graph import Shape, TensorType
from symbind.graph.types import FLOAT16, FLOAT32, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor, Window

# Up to this many, the taps of a depthwise convolution are an elementwise sum over whole channels.
_MOST_DEPTHWISE_TAPS = 128


def _contract_reference(left: Array, right: Array, batch_rank: int) -> Array:
    batch, depth = right.shape[:batch_rank], right.shape[batch_rank:-1]
    rows = left.shape[batch_rank : left.ndim - len(depth)]
    product = np.matmul(
        left.reshape(*batch, math.prod(rows), math.prod(depth)),
        right.reshape(*batch, math.prod(depth), right.shape[-1]),
    )
    return np.reshape(product, (*batch, *rows, right.shape[-1]))


CONTRACT = Primitive("contract", _contract_reference)


def narrow_source(x: Tensor) -> Tensor | None:
    """The float16 tensor that a float32 one was cast from."""
    if x.node.primitive is P.CAST and (x.node.inputs[0].dtype, x.dtype) == (FLOAT16, FLOAT32):
        return x.node.inputs[0]
    return None


def contract(left: Tensor, right: Tensor, batch_rank: int) -> Tensor:
    """(*batch, *rows, *depth) times (*batch, *depth, columns) is (*batch, *rows, columns).

    `right` is left as float16 if that is what it was widened from.
    """
    right = narrow_source(right) or right
    depth_rank = right.ndim - batch_rank - 1
    result = TensorType((*left.shape[: left.ndim - depth_rank], right.shape[-1]), left.dtype)
    return CONTRACT((left, right), result, batch_rank=batch_rank)


def form_contractions(computation: Computation) -> Computation:
    """Replace matmul, convolution and the gradient of its filters."""
    return computation.rewrite(_transpose_product, [P.TRANSPOSE]).rewrite(_form, _RESTATEMENTS)


def _transpose_product(node: Node) -> Tensor | None:
    """(a @ b).T is b.T @ a.T, which is computed in the order in which it is wanted."""
    if (product := node.inputs[0].node).primitive is not P.MATMUL:
        return None
    rank = len(axes := node.attrs["axes"])
    a, b = product.inputs
    is_gradient_of_weights = a.node.primitive is P.TRANSPOSE
    swaps_last_two = axes == (*range(rank - 2), rank - 1, rank - 2)
    return b.mT @ a.mT if swaps_last_two and is_gradient_of_weights else None


def _form(node: Node) -> Tensor:
    if any(x.size == 0 for x in node.inputs):
        return P.full_like(node.outputs[0], 0)
    return _RESTATEMENTS[node.primitive](*node.inputs, **node.attrs)


def group_first(x: Tensor, groups: int) -> Tensor:
    """The last axis split by group, with the group as the first axis."""
    return P.move_axis(x.reshape(*x.shape[:-1], groups, -1), -2, 0)


def group_last(x: Tensor) -> Tensor:
    return P.move_axis(x, 0, -2).reshape(*x.shape[1:-1], -1)


def is_depthwise(inputs: int, outputs: int, window: Window, groups: int) -> bool:
    return 1 < groups == inputs == outputs and window.taps <= _MOST_DEPTHWISE_TAPS


def _taps(x: Tensor, window: Window) -> Iterator[tuple[Shape, Tensor]]:
    seen = P.windows(x, window)
    return ((tap, seen[..., *tap, :]) for tap in itertools.product(*map(range, window.kernel)))


def convolution(x: Tensor, filters: Tensor, window: Window, groups: int) -> Tensor:
    if is_depthwise(x.shape[-1], filters.shape[-1], window, groups):
        return functools.reduce(P.add, (seen * filters[tap] for tap, seen in _taps(x, window)))
    seen = P.windows(x, window)
    if groups == 1:
        return contract(seen, filters, 0)
    return group_last(contract(group_first(seen, groups), group_first(filters, groups), 1))


def _filter_gradient(x: Tensor, grad: Tensor, window: Window, groups: int) -> Tensor:
    pixel_axes = range(1 + window.rank)
    if is_depthwise(x.shape[-1], grad.shape[-1], window, groups):
        sums = [P.reduce_sum(seen * grad, pixel_axes) for _, seen in _taps(x, window)]
        return P.stack(sums).reshape(*window.kernel, 1, -1)
    seen = group_first(P.windows(x, window), groups)
    by_tap = seen.transpose(0, *range(2 + window.rank, seen.ndim), *(1 + a for a in pixel_axes))
    return group_last(contract(by_tap, group_first(grad, groups), 1))


_RESTATEMENTS: dict[Primitive, Callable[..., Tensor]] = {
    P.MATMUL: lambda a, b: contract(a, b, a.ndim - 2),
    P.CONVOLUTION: convolution,
    P.FILTER_GRADIENT: _filter_gradient,
}
