"""Lays weights of four bits out in panels, which a kernel widens as it multiplies."""

from collections.abc import Collection, Hashable

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes.integers import adjacent, as_words
from symbind.compiler.passes.simplify import uniform_value
from symbind.graph import TensorType
from symbind.graph.extents import ceil_div, is_symbolic
from symbind.graph.types import FLOAT32, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor

_BLOCK_SIZES = (16, 32, 64, 128, 256)


def _reference(a: Array, *panels: Array) -> Array:
    whole = panels[0], *np.broadcast_arrays(*panels[1:])
    words, scales, zeros = (np.moveaxis(x, -1, 1).reshape(-1, *x.shape[1:-1]) for x in whole)
    codes = words.astype("<i4", order="C").view(np.uint8)
    product: Array = P.NIBBLE_MATMUL.reference(a, codes, scales, zeros)
    return product


# NIBBLE_MATMUL over whole blocks, with the weights' columns as (panel, ..., column in the panel).
# Four bytes of codes are joined in each word. One panel of zeros may stand for all.
NIBBLE_PRODUCT = Primitive("nibble_product", _reference)


def nibble_product(a: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    result = TensorType((a.shape[0], codes.shape[0] * codes.shape[-1]), FLOAT32)
    return NIBBLE_PRODUCT((a, codes, scales, zeros), result)


def join_nibble_products(computation: Computation, steady: Collection[Node]) -> Computation:
    """Make one product of those that have one left operand, such as queries, keys and values.

    For a row or two each takes microseconds, so sharing it out among threads costs much of that.
    """
    siblings: dict[Hashable, list[Node]] = {}
    for node in computation.nodes():
        if node.primitive is P.NIBBLE_MATMUL and all(x.node in steady for x in node.inputs[1:]):
            a, codes, _, zeros = node.inputs
            source = a.node.inputs[0] if a.node.primitive is P.RESHAPE else a
            key = source, a.shape, codes.shape[1:], uniform_value(zeros)
            siblings.setdefault(key, []).append(node)
    substitutes: dict[Tensor, Tensor] = {}
    for nodes in (nodes for nodes in siblings.values() if len(nodes) > 1):
        with P.in_layer(nodes[0].layer):
            (a, *_), *weights = zip(*(node.inputs for node in nodes), strict=True)
            codes, scales, zeros = (P.concatenate(each, 0) for each in weights)
            if (zero := uniform_value(weights[-1][0])) is not None:
                zeros = P.full_like(zeros, zero)
            joined, start = P.nibble_matmul(a, codes, scales, zeros), 0
            for (y,) in (node.outputs for node in nodes):
                substitutes[y], start = joined[:, start : start + y.shape[1]], start + y.shape[1]
    return computation.substituted(substitutes) if substitutes else computation


def form_nibble_products(computation: Computation, panel_width: int) -> Computation:
    """Keep weights of four bits as they are, where the product is in float32."""

    def restate(node: Node) -> Tensor | None:
        a, *weights = node.inputs
        columns, blocks, nbytes = shape = weights[0].shape
        if a.dtype != FLOAT32 or is_symbolic(shape) or 2 * nbytes not in _BLOCK_SIZES:
            return None
        if a.size == 0 or columns == 0:
            return None
        left = P.pad(a, [(0, 0), (0, 2 * nbytes * blocks - a.shape[1])])
        codes, scales, zeros = map(in_panels, weights)
        if (zero := uniform_value(weights[-1])) is not None:
            zeros = P.constant(np.full((1, blocks, panel_width), zero, zeros.dtype))
        return nibble_product(left, *map(adjacent, (as_words(codes), scales, zeros)))[:, :columns]

    def in_panels(x: Tensor) -> Tensor:
        panels = ceil_div(x.shape[0], panel_width)
        whole = P.pad(x, [(0, panels * panel_width - x.shape[0]), *[(0, 0)] * (x.ndim - 1)])
        return P.move_axis(whole.reshape(panels, panel_width, *x.shape[1:]), 1, -1)

    return computation.rewrite(restate, [P.NIBBLE_MATMUL])
