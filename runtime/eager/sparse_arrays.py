"""The NDArrays that store only some of their elements."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.base.errors import BadIndex
from symbind.formats.entries import CSR, ROW_SPARSE, Matrix, Rows
from symbind.graph import Shape
from symbind.graph.types import Array
from symbind.ops.attributes import to_text
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import Context, usable
from symbind.runtime.eager.arithmetic import is_number
from symbind.runtime.eager.ndarray import NDArray, invoke
from symbind.runtime.sparse_buffer import SparseBuffer, matrix_of


class BaseSparseNDArray(NDArray):
    """An operator with no sparse form reads it, or writes it, as a dense array."""

    __slots__ = ()
    handle: SparseBuffer

    @property
    def shape(self) -> Shape:
        return self.handle.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.handle.type.size

    @property
    def dtype(self) -> type[Any]:
        return self.handle.type.dtype.type

    @property
    def data(self) -> NDArray:
        """A copy of the stored values."""
        return self._copy_of(self.handle.as_given().data)

    @property
    def indices(self) -> NDArray:
        """A copy of the numbers of the stored rows, or in a csr array of each value's column."""
        return self._copy_of(self.handle.as_given().indices)

    def check_format(self, full_check: bool = True) -> None:
        """Raise unless the parts fit together, and the indices rise."""
        if not self.handle.as_given().is_in_order():
            raise MXNetError(f"The indices of this {self.stype} array do not rise")

    def __setitem__(self, key: Any, value: Any) -> None:
        is_whole = key is ... or (isinstance(key, slice) and key == slice(None))
        if is_whole and is_number(value) and value == 0:
            self.handle.clear()
        elif is_whole and getattr(value, "shape", None) == self.shape:
            (value if isinstance(value, NDArray) else self._copy_of(value)).copyto(self)
        else:
            super().__setitem__(key, value)

    def __repr__(self) -> str:
        return f"\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def __getstate__(self) -> dict[str, Any]:
        device = self.context.device_type, self.context.device_id
        return {"parts": vars(self.handle.entries()), "device": device}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        if "parts" not in state:
            raise MXNetError("This NDArray was pickled by MXNet, or by a later release of symbind")
        entries = (Matrix if self.stype == CSR else Rows)(**state["parts"])
        self.handle = SparseBuffer.of(entries, usable(Context(*state["device"])), is_checked=False)

    def _copy_of(self, values: Array) -> NDArray:
        return NDArray(Buffer.copy_of(values, values.dtype, self.context))


class RowSparseNDArray(BaseSparseNDArray):
    """An array of which most rows are zero. Row `indices[i]` is `data[i]`."""

    __slots__ = ()
    stype = ROW_SPARSE
    _num_aux = 1

    def retain(self, indices: NDArray) -> NDArray:
        """A copy with only these rows."""
        return invoke("_sparse_retain", [self, indices], {})[0]

    def __getitem__(self, key: Any) -> NDArray:
        return self if isinstance(key, slice) and key == slice(None) else super().__getitem__(key)


class CSRNDArray(BaseSparseNDArray):
    """A matrix of compressed rows: row `i` has `data[indptr[i]:indptr[i + 1]]`, at `indices`."""

    __slots__ = ()
    stype = CSR
    _num_aux = 2

    @property
    def indptr(self) -> NDArray:
        """A copy of where each row's values begin."""
        entries = self.handle.as_given()
        assert isinstance(entries, Matrix)
        return self._copy_of(entries.indptr)

    def asscipy(self) -> Any:
        """A copy, as a `scipy.sparse.csr_matrix`."""
        return matrix_of(self.handle).scipy().copy()

    def __getitem__(self, key: Any) -> NDArray:
        """Slices, and one row, are csr arrays too."""
        if isinstance(key, slice) and key == slice(None):
            return self
        if isinstance(key, int | np.integer):
            if not -len(self) <= key < len(self):
                raise BadIndex(f"There is no row {key} in an array of shape {self.shape}")
            key = slice(key, key + 1 or None)
        parts = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(part, slice) for part in parts):
            return super().__getitem__(key)
        fields = {"begin": "start", "end": "stop", "step": "step"}
        attrs = {
            name: to_text([getattr(x, field) for x in parts]) for name, field in fields.items()
        }
        return invoke("slice", [self], attrs)[0]
