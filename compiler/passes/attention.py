"""Restates attention as one node, and its gradient as another. Their memory is linear."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes.attention_pieces import (
    Adjustment,
    Pieces,
    find_attention,
    is_transposing,
)
from symbind.graph import Shape, TensorType
from symbind.graph.extents import ceil_div, indicator, same, typical
from symbind.graph.types import FLOAT32, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor

Operand = TypeVar("Operand")
Chains = tuple[tuple[str, ...], ...]  # the names of adjustments, for each place that has some

_MOST_HEAD_SIZE = 512
# The gradient computes the softmax again, unless keeping it takes at most so many times the room
# of the queries. That spares one product in five.
_MOST_KEPT = 4
# Few matrices are cut into shares of their queries, each of which sums its own gradients.
_LEAST_ITEMS, _LEAST_SHARE = 16, 128

# Each adjustment's number of operands, and its reference.
_ADJUSTMENTS: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (1, getattr(np, name)) for name in ("add", "subtract", "multiply", "divide")},
    "maximum": (1, np.maximum),
    "tanh": (0, np.tanh),
    "keep": (2, lambda x, is_kept, other: np.where(is_kept, x, other)),
    "replace": (2, lambda x, is_replaced, other: np.where(is_replaced, other, x)),
    "drop_nan": (0, lambda x: np.where(np.isnan(x), 0, x)),
}


def with_operands(
    chains: Chains, operands: Iterable[Operand]
) -> list[list[tuple[str, list[Operand]]]]:
    """Each adjustment of each chain, with those of `operands` that are its own."""
    rest = iter(operands)
    return [
        [(name, list(itertools.islice(rest, _ADJUSTMENTS[name][0]))) for name in chain]
        for chain in chains
    ]


def _adjusted(x: Array, chain: Iterable[tuple[str, list[Array]]]) -> Array:
    for name, operands in chain:
        x = _ADJUSTMENTS[name][1](x, *(each.reshape(x.shape) for each in operands))
    return x


def _matrices(keys: Array, *arrays: Array) -> Iterator[Array]:
    return (x.reshape(math.prod(keys.shape[:-2]), -1, x.shape[-1]) for x in arrays)


def _softmax(scores: Array) -> Array:
    return np.asarray(P.SOFTMAX.reference(scores, axis=2))


def _reference(*arrays: Array, chains: Chains, kept: Shape | None) -> list[Array]:
    queries, keys, values, scale, *operands = arrays
    q, k, v = _matrices(keys, queries, keys, values)
    of_scores, of_weights = with_operands(chains, operands)
    y = _softmax(_adjusted(q * scale @ k.swapaxes(1, 2), of_scores))
    result = np.reshape(_adjusted(y, of_weights) @ v, (*queries.shape[:-1], -1))
    if kept is None:
        return [result]
    return [
        result,
        np.pad(y.swapaxes(1, 2), [(0, 0), (0, 0), (0, kept[2] - y.shape[1])])[:, : kept[1]],
    ]


def _gradient_reference(*arrays: Array, chains: Chains, shares: int, lanes: int) -> list[Array]:
    queries, keys, values, scale, arriving, _, *operands = arrays
    q, k, v, grad = _matrices(keys, queries, keys, values, arriving)
    of_scores, of_weights, to_softmax, to_product = with_operands(chains, operands)
    y = _softmax(_adjusted(q * scale @ k.swapaxes(1, 2), of_scores))
    of_y = _adjusted(grad @ v.swapaxes(1, 2), to_softmax)
    of_product = _adjusted(y * (of_y - (of_y * y).sum(2, keepdims=True)), to_product)

    def in_first_share(x: Array, like: Array) -> Array:
        widths = [(0, shares - 1), *[(0, 0)] * (like.ndim - 1), (0, -like.shape[-1] % lanes)]
        return np.pad(x.reshape(1, *like.shape), widths)

    return [
        (of_product @ k).reshape(queries.shape),
        in_first_share(of_product.swapaxes(1, 2) @ q, keys),
        in_first_share(_adjusted(y, of_weights).swapaxes(1, 2) @ grad, values),
    ]


# `softmax(queries * scale @ keys.mT) @ values`, with a chain of adjustments on either side of the
# softmax. The queries, the result and the adjustments' operands are rows, whatever their leading
# axes. Each matrix of keys and values serves an equal run of those rows. A second result,
# if one is `kept`, has the softmax as (matrices, keys or none, queries in whole vectors).
ATTENTION = Primitive("attention", _reference, multiple=True)
# From the result's gradient and what was kept, those of the queries, keys and values. The last two
# come in shares, with rows of whole vectors. Two more chains lead back through the first two.
ATTENTION_GRADIENT = Primitive("attention_gradient", _gradient_reference, multiple=True)


def attention(*inputs: Tensor, chains: Chains, kept: Shape | None) -> Sequence[Tensor]:
    queries, _, values, *_ = inputs
    shapes = filter(None, ((*queries.shape[:-1], values.shape[-1]), kept))
    types = [TensorType(shape, FLOAT32) for shape in shapes]
    return Node(ATTENTION, inputs, types, {"chains": chains, "kept": kept}).outputs


def attention_gradient(
    *inputs: Tensor, chains: Chains, shares: int, lanes: int
) -> Sequence[Tensor]:
    queries, keys, values, *_ = inputs
    summed = [
        TensorType((shares, *x.shape[:-1], lanes * ceil_div(x.shape[-1], lanes)), FLOAT32)
        for x in (keys, values)
    ]
    attrs = {"chains": chains, "shares": shares, "lanes": lanes}
    return Node(ATTENTION_GRADIENT, inputs, [queries.type, *summed], attrs).outputs


def attention_pass(lanes: int) -> Callable[[Computation], Computation]:
    def form_attention(computation: Computation) -> Computation:
        """Take blocks of queries through both products of attention, and of its gradient."""
        if all(node.primitive is not P.SOFTMAX for node in computation.nodes()):
            return computation
        substitutes: dict[Tensor, Tensor] = {}
        for pieces in filter(_has_kernel, find_attention(computation)):
            with P.in_layer(pieces.result.node.layer):
                substitutes.update(_restated(pieces, lanes))
        return computation.substituted(substitutes) if substitutes else computation

    return form_attention


def _has_kernel(pieces: Pieces) -> bool:
    (queries, keys), (_, values) = pieces.product.node.inputs, pieces.result.node.inputs
    return (
        queries.dtype == FLOAT32
        and not (pieces.gradient and same(queries.shape[-2], 1))  # It would fill one lane.
        and same(math.prod(keys.shape[:-2]), math.prod(values.shape[:-2]))
        and all(x.size > 0 and x.shape[-1] <= _MOST_HEAD_SIZE for x in (queries, values))
    )


def _restated(pieces: Pieces, lanes: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Each of the results, with what takes its place."""
    left, right = pieces.product.node.inputs
    (queries, query_factors), (keys, key_factors) = _unscaled(left), _unscaled(right.mT)
    values = _stacked(pieces.result.node.inputs[1])
    factors = list(itertools.takewhile(_is_scaling, pieces.of_scores))
    scale = _scaled(P.constant(1, FLOAT32), [*query_factors, *key_factors, *factors])
    inputs, chains = [queries, keys, values, scale], [pieces.of_scores[len(factors) :]]
    chains.append(pieces.of_weights)
    matrices, (rows, size), count = math.prod(left.shape[:-2]), left.shape[-2:], right.shape[-1]
    is_kept = indicator(count, operator.le, _MOST_KEPT * size)
    shape = pieces.gradient and (matrices, is_kept * count, lanes * ceil_div(rows, lanes))
    y, *kept = attention(*inputs, *_operands(chains), chains=_names(chains), kept=shape)
    yield pieces.result, y.reshape(*pieces.result.shape)
    if (gradient := pieces.gradient) is None:
        return

    chains += (list(map(_without_division, x)) for x in (gradient.to_softmax, gradient.to_product))
    inputs += _rows(gradient.arriving), *kept, *_operands(chains)
    wanted = ceil_div(_LEAST_ITEMS, max(typical(matrices), 1))
    shares = max(min(wanted, typical(rows) // _LEAST_SHARE), 1)
    of_queries, *summed = attention_gradient(
        *inputs, chains=_names(chains), shares=shares, lanes=lanes
    )
    of_keys, of_values = (
        P.reduce_sum(x[..., : like.shape[-1]], 0)
        for x, like in zip(summed, (keys, values), strict=True)
    )
    for old, new in (
        (gradient.of_queries, _scaled(of_queries, key_factors)),
        (gradient.of_keys, _scaled(of_keys, query_factors).reshape(*right.mT.shape).mT),
        (gradient.of_values, of_values),
    ):
        if old is not None:
            yield old, new.reshape(*old.shape)


def _names(chains: Iterable[Iterable[Adjustment]]) -> Chains:
    return tuple(tuple(each.name for each in chain) for chain in chains)


def _operands(chains: Iterable[Iterable[Adjustment]]) -> list[Tensor]:
    return [_rows(x) for chain in chains for each in chain for x in each.operands]


def _before_reshapes(x: Tensor, kept_axes: int) -> Tensor:
    """The kernel needs no reshape of leading axes, which may cost a copy."""
    while x.node.primitive is P.RESHAPE:
        if not same((source := x.node.inputs[0]).shape[-kept_axes:], x.shape[-kept_axes:]):
            break
        x = source
    return x


def _rows(x: Tensor) -> Tensor:
    return _before_reshapes(x, 1)


def _stacked(x: Tensor) -> Tensor:
    return _before_reshapes(x, 2)


class _Unscaled(NamedTuple):
    matrices: Tensor
    factors: list[Adjustment]


def _unscaled(x: Tensor) -> _Unscaled:
    """Exports scale queries and keys. In the kernel, that takes no pass over a cache of keys."""
    factors, is_transposed = [], False
    while True:
        x = _stacked(x)
        if is_transposing(x.node):
            is_transposed = not is_transposed
        elif _is_scaling(factor := Adjustment(x.node.primitive.name, x.node.inputs[1:])):
            factors.append(factor)
        else:
            return _Unscaled(x.mT if is_transposed else x, factors)
        x = x.node.inputs[0]


def _unrepeated(x: Tensor) -> Tensor:
    while x.node.primitive in (P.BROADCAST, P.RESHAPE):
        x = x.node.inputs[0]
    return x


def _is_scaling(adjustment: Adjustment) -> bool:
    name, operands = adjustment
    return name in ("multiply", "divide") and same(_unrepeated(operands[0]).size, 1)


def _without_division(adjustment: Adjustment) -> Adjustment:
    if adjustment.name == "divide" and _is_scaling(adjustment):
        (divisor,) = adjustment.operands
        return Adjustment(
            "multiply", [P.broadcast_to(1 / _unrepeated(divisor).reshape(), divisor.shape)]
        )
    return adjustment


def _scaled(x: Tensor, factors: Iterable[Adjustment]) -> Tensor:
    for name, (operand,) in factors:
        number = _unrepeated(operand).reshape()
        x = x * number if name == "multiply" else x / number
    return x
