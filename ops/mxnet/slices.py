"""Operators that select or replace a regular part of a tensor."""

from collections.abc import Iterable

from symbind.base import MXNetError
from symbind.graph.extents import sliced, span
from symbind.graph.types import BOOL
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType, operator
from symbind.ops.mxnet.habits import with_sparse
from symbind.ops.mxnet.matrices import diagonal_of, makediag
from symbind.ops.primitives import Tensor

Bounds = tuple[int | None, ...]


def _region(x: Tensor, begin: Bounds, end: Bounds, step: Bounds) -> P.Region:
    steps = step or (None,) * len(begin)
    if not len(begin) == len(end) == len(steps) <= x.ndim or 0 in steps:
        raise MXNetError("begin, end and step need an item per sliced axis, and no step may be 0")
    parts = list(map(slice, begin, end, steps)) + [slice(None)] * (x.ndim - len(begin))
    return tuple(sliced(extent, part) for extent, part in zip(x.shape, parts, strict=True))


@operator(*with_sparse("slice"), "crop")
def slice_(data: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    """`data[begin[0]:end[0]:step[0], ...]`, as in Python."""
    return P.take_region(data, _region(data, begin, end, step))


@operator("_slice_assign", "_crop_assign")
def slice_assign(
    lhs: Tensor, rhs: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()
) -> Tensor:
    """`lhs`, with `rhs` in place of the part that `slice` selects."""
    regions = [_region(lhs, begin, end, step)]
    is_inside = P.assemble([P.full(rhs.shape, True, BOOL)], regions, lhs.shape)
    return P.where(is_inside, P.assemble([rhs], regions, lhs.shape), lhs)


@operator("_slice_assign_scalar", "_crop_assign_scalar", same_shape=True)
def slice_assign_scalar(
    data: Tensor, *, scalar: float = 0.0, begin: Bounds, end: Bounds, step: Bounds = ()
) -> Tensor:
    """`data`, with `scalar` throughout the part that `slice` selects."""
    part = P.full_like(slice_(data, begin=begin, end=end, step=step), scalar)
    return slice_assign(data, part, begin=begin, end=end, step=step)


@operator("slice_axis")
def slice_axis(data: Tensor, *, axis: int, begin: int, end: int | None) -> Tensor:
    """The elements from `begin` up to `end` along one axis. Negative bounds count from its end."""
    extent = data.shape[P.axis_index(axis, data.ndim)]
    bounds = (begin, extent if end is None else end)
    start, stop = (bound + extent if bound < 0 else bound for bound in bounds)
    if not (0 <= start < stop <= extent or start == stop == extent == 0):
        raise MXNetError(f"begin={begin} and end={end} are no part of an axis of extent {extent}")
    return P.slice_axis(data, axis, start, stop)


def _window(data: Tensor, axes: Iterable[int], starts: Iterable[int], extents: Ints) -> Tensor:
    region = list(P.whole(data.shape))
    for axis, start, extent in zip(axes, starts, extents, strict=True):
        if not 0 <= start <= start + extent <= data.shape[axis]:
            raise MXNetError(f"axis {axis} of {data.shape} has no {extent} elements from {start}")
        region[axis] = span(start, extent)
    return P.take_region(data, region)


@operator("slice_like")
def slice_like(data: Tensor, shape_like: AnyType, *, axes: Ints = ()) -> Tensor:
    """The first elements of `data`, as many as `shape_like` has along `axes` (by default, all)."""
    if not axes and data.ndim != shape_like.ndim:
        raise MXNetError("without axes, both inputs must have the same number of axes")
    chosen = [P.axis_index(axis, data.ndim) for axis in axes or range(data.ndim)]
    extents = tuple(shape_like.shape[P.axis_index(axis, shape_like.ndim)] for axis in chosen)
    return _window(data, chosen, [0] * len(chosen), extents)


@operator("Crop", count="num_args")
def crop(
    *data: Tensor,
    num_args: int,
    offset: Ints = (0, 0),
    h_w: Ints = (0, 0),
    center_crop: bool = False,
) -> Tensor:
    """Crop images to the height and width `h_w`, or to those of a second input."""
    if len(data) not in (1, 2) or any(x.ndim != 4 for x in data):
        raise MXNetError("expected one or two inputs with the axes (batch, channel, height, width)")
    size = data[1].shape[2:] if len(data) == 2 else h_w
    if len(size) != 2 or len(offset) != 2 or any(extent < 1 for extent in size):
        raise MXNetError("h_w must be two positive numbers, and offset two numbers")
    if center_crop:
        offset = tuple((had - kept) // 2 for had, kept in zip(data[0].shape[2:], size, strict=True))
    return _window(data[0], (2, 3), offset, size)


@operator("diag")
def diag(data: Tensor, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Diagonal `k` of the matrices in two axes, or the matrix with a vector as that diagonal."""
    if data.ndim == 1:
        return makediag(data, offset=k)
    pair = P.axis_indices((axis1, axis2), data.ndim)
    matrices = data.transpose(*(axis for axis in range(data.ndim) if axis not in pair), *pair)
    return diagonal_of(matrices, k)
