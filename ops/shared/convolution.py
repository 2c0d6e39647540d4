"""Convolution as models lay it out: channels at `axis` of both the data and the weight.

The primitives want them last.
"""

import math

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor, Window
from symbind.ops.shared.axes import transposed


def _as_filters(weight: Tensor, axis: int) -> Tensor:
    kernel_axes = [other for other in range(1, weight.ndim) if other != axis]
    return transposed(weight, (*kernel_axes, axis, 0))


def _finished(y: Tensor, bias: Tensor | None, axis: int) -> Tensor:
    return P.move_axis(y if bias is None else y + bias.reshape(y.shape[-1]), -1, axis)


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int, axis: int = 1
) -> Tensor:
    y = P.convolution(P.move_axis(x, axis, -1), _as_filters(weight, axis), window, groups)
    return _finished(y, bias, axis)


def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    window: Window,
    groups: int,
    size: Shape,
    axis: int = 1,
) -> Tensor:
    """`size` gives the spatial extents of the result."""
    filters = _as_filters(weight, axis)
    shape = (x.shape[0], *size, weight.shape[axis] * groups)
    y = P.transposed_convolution(P.move_axis(x, axis, -1), filters, window, groups, shape)
    return _finished(y, bias, axis)


def columns_to_images(columns: Tensor, window: Window, size: Shape) -> Tensor:
    """Add each element of (batch, channels * taps, positions) to its place in images of `size`."""
    if columns.ndim != 3 or columns.shape[1] % window.taps:
        raise MXNetError(f"expected data of shape (batch, channels * {window.taps}, positions)")
    batch, channels = columns.shape[0], columns.shape[1] // window.taps
    shape = (batch, *size, channels)
    positions = window.positions(shape)
    if columns.shape[2] != math.prod(positions):
        raise MXNetError(f"expected a column for each of {positions} positions")
    seen = columns.reshape(batch, channels, window.taps, columns.shape[2]).transpose(0, 3, 2, 1)
    seen = seen.reshape(batch, *positions, *window.kernel, channels)
    return P.move_axis(P.fold(seen, window, shape), -1, 1)
