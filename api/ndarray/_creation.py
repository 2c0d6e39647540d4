"""Functions that make arrays."""

import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from symbind.base import whole_numbers
from symbind.base.errors import BadType, BadValue
from symbind.formats.entries import DENSE, Matrix
from symbind.graph import TensorType
from symbind.graph.types import FLOAT32, Array, DType, as_dtype
from symbind.ndarray._operators import functions
from symbind.runtime.buffer import Buffer, as_numbers
from symbind.runtime.context import Context, usable
from symbind.runtime.eager.ndarray import NDArray
from symbind.runtime.sparse_buffer import SparseBuffer, blank

Size = int | Sequence[int]
Type = DTypeLike | None

_taken_over = WeakValueDictionary[int, Array]()  # read-only for their owners, but not for us


def array(source_array: Any, ctx: Context | None = None, dtype: Type = None) -> NDArray:
    """A copy of an array or of nested lists. By default of an NDArray's own type, or float32.

    Integers that float32 would round become float64, or keep their type if that would too.
    """
    if isinstance(source_array, NDArray):
        dtype = source_array.dtype if dtype is None else dtype
        return source_array.copyto(empty(source_array.shape, ctx, dtype, source_array.stype))
    if is_scipy(source_array):
        matrix = Matrix.of(source_array, as_dtype(source_array.dtype if dtype is None else dtype))
        return NDArray(SparseBuffer.of(matrix, usable(ctx), is_checked=False))
    values = as_numbers(source_array)
    element = whole_numbers.type_for_source(source_array, values) if dtype is None else dtype
    return NDArray(Buffer.copy_of(values, as_dtype(element), usable(ctx)))


def is_scipy(value: object) -> bool:
    """Whether it is one of SciPy's sparse matrices, without importing SciPy."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(value))


def zeros(
    shape: Size,
    ctx: Context | None = None,
    dtype: Type = None,
    stype: str | None = None,
    *,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """An array of zeros."""
    if out is not None:
        return full(shape, 0, out=out)
    return NDArray(blank(_type(shape, dtype), usable(ctx), stype or DENSE))


def empty(
    shape: Size, ctx: Context | None = None, dtype: Type = None, stype: str | None = None
) -> NDArray:
    """An array whose values are yet to be set."""
    return zeros(shape, ctx, dtype, stype)


def ones(
    shape: Size,
    ctx: Context | None = None,
    dtype: Type = None,
    *,
    out: NDArray | None = None,
    name: str | None = None,
) -> NDArray:
    """An array of ones."""
    return full(shape, 1, ctx, dtype, out)


def full(
    shape: Size,
    val: float,
    ctx: Context | None = None,
    dtype: Type = None,
    out: NDArray | None = None,
) -> NDArray:
    """An array with `val` everywhere."""
    if out is None:
        out = empty(shape, ctx, dtype)
    elif out.shape != _type(shape, dtype).shape:
        raise BadValue(f"`out` has shape {out.shape}, not {shape}")
    out[...] = val
    return out


def eye(
    N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Type = None, **kwargs: Any
) -> NDArray:
    """`N` rows and `M` (by default `N`) columns, with ones on the `k`th diagonal."""
    return _source("_eye", dtype, N=N, M=M, k=k, ctx=ctx, **kwargs)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool | None = None,
    ctx: Context | None = None,
    dtype: Type = None,
) -> NDArray:
    """The numbers from `start` to just before `stop`, each `repeat` times."""
    return _source("_arange", dtype, start=start, stop=stop, step=step, repeat=repeat, ctx=ctx)


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    ctx: Context | None = None,
    dtype: Type = None,
) -> NDArray:
    """`num` evenly spaced numbers from `start` to `stop`."""
    return _source("_linspace", dtype, start=start, stop=stop, num=num, endpoint=endpoint, ctx=ctx)


def from_numpy(ndarray: Array, zero_copy: bool = True) -> NDArray:
    """An array of the same element type. With `zero_copy` it takes over the memory of `ndarray`.

    That must be C-contiguous, and becomes read-only.
    """
    if not isinstance(ndarray, np.ndarray):
        raise BadType(f"from_numpy takes a NumPy array, not {type(ndarray).__name__}")
    if not zero_copy:
        return array(ndarray, dtype=ndarray.dtype)
    if not ndarray.flags.c_contiguous:
        raise BadValue("Only the memory of a C-contiguous array can be taken over")
    is_ours = _taken_over.get(id(ndarray)) is ndarray
    shared = _shared_if_possible(
        np.asarray(_Writable(ndarray)) if is_ours else ndarray.view(np.ndarray)
    )
    if ndarray.flags.writeable:
        _taken_over[id(ndarray)] = ndarray
    ndarray.flags.writeable = False
    return shared


def from_dlpack(dlpack: Any) -> NDArray:
    """An array over the memory of a DLPack capsule, or of an object with `__dlpack__`.

    Memory that is read-only or not C-contiguous is copied.
    """
    is_capsule = not hasattr(dlpack, "__dlpack__")
    try:
        values = np.from_dlpack(_Capsule(dlpack) if is_capsule else dlpack)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise BadValue(f"Cannot take an array from DLPack: {error}") from None
    return _shared_if_possible(np.asarray(_Writable(values)) if is_capsule else values)


class _Capsule:
    """A bare capsule, as the kind of object that NumPy takes one from."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule


class _Writable:
    """Memory that is read-only in name alone, as NumPy marks that of a bare capsule."""

    def __init__(self, values: Array) -> None:
        self._owner = values
        self.__array_interface__ = values.__array_interface__ | {
            "data": (values.ctypes.data, False)
        }


def _shared_if_possible(values: Array) -> NDArray:
    if not (values.flags.carray and values.dtype == as_dtype(values.dtype)):
        return array(values, dtype=values.dtype)
    buffer = Buffer.adopt(values, usable(None))
    buffer.expose()
    return NDArray(buffer)


def _source(op: str, dtype: Type, **attrs: Any) -> NDArray:
    made: NDArray = functions[op](dtype=_dtype(dtype), **attrs)
    return made


def _dtype(dtype: Type) -> DType:
    return FLOAT32 if dtype is None else as_dtype(dtype)


def _type(shape: Size, dtype: Type) -> TensorType:
    try:
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise BadType(f"A shape must be an integer or a tuple of them, not {shape!r}") from None
    return TensorType(extents, _dtype(dtype))
