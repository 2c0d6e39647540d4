"""Pooling over regions of interest. Each row of `rois` is an image's index and a box.

A region whose image is not in the batch gives zeros. No gradient reaches the regions.
"""

import math
from collections.abc import Sequence

from symbind.base import MXNetError
from symbind.graph import PartialShape, Shape, TensorType
from symbind.graph.types import INT64, Array
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import operator
from symbind.ops.primitives import Tensor
from symbind.ops.shared.bilinear import channels_last, interpolate
from symbind.ops.shared.lattices import MAX_SAMPLES, bin_table, lattice_means, sample_counts


def _five_columns() -> dict[str, PartialShape]:
    return {"rois": (None, 5)}


def _columns(rois: Tensor, images: int) -> list[Tensor]:
    """Each field as (regions, 1, 1). The first is the image's index, or -1."""
    image, *box = P.unstack(P.widen(P.stop_gradient(rois))[:, None, None], -1)
    return [P.where((image >= 0) & (image < images), P.trunc(image), -1), *box]


def _bins(pooled_size: Sequence[int], like: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the column of each bin."""
    if len(pooled_size) != 2 or min(pooled_size) < 1:
        raise MXNetError(f"pooled_size must be a positive height and width, not {pooled_size}")
    return P.iota(pooled_size[0], like.dtype)[:, None], P.iota(pooled_size[1], like.dtype)


def _round(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    return P.trunc(x + 0.5 * P.sign(x))


def _find_maxima(images: Array, bins: Array, maxima: Array, places: Array) -> None:
    for at in range(bins.shape[0]):
        edges = bins[at]
        image, top, bottom, left, right = edges[0], edges[1], edges[2], edges[3], edges[4]
        best, where = maxima[at], places[at]
        for channel in range(images.shape[3]):
            best[channel], where[channel] = 0, -1
        for y in range(top, bottom if image >= 0 else top):
            for x in range(left, right):
                pixel = images[image, y, x]
                place = (image * images.shape[1] + y) * images.shape[2] + x
                is_first = y == top and x == left
                for channel in range(images.shape[3]):
                    wins = is_first or pixel[channel] > best[channel]
                    where[channel] = place if wins else where[channel]
                    best[channel] = pixel[channel] if wins else best[channel]


@operator("ROIPooling", shapes=_five_columns)
def roi_pooling(data: Tensor, rois: Tensor, *, pooled_size: Ints, spatial_scale: float) -> Tensor:
    """The largest value in each bin of each region, whose edges are rounded to whole pixels."""
    images = channels_last(data)
    count, height, width, channels = images.shape
    image, *box = _columns(rois, count)
    left, top, right, bottom = (_round(x * spatial_scale) for x in box)
    fields = [image.astype(INT64)]
    axes = _bins(pooled_size, image), pooled_size, (top, left), (bottom, right), (height, width)
    for index, parts, start, end, extent in zip(*axes, strict=True):
        size = P.maximum(end - start + 1, 1) / parts
        edges = P.floor(index * size), P.ceil((index + 1) * size)
        fields += [P.clip((start + edge).astype(INT64), 0, extent) for edge in edges]
    bins = bin_table(fields).reshape(-1, 5)
    results = [TensorType((bins.shape[0], channels), dtype) for dtype in (images.dtype, INT64)]
    maxima, places = P.routine(_find_maxima, [images, bins], results)

    def rule(grad: Tensor) -> list[Tensor]:
        zeros = P.full((count * height * width, channels), 0, grad.dtype)
        totals = P.put_along_axis(zeros, places, P.where(places >= 0, grad, 0), 0, "add")
        return [totals.reshape(*images.shape)]

    maxima = P.custom_gradient(maxima, [images], rule)
    pooled = maxima.reshape(rois.shape[0], *pooled_size, channels)
    return P.move_axis(pooled, -1, 1).astype(data.dtype)


def _by_position(data: Tensor, image: Tensor, group: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """An image for each of `groups` interleaved sets of channels, and which one each bin reads."""
    count, height, width, channels = channels_last(data).shape
    if channels % groups:
        raise MXNetError(f"{channels} channels cannot be shared among {groups} positions")
    apart = P.widen(data).reshape(count, channels // groups, groups, height, width)
    images = P.move_axis(apart, 1, -1).reshape(count * groups, height, width, channels // groups)
    return images, image * groups + group


@operator("_contrib_ROIAlign", shapes=_five_columns)
def roi_align(
    data: Tensor,
    rois: Tensor,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    """The mean of bilinear samples in each bin of each region. `aligned` centres pixels on 0.5."""
    images = channels_last(data)
    image, *box = _columns(rois, data.shape[0])
    left, top, right, bottom = (x * spatial_scale - 0.5 * aligned for x in box)
    bins = _bins(pooled_size, image)
    counts, first, steps = [], [], []
    for index, parts, start, end in zip(
        bins, pooled_size, (top, left), (bottom, right), strict=True
    ):
        size = (end - start if aligned else P.maximum(end - start, 1)) / parts
        counts.append(sample_counts(size, sample_ratio))
        steps.append(size / counts[-1])
        first.append(start + index * size + 0.5 * steps[-1])
    if position_sensitive:
        position = bins[0] * pooled_size[1] + bins[1]
        images, image = _by_position(data, image, position, math.prod(pooled_size))
    return lattice_means(images, image, counts, first, (steps[0], 0), (0, steps[1])).astype(
        data.dtype
    )


@operator("_contrib_RROIAlign", shapes=lambda: {"rois": (None, 6)})
def rotated_roi_align(
    data: Tensor, rois: Tensor, *, pooled_size: Ints, spatial_scale: float, sampling_ratio: int = -1
) -> Tensor:
    """`ROIAlign` for regions of (image, x, y, width, height, degrees anticlockwise)."""
    image, *box, degrees = _columns(rois, data.shape[0])
    x, y, width, height = (field * spatial_scale for field in box)
    cos, sin = P.cos(degrees * (math.pi / 180)), P.sin(degrees * (math.pi / 180))
    counts, starts, steps = [], [], []
    for index, parts, side in zip(_bins(pooled_size, x), pooled_size, (height, width), strict=True):
        size = P.maximum(side, 1) / parts
        counts.append(sample_counts(size, sampling_ratio))
        steps.append(size / counts[-1])
        starts.append((index - parts / 2) * size + 0.5 * steps[-1])
    first = y + starts[0] * cos - starts[1] * sin, x + starts[0] * sin + starts[1] * cos
    down, across = (steps[0] * cos, steps[0] * sin), (-steps[1] * sin, steps[1] * cos)
    return lattice_means(channels_last(data), image, counts, first, down, across).astype(data.dtype)


def _score_map_shapes(
    output_dim: int, pooled_size: int, group_size: int
) -> dict[str, PartialShape]:
    if min(output_dim, pooled_size, group_size + 1) < 1:
        raise MXNetError("output_dim, pooled_size and group_size must be positive")
    channels = output_dim * (group_size or pooled_size) ** 2
    return {"data": (None, channels, None, None), "rois": (None, 5)}


def _cell(bins: int, cells: int) -> Tensor:
    """Which cell of a coarser square grid each bin of a square grid begins in."""
    along = P.iota(bins) * cells / bins
    return along[:, None] * cells + along


def _outer_edges(box: Sequence[Tensor], scale: float) -> list[tuple[Tensor, Tensor]]:
    """The start and the size, along y and then x, of boxes that include their last pixel."""
    left, top, right, bottom = map(_round, box)
    ends = (top * scale, (bottom + 1) * scale), (left * scale, (right + 1) * scale)
    return [(start, P.maximum(end - start, 0.1)) for start, end in ends]


@operator("_contrib_PSROIPooling", shapes=_score_map_shapes)
def psroi_pooling(
    data: Tensor,
    rois: Tensor,
    *,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
) -> Tensor:
    """The mean of each bin of each region, from the channels that belong to the bin's position."""
    groups = group_size or pooled_size
    image, *box = _columns(rois, data.shape[0])
    counts, first = [], []
    axes = _bins([pooled_size] * 2, image), _outer_edges(box, spatial_scale), data.shape[2:]
    for index, (start, side), extent in zip(*axes, strict=True):
        size = side / pooled_size
        first.append(P.clip(P.floor(index * size + start), 0, extent))
        counts.append(P.clip(P.ceil((index + 1) * size + start), 0, extent) - first[-1])
    position = _cell(pooled_size, groups).astype(image.dtype)
    images, image = _by_position(data, image, position, groups**2)
    return lattice_means(images, image, counts, first, (1, 0), (0, 1)).astype(data.dtype)


def _translation_shape(rois: Shape, pooled_size: int, part_size: int) -> dict[str, PartialShape]:
    return {"trans": (rois[0], None, *[part_size or pooled_size] * 2)}


@operator(
    "_contrib_DeformablePSROIPooling",
    inputs=lambda no_trans: ["data", "rois", "trans"][: 3 - no_trans],
    shapes=[_score_map_shapes, _translation_shape],
)
def deformable_psroi_pooling(
    data: Tensor,
    rois: Tensor,
    trans: Tensor | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0.0,
    no_trans: bool = False,
) -> Tensor:
    """`PSROIPooling` by bilinear samples, in bins that `trans` moves by an x and a y per class."""
    regions, groups, parts = rois.shape[0], group_size or pooled_size, part_size or pooled_size
    if trans is None:
        trans = P.full((regions, 2, parts, parts), 0, data.dtype)
    classes = trans.shape[1] // 2
    if not classes or output_dim % classes or not 1 <= sample_per_part <= MAX_SAMPLES:
        raise MXNetError(
            f"the classes must divide output_dim, and sample_per_part be from 1 to {MAX_SAMPLES}"
        )
    # The axes are (samples down, samples across, classes, regions, rows, columns).
    shifts = P.widen(trans).reshape(regions, classes, 2, parts * parts).transpose(2, 1, 0, 3)
    shift_x, shift_y = P.unstack(P.take(shifts, _cell(pooled_size, parts), -1) * trans_std, 0)
    image, *box = _columns(rois, data.shape[0])
    samples = (P.iota(sample_per_part, image.dtype) / sample_per_part).reshape(-1, 1, 1, 1, 1)
    places, inside = [], image >= 0
    axes = _bins([pooled_size] * 2, image), _outer_edges(box, spatial_scale), data.shape[2:]
    for index, (start, side), extent, shift, within in zip(
        *axes, (shift_y, shift_x), (samples[:, None], samples), strict=True
    ):
        place = start - 0.5 + ((index + within) / pooled_size + shift) * side
        inside &= (place >= -0.5) & (place <= P.constant(extent, place.dtype) - 0.5)
        places.append(P.clip(place, 0, extent - 1))

    by_class = data.reshape(data.shape[0] * classes, data.shape[1] // classes, *data.shape[2:])
    which = image.astype(INT64) * classes + P.iota(classes).reshape(-1, 1, 1, 1)
    images, which = _by_position(by_class, which, _cell(pooled_size, groups), groups**2)
    counted = inside[..., None]
    totals = P.reduce_sum(P.where(counted, interpolate(images, which, *places), 0), (0, 1))
    counts = P.reduce_sum(counted.astype(totals.dtype), (0, 1))
    means = (totals / P.maximum(counts, 1)).transpose(1, 0, 4, 2, 3)
    return means.reshape(regions, output_dim, pooled_size, pooled_size).astype(data.dtype)
