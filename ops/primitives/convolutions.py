"""Convolution and its two gradients, which are each other's gradients too.

Data is (batch, *spatial, channels), and filters are (*kernel, channels per group, outputs).
Transposing into that order is free: targets decide for themselves how arrays lie in memory.
"""

import numpy as np

from symbind.base import MXNetError
from symbind.graph import Shape, TensorType
from symbind.graph.types import Array
from symbind.ops.primitives.elementwise import widen_array
from symbind.ops.primitives.sliding import Window
from symbind.ops.primitives.tensor import Primitive, Tensor, common_dtype
from symbind.ops.primitives.views import as_slices


def _pad(x: Array, widths: list[tuple[int, int]]) -> Array:
    grown = np.pad(widen_array(x), np.maximum(widths, 0))
    cuts = np.maximum(np.negative(widths), 0)
    return grown[tuple(slice(a, n - b) for n, (a, b) in zip(grown.shape, cuts, strict=True))]


def _by_group(x: Array, groups: int) -> Array:
    """(groups, all leading axes as one, the last axis within a group)."""
    rows = int(np.prod(x.shape[:-1]))
    return widen_array(x).reshape(rows, groups, x.shape[-1] // groups).transpose(1, 0, 2)


def _convolve(x: Array, filters: Array, window: Window, groups: int) -> Array:
    padded = _pad(x, list(window.widths))
    total = sum(
        _by_group(padded[as_slices(region)], groups) @ _by_group(filters[tap], groups)
        for tap, region in window.tap_regions(x.shape)
    )
    return np.swapaxes(total, 0, 1).reshape(_result_shape(x.shape, filters.shape, window, groups))


def _spread(grad: Array, filters: Array, window: Window, groups: int, shape: Shape) -> Array:
    padded = widen_array(np.zeros(window.padded(shape), grad.dtype))
    rows = _by_group(grad, groups)
    for tap, region in window.tap_regions(shape):
        share = (rows @ _by_group(filters[tap], groups).mT).swapaxes(0, 1)
        padded[as_slices(region)] += share.reshape(tuple(map(len, region)))
    return _pad(padded, [(-before, -after) for before, after in window.widths])


def _correlate(x: Array, grad: Array, window: Window, groups: int) -> Array:
    padded, rows = _pad(x, list(window.widths)), _by_group(grad, groups)
    taps = [
        (_by_group(padded[as_slices(region)], groups).mT @ rows).swapaxes(0, 1)
        for _, region in window.tap_regions(x.shape)
    ]
    return np.reshape(taps, (*window.kernel, x.shape[-1] // groups, grad.shape[-1]))


CONVOLUTION = Primitive(
    "convolution",
    _convolve,
    lambda grad, _, x, filters, window, groups: (
        transposed_convolution(grad, filters, window, groups, x.shape),
        filter_gradient(x, grad, window, groups),
    ),
)
TRANSPOSED_CONVOLUTION = Primitive(
    "transposed_convolution",
    _spread,
    lambda grad, _, x, filters, window, groups, shape: (
        convolution(grad, filters, window, groups),
        filter_gradient(grad, x, window, groups),
    ),
)
FILTER_GRADIENT = Primitive(
    "filter_gradient",
    _correlate,
    lambda grad, _, x, y, window, groups: (
        transposed_convolution(y, grad, window, groups, x.shape),
        convolution(x, grad, window, groups),
    ),
)


def _result_shape(data: Shape, filters: Shape, window: Window, groups: int) -> Shape:
    positions = window.positions(data)
    if groups < 1 or data[-1] % groups or filters[-1] % groups:
        raise MXNetError(
            f"{groups} groups do not divide {data[-1]} channels and {filters[-1]} filters"
        )
    if filters[:-1] != (*window.kernel, data[-1] // groups):
        raise MXNetError(
            f"expected filters of {window.kernel} over {data[-1] // groups} channels, "
            f"not of {filters[:-2]} over {filters[-2]}"
        )
    return (data[0], *positions, filters[-1])


def convolution(x: Tensor, filters: Tensor, window: Window, groups: int = 1) -> Tensor:
    """Slide `filters` over `x`, unflipped."""
    shape = _result_shape(x.shape, filters.shape, window, groups)
    result = TensorType(shape, common_dtype([x, filters]))
    return CONVOLUTION((x, filters), result, window=window, groups=groups)


def transposed_convolution(
    x: Tensor, filters: Tensor, window: Window, groups: int, shape: Shape
) -> Tensor:
    """The gradient of `convolution` for its data of `shape`, when `x` is that of its result."""
    if x.shape != (expected := _result_shape(shape, filters.shape, window, groups)):
        raise MXNetError(f"a result of {shape[1:-1]} needs channels-last data of shape {expected}")
    result = TensorType(shape, common_dtype([x, filters]))
    return TRANSPOSED_CONVOLUTION((x, filters), result, window=window, groups=groups, shape=shape)


def filter_gradient(x: Tensor, grad: Tensor, window: Window, groups: int) -> Tensor:
    """The gradient of `convolution` for its filters."""
    result = TensorType((*window.kernel, x.shape[-1] // groups, grad.shape[-1]), x.dtype)
    return FILTER_GRADIENT((x, grad), result, window=window, groups=groups)
