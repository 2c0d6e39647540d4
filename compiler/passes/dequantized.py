"""Finds products of dequantised bytes, as in ONNX's QDQ files, and multiplies the bytes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes.integers import BYTES
from symbind.compiler.passes.simplify import uniform_value
from symbind.graph.extents import is_symbolic, same
from symbind.graph.types import FLOAT32
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Tensor, Window

_MOST_DEPTH = np.iinfo(np.int32).max // 255**2  # A longer sum might not fit.
_MOST_VIEWS = 8
_WIDEST_SCALE = 2.0**100
_BEFORE_REQUANTIZING = {P.TRANSPOSE, P.RESHAPE, P.add.primitive, P.relu.primitive}


class _Dequantized(NamedTuple):
    """`(numbers - zero) * scale`. All three have one rank."""

    numbers: Tensor
    zero: Tensor
    scale: Tensor

    def is_even_along(self, axes: Sequence[int]) -> bool:
        return all(same(x.shape[axis], 1) for x in (self.zero, self.scale) for axis in axes)


def multiply_before_dequantizing(computation: Computation) -> Computation:
    """Scale an exact sum of integers, where a sum of scaled integers is asked for."""
    products: set[Tensor] = set()

    def restate(node: Node) -> Tensor | None:
        if node.primitive is P.rint.primitive:
            return _requantized(node.inputs[0].node, products)
        if product := _restate(node):
            products.add(product)
        return product

    return computation.rewrite(restate, [P.MATMUL, P.CONVOLUTION, P.rint.primitive])


def _requantized(steps: Node, products: set[Tensor]) -> Tensor | None:
    """By a reciprocal, which rounds no worse. A division would take as long as a short sum."""
    if steps.primitive is not P.divide.primitive:
        return None
    x, scale = steps.inputs
    if not 1 / _WIDEST_SCALE < (value := uniform_value(scale) or 0) < _WIDEST_SCALE:
        return None
    source = x
    for _ in range(_MOST_VIEWS):
        if source.node.primitive in _BEFORE_REQUANTIZING:
            source = source.node.inputs[0]
    return P.rint(x * (1 / value)) if source in products else None


def _restate(node: Node) -> Tensor | None:
    left, right = map(_dequantized, node.inputs)
    if left is None or right is None:
        return None
    if node.primitive is P.MATMUL:
        return _matmul(left, right)
    return _convolution(left, right, **node.attrs)


def _fits(depth: int) -> bool:
    return not is_symbolic(depth) and depth <= _MOST_DEPTH


def _matmul(a: _Dequantized, b: _Dequantized) -> Tensor | None:
    if not (a.is_even_along([-1]) and b.is_even_along([-2]) and _fits(a.numbers.shape[-1])):
        return None
    total = P.integer_matmul(a.numbers, b.numbers, a.zero, b.zero)
    return total.astype(FLOAT32) * (a.scale * b.scale)


def _convolution(
    x: _Dequantized, filters: _Dequantized, window: Window, groups: int
) -> Tensor | None:
    depth = filters.numbers.shape[:-1]
    if not (
        x.is_even_along(range(x.numbers.ndim))
        and filters.is_even_along(range(len(depth)))
        and _fits(math.prod(depth))
    ):
        return None
    total = P.integer_convolution(x.numbers, filters.numbers, x.zero, filters.zero, window, groups)
    return total.astype(FLOAT32) * (x.scale * filters.scale)


def _dequantized(x: Tensor, views: int = 0) -> _Dequantized | None:
    """What `x` is made of, if it is dequantised bytes or a view of those."""
    node = x.node
    if node.primitive is P.multiply.primitive and x.dtype == FLOAT32:
        return _scaled(*node.inputs)
    if node.primitive not in (P.TRANSPOSE, P.RESHAPE) or views == _MOST_VIEWS:
        return None
    if (source := _dequantized(node.inputs[0], views + 1)) is None:
        return None
    if node.primitive is P.TRANSPOSE:
        return _Dequantized(*(P.transpose(part, node.attrs["axes"]) for part in source))
    if not source.is_even_along(range(source.numbers.ndim)):
        return None
    zero, scale = (P.reshape(part, (1,) * x.ndim) for part in (source.zero, source.scale))
    return _Dequantized(P.reshape(source.numbers, x.shape), zero, scale)


def _scaled(steps: Tensor, scale: Tensor) -> _Dequantized | None:
    is_centred = steps.node.primitive is P.subtract.primitive
    numbers = _bytes_of(steps.node.inputs[0] if is_centred else steps)
    if numbers is None:
        return None
    zero: Tensor | None = P.full((1,) * steps.ndim, 0, numbers.dtype)
    if is_centred:
        zero = _bytes_of(_distinct(steps.node.inputs[1]))
    return None if zero is None else _Dequantized(numbers, zero, _distinct(scale))


def _distinct(x: Tensor) -> Tensor:
    return x.node.inputs[0] if x.node.primitive is P.BROADCAST else x


def _bytes_of(x: Tensor) -> Tensor | None:
    """The bytes that `x` was cast from, in its shape."""
    source = x
    while source.node.primitive is P.RESHAPE:
        source = source.node.inputs[0]
    is_cast = source.node.primitive is P.CAST and source.node.inputs[0].dtype in BYTES
    return P.reshape(source.node.inputs[0], x.shape) if is_cast else None
