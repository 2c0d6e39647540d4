"""Operators that read images at computed places, or that compute such places."""

import math
from typing import Literal

from symbind.base import MXNetError
from symbind.graph import TensorType
from symbind.graph.extents import maximum
from symbind.graph.types import Array
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import KnownInts, onnx_operator
from symbind.ops.onnx.indexing import checked
from symbind.ops.onnx.layout import pairs
from symbind.ops.primitives import Tensor
from symbind.ops.shared.axes import along_axis
from symbind.ops.shared.bilinear import channels_last, convolve_at, tap_places
from symbind.ops.shared.lattices import bin_table, lattice_means, sample_counts


def _find_maxima(images: Array, bins: Array, maxima: Array) -> None:
    """The largest weighted corner of any sample: that is ONNX's maximum, odd as it is."""
    height, width = images.shape[1], images.shape[2]
    for at in range(bins.shape[0]):
        fields, best = bins[at], maxima[at]
        rows = int(fields[1]) if fields[1] >= 1 else 0
        columns = int(fields[2]) if fields[2] >= 1 else 0
        for channel in range(best.shape[0]):
            best[channel] = -math.inf if rows * columns else 0
        for sample in range(rows * columns):
            y = fields[3] + sample // columns * fields[5]
            x = fields[4] + sample % columns * fields[6]
            is_near = -1 <= y <= height and -1 <= x <= width
            y = min(max(y, 0), height - 1) if is_near else 0
            x = min(max(x, 0), width - 1) if is_near else 0
            for corner in range(4):
                row, column = int(y) + corner // 2, int(x) + corner % 2
                weight = (1 - abs(y - row)) * (1 - abs(x - column)) * is_near
                pixel = images[int(fields[0]), min(row, height - 1), min(column, width - 1)]
                for channel in range(best.shape[0]):
                    best[channel] = max(best[channel], weight * pixel[channel])


@onnx_operator("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    batch_indices: AnyType,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    images, is_centred = channels_last(x), coordinate_transformation_mode == "half_pixel"
    if not images.size or min(output_height, output_width) < 1:
        raise MXNetError("expected pixels to pool, and a positive output_height and output_width")
    corners = P.widen(P.stop_gradient(boxes)) * spatial_scale - 0.5 * is_centred
    left, top, right, bottom = P.unstack(corners[:, None, None], -1)
    image = checked(batch_indices, x.shape[0]).astype(left.dtype)[:, None, None]
    counts, first, steps = [], [], []
    sides = (1, output_height, top, bottom), (2, output_width, left, right)
    for axis, parts, start, end in sides:
        size = (end - start if is_centred else P.maximum(end - start, 1)) / parts
        counts.append(sample_counts(size, sampling_ratio))
        steps.append(size / counts[-1])
        first.append(start + along_axis(P.iota(parts, size.dtype), axis, 3) * size + steps[-1] / 2)
    if mode == "avg":
        y = lattice_means(images, image, counts, first, (steps[0], 0), (0, steps[1]))
        return y.astype(x.dtype)
    table = bin_table([image, *counts, *first, *steps])
    bins = table.reshape(math.prod(table.shape[:3]), 7)
    result = TensorType((bins.shape[0], x.shape[1]), x.dtype)
    (maxima,) = P.routine(_find_maxima, [images, bins], [result])
    return P.move_axis(maxima.reshape(*table.shape[:3], x.shape[1]), -1, 1)


@onnx_operator("DeformConv", ignored=("kernel_shape",))
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = (1, 1),
    group: int = 1,
    offset_group: int = 1,
    pads: Ints = (0, 0, 0, 0),
    strides: Ints = (1, 1),
) -> Tensor:
    if x.ndim != 4:
        raise MXNetError("data of other than two spatial axes is not supported")
    window = P.Window(weight.shape[2:], strides, dilations, pairs(pads, 2))
    positions = window.positions(channels_last(x).shape)
    if offsets.shape != (expected := (x.shape[0], offset_group * window.taps * 2, *positions)):
        raise MXNetError(f"expected offsets of shape {expected}")
    places = tap_places(offsets, window)
    shares = P.full_like(places[0], 1) if mask is None else P.widen(mask).reshape(*places[0].shape)
    return convolve_at(x, places, shares, weight, bias, group)


@onnx_operator("AffineGrid")
def affine_grid(theta: Tensor, size: KnownInts, *, align_corners: bool = False) -> Tensor:
    """ONNX's function squeezes a batch of one away."""
    extents, matrices = size[2:], P.widen(theta)
    rank = len(extents)
    if theta.shape != (size[0], rank, rank + 1):
        raise MXNetError(f"expected theta of shape {(size[0], rank, rank + 1)}")
    columns = P.unstack(P.expand_dims(matrices, range(1, 1 + rank)), -1)
    grid = columns[rank]
    for axis, extent in enumerate(extents):
        steps = P.iota(extent, matrices.dtype) * 2
        units = steps / maximum(extent - 1, 1) - 1 if align_corners else (steps + 1) / extent - 1
        grid += along_axis(units, 1 + axis, rank + 2) * columns[rank - 1 - axis]
    return grid.astype(theta.dtype)
