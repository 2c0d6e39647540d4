"""Operators that read or write at indices. Indices may be floats, which are truncated."""

import math
from typing import Literal

from symbind.base import MXNetError
from symbind.base.errors import OUT_OF_RANGE
from symbind.graph import DType, Shape
from symbind.graph.extents import is_unknown
from symbind.graph.types import FLOAT32, INT64
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.counted import Counted, counted, selecting
from symbind.ops.definition import AnyType, operator
from symbind.ops.mxnet.habits import (
    at_least_1d,
    check_at_least,
    type_that_counts_to,
    with_sparse,
    without_axis,
)
from symbind.ops.primitives import Tensor
from symbind.ops.shared.arithmetic import as_integers, floor_mod
from symbind.ops.shared.axes import flat_index, with_rank


def _positions(indices: Tensor, extent: int, mode: str) -> Tensor:
    """Indices as int64. The primitives clip them, so that mode needs nothing here."""
    positions = indices.astype(INT64)
    if mode == "wrap":
        return floor_mod(positions, extent)
    if mode == "raise":
        positions = as_integers(indices, for_nan=-1)
        return P.require(positions, (positions >= 0) & (positions < extent), OUT_OF_RANGE)
    return positions


@operator("take")
def take(
    a: Tensor, indices: AnyType, *, axis: int = 0, mode: Literal["clip", "raise", "wrap"] = "clip"
) -> Tensor:
    """The slices of `a` at `indices` along `axis`. `mode` deals with indices out of range."""
    return P.take(a, _positions(indices, a.shape[P.axis_index(axis, a.ndim)], mode), axis)


def _table_shape(input_dim: int, output_dim: int) -> dict[str, Shape]:
    check_at_least(1, input_dim=input_dim, output_dim=output_dim)
    return {"weight": (input_dim, output_dim)}


def _table_type(dtype: DType, weight: DType | None = None) -> dict[str, DType]:
    return dict.fromkeys(["weight", "output"], dtype if weight is None else weight)


@operator(
    *with_sparse("Embedding"),
    "_contrib_SparseEmbedding",
    shapes=_table_shape,
    dtypes=_table_type,
    ignored=["sparse_grad", "deterministic"],
)
def embedding(
    data: AnyType, weight: Tensor, *, input_dim: int, output_dim: int, dtype: DType = FLOAT32
) -> Tensor:
    """The row of `weight` for each index in `data`. Indices out of range are clipped."""
    if weight.shape != (input_dim, output_dim):
        raise MXNetError(f"expected weight to have shape {(input_dim, output_dim)}")
    return P.take(weight, data)


def _one_per_line(index: Tensor, data: Tensor, axis: int) -> Tensor:
    """`index`, which holds a position for each line of `data` along `axis`, with that axis kept."""
    kept = P.with_extent(data.shape, axis, 1)
    usual = kept if index.ndim == data.ndim else without_axis(data.shape, axis)
    if index.shape != usual and [n for n in index.shape if n != 1] != [n for n in kept if n != 1]:
        raise MXNetError(f"expected one index for each line along axis {axis} of {data.shape}")
    return P.reshape(index, kept)


def _picked_shape(data: Shape, axis: int | None, index: Shape | None = None) -> dict[str, Shape]:
    is_open = index is None or (len(index) == len(data) - 1 and any(map(is_unknown, index)))
    if not is_open or axis is None:
        return {}  # An index may also keep the axis.
    return {"index": without_axis(data, axis)}


