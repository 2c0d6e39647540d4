"""The key of a model: a hash of all its files, of how it is read, and of the code that reads it.

Every byte is hashed each time. A file's size and times can stay the same when it is overwritten.
"""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from symbind.base import MXNetError
from symbind.base.threads import on_all_cores
from symbind.native import cache, sources

_PACKAGES = (
    *("base", "graph", "native", "ops", "compiler", "engine", "formats", "runtime"),
    *("_served", "onnx", "onnxruntime"),
)
_SHARE_BYTES = 8 << 20  # what one thread hashes at a time
_READ_BYTES = 256 << 10  # It stays in the processor's cache between the read and the hash.


def model_key(path: Path, settings: object, remember: bool = False) -> str | None:
    """40 hexadecimal digits, or None if the files cannot be read. `settings` is plain data.

    It takes longer to `remember` which files the model has, and spares later calls the parsing.
    """
    with contextlib.suppress(OSError, ValueError, MXNetError):
        versions = sys.version_info[:2], np.__version__
        content = _file_digest(path)
        code = _code_digest()
        locations = _external_files(path, code, content, remember)
        others = [_file_digest(path.parent / location) for location in locations]
        return key_of(code, versions, settings, content, others)
    return None


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:40]


def _external_files(path: Path, code: bytes, content: bytes, remember: bool) -> list[str]:
    if listing := cache.read(key := key_of(code, content)):
        return list(json.loads(listing))
    from symbind.formats.onnx import protos

    locations = protos.external_files(protos.load_model(path, leave_weights=True)[0])
    if remember and _file_digest(path) == content:
        cache.write(key, json.dumps(locations).encode())
    return locations


def _file_digest(path: Path) -> bytes:
    """It is read, not mapped, as another process may cut it short."""
    if not path.is_file():
        raise OSError(f"{path} is no regular file")

    def of_share(start: int) -> bytes:
        digest, block = hashlib.sha256(), memoryview(bytearray(_READ_BYTES))
        with path.open("rb") as file:
            file.seek(start)
            for _ in range(_SHARE_BYTES // _READ_BYTES):
                digest.update(block[: file.readinto(block)])
        return digest.digest()

    shares = on_all_cores(of_share, range(0, path.stat().st_size, _SHARE_BYTES))
    return hashlib.sha256(b"".join(shares)).digest()


def _code_digest() -> bytes:
    digest = hashlib.sha256()
    for package in _PACKAGES:
        for file in _source_files(os.fspath(sources.path_of(f"symbind.{package}").parent)):
            with open(file, "rb", buffering=0) as source:
                digest.update(source.read() + b"\0")
    return digest.digest()


def _source_files(folder: str) -> Iterator[str]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.endswith(".py"):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _source_files(entry.path)
