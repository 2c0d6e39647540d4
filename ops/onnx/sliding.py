"""Convolution and pooling. ONNX's data is (batch, channels, *spatial)."""

import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.graph.extents import indicator, maximum, same
from symbind.graph.types import INT64
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import KnownInts, onnx_operator
from symbind.ops.onnx.indexing import checked
from symbind.ops.onnx.layout import check_table_size, pairs
from symbind.ops.primitives import Tensor, Window
from symbind.ops.shared.arithmetic import root
from symbind.ops.shared.convolution import columns_to_images, convolve, convolve_transposed

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]


def _channels_last(x: Tensor) -> Tensor:
    return P.move_axis(x, 1, -1)


def _channels_first(x: Tensor) -> Tensor:
    return P.move_axis(x, -1, 1)


def _window(kernel: Ints, strides: Ints, dilations: Ints, pads: Ints) -> Window:
    ones = (1,) * len(kernel)
    padding = pairs(pads or (0, 0) * len(kernel), len(kernel))
    return Window(kernel, strides or ones, dilations or ones, padding)


def _halves(total: int, upper: bool) -> tuple[int, int]:
    """Padding before and after. An odd element goes to the `upper` end, or else to the lower."""
    small = maximum(total, 0) // 2
    large = maximum(total, 0) - small
    return (small, large) if upper else (large, small)


