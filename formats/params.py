"""MXNet's `.params` files: a list of arrays, then a list of their names, which may be empty.

An array is its shape, the device that held it, its element type and its bytes, all little-endian.
Four layouts differ in what comes first:

    legacy   rank, 32-bit extents
    V1       magic, rank, 64-bit extents
    V2       magic, storage type, rank, 64-bit extents
    V3       as V2, but rank 0 is a scalar, not an absent array

A sparse array has the shape of its stored values before its own shape. After its element type come
the type and shape of each array of indices, then the values, and then those arrays.

MXNet has no int16, nor unsigned types wider than a byte. Those are stored in wider types, and the
types that they had follow the names, where MXNet has stopped reading.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from symbind.base import MXNetError
from symbind.base.numpy_shapes import is_np_shape
from symbind.formats import files
from symbind.formats.entries import STORAGE_TYPES, Entries, Matrix, Rows, check_storage, no_entries
from symbind.graph.types import (
    DTYPES,
    FLOAT32,
    INT16,
    INT32,
    INT64,
    MAX_RANK,
    UINT16,
    UINT32,
    UINT64,
    Array,
    DType,
    TensorType,
    as_dtype,
)

Stored: TypeAlias = Array | Entries
Arrays = Sequence[Stored] | Mapping[str, Stored]

_LIST_MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE = 0
_CPU = 1
_BFLOAT16 = 12
_STORED_AS = {INT16: INT32, UINT16: INT32, UINT32: INT64, UINT64: INT64}
_OWN_TYPES = b"symbind types\n"


def read(source: files.Source) -> list[Array] | dict[str, Array]:
    """The arrays in a file, stream or buffer, all dense: by name if they have names."""
    stored = read_stored(source)
    if isinstance(stored, dict):
        return {name: _dense(array) for name, array in stored.items()}
    return list(map(_dense, stored))


def _dense(array: Stored) -> Array:
    return array if isinstance(array, np.ndarray) else array.dense()


def read_stored(source: files.Source) -> list[Stored] | dict[str, Stored]:
    """Like `read`, but sparse arrays stay so."""
    content = files.read_bytes(source)
    try:
        return _Reader(content).arrays()
    except MXNetError as error:
        raise MXNetError(f"Cannot load arrays from {files.describe(source)}: {error}") from None


def write(destination: files.Destination, arrays: Arrays) -> None:
    """Save arrays, atomically if the destination is a path."""
    files.write(destination, encode(arrays))


def variable_name(key: str) -> str:
    """A checkpoint tags each name with its kind."""
    return key.removeprefix("arg:").removeprefix("aux:")


def encode(arrays: Arrays) -> list[bytes | memoryview]:
    """The pieces of a file (V2, or V3 under `np_shape`). They share memory with the arrays."""
    names = list(arrays) if isinstance(arrays, Mapping) else []
    values = list(arrays.values() if isinstance(arrays, Mapping) else arrays)
    pieces: list[bytes | memoryview] = [struct.pack("<3Q", _LIST_MAGIC, 0, len(values))]
    for array in values:
        is_dense = isinstance(array, np.ndarray | np.generic)
        pieces += _encode_array(array) if is_dense else _encode_entries(array)  # type: ignore[arg-type]
    pieces.append(struct.pack("<Q", len(names)))
    for name in names:
        if not isinstance(name, str):
            raise MXNetError(f"The names of arrays must be strings, not {name!r}")
        text = name.encode(errors="backslashreplace")  # as in the symbol's file
        pieces.append(struct.pack("<Q", len(text)) + text)
    dtypes = [as_dtype(array.dtype) for array in values]
    if not _STORED_AS.keys().isdisjoint(dtypes):
        pieces.append(_OWN_TYPES + bytes(map(DTYPES.index, dtypes)))
    return pieces


def _stored_type(array: Array) -> DType:
    dtype = as_dtype(array.dtype)
    is_past_int64 = dtype == UINT64 and array.max(initial=0) >= 2**63
    return dtype if is_past_int64 else _STORED_AS.get(dtype, dtype)


def _encode_array(array: Array) -> Iterator[bytes | memoryview]:
    dtype = _stored_type(array)
    layout, least_rank = (_V3, 0) if is_np_shape() else (_V2, 1)
    array = np.array(array, dtype.newbyteorder("<"), copy=None, order="C", ndmin=least_rank)
    header = (layout, _DENSE, array.ndim, *array.shape, _CPU, 0, DTYPES.index(dtype))
    yield struct.pack(f"<Iii{array.ndim}q3i", *header)
    yield array.reshape(-1).view(np.uint8).data


def _encode_entries(entries: Entries) -> Iterator[bytes | memoryview]:
    data = entries.data.astype(_stored_type(entries.data), copy=False)
    indices = (
        [entries.indptr, entries.indices] if isinstance(entries, Matrix) else [entries.indices]
    )
    yield struct.pack("<Ii", _V2, STORAGE_TYPES.index(entries.stype))
    for shape in (data.shape, entries.shape):
        yield struct.pack(f"<i{len(shape)}q", len(shape), *shape)
    yield struct.pack("<3i", _CPU, 0, DTYPES.index(data.dtype))
    for part in indices:
        yield struct.pack("<iiq", DTYPES.index(INT64), 1, len(part))
    for part in (data, *indices):
        yield (
            np.ascontiguousarray(part, part.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
        )


def _narrowed(array: Stored, code: int) -> Stored:
    if code >= len(DTYPES):
        raise MXNetError(f"it has the unknown element type {code}")
    if not isinstance(array, np.ndarray):
        return array.with_data(_dense(_narrowed(array.data, code)))
    return array.astype(DTYPES[code]) if DTYPES[code] in _STORED_AS else array


def _element_type(code: int, what: str) -> DType:
    if not 0 <= code < len(DTYPES):
        raise MXNetError(f"{what} has the unknown element type {code}")
    return DTYPES[code]


class _Reader:
    """Checks each count and length against the bytes that are left, before it allocates."""

    def __init__(self, content: bytes) -> None:
        self._rest = memoryview(content)

    def arrays(self) -> list[Stored] | dict[str, Stored]:
        start = bytes(self._rest[:32])
        if start[:8] != struct.pack("<Q", _LIST_MAGIC):
            raise MXNetError(f"it is not a .params file{files.guess_kind(start)}")
        self._take(16, "the header")
        arrays = [self._array(f"array {index}") for index in range(self._count("arrays", 4))]
        names = [
            files.decode(bytes(self._take(self._count("bytes in a name", 1), "a name")), "a name")
            for _ in range(self._count("names", 8))
        ]
        if names and len(names) != len(arrays):
            raise MXNetError(f"it has {len(arrays)} arrays, but {len(names)} names")
        if self._rest[: len(_OWN_TYPES)] == _OWN_TYPES:
            codes = self._take(len(_OWN_TYPES) + len(arrays), "the types")[len(_OWN_TYPES) :]
            arrays = list(map(_narrowed, arrays, codes))
        return dict(zip(names, arrays, strict=True)) if names else arrays

    def _array(self, what: str) -> Stored:
        (layout,) = self._numbers("I", what)
        if layout in (_V2, _V3) and (storage := self._numbers("i", what)[0]) != _DENSE:
            return self._entries(storage, what)
        is_legacy = layout not in (_V1, _V2, _V3)
        (rank,) = (layout,) if is_legacy else self._numbers("i", what)
        if rank == -1 or (rank == 0 and layout != _V3):
            return np.empty(0, FLOAT32)  # An array that was never given a shape.
        if not 0 <= rank <= MAX_RANK:
            raise MXNetError(f"{what} claims to have {rank} axes")
        shape = self._numbers(f"{rank}{'I' if is_legacy else 'q'}", what)
        _device_type, _device_id, code = self._numbers("3i", what)
        if code == _BFLOAT16:  # the upper half of a float32
            halves = self._elements(TensorType(shape, np.dtype(np.uint16)), what)
            return np.asarray(halves.astype(np.uint32) << 16).view(FLOAT32)
        return self._elements(TensorType(shape, _element_type(code, what)), what)

    def _entries(self, storage: int, what: str) -> Entries:
        if not 0 < storage < len(STORAGE_TYPES):
            raise MXNetError(f"{what} has the unknown storage type {storage}")
        stored, shape = self._shape(what), self._shape(what)
        check_storage(stype := STORAGE_TYPES[storage], shape)
        whole = TensorType(shape, _element_type(self._numbers("3i", what)[2], what))
        types = [TensorType(stored, whole.dtype)]
        for _ in range(2 if stype == Matrix.stype else 1):
            dtype = _element_type(self._numbers("i", what)[0], what)
            types.append(TensorType(self._shape(what), dtype))
        data, *parts = (self._elements(type_, what) for type_ in types)
        *indptr, indices = (part.astype(INT64) for part in parts)
        if not data.size:  # MXNet may have left the parts of an empty array unset.
            return no_entries(stype, shape, whole.dtype)
        entries = Matrix(shape, data, indices, *indptr) if indptr else Rows(shape, data, indices)
        return entries.in_order()

    def _shape(self, what: str) -> tuple[int, ...]:
        (rank,) = self._numbers("i", what)
        if not 0 <= rank <= MAX_RANK:
            raise MXNetError(f"{what} claims to have {rank} axes")
        return self._numbers(f"{rank}q", what)

    def _elements(self, type_: TensorType, what: str) -> Array:
        stored = np.dtype(np.uint8) if type_.dtype.kind == "b" else type_.dtype.newbyteorder("<")
        elements = np.frombuffer(self._take(type_.nbytes, f"{what}, {type_},"), stored)
        return elements.astype(type_.dtype).reshape(type_.shape)

    def _count(self, things: str, least_bytes_each: int) -> int:
        (count,) = self._numbers("Q", f"the number of {things}")
        if count * least_bytes_each > len(self._rest):
            raise MXNetError(f"it is cut short or corrupt: it has no room for {count} {things}")
        return count

    def _numbers(self, layout: str, what: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self._take(struct.calcsize(f"<{layout}"), what))

    def _take(self, size: int, what: str) -> memoryview:
        if size > (left := len(self._rest)):
            raise MXNetError(f"it is cut short or corrupt: {what} needs {size} bytes of {left}")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken
