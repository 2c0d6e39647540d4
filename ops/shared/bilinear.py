"""Reading images between their pixels, and convolutions whose taps do so."""

import math

from symbind.base import MXNetError
from symbind.graph import DType
from symbind.graph.types import INT64
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor, Window
from symbind.ops.shared.arithmetic import weighted
from symbind.ops.shared.axes import with_rank


def channels_last(data: Tensor) -> Tensor:
    if data.ndim != 4:
        raise MXNetError(f"expected (batch, channels, height, width), not {data.shape}")
    return P.move_axis(P.widen(data), 1, -1)


def channels_first(result: Tensor, dtype: DType) -> Tensor:
    return P.move_axis(result, -1, 1).astype(dtype)


def _neighbours(places: Tensor, extent: int) -> tuple[Tensor, Tensor]:
    """The pixels before and after each place, along a new first axis, and their weights."""
    before = P.floor(places)
    is_after = with_rank(P.iota(2, places.dtype), 1 + places.ndim)
    pixels = before + is_after
    weights = P.where(is_after > 0, places - before, 1 - (places - before))
    inside = (pixels >= 0) & (pixels < extent)
    return P.where(inside, pixels, 0).astype(INT64), P.where(inside, weights, 0)


def interpolate(images: Tensor, which: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """`images[which, y, x, :]`, bilinearly and with zeros all around. The indices broadcast."""
    count, height, width, channels = images.shape
    shape = P.broadcast_shapes(which.shape, y.shape, x.shape)
    rows, row_weights = _neighbours(P.broadcast_to(y, shape), height)
    columns, column_weights = _neighbours(P.broadcast_to(x, shape), width)
    pixels = images.reshape(count * height * width, channels)
    seen = P.take(pixels, (which * height + rows[:, None]) * width + columns)
    return P.reduce_sum(weighted(seen, (row_weights[:, None] * column_weights)[..., None]), (0, 1))


def tap_places(offset: Tensor, window: Window) -> list[Tensor]:
    """The y and x that each tap reads, as (batch, groups, *kernel, *positions)."""
    images, _, *positions = offset.shape
    shifts = P.unstack(P.widen(offset).reshape(images, -1, *window.kernel, 2, *positions), 4)
    places = []
    for axis, shift in enumerate(shifts):
        taps = P.iota(window.kernel[axis], shift.dtype) * window.dilation[axis]
        starts = (
            P.iota(positions[axis], shift.dtype) * window.stride[axis] - window.padding[axis][0]
        )
        regular = with_rank(taps, 4 - axis) + with_rank(starts, 2 - axis)
        places.append(regular + shift)
    return places


def convolve_at(
    data: Tensor,
    places: list[Tensor],
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
) -> Tensor:
    images, channels, height, width = data.shape
    _, parts, *_, rows, columns = places[0].shape
    planes = channels_last(data.reshape(images * parts, channels // parts, height, width))
    which = P.iota(images * parts).reshape(images, parts, 1, 1, 1, 1)
    y, x, mask, which = (t.transpose(0, 4, 5, 2, 3, 1) for t in (*places, mask, which))
    seen = weighted(interpolate(planes, which, y, x), mask[..., None])
    taps = math.prod(weight.shape[2:])
    patches = seen.reshape(images * rows * columns, taps, groups, channels // groups)
    patches = P.move_axis(patches, 2, 0).reshape(groups, patches.shape[0], taps * weight.shape[1])
    filters = channels_last(weight).reshape(groups, -1, patches.shape[2])
    result = P.move_axis(patches @ filters.mT, 0, 1).reshape(images, rows, columns, weight.shape[0])
    return channels_first(result if bias is None else result + P.widen(bias), data.dtype)