def _auto_padded(window: Window, shape: Shape, auto_pad: AutoPad) -> Window:
    window.padded(shape)  # Refuses data of another rank.
    if auto_pad == "NOTSET":
        return window
    if auto_pad == "VALID":
        return window.without_padding()
    axes = zip(shape[2:], window.span, window.stride, strict=True)
    totals = ((n - 1) // stride * stride + span - n for n, span, stride in axes)
    return replace(window, padding=tuple(_halves(t, auto_pad == "SAME_UPPER") for t in totals))


def _rounded_up(window: Window, shape: Shape) -> Window:
    """Padded further, so that a last window may hang over the end. It must start in the data."""
    padding = []
    for n, span, stride, (before, after) in zip(
        shape[2:], window.span, window.stride, window.padding, strict=True
    ):
        last_start = -(-(before + n + after - span) // stride) * stride
        last_start -= stride * indicator(last_start, operator.ge, before + n)
        padding.append((before, maximum(after, last_start + span - before - n)))
    return replace(window, padding=tuple(padding))


def conv_window(
    x: Tensor, weight: Tensor, auto_pad: AutoPad, dilations: Ints, pads: Ints, strides: Ints
) -> Window:
    return _auto_padded(_window(weight.shape[2:], strides, dilations, pads), x.shape, auto_pad)


@onnx_operator("Conv", ignored=("kernel_shape",))
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = conv_window(x, weight, auto_pad, dilations, pads, strides)
    return convolve(x, weight, bias, window, group)


@onnx_operator("ConvTranspose", ignored=("kernel_shape",))
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = _window(weight.shape[2:], strides, dilations, pads if auto_pad == "NOTSET" else ())
    extents, padding = [], []
    for axis, n in enumerate(x.shape[2:]):
        stride, extra = window.stride[axis], output_padding[axis] if output_padding else 0
        reach = (n - 1) * stride + window.span[axis]
        before, after = window.padding[axis]
        extent = reach + extra - before - after
        if output_shape or auto_pad.startswith("SAME"):
            extent = output_shape[axis - window.rank] if output_shape else n * stride
            before, _ = _halves(reach + extra - extent, auto_pad == "SAME_UPPER")
        after = reach - before - extent
        extents.append(extent)
        padding.append((before, 0 if -stride < after < 0 else after))
    window = replace(window, padding=tuple(padding))
    return convolve_transposed(x, weight, bias, window, group, tuple(extents))


def _holding_one(window: Window, shape: Shape) -> Window:
    """As in ONNX Runtime, a pooling window may be longer than its data by less than a stride."""
    padding = []
    for n, span, stride, (before, after) in zip(
        shape[2:], window.span, window.stride, window.padding, strict=True
    ):
        lacking = span - before - n - after
        padding.append((before, after + lacking if 0 < lacking < stride else after))
    return replace(window, padding=tuple(padding))


def _check_meets_data(window: Window, shape: Shape) -> None:
    """Padding alone has no maximum and no mean. `shape` is channels-last."""
    for axis, places in enumerate(window.positions(shape)):
        extent, (before, _) = shape[1 + axis], window.padding[axis]
        stride, dilation = window.stride[axis], window.dilation[axis]
        misses = before >= window.span[axis] or (places - 1) * stride - before >= extent
        if not misses and extent < dilation:  # The data may lie between two taps.
            check_table_size(places)
            misses = bool(np.any((np.arange(places) * stride - before) % dilation >= extent))
        if misses:
            raise MXNetError("a window lies wholly in the padding")


def _winners(x: Tensor, largest: Tensor, window: Window, column_major: bool) -> Tensor:
    """Where in the whole of the channels-first data each window's first largest element lies."""
    batch, *spatial, channels = x.shape
    area = math.prod(spatial)
    places = P.windows(P.iota(area).reshape(1, *spatial, 1), window, area)
    seen = P.windows(x, window)
    won = P.equal(seen, P.expand_dims(largest, window.kernel_axes)) | P.is_nan(seen)
    place = P.reduce_min(P.where(won, places, area), window.kernel_axes)
    if column_major:
        table = P.transpose(P.iota(area).reshape(*spatial[::-1]), reversed(range(window.rank)))
        place = P.take(table.reshape(area), place)
    return place + (P.iota(batch * channels) * area).reshape(batch, *[1] * window.rank, channels)


@onnx_operator("MaxPool", outputs=("output", "indices"), dtypes=lambda: {"indices": INT64})
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: bool = False,
    strides: Ints = (),
) -> Iterator[Tensor]:
    window = _auto_padded(_window(kernel_shape, strides, dilations, pads), x.shape, auto_pad)
    window = (_rounded_up if ceil_mode else _holding_one)(window, x.shape)
    x = _channels_last(x)
    _check_meets_data(window, x.shape)
    largest = P.max_pool(x, window)
    yield _channels_first(largest)
    yield _channels_first(_winners(x, largest, window, storage_order))


def _tap_counts(window: Window, shape: Shape, counted: Window) -> Tensor | int:
    """How many taps of each window lie in channels-last data that is padded as for `counted`."""
    if same(window.padding, counted.padding):
        return window.taps
    counts = []
    for axis, places in enumerate(window.positions(shape)):
        before, after = counted.padding[axis]
        first = P.iota(places) * window.stride[axis] - window.padding[axis][0]
        gap, taps = window.dilation[axis], window.kernel[axis]
        low, high = (
            P.clip((bound - first + (gap - 1)) / gap, 0, taps)
            for bound in (-before, shape[1 + axis] + after)
        )
        counts.append((high - low).reshape(places, *[1] * (window.rank - axis)))
    return functools.reduce(P.multiply, counts)


@onnx_operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    stated = _auto_padded(_window(kernel_shape, strides, dilations, pads), x.shape, auto_pad)
    window = (_rounded_up if ceil_mode else _holding_one)(stated, x.shape)
    # ONNX Runtime leaves the overhang out of the count, as is done here. ONNX's one test of an
    # overhang, whose window is dilated, counts it.
    if count_include_pad and window.span != window.kernel and window != stated:
        raise MXNetError(
            "count_include_pad is not supported for a dilated window that ceil_mode lets overhang: "
            "runtimes disagree on what it means"
        )
    data = _channels_last(P.widen(x))
    if not count_include_pad:
        _check_meets_data(window, data.shape)
    counts = _tap_counts(
        window, data.shape, stated if count_include_pad else stated.without_padding()
    )
    divisor = counts.astype(data.dtype) if isinstance(counts, Tensor) else counts
    return _channels_first((P.sum_pool(data, window) / divisor).astype(x.dtype))


@onnx_operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = _auto_padded(_window(kernel_shape, strides, dilations, pads), x.shape, auto_pad)
    window = (_rounded_up if ceil_mode else _holding_one)(window, x.shape)
    total = P.sum_pool(abs(_channels_last(P.widen(x))) ** p, window)
    return _channels_first(root(total, p).astype(x.dtype))


@onnx_operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return P.mean(x, range(2, x.ndim), keepdims=True)


@onnx_operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return P.reduce_max(x, range(2, x.ndim), keepdims=True)


@onnx_operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    total = P.reduce_sum(abs(P.widen(x)) ** p, range(2, x.ndim), keepdims=True)
    return root(total, p).astype(x.dtype)


@onnx_operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: AnyType,
    output_shape: KnownInts | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = _window(kernel_shape, strides, (), pads)
    axes = zip(x.shape[2:], window.stride, window.kernel, window.padding, strict=True)
    shape = (*x.shape[:2], *((n - 1) * stride + k - sum(ends) for n, stride, k, ends in axes))
    shape = output_shape or shape
    size = math.prod(shape)
    index = checked(indices, size).reshape(1, x.size)
    y = P.scatter(P.full((1, size, 1), 0, x.dtype), index, x.reshape(1, x.size, 1), "replace")
    return y.reshape(*shape)


@onnx_operator("Col2Im")
def col2im(
    x: Tensor,
    image_shape: KnownInts,
    block_shape: KnownInts,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    return columns_to_images(x, _window(block_shape, strides, dilations, pads), image_shape)
