"""Products of quantised numbers. Those of integers decompose into float64, which is exact."""

import math
from collections.abc import Sequence

from symbind.graph.types import FLOAT64, INT32
from symbind.ops.primitives.composites import apply_composite, composite
from symbind.ops.primitives.convolutions import convolution
from symbind.ops.primitives.sliding import Window
from symbind.ops.primitives.tensor import Tensor
from symbind.ops.primitives.views import broadcast_to, pad, stack


def _centred(x: Tensor, zero: Tensor) -> Tensor:
    return x.astype(FLOAT64) - broadcast_to(zero.astype(FLOAT64), x.shape)


def _integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
    return (_centred(a, a_zero) @ _centred(b, b_zero)).astype(INT32)


def _integer_convolution(
    x: Tensor, filters: Tensor, x_zero: Tensor, filter_zero: Tensor, window: Window, groups: int
) -> Tensor:
    total = convolution(_centred(x, x_zero), _centred(filters, filter_zero), window, groups)
    return total.astype(INT32)


def _no_gradient(grad: Tensor, y: Tensor, *inputs: Tensor, **attrs: object) -> Sequence[None]:
    return [None] * len(inputs)


INTEGER_MATMUL = composite("integer_matmul", _integer_matmul, _no_gradient)
INTEGER_CONVOLUTION = composite("integer_convolution", _integer_convolution, _no_gradient)


def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
    """`(a - a_zero) @ (b - b_zero)`, in int32. Each zero point broadcasts to its operand."""
    return apply_composite(INTEGER_MATMUL, a, b, a_zero, b_zero)[0]


def integer_convolution(
    x: Tensor, filters: Tensor, x_zero: Tensor, filter_zero: Tensor, window: Window, groups: int
) -> Tensor:
    """The `convolution` of `x - x_zero` by `filters - filter_zero`, in int32."""
    inputs = x, filters, x_zero, filter_zero
    return apply_composite(INTEGER_CONVOLUTION, *inputs, window=window, groups=groups)[0]


def _levels(codes: Tensor, zeros: Tensor, like: Tensor) -> Tensor:
    """(columns, blocks, numbers in a block), in the type of `like`."""
    numbers = stack([codes & 15, codes >> 4], -1).reshape(*zeros.shape, 2 * codes.shape[-1])
    return numbers.astype(like.dtype) - zeros.astype(like.dtype)[..., None]


def _weights(codes: Tensor, scales: Tensor, zeros: Tensor, depth: int) -> Tensor:
    weights = _levels(codes, zeros, scales) * scales[..., None]
    return weights.reshape(weights.shape[0], math.prod(weights.shape[1:]))[:, :depth]


def _nibble_matmul(a: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    return a @ _weights(codes, scales, zeros, a.shape[-1]).mT


def _nibble_gradient(
    grad: Tensor, y: Tensor, a: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor
) -> Sequence[Tensor | None]:
    levels, depth = _levels(codes, zeros, scales), a.shape[-1]
    of_weights = pad(grad.mT @ a, [(0, 0), (0, math.prod(levels.shape[1:]) - depth)])
    of_scales = (of_weights.reshape(*levels.shape) * levels).sum([2])
    return grad @ _weights(codes, scales, zeros, depth), None, of_scales, None


NIBBLE_MATMUL = composite("nibble_matmul", _nibble_matmul, _nibble_gradient)


def nibble_matmul(a: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    """The matrix `a` times weights of four bits, which are `(number - zero) * scale`.

    `codes` is uint8 of (columns, blocks, bytes), with the earlier number in a byte's low half.
    Each block has a scale and a uint8 zero. The last may reach past the depth of `a`.
    """
    return apply_composite(NIBBLE_MATMUL, a, codes, scales, zeros)[0]
