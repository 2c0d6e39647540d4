"""Reading from paths, streams and bytes, and writing that never leaves half a file."""

import contextlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeAlias

from symbind.base import MXNetError
from symbind.formats import replacing
from symbind.formats.turns import turn_at

PathName: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = PathName | bytes | bytearray | memoryview | IO[Any]
Destination: TypeAlias = PathName | IO[bytes]
Content: TypeAlias = bytes | Iterable[bytes | memoryview]

_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
    b"<": "a web page",
    b"{": "JSON",
    b"PK": "a zip archive",
    b"\x1f\x8b": "a gzip archive",
    b"\x12\x01\0\0": "a .params file",
    b"\xff\xfe": "UTF-16; save it as UTF-8",
}


def describe(source: Source) -> str:
    """What to call a source in a message."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    name = getattr(source, "name", None)
    return name if isinstance(name, str) else "the data"


def read_bytes(source: Source) -> bytes:
    """All of a file, the rest of a stream, or the bytes themselves."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    with _reporting("read", describe(source)):
        if isinstance(source, str | os.PathLike):
            return _read_file(Path(os.path.expanduser(source)))
        if not hasattr(source, "read"):
            raise MXNetError(f"Expected a path, a stream or bytes, not {type(source).__name__}")
        content = source.read()
        return content.encode() if isinstance(content, str) else bytes(content)


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:  # A save may be between two of its renames.
        with turn_at([replacing.target_of(path)]):
            return path.read_bytes()


def open_unbuffered(path: PathName, mode: str) -> IO[bytes]:
    """A binary stream that holds nothing back, so that a fork cannot write anything twice."""
    with _reporting("read" if "r" in mode else "write", describe(path)):
        return open(os.path.expanduser(path), mode, buffering=0)


def listed(path: PathName) -> list[Path]:
    """A file alone, a folder's visible files by name, or several of either with ";" between."""
    with _reporting("read", describe(path)):
        found = Path(os.path.expanduser(path))
        if ";" in os.fspath(path) and not os.path.exists(found):
            return [file for part in os.fspath(path).split(";") if part for file in listed(part)]
        if not found.is_dir():
            return [found]
        return sorted(x for x in found.iterdir() if x.is_file() and not x.name.startswith("."))


def guess_kind(start: bytes) -> str:
    """What a file that is not of the expected kind seems to be, as the end of a sentence."""
    kinds = (kind for signature, kind in _SIGNATURES.items() if start.startswith(signature))
    return next((f" (it looks like {kind})" for kind in kinds), "" if start else " (it is empty)")


def decode(content: bytes, what: str) -> str:
    """UTF-8 as text. `what` begins the message for anything else."""
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        place = f" on line {line}" if b"\n" in content else ""
        seems = guess_kind(content) if error.start < 2 else ""
        cause = seems or f": it has the byte {content[error.start]:#x}{place}"
        raise MXNetError(f"{what} is not UTF-8 text{cause}") from None


def read_text(source: Source, what: str | None = None) -> str:
    """A UTF-8 file, without its byte-order mark."""
    return decode(read_bytes(source), what or describe(source)).removeprefix("\ufeff")


def write(destination: Destination, content: Content) -> None:
    """Write to a stream, or replace a file atomically."""
    if isinstance(destination, str | os.PathLike):
        write_together({destination: content})
        return
    if not hasattr(destination, "write"):
        raise MXNetError(f"Expected a path or a stream, not {type(destination).__name__}")
    with _reporting("write", describe(destination)):
        _write_chunks(destination, content)


def write_together(files: Mapping[Any, Content]) -> None:
    """Replace several files, by path. A failure or a kill leaves all the old ones or all the new.

    Files that were not there appear in the given order, so let the last be what readers look for.
    """
    with contextlib.ExitStack() as cleanup:
        staged: dict[Path, Path] = {}
        for name, content in files.items():
            with _reporting("write", os.fspath(name)):
                path = Path(os.path.expanduser(name))
                if _is_special(path):
                    with path.open("wb") as stream:
                        _write_chunks(stream, content)
                elif (path := replacing.target_of(path)) not in staged:
                    staged[path] = path.with_name(f".symbind-{secrets.token_hex(8)}.tmp")
                    cleanup.callback(_remove, staged[path])
                    _stage(staged[path], path, content)
                else:
                    raise ValueError("another of the files links to the same place")
        with _reporting("write", " and ".join(map(os.fspath, files))), turn_at(staged):
            replacing.replace_together(staged)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError, ValueError):
        path.unlink()


def _is_special(path: Path) -> bool:
    """A pipe or a device cannot be replaced. It asks once, as a file may vanish meanwhile."""
    try:
        return not stat.S_ISREG(path.stat().st_mode)
    except FileNotFoundError:
        return False


def _stage(scratch: Path, path: Path, content: Content) -> None:
    with scratch.open("xb") as stream:
        with turn_at([path]):
            if path.exists() and not os.access(path, os.W_OK):
                raise PermissionError("the file is read-only")
            with contextlib.suppress(OSError):  # There is no old file, or the disk keeps no modes.
                shutil.copymode(path, scratch)
        _write_chunks(stream, content)
        stream.flush()
        os.fsync(stream.fileno())


def _write_chunks(stream: IO[bytes], content: Content) -> None:
    for chunk in [content] if isinstance(content, bytes) else content:
        rest = memoryview(chunk)
        while rest:  # An unbuffered stream may take only a part.
            written = stream.write(rest)
            rest = rest[len(rest) if written is None else written :]


@contextlib.contextmanager
def _reporting(action: str, name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise MXNetError(f"Cannot {action} {name}: {reason}") from error
