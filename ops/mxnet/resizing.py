"""Layers that change the height and width of images."""

from operator import gt
from typing import Literal

import numpy as np

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.graph.extents import deferred, indicator
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import operator
from symbind.ops.mxnet.binary import add_n
from symbind.ops.mxnet.convolution import deconvolution
from symbind.ops.primitives import Tensor
from symbind.ops.shared import rearranging, resampling

ResizeMode = Literal[
    "size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
]


def _image_size(images: Tensor) -> Shape:
    if images.ndim != 4 or 0 in images.shape[2:]:
        raise MXNetError(f"expected images (batch, channels, height, width), not {images.shape}")
    return images.shape[2:]


def _bilinear_kernel(scale: int) -> Shape:
    if scale < 1:
        raise MXNetError(f"scale must be positive, not {scale}")
    return (2 * scale - scale % 2,) * 2


def _enlarge(images: Tensor, size: Shape) -> Tensor:
    present = _image_size(images)
    if any(wanted % extent for wanted, extent in zip(size, present, strict=True)):
        raise MXNetError(f"the output's size {size} is no multiple of an input's size {present}")
    times = (1, size[0] // present[0], size[1] // present[1], 1)
    return P.move_axis(rearranging.repeat(P.move_axis(images, 1, -1), times), -1, 1)


@operator(
    "UpSampling",
    inputs=lambda sample_type: ["data", "weight"] if sample_type == "bilinear" else ["data"],
    shapes=lambda data, scale: {"weight": (*data[1:2], 1, *_bilinear_kernel(scale))},
    count="num_args",
    ignored=["workspace"],
)
def upsampling(
    data: Tensor,
    weight: Tensor | None = None,
    *others: Tensor,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["nearest", "bilinear"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
    num_args: int = 1,
) -> Tensor:
    """Enlarge images `scale` times: by repeating pixels, or through a filter per channel.

    With "nearest", further inputs are enlarged to the same size, and joined or added.
    """
    height, width = _image_size(data)
    if weight is None:
        enlarged = [_enlarge(x, (height * scale, width * scale)) for x in (data, *others)]
        if multi_input_mode == "concat":
            return P.concatenate(enlarged, 1)
        if any(x.shape != enlarged[0].shape for x in enlarged):
            raise MXNetError("inputs that are added need the same batch size and channels")
        return add_n(*enlarged)
    if others:
        raise MXNetError("sample_type='bilinear' takes the inputs (data, weight) only")
    return deconvolution(
        data,
        weight,
        kernel=_bilinear_kernel(scale),
        stride=(scale, scale),
        pad=(scale // 2, scale // 2),
        num_filter=data.shape[1],
        num_group=data.shape[1],
    )


def _resized_extent(extent: int, given: int, scale: float | None, mode: ResizeMode) -> int:
    if mode.startswith("to_"):
        _, parity, direction = mode.split("_")
        return extent + (extent + (parity == "odd")) % 2 * (1 if direction == "up" else -1)
    if scale is None:
        return given
    if not 0 < scale < 2**31:
        raise MXNetError(f"a scale must be between 0 and 2**31, not {scale}")
    odd = extent % 2 if mode == "odd_scale" else 0
    return _scaled(extent - odd, scale) + odd


@deferred
def _scaled(extent: int, scale: float) -> int:
    return int(np.float32(extent) * np.float32(scale))  # Rounded as MXNet rounds.


@operator(
    "_contrib_BilinearResize2D",
    inputs=lambda mode: ["data", "like"] if mode == "like" else ["data"],
)
def bilinear_resize(
    data: Tensor,
    like: Tensor | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: ResizeMode = "size",
    align_corners: bool = True,
) -> Tensor:
    """Resize images by linear interpolation: to a size, by a scale, or to the size of `like`."""
    present = _image_size(data)
    scales = (scale_height, scale_width)
    if None in scales and (mode == "odd_scale" or (mode == "size" and any(scales))):
        raise MXNetError("resizing by a scale needs both scale_height and scale_width")
    if like is None:
        axes = zip(present, (height, width), scales, strict=True)
        size = tuple(_resized_extent(*axis, mode) for axis in axes)
    else:
        size = _image_size(like)
    if any(extent < 1 for extent in size):
        raise MXNetError(f"the output's size {size} must be positive")
    x = P.move_axis(P.widen(data), 1, -1)
    for axis in (2, 1):  # Rows last: they are copied whole, and there may be many more by then.
        count = size[axis - 1]
        positions = resampling.sample_positions(x.shape[axis], count, align_corners)
        x = resampling.interpolate(x, axis, positions * indicator(count, gt, 1))  # One is at 0.
    return P.move_axis(x, -1, 1).astype(data.dtype)


@operator("_contrib_AdaptiveAvgPooling2D")
def adaptive_average_pooling(data: Tensor, *, output_size: Ints = ()) -> Tensor:
    """Average images down to `output_size`: (height, width), one extent for both, or else 1."""
    _image_size(data)
    if len(output_size) > 2 or min(output_size, default=1) < 1:
        raise MXNetError(f"output_size={output_size} must be one or two positive extents")
    height, width = (output_size * 2 or (1, 1))[:2]
    x = P.move_axis(P.widen(data), 1, -1)
    x = resampling.average_bins(resampling.average_bins(x, 1, height), 2, width)
    return P.move_axis(x, -1, 1).astype(data.dtype)
