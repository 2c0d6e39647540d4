"""Pooling over sliding windows, or over whole images."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.graph.extents import maximum
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import operator
from symbind.ops.mxnet.convolution import Layout, channel_axis, make_window
from symbind.ops.primitives import Tensor, Window
from symbind.ops.shared.arithmetic import root
from symbind.ops.shared.axes import along_axis

Convention = Literal["valid", "full", "same"]


def _overhanging(window: Window, shape: Shape, convention: Convention) -> Window:
    """`window`, padded further at the end for the extra places that `convention` gives it."""
    if convention == "valid":
        return window
    if convention == "full":
        window.positions(shape)  # Refuses a window that is larger than its input.
    elif window.padding != ((0, 0),):
        raise MXNetError("pooling_convention='same' is for one spatial axis, and takes no pad")
    padding = []
    axes = zip(window.padded(shape)[1:-1], window.kernel, window.stride, strict=True)
    for (extent, taps, step), (before, after) in zip(axes, window.padding, strict=True):
        last_start = (extent - 1) // step * step
        extra = (taps - extent) % step if convention == "full" else last_start + taps - extent
        padding.append((before, after + maximum(extra, 0)))
    return replace(window, padding=tuple(padding))


def _max_pool(x: Tensor, window: Window) -> Tensor:
    """A window of padding alone takes the nearest elements. Repeating the edge moves no other."""
    padding = list(window.padding)
    for axis, (taps, (before, after)) in enumerate(zip(window.kernel, padding, strict=True), 1):
        if before >= taps or after >= taps:
            x = P.take(x, P.iota(window.padded(x.shape)[axis]) - before, axis)
            padding[axis - 1] = (0, 0)
    return P.max_pool(x, replace(window, padding=tuple(padding)))


def _taps_inside(total: Tensor, shape: Shape, window: Window, include_pad: bool) -> Tensor:
    """For each element of `total`, how many taps lie on the data, or on it and its padding.

    They are computed, not tabulated, so that an exported model may leave the extents free.
    """
    counts = P.constant(1, np.int64)
    for axis, (taps, step, (pad, _)) in enumerate(
        zip(window.kernel, window.stride, window.padding, strict=True), 1
    ):
        margin = pad if include_pad else 0
        start = P.iota(total.shape[axis]) * step - pad
        inside = P.minimum(start + taps, shape[axis] + margin) - P.maximum(start, -margin)
        counts *= along_axis(P.maximum(inside, 1), axis, total.ndim)
    return counts.astype(total.dtype)


def _lp_norm(x: Tensor, p_value: int | None, total: Callable[[Tensor], Tensor]) -> Tensor:
    if p_value == 1:
        return total(x)
    if p_value not in (2, 3):
        raise MXNetError(f"pool_type='lp' needs a p_value of 1, 2 or 3, not {p_value}")
    return root(total(x * x if p_value == 2 else x * x * x), p_value)


def _global_max(x: Tensor, axes: range) -> Tensor:
    """As in a sliding window, the first of several largest elements gets the gradient."""
    largest = P.reduce_max(x, axes, keepdims=True)

    def gradient(grad: Tensor) -> list[Tensor]:
        count = math.prod(x.shape[1:-1])
        order = P.iota(count, np.int32).reshape(*x.shape[1:-1], 1)
        first = P.reduce_min(P.where(P.equal(x, largest), order, count), axes, keepdims=True)
        return [P.where(P.equal(order, first), grad, 0)]

    return P.custom_gradient(largest, [x], gradient)


def _pool_globally(x: Tensor, pool_type: str, p_value: int | None) -> Tensor:
    axes = range(1, x.ndim - 1)
    if pool_type == "max":
        return _global_max(x, axes)
    if pool_type == "avg":
        return P.mean(x, axes, keepdims=True)
    power = p_value if pool_type == "lp" else 1
    return _lp_norm(P.widen(x), power, lambda terms: P.reduce_sum(terms, axes, keepdims=True))


@operator("Pooling", ignored=["cudnn_off"])
def pooling(
    data: Tensor,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    pooling_convention: Convention = "valid",
    stride: Ints = (),
    pad: Ints = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Layout | None = None,
) -> Tensor:
    """The maximum, average, sum or p-norm of each window. "full" rounds their number up."""
    if not 3 <= data.ndim <= 5:
        raise MXNetError(f"pooling needs data of 3, 4 or 5 axes, not {data.ndim}")
    axis = channel_axis(layout, data.ndim)
    x = P.move_axis(data, axis, -1)
    if global_pool:
        return P.move_axis(_pool_globally(x, pool_type, p_value).astype(x.dtype), -1, axis)

    stride, pad = stride[: len(kernel)], pad[: len(kernel)]  # MXNet reads no further.
    window = _overhanging(make_window(kernel, stride, (), pad), x.shape, pooling_convention)
    if pool_type == "max":
        return P.move_axis(_max_pool(x, window), -1, axis)
    power = p_value if pool_type == "lp" else 1
    result = _lp_norm(P.widen(x), power, lambda terms: P.sum_pool(terms, window))
    if pool_type == "avg":
        include_pad = count_include_pad is not False
        if pooling_convention == "valid" and (include_pad or not any(pad)):
            result /= window.taps
        else:
            result /= _taps_inside(result, x.shape, window, include_pad)
    return P.move_axis(result.astype(x.dtype), -1, axis)


@operator("Pooling_v1")
def pooling_v1(
    data: Tensor,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
) -> Tensor:
    """The older pooling, in which padding counts as zeros, even for "max".

    Each of several largest elements gets the gradient, and "avg" divides by the whole window.
    """
    x = P.move_axis(P.widen(data), 1, -1)
    if global_pool:
        seen, axes = x, range(1, x.ndim - 1)
    else:
        window = make_window(kernel, stride, (), pad)
        window.padded(x.shape)  # Refuses data of another rank.
        x = P.pad(x, window.widths)
        window = _overhanging(window.without_padding(), x.shape, pooling_convention)
        seen = P.windows(x, window, -math.inf if pool_type == "max" else 0)
        axes = window.kernel_axes
        if any(after >= taps for (_, after), taps in zip(window.padding, kernel, strict=True)):
            on_data = P.windows(P.full(x.shape, True, bool), window)
            seen = P.where(P.reduce_max(on_data, axes, keepdims=True), seen, 0)
    combine = {"max": P.reduce_max, "avg": P.mean, "sum": P.reduce_sum}[pool_type]
    return P.move_axis(combine(seen, axes, global_pool).astype(data.dtype), -1, 1)
