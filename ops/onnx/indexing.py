"""Gathers and scatters. An index counts from the end if negative, and is an error out of range."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.graph.extents import is_symbolic, same, span
from symbind.graph.types import BOOL, FLOAT64, INT64
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import KnownInt, onnx_operator
from symbind.ops.primitives import Tensor
from symbind.ops.shared.arithmetic import as_integers, floor_mod
from symbind.ops.shared.axes import flat_index, positions_along

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_COMBINE = {"none": "replace", "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}
_COMBINE_BOOL = _COMBINE | {"add": "maximum", "mul": "minimum"}


def checked(indices: Tensor, extent: int) -> Tensor:
    """int64 indices from 0 up to `extent`."""
    if indices.dtype.kind not in "iu":
        raise MXNetError(f"indices must be integers, not {indices.dtype.name}")
    indices = indices.astype(INT64)
    known = P.constant_value(indices)
    if known is None or np.any(known < 0):
        indices = P.where(indices < 0, indices + extent, indices)
    failure = "an index is outside its axis" + f" of {extent} elements" * (not is_symbolic(extent))
    if known is None:
        return P.require(indices, (indices >= 0) & (indices < extent), failure)
    if known.size and not (-extent <= int(known.min()) and int(known.max()) < extent):
        raise MXNetError(failure)
    return indices


def _tuples_as_index(indices: Tensor, extents: Shape) -> Tensor:
    """One index for each tuple along the last axis of `indices`, into axes of these extents."""
    if indices.shape[-1] != len(extents):
        raise MXNetError(f"tuples of {indices.shape[-1]} indices do not fit the data")
    coordinates = [checked(indices[..., axis], extent) for axis, extent in enumerate(extents)]
    return flat_index(coordinates, extents) if extents else P.full(indices.shape[:-1], 0, INT64)


@onnx_operator("Gather")
def gather(x: Tensor, indices: AnyType, *, axis: int = 0) -> Tensor:
    axis = P.axis_index(axis, x.ndim)
    is_one_known = same(indices.size, 1) and P.constant_value(indices) is not None
    indices = checked(indices, x.shape[axis])
    if is_one_known:
        (at,) = P.known_integers(indices)
        chosen = P.take_region(x, P.along(x.shape, axis, span(at, 1)))
        return chosen.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return P.take(x, indices, axis)


def _check_elements(x: Tensor, indices: Tensor, axis: int) -> None:
    room = P.with_extent(x.shape, axis, indices.shape[axis]) if x.ndim == indices.ndim else ()
    if not room or any(n > most for n, most in zip(indices.shape, room, strict=True)):
        raise MXNetError(f"indices of shape {indices.shape} do not fit data of shape {x.shape}")


@onnx_operator("GatherElements")
def gather_elements(x: Tensor, indices: AnyType, *, axis: int = 0) -> Tensor:
    axis = P.axis_index(axis, x.ndim)
    _check_elements(x, indices, axis)
    reached = P.take_region(x, P.whole(P.with_extent(indices.shape, axis, x.shape[axis])))
    return P.take_along_axis(reached, checked(indices, x.shape[axis]), axis)


@onnx_operator("GatherND")
def gather_nd(x: Tensor, indices: AnyType, *, batch_dims: int = 0) -> Tensor:
    if not 0 <= batch_dims < indices.ndim or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise MXNetError(f"the inputs do not share {batch_dims} batch axes")
    depth = batch_dims + indices.shape[-1]
    batch, indexed, rest = x.shape[:batch_dims], x.shape[batch_dims:depth], x.shape[depth:]
    rows = x.reshape(math.prod(batch), math.prod(indexed), math.prod(rest))
    index = _tuples_as_index(indices, indexed)
    index = index.reshape(math.prod(batch), math.prod(index.shape[batch_dims:]))
    return P.gather(rows, index).reshape(*indices.shape[:-1], *rest)


def _scatter(x: Tensor, index: Tensor, updates: Tensor, depth: int, reduction: Reduction) -> Tensor:
    """`index` counts along the first `depth` axes of `x`, taken as one."""
    if updates.shape != (expected := (*index.shape, *x.shape[depth:])):
        raise MXNetError(f"expected updates of shape {expected}, not {updates.shape}")
    width = math.prod(x.shape[depth:])
    rows = x.reshape(1, math.prod(x.shape[:depth]), width)
    index, updates = index.reshape(1, index.size), updates.reshape(1, index.size, width)
    if reduction != "mean":
        combine = (_COMBINE_BOOL if x.dtype == BOOL else _COMBINE)[reduction]
        return P.scatter(rows, index, updates, combine).reshape(*x.shape)
    wide = FLOAT64 if x.dtype.kind == "f" else np.dtype(f"{x.dtype.kind}8")
    one = P.constant(1, wide)
    counts = P.scatter(P.full((*rows.shape[:2], 1), 1, wide), index, one, "add")

    def total(term: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        arriving = term(updates.astype(wide), P.gather(counts, index))
        return P.scatter(term(rows.astype(wide), counts), index, arriving, "add")

    # Each term is divided first, so that no sum overflows.
    average = total(P.divide)
    if wide != FLOAT64:
        rest = total(P.fmod)
        average += (rest - floor_mod(rest, counts)) / counts
    return average.astype(x.dtype).reshape(*x.shape)


@onnx_operator("ScatterElements")
def scatter_elements(
    x: Tensor, indices: AnyType, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    axis = P.axis_index(axis, x.ndim)
    _check_elements(x, indices, axis)
    coordinates = [positions_along(indices.shape, other) for other in range(x.ndim)]
    coordinates[axis] = checked(indices, x.shape[axis])
    return _scatter(x, flat_index(coordinates, x.shape), updates, x.ndim, reduction)


@onnx_operator("ScatterND")
def scatter_nd(
    x: Tensor, indices: AnyType, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    depth = indices.shape[-1]
    return _scatter(x, _tuples_as_index(indices, x.shape[:depth]), updates, depth, reduction)


@onnx_operator("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    offsets: AnyType | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    axis = P.axis_index(axis, cache.ndim)
    index = positions_along(update.shape, axis)
    if offsets is not None:
        index += P.expand_dims(offsets, range(1, cache.ndim))
    extent = cache.shape[axis]
    index = floor_mod(index, extent) if mode == "circular" else checked(index, extent)
    return P.put_along_axis(cache, index, update, axis, "replace")


@onnx_operator("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: AnyType, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    batch_axis, time_axis = P.axis_indices((batch_axis, time_axis), x.ndim)
    if not x.size:
        return x
    lengths = checked(lengths, x.shape[time_axis] + 1)
    lengths = P.reshape(lengths, P.with_extent((1,) * x.ndim, batch_axis, x.shape[batch_axis]))
    time = positions_along(x.shape, time_axis)
    return P.take_along_axis(x, P.where(time < lengths, lengths - 1 - time, time), time_axis)


@onnx_operator("OneHot")
def one_hot(indices: AnyType, depth: KnownInt, values: Tensor, *, axis: int = -1) -> Tensor:
    indices = P.expand_dims(as_integers(indices, for_nan=depth), axis)
    classes = positions_along(P.with_extent(indices.shape, axis, depth), axis)
    is_on = P.equal(P.where(indices < 0, indices + depth, indices), classes)
    return P.where(is_on, values[1], values[0])