@operator("pick", "choose_element_0index", shapes=_picked_shape)
def pick(
    data: Tensor,
    index: AnyType,
    *,
    axis: int | None = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Tensor:
    """One element of each line along `axis`, at `index`."""
    if axis is None:
        raise MXNetError("axis=None is not supported")
    positions = _positions(_one_per_line(index, data, axis), data.shape[axis], mode)
    picked = P.take_along_axis(data, positions, axis)
    return picked if keepdims else at_least_1d(P.squeeze(picked, axis))


@operator("batch_take", shapes=lambda a: {"indices": a[:-1]})
def batch_take(a: Tensor, indices: AnyType) -> Tensor:
    """One element of each row: `pick` along the last axis."""
    return pick(a, indices)


@operator("fill_element_0index", shapes=lambda lhs: {"mhs": lhs[:-1], "rhs": lhs[:-1]})
def fill_element_0index(lhs: Tensor, mhs: Tensor, rhs: AnyType) -> Tensor:
    """`lhs`, with the element at `rhs[i]` of each row i replaced by `mhs[i]`."""
    positions, values = (_one_per_line(x, lhs, -1) for x in (rhs, mhs))
    return P.put_along_axis(lhs, positions, values, -1, "replace")


@operator("one_hot", shapes=lambda output: {"indices": output[:-1]})
def one_hot(
    indices: AnyType,
    *,
    depth: int,
    on_value: float = 1.0,
    off_value: float = 0.0,
    dtype: DType = FLOAT32,
) -> Tensor:
    """A new last axis of `depth` elements, with `on_value` at each index that is in range."""
    check_at_least(0, depth=depth)
    is_on = P.equal(as_integers(indices, for_nan=-1)[..., None], P.iota(depth))
    return P.where(is_on, P.constant(on_value, dtype), off_value)


def _rows_at(indices: Tensor, shape: Shape) -> tuple[Tensor, Shape, Shape]:
    """Split `shape` into the axes that `indices` address and the rest; number the former as one.

    `indices` has a coordinate per axis along its first axis. Negative ones count from the end.
    """
    if indices.ndim < 2 or not 0 < indices.shape[0] <= len(shape):
        raise MXNetError(f"indices of shape {indices.shape} do not address the shape {shape}")
    addressed, rest = shape[: indices.shape[0]], shape[indices.shape[0] :]
    given = as_integers(indices, for_nan=sum(addressed))
    extents = with_rank(P.constant(addressed, INT64), indices.ndim)
    coordinates = P.where(given < 0, given + extents, given)
    flat = flat_index(P.unstack(coordinates, 0), addressed)
    is_inside = (coordinates >= 0) & (coordinates < extents)
    return P.require(flat, is_inside, OUT_OF_RANGE), addressed, rest


@operator("gather_nd")
def gather_nd(data: Tensor, indices: AnyType) -> Tensor:
    """`data[indices[0], indices[1], ...]`."""
    rows, addressed, rest = _rows_at(indices, data.shape)
    return P.take(data.reshape(math.prod(addressed), *rest), rows)


def _replace_rows(x: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """`x[rows] = values`, where the last of several writes to one row wins."""
    if values.shape != (expected := (*rows.shape, *x.shape[1:])):
        raise MXNetError(f"expected values of shape {expected}, not {values.shape}")
    width = math.prod(x.shape[1:])
    table, updates = x.reshape(1, x.shape[0], width), values.reshape(1, rows.size, width)
    return P.reshape(P.scatter(table, rows.reshape(1, rows.size), updates, "replace"), x.shape)


@operator("scatter_nd")
def scatter_nd(data: Tensor, indices: AnyType, *, shape: Ints) -> Tensor:
    """Zeros of this shape, with `data` at `[indices[0], indices[1], ...]`."""
    zeros = P.full(shape, 0, data.dtype)
    rows, addressed, rest = _rows_at(indices, shape)
    return P.reshape(_replace_rows(zeros.reshape(math.prod(addressed), *rest), rows, data), shape)


@operator("_contrib_index_copy", shapes=lambda old_tensor: {"output": old_tensor})
def index_copy(old_tensor: Tensor, index_vector: AnyType, new_tensor: Tensor) -> Tensor:
    """`old_tensor`, with the rows at `index_vector` replaced by those of `new_tensor`."""
    rows = _positions(index_vector, old_tensor.shape[0], "raise")
    return _replace_rows(old_tensor, rows, new_tensor)


def _grid(shape: Ints | None) -> Shape:
    """The first extent of a grid does not matter to its numbering, and may be -1."""
    if not shape or min(shape[1:], default=1) < 1:
        raise MXNetError(f"shape must be one or more positive extents, not {shape}")
    return shape


def _like(data: Tensor, indices: Tensor, count: int) -> Tensor:
    """`indices` below `count`, in the type of `data` if it fits. A negative count is unknown."""
    if count >= 0:
        return indices.astype(type_that_counts_to(count - 1, data.dtype))
    result = indices.astype(data.dtype)
    failure = f"an index does not fit {data.dtype.name}: give the first extent of shape"
    return P.require(result, P.equal(result.astype(INT64), indices), failure)


@operator("_ravel_multi_index", "ravel_multi_index")
def ravel_multi_index(data: Tensor, *, shape: Ints | None = None) -> Tensor:
    """The flat index, in an array of this shape, of each column of coordinates."""
    if data.ndim < 2 or data.shape[0] != len(_grid(shape)):
        raise MXNetError(f"expected a row of coordinates for each axis of {shape}")
    flat = flat_index(P.unstack(data.astype(INT64), 0), _grid(shape))
    return _like(data, flat, math.prod(_grid(shape)))


@operator("_unravel_index", "unravel_index")
def unravel_index(data: Tensor, *, shape: Ints | None = None) -> Tensor:
    """The coordinates of flat indices in an array of this shape, along a new first axis."""
    flat, coordinates, grid = data.astype(INT64), [], _grid(shape)
    for extent in reversed(grid[1:]):
        coordinates.append(P.fmod(flat, extent))
        flat = flat / extent
    return _like(data, P.stack([flat, *reversed(coordinates)]), -1 if grid[0] < 0 else max(grid))


@counted("_contrib_boolean_mask")
@operator("_contrib_boolean_mask")
def boolean_mask(data: Tensor, index: AnyType, *, axis: int = 0) -> Counted:
    """The slices along `axis` where the vector `index` is nonzero."""
    if index.shape != (data.shape[P.axis_index(axis, data.ndim)],):
        raise MXNetError(f"a mask of shape {index.shape} does not fit axis {axis} of {data.shape}")
    return selecting(index, lambda positions: P.take(data, positions, axis))
