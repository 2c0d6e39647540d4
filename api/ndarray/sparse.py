"""Sparse arrays, and the operators that can work on their stored entries alone."""

from typing import TYPE_CHECKING, Any

import numpy as np

from symbind.base.errors import BadValue
from symbind.formats.entries import CSR, ROW_SPARSE, Entries, Matrix, Rows
from symbind.graph import Shape
from symbind.graph.types import FLOAT32, INT64, Array, DType, as_dtype
from symbind.ndarray import _creation
from symbind.ndarray._binary import add, divide, multiply, subtract
from symbind.ndarray._creation import Size, Type, is_scipy
from symbind.ndarray._operators import functions
from symbind.ops.primitives import convert
from symbind.runtime.buffer import as_numbers
from symbind.runtime.context import Context, usable
from symbind.runtime.eager.ndarray import NDArray
from symbind.runtime.eager.sparse_arrays import BaseSparseNDArray, CSRNDArray, RowSparseNDArray
from symbind.runtime.sparse_buffer import SparseBuffer

if TYPE_CHECKING:
    from symbind.ops.functions.operators import Function

    def __getattr__(name: str) -> Function: ...


__all__ = [
    "BaseSparseNDArray",
    "CSRNDArray",
    "RowSparseNDArray",
    "add",
    "array",
    "csr_matrix",
    "divide",
    "empty",
    "multiply",
    "row_sparse_array",
    "subtract",
    "zeros",
]


def zeros(stype: str, shape: Size, ctx: Context | None = None, dtype: Type = None) -> NDArray:
    """An array with no entries."""
    return _creation.zeros(shape, ctx, dtype, stype)


empty = zeros


def array(source_array: Any, ctx: Context | None = None, dtype: Type = None) -> NDArray:
    """A copy of a sparse NDArray, or of a sparse matrix of SciPy's."""
    if not (isinstance(source_array, BaseSparseNDArray) or is_scipy(source_array)):
        raise BadValue("sparse.array copies sparse arrays; use tostype for a dense one")
    return _creation.array(source_array, ctx, dtype)


def csr_matrix(
    arg1: Any, shape: Shape | None = None, ctx: Context | None = None, dtype: Type = None
) -> NDArray:
    """From `(data, indices, indptr)`, `(data, (rows, columns))`, a shape, or any matrix."""
    if not isinstance(arg1, tuple) or _is_shape(arg1):
        return _converted(CSR, arg1, shape, ctx, dtype)
    data = _values(arg1[0], dtype)
    if len(arg1) == 2 and isinstance(arg1[1], tuple) and len(arg1[1]) == 2:
        rows, columns = map(_integers, arg1[1])
        if not data.shape == rows.shape == columns.shape == (data.size,):
            raise BadValue("csr_matrix needs one row and one column for each value")
        height, width = shape or (_extent(rows), _extent(columns))
        order = np.argsort(rows, kind="stable")
        indptr = np.searchsorted(rows[order], np.arange(height + 1))
        if indptr[-1] - indptr[0] != rows.size:
            raise BadValue(f"A row is outside an array of shape {(height, width)}")
        return _made(
            Matrix(_whole((height, width)), data[order], columns[order], indptr).in_order(), ctx
        )
    if len(arg1) != 3:
        raise BadValue(f"csr_matrix takes (data, indices, indptr), not {len(arg1)} arrays")
    indices, indptr = map(_integers, arg1[1:])
    extents = _whole(shape or (len(indptr) - 1, _extent(indices)))
    return _made(Matrix(extents, data, indices, indptr), ctx)


def row_sparse_array(
    arg1: Any, shape: Shape | None = None, ctx: Context | None = None, dtype: Type = None
) -> NDArray:
    """From `(data, indices)`, a shape, or any array."""
    if not isinstance(arg1, tuple) or _is_shape(arg1):
        return _converted(ROW_SPARSE, arg1, shape, ctx, dtype)
    if len(arg1) != 2:
        raise BadValue(f"row_sparse_array takes (data, indices), not {len(arg1)} arrays")
    data, indices = _values(arg1[0], dtype), _integers(arg1[1])
    extents = _whole(shape or (_extent(indices), *data.shape[1:]))
    return _made(Rows(extents, data if data.size else data.reshape(0, *extents[1:]), indices), ctx)


def _converted(
    stype: str, source: Any, shape: Shape | None, ctx: Context | None, dtype: Type
) -> NDArray:
    if isinstance(source, tuple):
        made = zeros(stype, source, ctx, dtype)
    else:
        made = _creation.array(source, ctx, _element_type(source, dtype)).tostype(stype)
    if shape is not None and tuple(shape) != made.shape:
        raise BadValue(f"The array has shape {made.shape}, not {tuple(shape)}")
    return made


def _made(entries: Entries, ctx: Context | None) -> NDArray:
    return NDArray(SparseBuffer.of(entries, usable(ctx), is_checked=False))


def _is_shape(parts: tuple[Any, ...]) -> bool:
    return all(isinstance(part, int | np.integer) for part in parts)


def _whole(shape: Shape) -> Shape:
    return tuple(map(int, shape))


def _element_type(source: Any, dtype: Type) -> DType:
    return as_dtype(getattr(source, "dtype", FLOAT32) if dtype is None else dtype)


def _values(source: Any, dtype: Type) -> Array:
    return np.array(convert(as_numbers(source), _element_type(source, dtype)), order="C")


def _integers(source: Any) -> Array:
    return _values(source, INT64)


def _extent(indices: Array) -> int:
    if not indices.size:
        raise BadValue("The shape of an array with no entries must be given")
    return int(indices.max()) + 1


functions.serve(__name__, "_sparse_")
