"""Arrays in `.params` files."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symbind.base import as_list
from symbind.base.errors import BadType
from symbind.formats import files, params
from symbind.runtime.arguments import checked_array
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import cpu
from symbind.runtime.eager.ndarray import NDArray
from symbind.runtime.sparse_buffer import SparseBuffer, contents_of


def load(fname: files.Source) -> Any:
    """The arrays in a file or stream, on the CPU: a dict if they have names, or else a list."""
    stored = params.read_stored(fname)
    if isinstance(stored, dict):
        return {name: _adopted(values) for name, values in stored.items()}
    return [_adopted(values) for values in stored]


def load_frombuffer(buf: bytes) -> Any:
    """Like `load`, for the bytes of a file."""
    if not isinstance(buf, bytes | bytearray | memoryview):
        raise BadType(f"load_frombuffer takes bytes, not {type(buf).__name__}")
    return load(buf)


def save(
    fname: files.Destination, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]
) -> None:
    """Save an array, a list of arrays or a dict of them. A failure leaves an old file whole."""
    if isinstance(data, Mapping):
        if not all(isinstance(name, str) for name in data):
            raise BadType("The names of saved arrays must be strings")
        params.write(fname, {name: _contents(name, x) for name, x in data.items()})
    else:
        arrays = as_list(data)
        params.write(fname, [_contents("What is saved", x) for x in arrays])


def _contents(what: str, array: object) -> params.Stored:
    return contents_of(checked_array(what, array).handle)


def _adopted(values: params.Stored) -> NDArray:
    if isinstance(values, np.ndarray):
        return NDArray(Buffer.adopt(values, cpu()))
    return NDArray(SparseBuffer.of(values, cpu()))
