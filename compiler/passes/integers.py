"""Restates products of 8-bit integers as contractions of 32-bit words.

A word holds two or four numbers that are neighbours in the depth, and one instruction adds their
products to a sum. To blocks, panels and epilogues, a word is an element like any other.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes import contractions
from symbind.compiler.passes.contractions import group_first, group_last
from symbind.compiler.passes.integer_tiles import at_points, integer_tiling, word_tiles
from symbind.graph import DType, TensorType
from symbind.graph.extents import ceil_div, same
from symbind.graph.types import INT8, INT16, INT32, UINT8, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor, Window

BYTES = (INT8, UINT8)


def _word_reference(left: Array, right: Array, batch_rank: int) -> Array:
    bits = 8 * left.itemsize
    numbers = np.stack([right << shift >> 32 - bits for shift in range(32 - bits, -1, -bits)], -2)
    whole = numbers.reshape(*right.shape[:-2], left.shape[-1], right.shape[-1])
    total: Array = contractions.CONTRACT.reference(left, whole, batch_rank)
    return total


# CONTRACT, where the last axis of `left` has the numbers that `right` holds, signed, in words.
WORD_CONTRACT = Primitive("word_contract", _word_reference)
# Its operand, in memory in which the last axis is contiguous.
ADJACENT = Primitive("adjacent", lambda x: x)


def word_contract(left: Tensor, right: Tensor, batch_rank: int) -> Tensor:
    rows = left.shape[: left.ndim - (right.ndim - batch_rank - 1)]
    result = TensorType((*rows, right.shape[-1]), INT32)
    return WORD_CONTRACT((left, right), result, batch_rank=batch_rank)


def adjacent(x: Tensor) -> Tensor:
    return ADJACENT((x,), x.type)


class _Operand(NamedTuple):
    """Stands for `numbers - zero`. Both have one type and one rank."""

    numbers: Tensor
    zero: Tensor

    def centred(self, dtype: DType) -> Tensor:
        return self.numbers.astype(dtype) - self.zero.astype(dtype)

    def held_as(self, dtype: DType) -> "_Operand":
        """The same differences. In int16 they fit as they are, and the zero point is 0."""
        if dtype == INT16:
            return _Operand(self.centred(INT16), P.full((1,) * self.zero.ndim, 0, INT16))
        if dtype == self.numbers.dtype:
            return self
        return _Operand(*((x.astype(UINT8) ^ 128).astype(dtype) for x in self))


def form_word_contractions(computation: Computation, left_type: DType, lanes: int) -> Computation:
    """For an instruction that multiplies `left_type` by signed numbers of the same size."""

    def restate(node: Node) -> Tensor | None:
        a, b, a_zero, b_zero = node.inputs
        for x, zero in ((a, a_zero), (b, b_zero)):
            if x.dtype not in BYTES or zero.dtype != x.dtype or x.size == 0:
                return None
        left, right = (
            _Operand(x, P.expand_dims(zero, range(x.ndim - zero.ndim)))
            for x, zero in ((a, a_zero), (b, b_zero))
        )
        if node.primitive is P.INTEGER_MATMUL:
            return _matmul(left, right, left_type)
        return _convolution(left, right, left_type, lanes, **node.attrs)

    return computation.rewrite(restate, [P.INTEGER_MATMUL, P.INTEGER_CONVOLUTION])


def _matmul(a: _Operand, b: _Operand, left_type: DType) -> Tensor | None:
    if not same((a.zero.shape[-1], b.zero.shape[-2]), (1, 1)):
        return None
    a, b = a.held_as(left_type), b.held_as(_signed(left_type))
    left, right = _in_whole_words(a.numbers, -1), as_words(b.numbers)
    if right.ndim > 2:
        batch = P.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        left, right = (P.broadcast_to(x, batch + x.shape[-2:]) for x in (adjacent(left), right))
    total = word_contract(left, right, right.ndim - 2)
    if not _is_zero(a.zero):
        total -= a.zero.astype(INT32) * b.centred(INT32).sum([-2], keepdims=True)
    if not _is_zero(b.zero):
        total -= b.zero.astype(INT32) * a.numbers.astype(INT32).sum([-1], keepdims=True)
    return total


def _convolution(
    x: _Operand, filters: _Operand, left_type: DType, lanes: int, window: Window, groups: int
) -> Tensor | None:
    if x.zero.size != 1 or math.prod(filters.zero.shape[:-1]) != 1:
        return None
    channels, outputs = x.numbers.shape[-1], filters.numbers.shape[-1]
    if contractions.is_depthwise(channels, outputs, window, groups):
        return contractions.convolution(x.centred(INT32), filters.centred(INT32), window, groups)

    x, filters = x.held_as(left_type), filters.held_as(_signed(left_type))
    shapes = x.numbers.shape, filters.numbers.shape
    if left_type == INT16 and groups == 1 and (tiling := integer_tiling(*shapes, window, lanes)):
        points = as_words(at_points(filters.numbers, tiling.span))
        return word_tiles(_in_whole_words(x.numbers, -1), points, tiling)
    images, inner = _padded(x, window, groups), window.without_padding()
    seen, words = P.windows(adjacent(images), inner), as_words(filters.numbers)
    if groups == 1:
        total = word_contract(seen, words, 0)
    else:
        total = group_last(word_contract(group_first(seen, groups), group_first(words, groups), 1))
    if not _is_zero(x.zero):
        total -= x.zero.astype(INT32) * filters.centred(INT32).sum(range(words.ndim - 1))
    if not _is_zero(filters.zero):
        pixels = _by_group(images, groups)[..., : channels // groups].astype(INT32).sum([-1])
        sums = P.sum_pool(pixels, inner)[..., None]
        spread = P.broadcast_to(sums, (*sums.shape[:-1], outputs // groups))
        total -= filters.zero.astype(INT32) * spread.reshape(*total.shape)
    return total


def _signed(dtype: DType) -> DType:
    return INT8 if dtype == UINT8 else dtype


def _is_zero(x: Tensor) -> bool:
    return (value := P.constant_value(x)) is not None and not value.any()


def _by_group(x: Tensor, groups: int) -> Tensor:
    return x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)


def _padded(x: _Operand, window: Window, groups: int) -> Tensor:
    """Images in a border of their zero point, with whole words for each group of a pixel."""
    images = x.numbers
    if (images.shape[-1] // groups * images.dtype.itemsize) % 4:
        grown = _in_whole_words(_by_group(images, groups), -1)
        images = grown.reshape(*images.shape[:-1], groups * grown.shape[-1])
    if _is_zero(x.zero) or window is window.without_padding():
        return P.pad(images, window.widths)
    return P.bitwise_xor(P.pad(images ^ x.zero, window.widths), x.zero)


def _in_whole_words(x: Tensor, axis: int) -> Tensor:
    count, extent = 4 // x.dtype.itemsize, x.shape[axis]
    widths: list[tuple[int, int]] = [(0, 0)] * x.ndim
    widths[axis] = 0, ceil_div(extent, count) * count - extent
    return P.pad(x, widths)


def as_words(x: Tensor) -> Tensor:
    """Neighbours along the last axis but one, joined. The first has the lowest bits."""
    x, bits = _in_whole_words(x, -2), 8 * x.dtype.itemsize
    grouped = x.reshape(*x.shape[:-2], x.shape[-2] // (32 // bits), 32 // bits, x.shape[-1])
    numbers = P.unstack(grouped, -2)
    fields = ((n.astype(INT32) & 2**bits - 1) << at * bits for at, n in enumerate(numbers))
    words: Tensor = functools.reduce(P.bitwise_or, fields)
    return words
