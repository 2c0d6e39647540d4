"""Primitives with no inputs."""

from collections.abc import Callable, Hashable
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from symbind.base import MXNetError
from symbind.graph import TensorType
from symbind.graph.extents import is_symbolic, pinned
from symbind.graph.types import INT64, UINT64, Array, DType, as_dtype
from symbind.ops.primitives.tensor import Primitive, Tensor

Arguments = tuple[Hashable, ...]


def _unbound(name: str) -> NoReturn:
    raise MXNetError(f"{name} has no value")


def _counted(count: int, dtype: DType) -> Array:
    return convert(np.arange(count), dtype)


def _tabulate(function: Callable[..., ArrayLike], arguments: Arguments, type_: TensorType) -> Array:
    return as_constant(function(*pinned(arguments)), type_.dtype).reshape(type_.shape)


PLACEHOLDER = Primitive("placeholder", _unbound, pure=False)
CONSTANT = Primitive("constant", lambda value: value)
IOTA = Primitive("iota", _counted)
TABLE = Primitive("table", _tabulate)


def placeholder(name: str, type_: TensorType) -> Tensor:
    """An array that is supplied when the program runs."""
    return PLACEHOLDER((), type_, name=name)


def constant(value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """A copy of `value`, converted to `dtype` as `cast` would.

    A number, or those of a flat tuple, may be symbolic.
    """
    if is_symbolic(value):
        numbers = value if isinstance(value, tuple) else (value,)
        shape = (len(numbers),) if numbers is value else ()
        return table(
            listed, numbers, TensorType(shape, as_dtype(INT64 if dtype is None else dtype))
        )
    array = as_constant(value, dtype)
    return CONSTANT((), TensorType(array.shape, array.dtype), value=array)


def table(function: Callable[..., ArrayLike], arguments: Arguments, type_: TensorType) -> Tensor:
    """The constant `function(*arguments)`. If some are symbolic, it is made anew for each shape."""
    if is_symbolic(arguments):
        return TABLE((), type_, function=function, arguments=arguments, type_=type_)
    return constant(_tabulate(function, arguments, type_))


def listed(*numbers: int) -> tuple[int, ...]:
    return numbers


def as_constant(value: ArrayLike, dtype: DTypeLike | None) -> Array:
    array = np.asarray(value)
    if array.dtype.hasobject:
        raise MXNetError("a constant must consist of numbers that fit in 64 bits")
    array = convert(array, as_dtype(array.dtype if dtype is None else dtype)).copy()
    array.flags.writeable = False
    return array


def iota(count: int, dtype: DTypeLike = INT64) -> Tensor:
    """0, 1, ..., count - 1."""
    dtype = as_dtype(dtype)
    return IOTA((), TensorType((count,), dtype), count=count, dtype=dtype)


@np.errstate(all="ignore")
def convert(array: Array, dtype: DType) -> Array:
    """`astype`, defined for every float: NaN gives 0; others saturate to 64 bits, then wrap."""
    if array.dtype.kind == "f" and dtype.kind in "iu":
        wide = UINT64 if dtype == UINT64 else INT64
        low, high = np.iinfo(wide).min, np.iinfo(wide).max
        exact = np.maximum(np.nan_to_num(array.astype(np.float64)), low)
        array = np.where(exact >= high, wide.type(high), exact.astype(wide))
    return np.asarray(array).astype(dtype, copy=False)
