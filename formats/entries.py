"""The stored entries of a sparse array, in MXNet's two layouts. They are never changed in place."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from symbind.base import MXNetError
from symbind.base.errors import BadValue
from symbind.graph import DType, Shape
from symbind.graph.types import FLOAT16, FLOAT32, INT64, Array

DENSE, ROW_SPARSE, CSR = "default", "row_sparse", "csr"
STORAGE_TYPES = (DENSE, ROW_SPARSE, CSR)  # Files number them in this order.


@dataclass(frozen=True, eq=False)
class _Stored:
    """They are in order if `indices` rise, so that no place has two entries."""

    shape: Shape
    data: Array
    indices: Array

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def places(self) -> tuple[Array, ...]:
        """The subscript of the dense array that gives `data`."""
        raise NotImplementedError

    def with_data(self, data: Array) -> Self:
        return replace(self, data=data)

    def dense(self) -> Array:
        values = np.zeros(self.shape, self.dtype)
        values[self.places] = self.data
        return values

    def _check_indices(self, extent: int) -> None:
        if self.indices.shape != self.data.shape[:1]:
            raise MXNetError(f"There are {self.indices.size} indices for data {self.data.shape}")
        if (strays := self.indices[(self.indices < 0) | (self.indices >= extent)]).size:
            raise MXNetError(f"The index {strays[0]} is outside an array of shape {self.shape}")


@dataclass(frozen=True, eq=False)
class Rows(_Stored):
    """`data[i]` is the row `indices[i]`."""

    stype: ClassVar[str] = ROW_SPARSE

    @property
    def places(self) -> tuple[Array, ...]:
        return (self.indices,)

    def is_in_order(self) -> bool:
        """Raises unless the parts fit together."""
        if self.data.shape[1:] != self.shape[1:]:
            raise MXNetError(f"Rows of shape {self.data.shape[1:]} do not fit {self.shape}")
        self._check_indices(self.shape[0])
        return bool((self.indices[1:] > self.indices[:-1]).all())

    def in_order(self) -> Rows:
        """Rows of one index are added up."""
        if self.is_in_order():
            return self
        order, indices = _sorted(self.indices, self.shape[0])
        starts = np.flatnonzero(np.diff(indices, prepend=-1))
        if len(starts) == len(order):
            return Rows(self.shape, self.data.take(order, 0), indices)
        ones, bounds = np.ones(len(order), self.dtype), np.append(starts, len(order))
        adder = Matrix((len(starts), len(order)), ones, order, bounds)
        return Rows(self.shape, adder.times(self.data), indices[starts])

    def find(self, rows: Array) -> tuple[Array, Array]:
        """Which of these rows are stored, and where in `data` those are."""
        at = np.searchsorted(self.indices, rows)
        is_stored = at < len(self.indices)
        is_stored[is_stored] = self.indices[at[is_stored]] == rows[is_stored]
        return is_stored, at[is_stored]


@dataclass(frozen=True, eq=False)
class Matrix(_Stored):
    """Row `i` has the entries from `indptr[i]` up to `indptr[i + 1]`, in the columns `indices`."""

    stype: ClassVar[str] = CSR
    indptr: Array

    @classmethod
    def of(cls, matrix: Any, dtype: DType) -> Matrix:
        """A copy of any of SciPy's sparse matrices, in order."""
        own = matrix.tocsr(copy=True)
        own.sum_duplicates()
        data = own.data.astype(dtype, copy=False)
        return cls(own.shape, data, own.indices.astype(INT64), own.indptr.astype(INT64))

    @property
    def places(self) -> tuple[Array, ...]:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr)), self.indices

    def is_in_order(self) -> bool:
        """Raises unless the parts fit together."""
        bounds, count = self.indptr, self.data.size
        if len(self.shape) != 2 or self.data.ndim != 1 or bounds.shape != (self.shape[0] + 1,):
            parts = f"data {self.data.shape} and indptr {bounds.shape}"
            raise MXNetError(f"A csr array of shape {self.shape} cannot have {parts}")
        if bounds[0] != 0 or bounds[-1] != count or (bounds[1:] < bounds[:-1]).any():
            raise MXNetError(f"indptr must rise from 0 to the number of entries, {count}")
        self._check_indices(self.shape[1])
        rows, columns = self.places
        return bool(((columns[1:] > columns[:-1]) | (rows[1:] > rows[:-1])).all())

    def in_order(self) -> Matrix:
        """Entries of one place are added up."""
        return self if self.is_in_order() else Matrix.of(self.scipy(), self.dtype)

    def scipy(self) -> Any:
        """It may share memory with these. SciPy has no float16, so that becomes float32."""
        from scipy.sparse import csr_matrix

        data = self.data.astype(FLOAT32) if self.dtype == FLOAT16 else self.data
        return csr_matrix((data, self.indices, self.indptr), self.shape)

    def times(self, other: Array, is_transposed: bool = False) -> Array:
        """The product with the first axis of a dense array."""
        matrix = self.scipy().T if is_transposed else self.scipy()
        columns = other.reshape(len(other), math.prod(other.shape[1:]))
        product: Array = matrix @ columns.astype(matrix.dtype, copy=False)
        return product.reshape(len(product), *other.shape[1:]).astype(self.dtype, copy=False)

    def packed(self) -> tuple[Matrix, Array]:
        """The matrix of just the columns that have entries, and the numbers of those."""
        if self.shape[1] <= len(self.indices):  # Counting beats sorting.
            is_used = np.bincount(self.indices, minlength=self.shape[1]) > 0
            columns, indices = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[self.indices]
        else:
            order, rising = _sorted(self.indices, self.shape[1])
            is_first = np.diff(rising, prepend=-1) > 0
            columns, indices = rising[is_first], np.empty_like(order)
            indices[order] = np.cumsum(is_first) - 1
        return replace(self, shape=(self.shape[0], len(columns)), indices=indices), columns

    def take(self, rows: Array) -> Matrix:
        """These rows, which must be in range."""
        starts = self.indptr[rows]
        counts = self.indptr[rows + 1] - starts
        indptr = np.concatenate([[0], np.cumsum(counts)])
        at = np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], counts)
        return Matrix((len(rows), self.shape[1]), self.data[at], self.indices[at], indptr)


