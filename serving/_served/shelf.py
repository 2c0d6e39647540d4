"""What the cache holds of one model: its graph and weights, and some of its programs.

Each is an archive with documents in plain form. All of a shelf's archives pool their arrays, so
that a weight is stored once, and so is each packed form of it.
"""

from collections.abc import Mapping
from typing import Any

from symbind._served import archives
from symbind._served.archives import Archive, Part
from symbind._served.plain import from_plain, to_plain
from symbind.base.settings import cache_bytes
from symbind.graph.extents import Family
from symbind.graph.types import Array
from symbind.native import cache

MODEL = "model"  # the entry that has the graph and the weights


class Missing(Exception):
    """The shelf lacks a document or one of its arrays, or they are damaged."""


class Shelf:
    """One thread may store while others load."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._archives: dict[str, Archive] = {}
        self._parts: dict[str, Part] = {}
        self._written: set[str] = set()  # To check these again would only bring them into memory.

    def open(self, entry: str) -> bool:
        """Whether the cache has this archive. From now on, its documents can be loaded."""
        archive = self._archives[entry] = Archive(f"{self._key}.{entry}")
        self._parts |= archive.parts
        return bool(archive.parts)

    def load(self, document: str, family: Family | None = None) -> tuple[Any, list[Part]]:
        """Its value, and the parts that its arrays lie in. `require` those before using them."""
        parts: list[Part] = []

        def bytes_of(name: str) -> Array:
            parts.append(self._part(name))
            return parts[-1].content

        require([rows := self._part(document)])
        return from_plain(rows.content, bytes_of, family), parts

    def value(self, document: str) -> Any:
        value, parts = self.load(document)
        require(parts)
        return value

    def require_for_program(self, parts: list[Part]) -> None:
        """Unpacked weights leave memory again: most are tables, of which a call reads little."""
        unpacked = set(self._archives[MODEL].parts.values())
        require([part for part in parts if part in unpacked])
        self.release(MODEL)
        require(parts)

    def store(self, entry: str, documents: Mapping[str, object], names: Mapping[int, str]) -> bool:
        """Whether the archive is there afterwards. `names` is as for `to_plain`."""
        parts: dict[str, Array] = {}
        replaced = self._archives[entry].parts if entry in self._archives else {}
        for document, value in documents.items():
            parts[document], arrays = to_plain(value, names)
            parts |= {n: x for n, x in arrays.items() if n in replaced or not self._has(n)}
        kept = sum(part.content.size for part in self._parts.values())
        if kept + sum(x.size for x in parts.values()) > cache_bytes() // 2:
            return False  # It would only drive out the kernels, and then itself.
        archives.store(f"{self._key}.{entry}", parts)
        self._written |= parts.keys()
        cache.trim()
        return self.open(entry)

    def release(self, entry: str) -> None:
        self._archives[entry].release()

    def _has(self, name: str) -> bool:
        return name in self._parts and (name in self._written or self._parts[name].is_whole())

    def _part(self, name: str) -> Part:
        if name not in self._parts:
            raise Missing(name)
        return self._parts[name]


def require(parts: list[Part]) -> None:
    if not archives.are_whole(parts):
        raise Missing("a checksum differs")
