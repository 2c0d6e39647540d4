"""Files of records, byte for byte as MXNet reads and writes them."""

import os
from collections.abc import Callable
from typing import IO, Any, Self

import numpy as np

from symbind import _pixels
from symbind.base import MXNetError
from symbind.base.errors import BadValue
from symbind.formats import files, pictures, recordio, tables
from symbind.formats.recordio import IRHeader, pack, unpack
from symbind.graph.types import Array

__all__ = [
    "IRHeader",
    "MXIndexedRecordIO",
    "MXRecordIO",
    "pack",
    "pack_img",
    "unpack",
    "unpack_img",
]


class MXRecordIO:
    """Reads (`flag="r"`) or writes (`"w"`) records in order. A reader can be forked or pickled."""

    _reader: recordio.RecordFile | None = None
    _writer: IO[bytes] | None = None

    def __init__(self, uri: files.PathName, flag: str) -> None:
        if flag not in ("r", "w"):
            raise BadValue(f"The flag of a record file is 'r' or 'w', not {flag!r}")
        self.uri = uri
        self.flag = flag
        self.writable = flag == "w"
        self.open()

    @property
    def is_open(self) -> bool:
        return self._reader is not None or self._writer is not None

    def open(self) -> None:
        """Begin at the start. A file for writing is emptied."""
        self.close()
        self._offset = 0
        if self.writable:
            self._writer, self._writing_process = files.open_unbuffered(self.uri, "wb"), os.getpid()
        else:
            self._reader = recordio.RecordFile(self.uri)

    def close(self) -> None:
        if (file := self._reader or self._writer) is not None:
            file.close()
        self._reader = self._writer = None

    def reset(self) -> None:
        """Begin again, as `open` does."""
        self.open()

    def tell(self) -> int:
        """The offset of the next record."""
        return self._offset

    def read(self) -> bytes | None:
        """The next record, or None at the end."""
        return self._read_at(self._offset)

    def write(self, buf: bytes | str) -> None:
        """Append a record."""
        if self._writer is None:
            raise MXNetError(f"{self.uri} is not open for writing")
        if self._writing_process != os.getpid():
            raise MXNetError(f"{self.uri} can be written only by the process that opened it")
        stored = recordio.encode(buf.encode() if isinstance(buf, str) else bytes(memoryview(buf)))
        files.write(self._writer, stored)
        self._offset += len(stored)

    def _read_at(self, offset: int) -> bytes | None:
        if self._reader is None:
            raise MXNetError(f"{self.uri} is not open for reading")
        record, self._offset = self._reader.read(offset)
        return record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def __getstate__(self) -> tuple[dict[str, Any], bool]:
        if self.writable:
            raise MXNetError(f"A writer cannot be copied: opening {self.uri} again would empty it")
        return {**vars(self), "_reader": None}, self.is_open

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        members, is_open = state
        vars(self).update(members)
        if is_open:
            self._reader = recordio.RecordFile(self.uri)


class MXIndexedRecordIO(MXRecordIO):
    """A record file with an index. `keys` is in the index's order, and `idx` has their offsets."""

    _index_writer: IO[bytes] | None = None

    def __init__(
        self,
        idx_path: files.PathName,
        uri: files.PathName,
        flag: str,
        key_type: Callable[[Any], Any] = int,
    ) -> None:
        self.idx_path = idx_path
        self.key_type = key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        if self.writable:  # A bad path for the index must not cost the old records.
            files.open_unbuffered(self.idx_path, "ab").close()
        super().open()
        entries = [] if self.writable else tables.read_index(self.idx_path, self.key_type)
        self.idx, self.keys = dict(entries), [key for key, _ in entries]
        if self.writable:
            self._index_writer = files.open_unbuffered(self.idx_path, "wb")

    def close(self) -> None:
        super().close()
        if self._index_writer is not None:
            self._index_writer.close()

    def seek(self, idx: Any) -> None:
        """Make the record with this key the next to be read."""
        if self.writable:
            raise MXNetError(f"{self.uri} is not open for reading")
        self._offset = self.idx[idx]

    def read_idx(self, idx: Any) -> bytes:
        """The record with this key. Threads may call it at once."""
        if (record := self._read_at(self.idx[idx])) is None:
            raise MXNetError(f"{self.uri} ends before record {idx!r}, which {self.idx_path} lists")
        return record

    def write_idx(self, idx: Any, buf: bytes | str) -> None:
        """Append a record under a key."""
        key, offset = self.key_type(idx), self.tell()
        if any(mark in str(key) for mark in "\t\r\n"):
            raise MXNetError(f"A key cannot hold a tab or a line break: {key!r}")
        self.write(buf)
        assert self._index_writer is not None
        files.write(self._index_writer, f"{key}\t{offset}\n".encode())
        self.idx[key] = offset
        self.keys.append(key)


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """A record of a header and an encoded image. Colours are in BGR order, as OpenCV has them."""
    pixels = np.atleast_3d(img)
    return pack(header, pictures.encode(_pixels.swap_red_and_blue(pixels), img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Array]:
    """A record's header and image: BGR (`iscolor=1`), grey of rank 2 (0), or as stored (-1).

    As stored, it keeps a type wider than a byte, and is not turned by its EXIF orientation.
    """
    header, content = unpack(s)
    pixels = pictures.decode(
        content, None if iscolor < 0 else 3 if iscolor else 1, upright=iscolor >= 0
    )
    pixels = pixels[..., 0] if pixels.shape[2] == 1 else _pixels.swap_red_and_blue(pixels)
    return header, pixels.copy()
