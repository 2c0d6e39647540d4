"""Restates products of 8-bit integers as contractions of 32-bit words.

A word holds two or four numbers that are neighbours in the depth, and one instruction adds their
products to a sum. To blocks, panels and epilogues, a word is an element like any other.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes import contractions
from symbind.compiler.passes.contractions import group_first, group_last
from symbind.compiler.passes.integer_tiles import at_points, integer_tiling, word_tiles
from symbind.graph import DType, TensorType
from symbind.graph.extents import ceil_div, is_symbolic, same
from symbind.graph.types import FLOAT32, INT8, INT16, INT32, UINT8, Array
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
# A cast of whole numbers that fit, which is far quicker than one that must saturate.
WHOLE_TO_INT32 = Primitive("whole_to_int32", lambda x: x.astype(INT32), elementwise=True)


def word_contract(left: Tensor, right: Tensor, batch_rank: int) -> Tensor:
    rows = left.shape[: left.ndim - (right.ndim - batch_rank - 1)]
    result = TensorType((*rows, right.shape[-1]), INT32)
    return WORD_CONTRACT((left, right), result, batch_rank=batch_rank)


def adjacent(x: Tensor) -> Tensor:
    return ADJACENT((x,), x.type)


def whole_to_int32(x: Tensor) -> Tensor:
    return WHOLE_TO_INT32((x,), TensorType(x.shape, INT32))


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
        # Sums of so few products are below 2²⁴, so float32's kernels give them exactly.
        sums = P.convolution(x.centred(FLOAT32), filters.centred(FLOAT32), window, groups)
        return whole_to_int32(sums)

    x, filters = x.held_as(left_type), filters.held_as(_signed(left_type))
    shapes = x.numbers.shape, filters.numbers.shape
    if left_type == INT16 and groups == 1 and (tiling := integer_tiling(*shapes, window, lanes)):
        points = as_words(at_points(filters.numbers, tiling.span))
        return word_tiles(_in_whole_words(x.numbers, -1), points, tiling)
    if groups == 1:
        total = word_contract(*_windows_and_words(x, filters.numbers, window), 0)
    else:
        images = _in_whole_words(_by_group(_padded(x, window.widths), groups), -1)
        images = adjacent(images.reshape(*images.shape[:-2], groups * images.shape[-1]))
        seen, words = P.windows(images, window.without_padding()), as_words(filters.numbers)
        total = group_last(word_contract(group_first(seen, groups), group_first(words, groups), 1))
    if not _is_zero(x.zero):
        total -= x.zero.astype(INT32) * filters.centred(INT32).sum(range(window.rank + 1))
    if not _is_zero(filters.zero):
        pixels = _by_group(_padded(x, window.widths), groups).astype(INT32).sum([-1])
        sums = P.sum_pool(pixels, window.without_padding())[..., None]
        spread = P.broadcast_to(sums, (*sums.shape[:-1], outputs // groups))
        total -= filters.zero.astype(INT32) * spread.reshape(*total.shape)
    return total


def _windows_and_words(x: _Operand, filters: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    """If a pixel is no whole words, as with three colours, a row of taps shares its words.

    The last word then reaches into further pixels, and the filters are zero there.
    """
    *taps, channels, outputs = filters.shape
    count, inner = 4 // filters.dtype.itemsize, window.without_padding()
    if is_symbolic(channels) or channels % count == 0 or window.dilation[-1] > 1 or taps[-1] == 1:
        images = adjacent(_in_whole_words(_padded(x, window.widths), -1))
        return P.windows(images, inner), as_words(filters)
    run = ceil_div(taps[-1] * channels, count) * count
    further = ceil_div(run, channels) - taps[-1]
    *others, (before, after), _ = window.widths
    images = adjacent(_padded(x, [*others, (before, after + further), (0, 0)]))
    seen = P.windows(images, replace(inner, kernel=(*taps[:-1], taps[-1] + further)))
    rows = seen.reshape(*seen.shape[:-2], seen.shape[-2] * channels)[..., :run]
    return rows, as_words(filters.reshape(*taps[:-1], taps[-1] * channels, outputs))


def _signed(dtype: DType) -> DType:
    return INT8 if dtype == UINT8 else dtype


def _is_zero(x: Tensor) -> bool:
    return (value := P.constant_value(x)) is not None and not value.any()


def _by_group(x: Tensor, groups: int) -> Tensor:
    return x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)


def _padded(x: _Operand, widths: Sequence[tuple[int, int]]) -> Tensor:
    """Images in a border of their zero point."""
    if _is_zero(x.zero) or all(same(ends, (0, 0)) for ends in widths):
        return P.pad(x.numbers, widths)
    return P.bitwise_xor(P.pad(x.numbers ^ x.zero, widths), x.zero)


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
