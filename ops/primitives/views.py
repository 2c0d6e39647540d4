"""Primitives that select or rearrange elements without computing. Most cost a target nothing."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from symbind.base import MXNetError
from symbind.graph import Shape, TensorType
from symbind.graph.extents import (
    Extent,
    Span,
    as_extent,
    between,
    is_symbolic,
    length,
    maximum,
    same,
    sliced,
    span,
)
from symbind.graph.types import Array
from symbind.ops.primitives.sources import as_constant, constant
from symbind.ops.primitives.tensor import Node, Primitive, Subscript, Tensor, common_dtype

# The indices taken along each axis.
Region = tuple[range, ...]


def axis_index(axis: int, rank: int) -> int:
    """`axis`, counted from the front."""
    if not -rank <= axis < rank:
        raise MXNetError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def axis_indices(axes: int | Iterable[int], rank: int) -> tuple[int, ...]:
    """Distinct axes, counted from the front."""
    return _axis_indices((axes,) if isinstance(axes, int) else tuple(axes), rank)


@functools.lru_cache(1024)
def _axis_indices(axes: tuple[int, ...], rank: int) -> tuple[int, ...]:
    indices = tuple(axis_index(operator.index(axis), rank) for axis in axes)
    if len(set(indices)) != len(indices):
        raise MXNetError(f"the axes {axes} name one axis twice")
    return indices


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    """`shape`, with another extent at `axis`."""
    axis = axis_index(axis, len(shape))
    return (*shape[:axis], extent, *shape[axis + 1 :])


def inverse_permutation(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def as_slices(region: Region) -> tuple[slice, ...]:
    """`region`, as a NumPy index."""
    return tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in region)


RESHAPE = Primitive(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda grad, _, x, shape: (reshape(grad, x.shape),),
)


def reshape(x: Tensor, shape: Iterable[int]) -> Tensor:
    """The same elements in row-major order. One extent may be -1, for all that remains."""
    given = wanted = tuple(map(as_extent, shape))
    if wanted.count(-1) == 1 and (rest := -math.prod(wanted)) > 0:
        wanted = with_extent(wanted, wanted.index(-1), x.size // rest)
    if same(wanted, x.shape):
        return x
    if math.prod(wanted) != x.size or any(extent < 0 for extent in wanted):
        raise MXNetError(f"cannot reshape {x.shape} to {given}")
    return RESHAPE((x,), TensorType(wanted, x.dtype), shape=wanted)


def expand_dims(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    """`x`, with new axes of extent 1 at these positions of the result."""
    rank = x.ndim + (1 if isinstance(axes, int) else len(axes))
    new, extents = axis_indices(axes, rank), iter(x.shape)
    return reshape(x, [1 if axis in new else next(extents) for axis in range(rank)])


def squeeze(x: Tensor, axes: int | Iterable[int]) -> Tensor:
    """`x`, without these axes of extent 1."""
    dropped = axis_indices(axes, x.ndim)
    if any(x.shape[axis] != 1 for axis in dropped):
        raise MXNetError(f"cannot squeeze axes {dropped} of {x.shape}: their extents must be 1")
    return reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in dropped])


TRANSPOSE = Primitive(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda grad, _, x, axes: (transpose(grad, inverse_permutation(axes)),),
)


def transpose(x: Tensor, axes: Iterable[int]) -> Tensor:
    """Axis i of the result is axis `axes[i]` of `x`."""
    order = axis_indices(axes, x.ndim)
    if len(order) != x.ndim:
        raise MXNetError(f"cannot transpose {x.shape} by the axes {order}")
    if order == tuple(range(x.ndim)):
        return x
    return TRANSPOSE((x,), TensorType(operator.itemgetter(*order)(x.shape), x.dtype), axes=order)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    """`x`, with one axis moved and the others in their order."""
    order = list(range(x.ndim))
    order.insert(axis_index(destination, x.ndim), order.pop(axis_index(source, x.ndim)))
    return transpose(x, order)


def _broadcast_gradient(grad: Tensor, _: Tensor, x: Tensor, shape: Shape) -> tuple[Tensor]:
    grown = [axis for axis, extent in enumerate(shape) if not same(extent, x.shape[axis])]
    return (grad.sum(grown, keepdims=True),)


BROADCAST = Primitive("broadcast", np.broadcast_to, _broadcast_gradient)


def broadcast_to(x: Tensor, shape: Iterable[int]) -> Tensor:
    """`x`, repeated along new leading axes and along its axes of extent 1."""
    wanted = tuple(map(as_extent, shape))
    if same(wanted, x.shape):
        return x
    if broadcast_shapes(x.shape, wanted) != wanted:
        raise MXNetError(f"cannot broadcast {x.shape} to {wanted}")
    # An extent that only a guard holds equal to the wanted one is given that one's name.
    pairs = zip((1,) * (len(wanted) - x.ndim) + x.shape, wanted, strict=True)
    source = tuple([1 if same(own, 1) or own != extent else extent for own, extent in pairs])
    if not same(source, x.shape):
        x = RESHAPE((x,), TensorType(source, x.dtype), shape=source)
    if same(source, wanted):
        return x
    return BROADCAST((x,), TensorType(wanted, x.dtype), shape=wanted)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    if len(distinct := dict.fromkeys(shapes)) == 1:
        return shapes[0]
    result = [1] * max(map(len, distinct), default=0)
    for shape in distinct:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if same(extent, 1) or not (same(result[axis], 1) or extent != result[axis]):
                continue
            if result[axis] == 1:
                result[axis] = extent
            elif extent != 1:
                raise MXNetError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(result)


def full(shape: Iterable[int], value: float, dtype: DTypeLike) -> Tensor:
    shape = tuple(shape)
    number = value if is_symbolic(value) else np.array(value, ndmin=len(shape))
    return broadcast_to(constant(number, dtype), shape)


def full_like(x: Tensor, value: float) -> Tensor:
    return full(x.shape, value, x.dtype)


def _slice_gradient(grad: Tensor, _: Tensor, x: Tensor, region: Region) -> tuple[Tensor]:
    return (assemble([grad], [region], x.shape),)


SLICE = Primitive("slice", lambda x, region: x[as_slices(region)], _slice_gradient)


def whole(shape: Shape) -> Region:
    return tuple([span(0, extent) for extent in shape])


def along(shape: Shape, axis: int, indices: range) -> Region:
    """The region of `shape` that has `indices` at `axis`."""
    return (*whole(shape[:axis]), indices, *whole(shape[axis + 1 :]))


def _canonical(indices: range) -> range:
    """Equal ranges can differ in their bounds, and a huge step would overflow a stride."""
    if isinstance(indices, Span) or len(indices) > 1:
        return indices
    return range(indices[0], indices[0] + 1) if indices else range(0)


def _is_inside(indices: range, extent: int) -> bool:
    ends = indices.start, indices.start + (length(indices) - 1) * indices.step
    low, high = ends if indices.step > 0 else ends[::-1]
    return low >= 0 and high < extent


def _checked(region: Iterable[range], shape: Shape) -> Region:
    region = tuple(map(_canonical, region))
    if len(region) != len(shape) or not all(map(_is_inside, region, shape)):
        raise MXNetError(f"{region} reaches outside the shape {shape}")
    return region


def take_region(x: Tensor, region: Iterable[range]) -> Tensor:
    """The elements of `x` at a range of indices per axis."""
    region = _checked(region, x.shape)
    if same(region, whole(x.shape)):
        return x
    return SLICE((x,), TensorType(tuple(map(length, region)), x.dtype), region=region)


def subscript(x: Tensor, key: Sequence[Subscript]) -> Tensor:
    """NumPy's basic indexing."""
    items = list(key) if any(item is ... for item in key) else [*key, ...]
    unnamed = x.ndim - sum(item is not None and item is not ... for item in items)
    if unnamed < 0:
        raise MXNetError(f"too many indices for the shape {x.shape}")
    at = [item is ... for item in items].index(True)
    items[at : at + 1] = [slice(None)] * unnamed
    region: list[range] = []
    shape = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        extent = x.shape[len(region)]
        if isinstance(item, slice) and item.step != 0:
            region.append(sliced(extent, item))
            shape.append(length(region[-1]))
        elif isinstance(item, int | Extent) and -extent <= item < extent:
            region.append(span(item + extent if item < 0 else item, 1))
        else:
            raise MXNetError(f"{item} does not index axis {len(region)} of {x.shape}")
    return reshape(take_region(x, region), shape)


