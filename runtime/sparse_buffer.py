"""Buffers that keep only their stored entries, until something needs all of their elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symbind import engine
from symbind.formats.entries import DENSE, Entries, Matrix, Rows, converted, no_entries
from symbind.graph import Shape, TensorType
from symbind.graph.types import Array
from symbind.ops.primitives import convert
from symbind.runtime.buffer import Buffer, Storage, submit
from symbind.runtime.context import Context
from symbind.runtime.locks import new_lock


class SparseStorage(Storage):
    """`dense` is made on demand and then kept up to date. A write to it outdates `entries`."""

    __slots__ = ("dense", "entries", "is_checked", "lock", "type", "version")

    def __init__(self, entries: Entries, ctx: Context, is_checked: bool) -> None:
        self.type = TensorType(entries.shape, entries.dtype)
        super().__init__(self.type.nbytes, ctx)
        self.entries, self.is_checked = entries, is_checked
        self.version = self.variable.version
        self.dense: Array | None = None
        self.lock = new_lock()

    @property
    def is_current(self) -> bool:
        return self.dense is None or (self.version == self.variable.version and not self.is_exposed)


class SparseBuffer(Buffer):
    """Work that knows it uses `entries` and `store`, in the calling thread.

    All other work reads and writes `values`, so it is right, at the cost of a dense array.
    """

    __slots__ = ()
    storage: SparseStorage

    def __init__(self, storage: SparseStorage) -> None:
        self.storage, self.history = storage, None

    @classmethod
    def of(cls, entries: Entries, ctx: Context, is_checked: bool = True) -> SparseBuffer:
        """Entries that are not known to be sound and in order are checked on first use."""
        return cls(SparseStorage(entries, ctx, is_checked))

    @property
    def stype(self) -> str:  # type: ignore[override]
        return self.storage.entries.stype

    @property
    def shape(self) -> Shape:
        return self.storage.type.shape

    @property
    def type(self) -> TensorType:
        return self.storage.type

    @property
    def values(self) -> Array:  # type: ignore[override]
        storage = self.storage
        with storage.lock:
            if storage.dense is None:
                entries = self.entries()
                dense = Buffer.allocate(self.type, storage.ctx, zeroed=True).values
                dense[entries.places] = entries.data
                storage.dense = dense
            return storage.dense

    def alias(self) -> SparseBuffer:
        return SparseBuffer(self.storage)

    def as_given(self) -> Entries:
        """The entries, unchecked."""
        storage = self.storage
        with storage.lock:
            if not storage.is_current:
                version = storage.variable.version
                storage.entries = self.read(lambda values: converted(values, self.stype))
                storage.version = version
            return storage.entries

    def entries(self) -> Entries:
        storage = self.storage
        with storage.lock:
            if not storage.is_checked:
                storage.entries, storage.is_checked = storage.entries.in_order(), True
            return self.as_given()

    def store(self, source: Entries | Array) -> None:
        """Replace all values by those of an array of this shape. Entries must be in order."""
        storage, entries = self.storage, converted(source, self.stype)
        if entries.dtype != self.type.dtype:
            entries = entries.with_data(convert(entries.data, self.type.dtype))
        with storage.lock:
            old = storage.entries if storage.is_current else None

            def write() -> None:
                if storage.dense is not None:
                    storage.dense[... if old is None else old.places] = 0
                    storage.dense[entries.places] = entries.data
                storage.entries, storage.is_checked = entries, True

            engine.call(write, (), (storage.variable,), name="assign")
            storage.version = storage.variable.version

    def clear(self) -> None:
        self.store(no_entries(self.stype, self.shape, self.type.dtype))

    def to_numpy(self) -> Array:
        return self.entries().dense() if self.storage.is_current else super().to_numpy()

    def copy_entries(self, destination: Buffer) -> bool:
        if not self.storage.is_current or destination.shape != self.shape:
            return False
        if isinstance(destination, SparseBuffer):
            destination.store(self.entries())
        else:
            destination.assign(self.to_numpy())
        return True


def blank(type_: TensorType, ctx: Context, stype: str) -> Buffer:
    """Zeros, in any kind of storage."""
    if stype == DENSE:
        return Buffer.allocate(type_, ctx, zeroed=True)
    return SparseBuffer.of(no_entries(stype, type_.shape, type_.dtype), ctx)


def holding(source: Entries | Array, ctx: Context, stype: str) -> Buffer:
    """A buffer of this kind with these values, which it may take over."""
    if stype != DENSE:
        return SparseBuffer.of(converted(source, stype), ctx)
    dense = np.ascontiguousarray(source) if isinstance(source, np.ndarray) else source.dense()
    if ctx.device_type == "gpu":
        return Buffer.copy_of(dense, dense.dtype, ctx)
    return Buffer.adopt(dense, ctx)


def contents_of(buffer: Buffer) -> Entries | Array:
    """The entries of a sparse buffer, or a copy of the values of a dense one."""
    return buffer.entries() if isinstance(buffer, SparseBuffer) else buffer.to_numpy()


def matrix_of(buffer: Buffer) -> Matrix:
    entries = converted(contents_of(buffer), Matrix.stype)
    assert isinstance(entries, Matrix)
    return entries


def rows_of(buffer: Buffer) -> Rows:
    """The stored rows; of a dense buffer, all."""
    if not isinstance(buffer, SparseBuffer):
        return Rows(buffer.shape, buffer.to_numpy(), np.arange(buffer.shape[0]))
    entries = converted(buffer.entries(), Rows.stype)
    assert isinstance(entries, Rows)
    return entries


def has_all_rows(buffer: Buffer) -> bool:
    """Whether its `values` are there already."""
    return not isinstance(buffer, SparseBuffer) or buffer.storage.dense is not None


def gathered(buffer: Buffer, rows: Array) -> Array:
    """Some rows of any buffer, at the cost of those rows. They must be in range."""
    if has_all_rows(buffer):
        return buffer.read(lambda values: values.take(rows, 0))
    if isinstance(entries := contents_of(buffer), Matrix):
        return entries.take(rows).dense()
    assert isinstance(entries, Rows)
    found = np.zeros((len(rows), *buffer.shape[1:]), entries.dtype)
    is_stored, at = entries.find(rows)
    found[is_stored] = entries.data.take(at, 0)
    return found


def retained(buffer: Buffer, rows: Array) -> Rows:
    """Those of these rows that are stored, which may come in any order, and more than once."""
    rows = np.sort(rows[(rows >= 0) & (rows < buffer.shape[0])])
    rows = rows[np.diff(rows, prepend=-1) > 0]
    if isinstance(buffer, SparseBuffer) and buffer.storage.is_current:
        rows = rows[rows_of(buffer).find(rows)[0]]
    return Rows(buffer.shape, gathered(buffer, rows), rows)


def load_rows(rows: Array, pairs: Sequence[tuple[Buffer, Buffer]]) -> None:
    """Fill the second of each pair with these rows of the first, and then with zeros."""
    arrays = [(whole.values, part.values) for whole, part in pairs]

    def load() -> None:
        for whole, part in arrays:
            whole.take(rows, 0, part[: len(rows)], "clip")
            part[len(rows) :] = 0

    submit(load, [whole for whole, _ in pairs], [part for _, part in pairs], "load rows")


def store_rows(rows: Array, pairs: Sequence[tuple[Buffer, Buffer]]) -> None:
    """The reverse of `load_rows`."""
    arrays = [(whole.values, part.values[: len(rows)]) for whole, part in pairs]

    def store() -> None:
        for whole, part in arrays:
            _by_row(whole).put(rows, _by_row(part))

    if any(part.size for _, part in arrays):
        wholes, parts = ([x.storage.variable for x in side] for side in zip(*pairs, strict=True))
        engine.call(store, parts, (), wholes, name="store rows", atomic_updates=True)


def _by_row(values: Array) -> Array:
    """A view in which a row is one element. NumPy moves those far more quickly."""
    return values.reshape(-1).view((np.void, values[:1].nbytes))
