"""Disposable files on disk. Any fault here costs time and nothing else."""

import contextlib
import hashlib
import os
import re
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from symbind.base.settings import cache_bytes, cache_folder

MAX_ENTRIES = 10_000

_DIGEST_BYTES = 32
_RECENT_SECONDS = 3600  # An entry's time is that of its last use, to within this.
_OUR_NAME = re.compile(r"[0-9a-f]{40}(\.\w+)*")  # The folder may hold a user's other files too.


def read(key: str) -> bytes | None:
    """The code stored under `key`, unless it is absent or damaged."""
    try:
        with opened(key) as file:
            digest, code = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    return code if digest == _digest(key, code) else None


def write(key: str, code: bytes) -> None:
    store(key, [_digest(key, code), code])


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def opened(name: str) -> BinaryIO:
    """An entry, to read or map. Raises OSError if it is absent, or may be another user's work."""
    path = cache_folder() / name
    with contextlib.ExitStack() as unless_trusted:
        file = unless_trusted.enter_context(path.open("rb"))
        status = os.fstat(file.fileno())
        if hasattr(os, "geteuid") and (
            status.st_uid not in (0, os.geteuid()) or status.st_mode & stat.S_IWOTH
        ):
            raise PermissionError(f"Another user can write to {path}")
        unless_trusted.pop_all()
    if time.time() - status.st_mtime > _RECENT_SECONDS:
        with contextlib.suppress(OSError):
            os.utime(path)
    return file


def store(name: str, pieces: Iterable[bytes | memoryview]) -> None:
    """Write an entry by renaming, so that other processes see all of it or none.

    Its name is 40 hexadecimal digits, with any suffix. Call `trim` after storing some.
    """
    folder = cache_folder()
    partial = folder / f"{name}.{os.urandom(16).hex()}.partial"
    try:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            with open(partial, "xb", opener=lambda path, how: os.open(path, how, 0o600)) as file:
                file.writelines(pieces)
            os.replace(partial, folder / name)
    finally:
        _remove(partial)


def is_writable() -> bool:
    """Whether it is worth getting an entry ready."""
    with contextlib.suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
    return os.access(cache_folder(), os.W_OK)


def trim() -> None:
    """Drop the entries that have gone unused for longest, until the rest are within the limits."""
    entries = []
    with contextlib.suppress(OSError), os.scandir(cache_folder()) as listing:
        for entry in listing:
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                if _OUR_NAME.fullmatch(entry.name):
                    entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    room, places = cache_bytes(), MAX_ENTRIES
    for _, size, path in sorted(entries, reverse=True):
        if size <= room and places:
            room, places = room - size, places - 1
        else:
            _remove(Path(path))


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