def slice_axis(x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    """`x[start:stop:step]` along `axis`."""
    return subscript(x, [*[slice(None)] * axis_index(axis, x.ndim), slice(start, stop, step)])


def flip(x: Tensor, axes: int | Iterable[int]) -> Tensor:
    flipped = axis_indices(axes, x.ndim)
    return subscript(x, [slice(None, None, -1 if a in flipped else 1) for a in range(x.ndim)])


def _split_gradient(
    grads: Sequence[Tensor | None], _: object, x: Tensor, regions: Sequence[Region]
) -> tuple[Tensor]:
    arrived = {r: grad for r, grad in zip(regions, grads, strict=True) if grad is not None}
    return (assemble(list(arrived.values()), list(arrived), x.shape),)


# Several slices as one node, whose gradient is then one array and not a sum of many.
SPLIT = Primitive(
    "split",
    lambda x, regions: [x[as_slices(region)] for region in regions],
    _split_gradient,
    lambda x, regions: [take_region(x, region) for region in regions],
    multiple=True,
)


def _regions_along(shape: Shape, axis: int, extents: Iterable[int]) -> tuple[Region, ...]:
    bounds = itertools.pairwise(itertools.accumulate(extents, initial=0))
    return tuple(along(shape, axis, span(start, stop - start)) for start, stop in bounds)


def split(x: Tensor, extents: Sequence[int], axis: int) -> tuple[Tensor, ...]:
    """Consecutive parts of `x`, with these extents along `axis`."""
    axis = axis_index(axis, x.ndim)
    if sum(extents) != x.shape[axis]:
        raise MXNetError(f"axis {axis} of {x.shape} does not split into {tuple(extents)}")
    types = [TensorType(with_extent(x.shape, axis, extent), x.dtype) for extent in extents]
    return Node(SPLIT, (x,), types, {"regions": _regions_along(x.shape, axis, extents)}).outputs


def unstack(x: Tensor, axis: int) -> list[Tensor]:
    """Each index along `axis`, without that axis."""
    count = x.shape[axis_index(axis, x.ndim)]
    return [squeeze(part, axis) for part in split(x, [1] * count, axis)]


def _assemble_reference(
    *pieces: Array, regions: Sequence[Region], shape: Shape, fill: float
) -> Array:
    result = np.full(shape, fill, pieces[0].dtype)
    for piece, region in zip(pieces, regions, strict=True):
        result[as_slices(region)] = piece
    return result


ASSEMBLE = Primitive(
    "assemble",
    _assemble_reference,
    lambda grad, *_, regions, shape, fill: [take_region(grad, region) for region in regions],
)


def assemble(
    pieces: Sequence[Tensor], regions: Sequence[Region], shape: Shape, fill: float = 0
) -> Tensor:
    """An array with each piece in its region, and `fill` elsewhere. Regions must not overlap."""
    dtype = common_dtype(pieces)
    checked = tuple(_checked(region, shape) for region in regions)
    for piece, region in zip(pieces, checked, strict=True):
        if piece.shape != (room := tuple(map(length, region))):
            raise MXNetError(f"a part of shape {piece.shape} stands where {room} is expected")
    if same(checked, (whole(shape),)) and same(pieces[0].shape, shape):
        return pieces[0]
    fill = as_constant(fill, dtype).item()
    return ASSEMBLE(pieces, TensorType(shape, dtype), regions=checked, shape=shape, fill=fill)


def concatenate(pieces: Sequence[Tensor], axis: int) -> Tensor:
    if not pieces or len({piece.ndim for piece in pieces}) > 1:
        raise MXNetError("concatenation needs one or more inputs, all with the same number of axes")
    axis = axis_index(axis, pieces[0].ndim)
    extents = [piece.shape[axis] for piece in pieces]
    shape = with_extent(pieces[0].shape, axis, sum(extents))
    return assemble(pieces, _regions_along(shape, axis, extents), shape)


def stack(pieces: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concatenate([expand_dims(piece, axis) for piece in pieces], axis)


def pad(x: Tensor, widths: Iterable[tuple[int, int]], fill: float = 0) -> Tensor:
    """`x`, with (before, after) elements of `fill` around each axis. A negative width crops."""
    pairs = [(as_extent(before), as_extent(after)) for before, after in widths]
    if same(tuple(pairs), ((0, 0),) * x.ndim):
        return x
    kept, region, shape = [], [], []
    for extent, (before, after) in zip(x.shape, pairs, strict=True):
        kept.append(between(maximum(-before, 0), extent - maximum(-after, 0)))
        region.append(span(maximum(before, 0), length(kept[-1])))
        shape.append(before + extent + after)
    return assemble([take_region(x, kept)], [tuple(region)], tuple(shape), fill)
