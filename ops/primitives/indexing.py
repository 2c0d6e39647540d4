"""Reading and writing at computed positions. An index outside its axis is clipped to it."""

import math

import numpy as np

from symbind.base import MXNetError
from symbind.graph import TensorType
from symbind.graph.types import FLOAT64, INT64, Array
from symbind.ops.primitives import elementwise as E
from symbind.ops.primitives.sources import CONSTANT, iota
from symbind.ops.primitives.tensor import Node, Primitive, Tensor, common_dtype
from symbind.ops.primitives.views import (
    BROADCAST,
    RESHAPE,
    axis_index,
    broadcast_shapes,
    broadcast_to,
    full,
    full_like,
    move_axis,
    with_extent,
)


def _rows(x: Array, indices: Array) -> tuple[Array, Array]:
    return np.arange(len(x))[:, None], np.clip(indices, 0, max(x.shape[1] - 1, 0))


def _check_rows(x: Tensor, indices: Tensor) -> None:
    if x.ndim != 3 or indices.ndim != 2 or indices.shape[0] != x.shape[0]:
        raise MXNetError(f"indices of shape {indices.shape} do not fit data of shape {x.shape}")
    if indices.size and not x.shape[1]:
        raise MXNetError("cannot index an empty axis")


GATHER = Primitive(
    "gather",
    lambda x, indices: x[_rows(x, indices)],
    lambda grad, _, x, indices: (scatter(full_like(x, 0), indices, grad, "add"), None),
)


def gather(x: Tensor, indices: Tensor) -> Tensor:
    """`result[b, i, :] = x[b, indices[b, i], :]`."""
    _check_rows(x, indices)
    return GATHER((x, indices.astype(INT64)), TensorType((*indices.shape, x.shape[2]), x.dtype))


def _scatter_reference(x: Array, indices: Array, updates: Array, combine: str) -> Array:
    is_sum = x.dtype.kind == "f" and combine == "add"
    result = x.astype(FLOAT64) if is_sum else E.widen_array(x).copy()
    if combine == "replace":
        result[_rows(x, indices)] = updates
    else:
        getattr(np, combine).at(result, _rows(x, indices), updates.astype(result.dtype))
    return result


def _scatter_gradient(
    grad: Tensor, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor, combine: str
) -> tuple[Tensor, None, Tensor]:
    arriving = gather(grad, indices)
    if combine == "add":
        return grad, None, arriving
    if combine == "replace":
        order = broadcast_to(iota(indices.shape[1]).reshape(1, -1, 1), (*indices.shape, 1))
        last = scatter(full((*x.shape[:2], 1), -1, INT64), indices, order, "replace")
        won = E.equal(gather(last, indices), order)
        return E.where(last < 0, grad, 0), None, E.where(won, arriving, 0)
    if combine == "multiply":
        raise MXNetError("a scatter that multiplies has no gradient")
    won = E.equal(gather(y, indices), updates)
    return E.where(E.equal(x, y), grad, 0), None, E.where(won, arriving, 0)


SCATTER = Primitive("scatter", _scatter_reference, _scatter_gradient)


def scatter(x: Tensor, indices: Tensor, updates: Tensor, combine: str) -> Tensor:
    """A copy of `x` in which, in order, `updates[b, i, :]` joins row `[b, indices[b, i], :]`.

    `combine` is "replace", "add", "multiply", "maximum" or "minimum". Floats add up in float64.
    """
    _check_rows(x, indices)
    common_dtype([x, updates])
    updates = broadcast_to(updates, (*indices.shape, x.shape[2]))
    return SCATTER((x, indices.astype(INT64), updates), x.type, combine=combine)


def scatter_into_zeros(x: Tensor) -> Node | None:
    """The node that gives `x`, in any shape, if it is the gradient of a lookup."""
    while x.node.primitive is RESHAPE:
        (x,) = x.node.inputs
    if x.node.primitive is not SCATTER or x.node.attrs["combine"] != "add":
        return None
    table = x.node.inputs[0]
    while table.node.primitive in (BROADCAST, RESHAPE):
        (table,) = table.node.inputs
    return (
        x.node if table.node.primitive is CONSTANT and not table.node.attrs["value"].any() else None
    )


def take(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """NumPy's `take`: the axes of `indices` stand in place of `axis`."""
    axis = axis_index(axis, x.ndim)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    rows = x.reshape(math.prod(before), x.shape[axis], math.prod(after))
    flat = broadcast_to(indices.reshape(1, indices.size), (rows.shape[0], indices.size))
    return gather(rows, flat).reshape(*before, *indices.shape, *after)


def _as_rows(x: Tensor, axis: int) -> Tensor:
    """`x` with all other axes as the batch, and `axis` as its rows of one element."""
    x = move_axis(x, axis, -1)
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1], 1)


def _from_rows(rows: Tensor, like: Tensor, axis: int) -> Tensor:
    return move_axis(rows.reshape(*move_axis(like, axis, -1).shape), -1, axis)


def _aligned(x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    if x.ndim != indices.ndim:
        raise MXNetError(f"indices of shape {indices.shape} do not fit data of shape {x.shape}")
    batch = broadcast_shapes(with_extent(x.shape, axis, 1), with_extent(indices.shape, axis, 1))
    x, indices = (broadcast_to(t, with_extent(batch, axis, t.shape[axis])) for t in (x, indices))
    return x, indices


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's `take_along_axis`: the other axes of `x` and `indices` broadcast."""
    x, indices = _aligned(x, indices, axis)
    return _from_rows(gather(_as_rows(x, axis), _as_rows(indices, axis)[..., 0]), indices, axis)


def put_along_axis(x: Tensor, indices: Tensor, updates: Tensor, axis: int, combine: str) -> Tensor:
    """`scatter`, at the positions that `take_along_axis` reads."""
    x, indices = _aligned(x, indices, axis)
    updates = _as_rows(broadcast_to(updates, indices.shape), axis)
    rows = scatter(_as_rows(x, axis), _as_rows(indices, axis)[..., 0], updates, combine)
    return _from_rows(rows, x, axis)


def _argsort_reference(x: Array, count: int | None) -> Array:
    if not count or not x.size:
        return np.argsort(x, axis=-1, kind="stable")[..., :count]
    lines = x.reshape(-1, x.shape[-1])
    bounds = np.partition(lines, count - 1)[:, count - 1, None]
    rows, columns = np.divmod(np.flatnonzero(~(lines > bounds)), x.shape[-1])
    candidates = columns[np.lexsort((lines[rows, columns], rows))]
    starts = np.searchsorted(rows, np.arange(len(lines)))
    return np.take(candidates, starts[:, None] + np.arange(count)).reshape(*x.shape[:-1], count)


ARGSORT = Primitive("argsort", _argsort_reference)


def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, count: int | None = None
) -> Tensor:
    """The int64 indices that sort `x`. Ties keep their order, and NaN comes last.

    With a `count`, at most the extent, only so many are found, and the rest is not sorted.
    """
    keys = move_axis(x, axis, -1)
    if descending:
        keys = -keys if x.dtype.kind == "f" else ~keys
    shape = keys.shape if count is None else with_extent(keys.shape, -1, count)
    return move_axis(ARGSORT((keys,), TensorType(shape, INT64), count=count), -1, axis)
