"""Convolution, its transpose, and the unfolding of images into columns."""

import math
from typing import Literal

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import operator
from symbind.ops.mxnet.dense import weight_and_bias
from symbind.ops.primitives import Tensor, Window
from symbind.ops.shared.convolution import columns_to_images, convolve, convolve_transposed

Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]

_HINTS = ("workspace", "cudnn_tune", "cudnn_off")


def make_window(kernel: Ints, stride: Ints, dilate: Ints, pad: Ints) -> Window:
    """The window that MXNet's attributes describe. An empty one stands for its default."""
    if not 1 <= (rank := len(kernel)) <= 3:
        raise MXNetError(f"the kernel {kernel} must have 1, 2 or 3 extents")
    if not all(abs(width) < 2**31 for width in pad):
        raise MXNetError(f"the pad {pad} must be less than 2**31")
    padding = tuple((width, width) for width in pad or (0,) * rank)
    return Window(kernel, stride or (1,) * rank, dilate or (1,) * rank, padding)


def channel_axis(layout: Layout | None, rank: int) -> int:
    """Where the channels are, in data of `rank` axes."""
    if layout is not None and len(layout) != rank:
        raise MXNetError(f"the layout {layout} does not fit data of {rank} axes")
    return 1 if layout is None else layout.index("C")


def _channels(data: Shape, kernel: Ints, layout: Layout | None) -> int:
    if len(data) != len(kernel) + 2:
        raise MXNetError(f"the kernel {kernel} needs data of {len(kernel) + 2} axes")
    return data[channel_axis(layout, len(data))]


def _filter_shape(many: int, each: int, kernel: Ints, groups: int, layout: Layout | None) -> Shape:
    """The weight of a convolution from `each` channels to `many`."""
    if many < 1 or min(groups, *kernel) < 1:
        raise MXNetError("num_filter, num_group and the kernel's extents must be positive")
    if many % groups or each % groups:
        raise MXNetError(f"num_group={groups} must divide both {each} and {many} channels")
    shape = [many, *kernel]
    shape.insert(channel_axis(layout, len(kernel) + 2), each // groups)
    return tuple(shape)


def _convolution_shapes(
    data: Shape, kernel: Ints, num_filter: int, num_group: int, layout: Layout | None
) -> dict[str, Shape]:
    weight = _filter_shape(num_filter, _channels(data, kernel, layout), kernel, num_group, layout)
    return {"weight": weight, "bias": (num_filter,)}


@operator("Convolution", inputs=weight_and_bias, shapes=_convolution_shapes, ignored=_HINTS)
@operator("Convolution_v1", inputs=weight_and_bias, shapes=_convolution_shapes, ignored=_HINTS)
def convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: int,
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout | None = None,
) -> Tensor:
    """Slide `num_filter` filters over 1, 2 or 3 spatial axes, and add a bias to each."""
    axis = channel_axis(layout, data.ndim)
    window = make_window(kernel, stride, dilate, pad)
    return convolve(data, weight, bias, window, num_group, axis)


def _deconvolution_shapes(
    data: Shape, kernel: Ints, num_filter: int, num_group: int, layout: Layout | None
) -> dict[str, Shape]:
    if num_filter < 1:
        raise MXNetError(f"num_filter must be positive, not {num_filter}")
    weight = _filter_shape(_channels(data, kernel, layout), num_filter, kernel, num_group, layout)
    return {"weight": weight, "bias": (num_filter,)}


@operator("Deconvolution", inputs=weight_and_bias, shapes=_deconvolution_shapes, ignored=_HINTS)
def deconvolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    adj: Ints = (),
    target_shape: Ints = (),
    num_filter: int,
    num_group: int = 1,
    no_bias: bool = True,
    layout: Layout | None = None,
) -> Tensor:
    """The transpose of a convolution. `target_shape`, if given, decides `pad` and `adj`."""
    axis = channel_axis(layout, data.ndim)
    window = make_window(kernel, stride, dilate, pad)
    for name, extents in (("adj", adj), ("target_shape", target_shape)):
        if any(extents) and len(extents) != window.rank:
            raise MXNetError(f"{name}={extents} does not fit the kernel {kernel}")
    spatial = data.shape[2:] if axis == 1 else data.shape[1:-1]
    axes = zip(spatial, window.stride, window.span, strict=True)
    reach = tuple((extent - 1) * step + span for extent, step, span in axes)
    if any(target_shape):
        excess = [most - wanted for most, wanted in zip(reach, target_shape, strict=True)]
        if any(extent < 0 for extent in excess):
            raise MXNetError(f"target_shape={target_shape} is larger than the reach {reach}")
        window = make_window(kernel, stride, dilate, tuple((e + 1) // 2 for e in excess))
        adj = tuple(e % 2 for e in excess)
    elif not any(adj):
        adj = (0,) * window.rank
    if not all(0 <= extra < step for extra, step in zip(adj, window.stride, strict=True)):
        raise MXNetError(f"adj={adj} must be from 0 to less than the stride {window.stride}")
    size = [n - sum(p) + extra for n, p, extra in zip(reach, window.padding, adj, strict=True)]
    if any(extent < 1 for extent in size):
        raise MXNetError(f"the pad leaves nothing of an output of {reach}")
    return convolve_transposed(data, weight, bias, window, num_group, tuple(size), axis)


@operator("im2col")
def im2col(
    data: Tensor, *, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()
) -> Tensor:
    """What a sliding window sees, as (batch, channels * taps, positions)."""
    window = make_window(kernel, stride, dilate, pad)
    seen = P.windows(P.move_axis(data, 1, -1), window)
    places = range(1, 1 + window.rank)
    columns = seen.transpose(0, -1, *window.kernel_axes, *places)
    count = math.prod(seen.shape[axis] for axis in places)
    return columns.reshape(data.shape[0], data.shape[1] * window.taps, count)


@operator("col2im")
def col2im(
    data: Tensor,
    *,
    output_size: Ints,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
) -> Tensor:
    """The transpose of `im2col`: each element of each column is added to its place."""
    return columns_to_images(data, make_window(kernel, stride, dilate, pad), output_size)
