"""Operators whose values follow from attributes and shapes alone."""

import math

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType, PartialShape, Shape
from symbind.graph.extents import maximum
from symbind.graph.types import DTYPES, FLOAT32, FLOAT64, INT64
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType, operator
from symbind.ops.mxnet.habits import (
    check_at_least,
    last_whole_number,
    type_that_counts_to,
    with_sparse,
    zero_as_unknown,
)
from symbind.ops.primitives import Tensor
from symbind.ops.shared.axes import diagonal_numbers, with_rank


def stated_shape(shape: Ints | None) -> dict[str, PartialShape]:
    """What `shape` leaves open comes from the layers that use the output."""
    check_at_least(0, shape=min(shape or (0,)))
    return {"output": zero_as_unknown(shape)} if shape else {}


@operator("_zeros", shapes=stated_shape, ignored=["ctx"])
def zeros(*, shape: Ints = (), dtype: DType = FLOAT32, output: Shape) -> Tensor:
    """Zeros. An extent of 0 in `shape` is inferred."""
    return P.full(output, 0, dtype)


@operator("_ones", shapes=stated_shape, ignored=["ctx"])
def ones(*, shape: Ints = (), dtype: DType = FLOAT32, output: Shape) -> Tensor:
    """Ones. An extent of 0 in `shape` is inferred."""
    return P.full(output, 1, dtype)


@operator("_full", shapes=stated_shape, ignored=["ctx"])
def full(
    *, shape: Ints | None = None, dtype: DType = FLOAT32, value: float, output: Shape
) -> Tensor:
    """Copies of `value`. An extent of 0 in `shape` is inferred."""
    return P.full(output, value, dtype)


def _numbered_type(dtype: int) -> dict[str, DType]:
    if not -1 <= dtype < len(DTYPES):
        raise MXNetError(f"dtype={dtype} is not the number of an element type")
    return {"output": FLOAT32 if dtype == -1 else DTYPES[dtype]}


@operator("_zeros_without_dtype", shapes=stated_shape, dtypes=_numbered_type, ignored=["ctx"])
def zeros_without_dtype(*, shape: Ints | None = None, dtype: int = -1, output: Shape) -> Tensor:
    """Zeros, whose type is given by its number in MXNet's files."""
    return P.full(output, 0, _numbered_type(dtype)["output"])


@operator(*with_sparse("zeros_like"), same_shape=True)
def zeros_like(data: Tensor) -> Tensor:
    """Zeros of the shape and type of `data`."""
    return P.full_like(data, 0)


@operator("ones_like", same_shape=True)
def ones_like(data: Tensor) -> Tensor:
    """Ones of the shape and type of `data`."""
    return P.full_like(data, 1)


def _progression(count: int, start: float, step: float, repeat: int, dtype: DType) -> Tensor:
    """For integers, `start` and `step` are truncated first, as in NumPy."""
    check_at_least(1, repeat=repeat)
    steps = P.iota(count) if repeat == 1 else P.iota(count) / repeat
    return (steps.astype(FLOAT64 if dtype.kind == "f" else INT64) * step + start).astype(dtype)


def _counts_to(count: int, start: float, step: float, repeat: int, dtype: DType) -> int:
    """How far `dtype` must count to hold a progression of whole numbers. For others it is 0."""
    check_at_least(1, repeat=repeat)
    is_whole = dtype.kind != "f" or start % 1 == step % 1 == 0
    if not (count and is_whole and math.isfinite(start + step)):
        return 0
    first, stride = int(start), int(step)
    last = first + stride * ((count - 1) // repeat)
    low, high = (first, last) if stride > 0 else (last, first)
    if dtype.kind == "i":
        return maximum(high, -1 - low)
    if dtype.kind == "u" and low < 0:
        raise MXNetError(f"{dtype.name} cannot hold the numbers from {first} to {last}")
    largest, common = maximum(high, -low), first | stride
    if dtype.kind == "f" and common and largest <= int(np.finfo(dtype).max):
        return largest // (common & -common)  # Shared factors of 2 go into the exponent.
    return largest


def _range_shape(
    start: float, stop: float | None, step: float, repeat: int, infer_range: bool
) -> dict[str, PartialShape]:
    check_at_least(1, repeat=repeat)
    if stop is None and infer_range:
        return {"output": (None,)}
    span = start if stop is None else stop - start
    if step == 0 or not math.isfinite(span / step):
        raise MXNetError(f"steps of {step} never cover a distance of {span}")
    return {"output": (max(math.ceil(span / step), 0) * repeat,)}


@operator("_arange", shapes=_range_shape, ignored=["ctx"])
def arange(
    *,
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: DType = FLOAT32,
    output: Shape,
) -> Tensor:
    """Numbers from `start` up to `stop`, `step` apart, each `repeat` times."""
    first = 0 if stop is None and not infer_range else start
    if _counts_to(output[0], first, step, repeat, dtype) > last_whole_number(dtype):
        raise MXNetError(f"{dtype.name} cannot hold these whole numbers: give a wider dtype")
    return _progression(output[0], first, step, repeat, dtype)


@operator("_contrib_arange_like", ignored=["ctx"])
def arange_like(
    data: Tensor, *, start: float = 0.0, step: float = 1.0, repeat: int = 1, axis: int | None = None
) -> Tensor:
    """Numbers `step` apart, in the shape of `data`, or as many as it has along `axis`."""
    shape = data.shape if axis is None else (data.shape[P.axis_index(axis, data.ndim)],)
    terms = (math.prod(shape), start, step, repeat)
    dtype = type_that_counts_to(_counts_to(*terms, data.dtype), data.dtype)
    return P.reshape(_progression(*terms, dtype), shape)


@operator("_linspace", ignored=["ctx"])
def linspace(
    *, start: float, stop: float, num: int, endpoint: bool = True, dtype: DType = FLOAT32
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`."""
    check_at_least(0, num=num)
    intervals, steps = max(num - endpoint, 1), P.iota(num, FLOAT64)
    values = steps * ((stop - start) / intervals) + start
    return P.where(steps < intervals, values, stop).astype(dtype)


@operator("_eye", ignored=["ctx"])
def eye(*, N: int, M: int = 0, k: int = 0, dtype: DType = FLOAT32) -> Tensor:
    """A matrix of `N` rows and `M` columns (by default `N`), with ones on diagonal `k`."""
    check_at_least(0, N=N, M=M)
    return P.equal(diagonal_numbers(N, M or N), k).astype(dtype)


def _int64() -> dict[str, DType]:
    return {"output": INT64}


@operator("_contrib_index_array", dtypes=_int64)
def index_array(data: AnyType, *, axes: Ints | None = None) -> Tensor:
    """The coordinates of each element along `axes` (by default, all), in a new last axis."""
    chosen = [P.axis_index(axis, data.ndim) for axis in axes or range(data.ndim)]
    lines = [with_rank(P.iota(data.shape[a]), data.ndim - a) for a in chosen]
    return P.stack([P.broadcast_to(line, data.shape) for line in lines], -1)


@operator("shape_array", dtypes=_int64)
def shape_array(data: AnyType) -> Tensor:
    """The shape of `data`, as int64."""
    return P.constant(data.shape, INT64)


@operator("size_array", dtypes=_int64)
def size_array(data: AnyType) -> Tensor:
    """The number of elements of `data`, as int64."""
    return P.constant((data.size,), INT64)
