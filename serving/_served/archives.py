"""Cache entries that hold named runs of bytes, which are mapped rather than read."""

import contextlib
import json
import mmap
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from symbind.base.threads import on_all_cores
from symbind.compiler.program import ALIGNMENT
from symbind.graph.types import UINT8, Array
from symbind.native import cache

_FOOTER = struct.Struct("<QI")  # where the index starts, and its checksum


class Part:
    """Mapped bytes. Nothing touches them until they are needed, and then they are checked once."""

    def __init__(self, content: Array, checksum: int) -> None:
        self.content, self._checksum = content, checksum
        self._is_whole: bool | None = None

    def is_whole(self) -> bool:
        if self._is_whole is None:
            self._is_whole = zlib.crc32(self.content.data) == self._checksum
        return self._is_whole


class Archive:
    """It stays as it is when the entry is replaced or dropped. A damaged one has no parts."""

    def __init__(self, name: str) -> None:
        self.parts: dict[str, Part] = {}
        with contextlib.suppress(OSError, ValueError, struct.error), cache.opened(name) as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            start, checksum = _FOOTER.unpack(self._map[-_FOOTER.size :])
            index, content = self._map[start : -_FOOTER.size], np.frombuffer(self._map, UINT8)
            if checksum == zlib.crc32(name.encode() + index):
                places = json.loads(index).items()
                self.parts = {part: Part(content[a:b], crc) for part, (a, b, crc) in places}

    def release(self) -> None:
        """Give its pages back to the system. Those that are used again return by themselves."""
        if self.parts and hasattr(mmap, "MADV_DONTNEED"):
            with contextlib.suppress(OSError):
                self._map.madvise(mmap.MADV_DONTNEED)


def store(name: str, parts: Mapping[str, Array]) -> None:
    """Write an archive of these runs of bytes."""

    def pieces() -> Iterator[bytes | memoryview]:
        places, end = {}, 0
        for part, content in parts.items():
            places[part] = end, end + content.size, zlib.crc32(content.data)
            yield content.data
            yield (padding := bytes(-content.size % ALIGNMENT))
            end += content.size + len(padding)
        yield (index := json.dumps(places).encode())
        yield _FOOTER.pack(end, zlib.crc32(name.encode() + index))

    cache.store(name, pieces())


def are_whole(parts: Sequence[Part]) -> bool:
    largest_first = sorted(parts, key=lambda part: -part.content.size)
    return all(on_all_cores(Part.is_whole, largest_first))
