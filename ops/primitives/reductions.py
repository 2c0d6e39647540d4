"""Reductions over axes, and running sums."""

import math
from collections.abc import Iterable

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType, TensorType
from symbind.graph.extents import same
from symbind.graph.types import INT32, INT64, Array
from symbind.ops.primitives import elementwise as E
from symbind.ops.primitives.sources import iota
from symbind.ops.primitives.tensor import Primitive, Tensor
from symbind.ops.primitives.views import (
    axis_index,
    axis_indices,
    broadcast_to,
    flip,
    squeeze,
    with_extent,
)

Axes = int | Iterable[int] | None  # None stands for all axes.


def identity_of(combine: str, dtype: DType) -> float:
    """The value that changes nothing under "add", "multiply", "maximum" or "minimum"."""
    if combine in ("add", "multiply"):
        return int(combine == "multiply")
    if dtype.kind == "f":
        return -math.inf if combine == "maximum" else math.inf
    if dtype.kind == "b":
        return combine == "minimum"
    return int(np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max)


def _reduce_reference(x: Array, combine: str, axes: tuple[int, ...]) -> Array:
    # NumPy sums pairwise along one axis only; float64 keeps the oracle exact along the others.
    dtype = np.float64 if x.dtype.kind == "f" else x.dtype
    initial = identity_of(combine, x.dtype)
    return np.asarray(getattr(np, combine).reduce(x, axes, dtype, keepdims=True, initial=initial))


def _reduce_gradient(
    grad: Tensor, y: Tensor, x: Tensor, combine: str, axes: tuple[int, ...]
) -> tuple[Tensor]:
    if combine == "add":
        return (broadcast_to(grad, x.shape),)
    if combine == "multiply":
        is_zero = E.equal(x, 0)
        zeros = is_zero.astype(INT32)
        other_zeros = reduce_sum(zeros, axes, keepdims=True) - zeros
        factors = E.where(is_zero, 1, x)
        others = reduce_product(factors, axes, keepdims=True) / factors
        return (E.where(other_zeros > 0, 0, grad * others),)
    return (E.where(E.equal(x, y), grad, 0),)  # Each of several tied extremes gets all of it.


REDUCE = Primitive("reduce", _reduce_reference, _reduce_gradient)


def reduced_axes(x: Tensor, axes: Axes) -> tuple[int, ...]:
    return tuple(range(x.ndim) if axes is None else sorted(axis_indices(axes, x.ndim)))


def reduce(combine: str, x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    """Combine the elements along `axes` by "add", "multiply", "maximum" or "minimum"."""
    if x.dtype.kind == "b" and combine in ("add", "multiply"):
        raise MXNetError(f"{combine} is not defined for bool")
    chosen = reduced_axes(x, axes)
    if long := tuple(axis for axis in chosen if not same(x.shape[axis], 1)):
        shape = tuple(1 if axis in long else extent for axis, extent in enumerate(x.shape))
        x = REDUCE((x,), TensorType(shape, x.dtype), combine=combine, axes=long)
    return x if keepdims else squeeze(x, chosen)


def reduce_sum(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    return reduce("add", x, axes, keepdims)


def reduce_product(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    return reduce("multiply", x, axes, keepdims)


def reduce_max(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    return reduce("maximum", x, axes, keepdims)


def reduce_min(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    return reduce("minimum", x, axes, keepdims)


def mean(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    chosen = reduced_axes(x, axes)
    count = math.prod(x.shape[axis] for axis in chosen)
    wide = E.widen(x) if x.dtype.kind == "f" else x.astype(INT64)  # where the total fits
    return (reduce_sum(wide, chosen, keepdims) / count).astype(x.dtype)


def _first_index(x: Tensor, extreme: Tensor, axis: int, keepdims: bool) -> Tensor:
    axis = axis_index(axis, x.ndim)
    extent = x.shape[axis]
    positions = iota(extent, INT32 if extent < 2**31 else INT64)
    positions = positions.reshape(*with_extent((1,) * x.ndim, axis, extent))
    candidates = E.where(E.equal(x, extreme) | E.is_nan(x), positions, extent)
    return reduce_min(candidates, axis, keepdims).astype(INT64)


def argmax(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    """The int64 index of the first largest element, or of the first NaN."""
    return _first_index(x, reduce_max(x, axis, keepdims=True), axis, keepdims)


def argmin(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    """The int64 index of the first smallest element, or of the first NaN."""
    return _first_index(x, reduce_min(x, axis, keepdims=True), axis, keepdims)


CUMSUM = Primitive(
    "cumsum",
    lambda x, axis: np.cumsum(x, axis, np.float64 if x.dtype.kind == "f" else None),
    lambda grad, _, x, axis: (flip(cumsum(flip(grad, axis), axis), axis),),
)


def cumsum(x: Tensor, axis: int) -> Tensor:
    if x.dtype.kind == "b":
        raise MXNetError("cumsum is not defined for bool")
    return CUMSUM((x,), x.type, axis=axis_index(axis, x.ndim))
