"""Subscripts. They mean what they mean in NumPy, except that one element has shape (1,).

As in MXNet, a basic subscript gives a view if its elements are contiguous, and otherwise a copy.
"""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from symbind.base.errors import BadIndex, BadValue
from symbind.graph import Shape
from symbind.graph.types import INT64, Array
from symbind.ops.attributes import to_text
from symbind.ops.primitives import convert
from symbind.runtime.buffer import Buffer, as_numbers, copy, fitted, is_same_view
from symbind.runtime.eager import tape
from symbind.runtime.eager.imperative import fill, note, reshaped

Key = tuple[Any, ...]


def select(buffer: Buffer, key: Key) -> Buffer:
    key, is_basic = _normalized(key)
    if not is_basic:
        _selected_shape(buffer, key)
        chosen = buffer.read(lambda values: np.ascontiguousarray(values[key]))
        result = Buffer.adopt(chosen, buffer.storage.ctx)
        return _as_taken(buffer, key, result) if tape.follows([buffer]) else result
    result = part = _part(buffer, key)
    if not part.values.flags.c_contiguous:
        result = Buffer.allocate(part.type, buffer.storage.ctx)
        copy(part, result)
    return _as_sliced(buffer, key, result) if tape.follows([buffer]) else result


def assign(buffer: Buffer, key: Key, value: Buffer | Array) -> None:
    """`buffer[key] = value`, broadcast and converted."""
    key, is_basic = _normalized(key)
    if isinstance(value, Buffer) and tape.follows([value]):
        if not is_basic or not is_same_view(_part(buffer, key).values, buffer.values):
            raise tape.in_place("An assignment")
        fill(buffer, value)
        return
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


def _as_sliced(buffer: Buffer, key: Key, result: Buffer) -> Buffer:
    """Record a basic subscript as the operator `slice`, which keeps every axis."""
    entries = [entry for entry in key if entry is not None]
    if ... in entries:
        at = entries.index(...)
        entries[at : at + 1] = [slice(None)] * (buffer.values.ndim - len(entries) + 1)
    parts = [slice(e, e + 1 or None) if isinstance(e, int) else e for e in entries]
    fields = {"begin": "start", "end": "stop", "step": "step"}
    attrs = {name: to_text([getattr(p, field) for p in parts]) for name, field in fields.items()}
    sliced = result.view(result.values.reshape(buffer.values[(*parts, ...)].shape))
    return reshaped(note("slice", [buffer], attrs, sliced), result.shape)


def _as_taken(buffer: Buffer, key: Key, result: Buffer) -> Buffer:
    """Record any other subscript as the operator `take`, at the positions that it chose."""
    positions = np.arange(buffer.values.size, dtype=INT64).reshape(buffer.shape)[key]
    indices = Buffer.adopt(np.ascontiguousarray(positions), buffer.storage.ctx)
    return note("take", [reshaped(buffer, (buffer.values.size,)), indices], {}, result)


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
