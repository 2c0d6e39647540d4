"""RecordIO: a file of byte strings, and the header that labels a record.

A record is stored as one or more parts. Each is a magic word, a word of kind and length, and the
bytes, padded to a word. A record is cut wherever one of its own words is the magic word.
"""

import os
import struct
import threading
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from symbind.base import MXNetError, whole_numbers
from symbind.formats import files

_MAGIC = struct.pack("<I", 0xCED7230A)
_PART = struct.Struct("<4sI")
_LENGTH_BITS = 29
_HEADER = struct.Struct("<IfQQ")


class _Kind(IntEnum):
    WHOLE = 0
    FIRST = 1
    MIDDLE = 2
    LAST = 3


def encode(record: bytes) -> bytes:
    """A record as it stands in a file."""
    if len(record) >> _LENGTH_BITS:
        raise MXNetError(f"A record must be under 512 MiB, and this one has {len(record)} bytes")
    words = np.frombuffer(record, "V4", len(record) // 4)
    cuts = (4 * np.flatnonzero(words == np.void(_MAGIC))).tolist()
    kinds = [_Kind.FIRST, *[_Kind.MIDDLE] * (len(cuts) - 1), _Kind.LAST] if cuts else [_Kind.WHOLE]
    starts, stops = [0, *(cut + 4 for cut in cuts)], [*cuts, len(record)]
    parts = [
        _PART.pack(_MAGIC, kind << _LENGTH_BITS | stop - start) + record[start:stop]
        for kind, start, stop in zip(kinds, starts, stops, strict=True)
    ]
    return b"".join([*parts, bytes(-len(record) % 4)])


class RecordFile:
    """Reads records by offset. It has no position, so threads and forked processes can share it."""

    def __init__(self, path: files.PathName) -> None:
        self.name = files.describe(path)
        self._seeking = threading.Lock()
        self._stream = files.open_unbuffered(path, "rb")

    def close(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()

    __del__ = close

    def read(self, offset: int) -> tuple[bytes | None, int]:
        """The record at an offset, or None at the end, and the offset of the next."""
        spans, following = self._locate(offset)
        return _MAGIC.join(self._bytes(*span) for span in spans) if spans else None, following

    def offsets(self) -> Iterator[int]:
        """Where each record begins."""
        offset = 0
        while (following := self._locate(offset)[1]) != offset:
            yield offset
            offset = following

    def _locate(self, offset: int) -> tuple[list[tuple[int, int]], int]:
        """The start and length of each part of a record, and where the record ends."""
        size = os.fstat(self._stream.fileno()).st_size
        if not 0 <= offset <= size:
            raise MXNetError(f"{self.name} has {size} bytes, so no record at byte {offset}")
        spans: list[tuple[int, int]] = []
        while spans or offset < size:
            start = self._bytes(offset, _PART.size)
            magic, word = _PART.unpack(start.ljust(_PART.size, b"\0"))
            kind, length = divmod(word, 1 << _LENGTH_BITS)
            allowed = (_Kind.MIDDLE, _Kind.LAST) if spans else (_Kind.WHOLE, _Kind.FIRST)
            if len(start) == _PART.size and (magic != _MAGIC or kind not in allowed):
                raise self._no_record(offset)
            if offset + _PART.size + length > size:
                raise MXNetError(f"{self.name} is cut short in the record at byte {offset}")
            spans.append((offset + _PART.size, length))
            offset = min(size, offset + _PART.size + length + -length % 4)
            if kind in (_Kind.WHOLE, _Kind.LAST):
                break
        return spans, offset

    def _no_record(self, offset: int) -> MXNetError:
        if offset == 0:
            seems = files.guess_kind(self._bytes(0, 32))
            return MXNetError(f"{self.name} is not a RecordIO file{seems}")
        cause = "the file is damaged, or the index is of another file"
        return MXNetError(f"{self.name} has no record at byte {offset}: {cause}")

    def _bytes(self, offset: int, length: int) -> bytes:
        if hasattr(os, "pread"):
            return os.pread(self._stream.fileno(), length, offset)
        with self._seeking:  # Windows, where nothing forks.
            self._stream.seek(offset)
            return self._stream.read(length)


class IRHeader(NamedTuple):
    """What a record says of its content. `label` is a number, or an array of `flag` numbers."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Any, s: bytes) -> bytes:
    """A record of a header and any bytes. The header's `flag` is set from its label."""
    try:
        _, label, first_id, second_id = header
        labels = np.asarray(label, "<f4")
        is_large = whole_numbers.may_be_rounded(labels)
        if is_large and whole_numbers.type_for_source(label, np.asarray(label)) != np.float32:
            raise MXNetError(
                f"A record's labels are float32, which would round {label}. "
                "The header's id and id2 hold integers of 64 bits."
            )
        if labels.ndim == 0:
            return _HEADER.pack(0, labels, first_id, second_id) + s
        return _HEADER.pack(labels.size, 0, first_id, second_id) + labels.tobytes() + s
    except (TypeError, ValueError, struct.error) as error:
        raise MXNetError(
            f"pack takes an IRHeader(flag, label, id, id2) and bytes: {error}"
        ) from None


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """A record's header and the bytes after it."""
    if s is None or len(s) < _HEADER.size:
        raise MXNetError(f"This is too short to be a record with a header: {s!r}")
    header = IRHeader(*_HEADER.unpack_from(s))
    end = _HEADER.size + 4 * header.flag
    if end > len(s):
        raise MXNetError(f"A record of {len(s)} bytes cannot hold its {header.flag} labels")
    if header.flag:
        header = header._replace(label=np.frombuffer(s, "<f4", header.flag, _HEADER.size))
    return header, s[end:]
