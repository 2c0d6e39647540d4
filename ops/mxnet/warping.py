"""Operators that read images between their pixels, and the correlation of two images."""

import math
from typing import Literal

from symbind.base import MXNetError
from symbind.graph import DType, PartialShape, Shape
from symbind.graph.extents import maximum
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import operator
from symbind.ops.mxnet.convolution import make_window
from symbind.ops.primitives import Tensor, Window
from symbind.ops.shared.arithmetic import ratio
from symbind.ops.shared.bilinear import (
    channels_first,
    channels_last,
    convolve_at,
    interpolate,
    tap_places,
)


@operator(
    "BilinearSampler",
    shapes=lambda data: {"grid": (data[0], 2, None, None)},
    ignored=["cudnn_off"],
)
def bilinear_sampler(data: Tensor, grid: Tensor) -> Tensor:
    """`data` at the x and y of `grid`, which run from -1 at the first pixel to 1 at the last."""
    images, grid = channels_last(data), P.widen(grid)
    count, height, width, _ = images.shape
    y, x = ((grid[:, at] + 1) * ratio(n - 1, 2, grid.dtype) for at, n in ((1, height), (0, width)))
    return channels_first(interpolate(images, P.iota(count)[:, None, None], y, x), data.dtype)


def _normalized_grid(shape: Shape, dtype: DType) -> tuple[Tensor, Tensor]:
    """The x and y of each pixel, from -1 to 1, and the size of a pixel in those units."""
    height, width = shape
    places = P.iota(width, dtype), P.iota(height, dtype)[:, None]
    pixel = P.stack([ratio(2, maximum(n - 1, 1), dtype) for n in (width, height)])[:, None, None]
    return P.stack([P.broadcast_to(x, shape) for x in places]) * pixel - 1, pixel


def _affine_grid(transforms: Tensor, shape: Ints) -> Tensor:
    if len(shape) != 2 or min(shape) < 1:
        raise MXNetError(f"target_shape must be a height and a width, not {shape}")
    x, y = P.unstack(_normalized_grid(shape, transforms.dtype)[0], 0)
    by_x, by_y, shift = P.unstack(transforms.reshape(transforms.shape[0], 2, 3, 1, 1), 2)
    return by_x * x + by_y * y + shift


def _grid_input_shape(transform_type: str) -> dict[str, PartialShape]:
    return {"data": (None, 6) if transform_type == "affine" else (None, 2, None, None)}


@operator("GridGenerator", shapes=_grid_input_shape)
def grid_generator(
    data: Tensor, *, transform_type: Literal["affine", "warp"], target_shape: Ints = (0, 0)
) -> Tensor:
    """A grid for `BilinearSampler`, from 2 by 3 matrices or from a flow in pixels."""
    wide = P.widen(data)
    if transform_type == "affine":
        return _affine_grid(wide, target_shape).astype(data.dtype)
    grid, pixel = _normalized_grid(data.shape[2:], wide.dtype)
    return (grid + wide * pixel).astype(data.dtype)


@operator("SpatialTransformer", shapes=lambda data: {"loc": (data[0], 6)}, ignored=["cudnn_off"])
def spatial_transformer(
    data: Tensor,
    loc: Tensor,
    *,
    target_shape: Ints = (0, 0),
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
) -> Tensor:
    """`data`, sampled on the grid that each 2 by 3 matrix of `loc` gives."""
    return bilinear_sampler(data, _affine_grid(P.widen(loc), target_shape))


def _distance(a: Tensor, b: Tensor) -> Tensor:
    """`abs(a - b)`. For the gradient, as in MXNet, a tie counts as `a` being the larger."""
    return P.where(a >= b, a - b, b - a)


@operator("Correlation", shapes=lambda data1: {"data2": data1})
def correlation(
    data1: Tensor,
    data2: Tensor,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    """The mean product, or absolute difference, of patches: a channel for each displacement."""
    if kernel_size % 2 == 0 or min(max_displacement, pad_size, stride2 - 1) < 0:
        raise MXNetError("kernel_size must be odd, strides positive, and other sizes not negative")
    reach = max_displacement // stride2
    margin = pad_size - max_displacement
    first = P.pad(channels_last(data1), [(0, 0), (margin, margin), (margin, margin), (0, 0)])
    padding = ((margin + reach * stride2,) * 2,) * 2
    shifts = Window((2 * reach + 1,) * 2, (1, 1), (stride2,) * 2, padding)
    first, second = first[:, :, :, None, None], P.windows(channels_last(data2), shifts)
    pairs = P.mean(first * second if is_multiply else _distance(first, second), -1)
    patch = Window((kernel_size,) * 2, (stride1,) * 2, (1, 1), ((0, 0),) * 2)
    totals = P.sum_pool(pairs.reshape(*pairs.shape[:3], shifts.taps), patch)
    return channels_first(totals / patch.taps, data1.dtype)


def _deformable_shapes(
    data: Shape,
    kernel: Ints,
    stride: Ints,
    dilate: Ints,
    pad: Ints,
    num_filter: int,
    num_group: int,
    num_deformable_group: int,
    layout: str | None,
) -> dict[str, Shape]:
    if len(kernel) != 2 or len(data) != 4 or layout not in (None, "NCHW"):
        raise MXNetError("a deformable convolution has two spatial axes, in the layout NCHW")
    images, channels, height, width = data
    if min(num_filter, num_group, num_deformable_group) < 1 or (
        channels % num_group or channels % num_deformable_group or num_filter % num_group
    ):
        raise MXNetError(f"the groups must divide {channels} channels and {num_filter} filters")
    positions = make_window(kernel, stride, dilate, pad).positions((images, height, width, 1))
    taps = num_deformable_group * math.prod(kernel)
    return {
        "offset": (images, 2 * taps, *positions),
        "mask": (images, taps, *positions),
        "weight": (num_filter, channels // num_group, *kernel),
        "bias": (num_filter,),
    }


@operator(
    "_contrib_DeformableConvolution",
    inputs=lambda no_bias: ["data", "offset", "weight", "bias"][: 4 - no_bias],
    shapes=_deformable_shapes,
    ignored=["workspace"],
)
def deformable_convolution(
    data: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCW", "NCHW", "NCDHW"] | None = None,
) -> Tensor:
    """A convolution whose taps are moved by `offset`. The last pixels extend to the edges."""
    y, x = tap_places(offset, make_window(kernel, stride, dilate, pad))
    height, width = data.shape[2:]
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    places = [P.minimum(height - 1, y), P.minimum(width - 1, x)]
    return convolve_at(data, places, inside.astype(y.dtype), weight, bias, num_group)


@operator(
    "_contrib_ModulatedDeformableConvolution",
    inputs=lambda no_bias: ["data", "offset", "mask", "weight", "bias"][: 5 - no_bias],
    shapes=_deformable_shapes,
    ignored=["workspace", "im2col_step"],
)
def modulated_deformable_convolution(
    data: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCW", "NCHW", "NCDHW"] | None = None,
) -> Tensor:
    """A convolution whose taps are moved by `offset` and scaled by `mask`."""
    places = tap_places(offset, make_window(kernel, stride, dilate, pad))
    mask = P.widen(mask).reshape(*places[0].shape)
    return convolve_at(data, places, mask, weight, bias, num_group)
