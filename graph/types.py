"""Shapes and element types. Inside symbind they mean what they mean in NumPy."""

import math
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from symbind.base import MXNetError
from symbind.graph.extents import same

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
PartialShape: TypeAlias = tuple[int | None, ...]

MAX_RANK = 32
MAX_ELEMENTS = 2**48

# Every element type, at the position that is its number in MXNet's files.
DTYPES: tuple[DType, ...] = tuple(
    np.dtype(name)
    for name in (
        *("float32", "float64", "float16", "uint8", "int32", "int8", "int64"),
        *("bool", "int16", "uint16", "uint32", "uint64"),
    )
)
FLOAT32, FLOAT64, FLOAT16, UINT8, INT32, INT8, INT64, BOOL, INT16, UINT16, UINT32, UINT64 = DTYPES
_DTYPES_BY_NAME = {dtype.name: dtype for dtype in DTYPES}
_SUPPORTED = frozenset(DTYPES)


def as_dtype(dtype: DTypeLike) -> DType:
    """The element type that a name or a NumPy type stands for, in native byte order."""
    if isinstance(dtype, str) and dtype in _DTYPES_BY_NAME:
        return _DTYPES_BY_NAME[dtype]
    try:
        resolved: DType = np.dtype(dtype)
        return resolved if resolved in _SUPPORTED else _DTYPES_BY_NAME[resolved.name]
    except (KeyError, SyntaxError, TypeError, ValueError):
        known = ", ".join(_DTYPES_BY_NAME)
        raise MXNetError(f"{dtype!r} is not an element type; choose from {known}") from None


@dataclass(init=False, slots=True, unsafe_hash=True)
class TensorType:
    """A known shape and element type. Immutable, though not frozen, which is slow to build."""

    shape: Shape
    dtype: DType
    size: int = field(init=False, repr=False, compare=False)

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype, self.size = shape, dtype, math.prod(shape)
        if len(shape) > MAX_RANK:
            raise MXNetError(f"a tensor has at most {MAX_RANK} axes, not {len(shape)}")
        for extent in shape:
            if extent < 0:
                raise MXNetError(f"the shape {shape} has a negative extent")
        if (math.prod(filter(None, shape)) if same(self.size, 0) else self.size) > MAX_ELEMENTS:
            raise MXNetError(f"the shape {shape} has more than 2**48 elements")

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"