Entries: TypeAlias = Rows | Matrix


def _sorted(indices: Array, extent: int) -> tuple[Array, Array]:
    """The stable order of indices below `extent`, and them in that order."""
    bits = len(indices).bit_length()
    if int(extent).bit_length() + bits > 62:
        order = np.argsort(indices, kind="stable")
        return order, indices[order]
    keys = np.sort(indices << bits | np.arange(len(indices)))  # far quicker than `argsort`
    return keys & ((1 << bits) - 1), keys >> bits


def check_storage(stype: str, shape: Shape) -> None:
    if stype not in STORAGE_TYPES:
        raise BadValue(f"A storage type is one of {', '.join(STORAGE_TYPES)}, not {stype!r}")
    if (stype == CSR and len(shape) != 2) or (stype == ROW_SPARSE and not shape):
        raise BadValue(f"A {stype} array cannot have the shape {shape}")


def no_entries(stype: str, shape: Shape, dtype: DType) -> Entries:
    check_storage(stype, shape)
    if stype == CSR:
        return Matrix(shape, np.zeros(0, dtype), np.zeros(0, INT64), np.zeros(shape[0] + 1, INT64))
    return Rows(shape, np.zeros((0, *shape[1:]), dtype), np.zeros(0, INT64))


def converted(source: Entries | Array, stype: str) -> Entries:
    """The same values in a sparse layout. Of a dense array, all that are not zero."""
    shape = source.shape
    check_storage(stype, shape)
    if isinstance(source, np.ndarray):
        rows = np.flatnonzero(source.any(tuple(range(1, source.ndim))))
        source = Rows(shape, source.take(rows, 0), rows)
    if source.stype == stype:
        return source
    if isinstance(source, Rows):
        at, columns = np.nonzero(source.data)
        indptr = np.searchsorted(source.indices[at], np.arange(shape[0] + 1))
        return Matrix(shape, source.data[at, columns], np.ascontiguousarray(columns), indptr)
    rows = np.flatnonzero(np.diff(source.indptr))
    return Rows(shape, source.take(rows).dense(), rows)
