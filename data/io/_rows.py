"""Samples in memory: the rows of a dense array, or of a csr matrix."""

from typing import TypeAlias

from symbind.formats.entries import Matrix
from symbind.graph.types import Array
from symbind.ndarray import NDArray, array
from symbind.runtime.context import current_context
from symbind.runtime.sparse_buffer import SparseBuffer

Samples: TypeAlias = Array | Matrix


def rows_at(samples: Samples, rows: Array) -> Samples:
    return samples.take(rows) if isinstance(samples, Matrix) else samples[rows]


def as_ndarray(samples: Samples) -> NDArray:
    if isinstance(samples, Matrix):
        return NDArray(SparseBuffer.of(samples, current_context()))
    return array(samples, dtype=samples.dtype)
