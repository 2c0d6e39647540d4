"""MXNet's `.params` files: a list of arrays, then a list of their names, which may be empty.

An array is its shape, the device that held it, its element type and its bytes, all little-endian.
Four layouts differ in what comes first:

    legacy   rank, 32-bit extents
    V1       magic, rank, 64-bit extents
    V2       magic, storage type, rank, 64-bit extents
    V3       as V2, but rank 0 is a scalar, not an absent array

MXNet has no int16, nor unsigned types wider than a byte. Those are stored in wider types, and the
types that they had follow the names, where MXNet has stopped reading.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from symbind.base import MXNetError
from symbind.base.numpy_shapes import is_np_shape
from symbind.formats import files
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

Arrays = Sequence[Array] | Mapping[str, Array]

_LIST_MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE = 0
_CPU = 1
_BFLOAT16 = 12
_STORED_AS = {INT16: INT32, UINT16: INT32, UINT32: INT64, UINT64: INT64}
_OWN_TYPES = b"symbind types\n"


def read(source: files.Source) -> list[Array] | dict[str, Array]:
    """The arrays in a file, stream or buffer: by name if they have names."""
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
        pieces += _encode_array(array)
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


def _narrowed(array: Array, code: int) -> Array:
    if code >= len(DTYPES):
        raise MXNetError(f"it has the unknown element type {code}")
    return array.astype(DTYPES[code]) if DTYPES[code] in _STORED_AS else array


class _Reader:
    """Checks each count and length against the bytes that are left, before it allocates."""

    def __init__(self, content: bytes) -> None:
        self._rest = memoryview(content)

    def arrays(self) -> list[Array] | dict[str, Array]:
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

    def _array(self, what: str) -> Array:
        (layout,) = self._numbers("I", what)
        if layout in (_V2, _V3) and self._numbers("i", what) != (_DENSE,):
            raise MXNetError(f"{what} is sparse, and only dense arrays are supported")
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
        if not 0 <= code < len(DTYPES):
            raise MXNetError(f"{what} has the unknown element type {code}")
        return self._elements(TensorType(shape, DTYPES[code]), what)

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
