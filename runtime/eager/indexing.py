"""Subscripts. They mean what they mean in NumPy, except that one element has shape (1,).

As in MXNet, a basic subscript gives a view if its elements are contiguous, and otherwise a copy.
"""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from symbind.base.errors import BadIndex, BadValue
from symbind.graph import Shape, TensorType
from symbind.graph.types import INT64, Array
from symbind.ops.primitives import convert
from symbind.runtime.buffer import Buffer, as_numbers, copy, fitted

Key = tuple[Any, ...]


def select(buffer: Buffer, key: Key) -> Buffer:
    key, is_basic = _normalized(key)
    if not is_basic:
        _selected_shape(buffer, key)
        chosen = buffer.read(lambda values: np.ascontiguousarray(values[key]))
        return Buffer.adopt(chosen, buffer.storage.ctx)
    part = _part(buffer, key)
    if part.values.flags.c_contiguous:
        return part
    result = Buffer.allocate(TensorType(part.values.shape, part.values.dtype), buffer.storage.ctx)
    copy(part, result)
    return result


def assign(buffer: Buffer, key: Key, value: Buffer | Array) -> None:
    """`buffer[key] = value`, broadcast and converted."""
    key, is_basic = _normalized(key)
    if is_basic:
        _part(buffer, key).assign(value)
        return
    source = value.to_numpy() if isinstance(value, Buffer) else value
    source = fitted(convert(source, buffer.values.dtype), _selected_shape(buffer, key))
    buffer.update(lambda values: values.__setitem__(key, source))


def split_attributes(indices_or_sections: int | Iterable[int]) -> dict[str, Any]:
    """How the operator `_split_v2` is told where to cut."""
    if isinstance(indices_or_sections, Iterable):
        return {"indices": [0, *indices_or_sections], "sections": 0}
    return {"indices": [], "sections": indices_or_sections}


def _selected_shape(buffer: Buffer, key: Key) -> Shape:
    """This also checks every index, on an array whose elements take no memory."""
    with _index_errors():
        return np.shape(np.empty(buffer.shape, np.dtype([]))[key])


def _part(buffer: Buffer, key: Key) -> Buffer:
    with _index_errors():
        # With an ellipsis, NumPy gives a view even of a single element.
        values = buffer.values[key if ... in key else (*key, ...)]
    return buffer.view(values.reshape(1) if values.ndim == 0 < buffer.values.ndim else values)


def _normalized(key: Key) -> tuple[Key, bool]:
    entries = tuple(map(_entry, key))
    return entries, not any(isinstance(entry, np.ndarray) for entry in entries)


def _entry(entry: object) -> object:
    if entry is None or entry is ... or isinstance(entry, slice):
        return entry
    if isinstance(entry, int | np.integer):
        return operator.index(entry) + 0  # The sum makes a bool an integer.
    if not isinstance(entry, Buffer | np.ndarray | list | tuple | range):
        raise BadIndex(f"An NDArray cannot be indexed with {entry!r}")
    indices: Array = entry.to_numpy() if isinstance(entry, Buffer) else as_numbers(entry)
    return indices if indices.dtype.kind == "b" else convert(indices, INT64)


@contextmanager
def _index_errors() -> Iterator[None]:
    try:
        yield
    except (IndexError, OverflowError, TypeError) as error:
        raise BadIndex(str(error)) from None
    except (MemoryError, ValueError) as error:
        raise BadValue(str(error)) from None
