"""The `.states` file: plain values and arrays, with no pickle.

    symbind states <version> <CRC-32 of all that follows>
    <the values, as one line of JSON>
    <the arrays, as a .params file>

In the JSON, each object is one of `{"tuple": [...]}`, `{"dict": [[key, value], ...]}`,
`{"object": [[attribute, value], ...]}` and `{"ndarray" | "numpy": [position among the arrays,
shape]}`. An object's class is not stored: it loads as a `SimpleNamespace`.
"""

import contextlib
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from symbind import ndarray
from symbind.base import MXNetError
from symbind.context import cpu
from symbind.formats import files, params
from symbind.graph.types import Array
from symbind.ndarray import NDArray

VERSION = 1
MAX_DEPTH = 100

_HEADER = re.compile(rb"symbind states (\d{1,9}) (\d{1,10})\n")
_PICKLE = b"\x80"


def encode(state: dict[str, Any]) -> bytes:
    """The content of a file."""
    arrays: list[Array] = []

    def plain(value: object, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise MXNetError(f"An optimizer's state may nest {MAX_DEPTH} deep, and no deeper")
        match value:
            case NDArray() | np.ndarray():
                tag = "ndarray" if isinstance(value, NDArray) else "numpy"
                arrays.append(np.asarray(value).reshape(-1))
                return {tag: [len(arrays) - 1, value.shape]}
            case np.generic():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [plain(item, depth + 1) for item in value]
            case tuple() if hasattr(value, "_asdict"):
                return {"object": pairs(value._asdict(), depth)}
            case tuple():
                return {"tuple": plain(list(value), depth)}
            case dict():
                return {"dict": pairs(value, depth)}
            case _ if hasattr(value, "__dict__") and not callable(value):
                return {"object": pairs(vars(value), depth)}
        raise MXNetError(
            f"An optimizer's state holds a {type(value).__name__}, which cannot be saved. "
            "Use arrays, numbers and text, in tuples, lists, dicts and plain objects."
        )

    def pairs(mapping: dict[Any, Any], depth: int) -> Any:
        return plain(list(map(list, mapping.items())), depth)

    body = b"".join([json.dumps(plain(state, 0)).encode(), b"\n", *params.encode(arrays)])
    return f"symbind states {VERSION} {zlib.crc32(body)}\n".encode() + body


@contextlib.contextmanager
def reading(source: files.Source) -> Iterator[dict[str, Any]]:
    """What a file holds. A failure to use it, inside the block, is blamed on the file."""
    content = files.read_bytes(source)
    problem = f"Cannot load optimizer states from {files.describe(source)}"
    try:
        yield _decode(content)
    except MXNetError as error:
        raise MXNetError(f"{problem}: {error}") from None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise MXNetError(f"{problem}: the file is malformed") from error


def _decode(content: bytes) -> Any:
    if content.startswith(_PICKLE):
        raise MXNetError(
            "it is a pickle, as MXNet writes, and reading one could run code. "
            "The weights still load, without the states."
        )
    if (header := _HEADER.match(content)) is None:
        raise MXNetError(f"it is not a file of states{files.guess_kind(content[:40])}")
    if int(header[1]) > VERSION:
        raise MXNetError(f"it is of version {int(header[1])}, from a later release of symbind")
    body = content[header.end() :]
    if zlib.crc32(body) != int(header[2]):
        raise MXNetError("it is damaged or cut short")
    text, _, rest = body.partition(b"\n")
    arrays = list(params.read(rest))
    return json.loads(text, object_hook=lambda tagged: _revived(tagged, arrays))


def _revived(tagged: dict[str, Any], arrays: Sequence[Any]) -> Any:
    ((tag, content),) = tagged.items()
    if tag in ("tuple", "dict"):
        return tuple(content) if tag == "tuple" else dict(content)
    if tag == "object":
        return SimpleNamespace(**dict(content))
    values = arrays[content[0]].reshape(content[1])
    return ndarray.array(values, cpu(), values.dtype) if tag == "ndarray" else values
