"""Whole numbers and shapes enter a piece as the extents of empty arrays, and so become symbols."""

from collections.abc import Hashable, Iterator

import numpy as np

from symbind.graph import DType, Layer, Port
from symbind.graph.types import BOOL, INT64, UINT8, Array
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints, to_text
from symbind.ops.definition import AnyType, operator
from symbind.ops.primitives import Tensor

_MOST_SYMBOLS = 64  # in one value
_LARGEST_SYMBOL = 2**31  # Larger numbers mean "to the end".
_SIGNS = {"plus": 1, "minus": -1}


def carried(name: str, value: Array) -> tuple[Hashable, dict[str, Array]]:
    """What a piece must be planned for, and the empty arrays that carry the rest of a value."""
    if not _is_symbolic(value):
        return (value.shape, value.dtype, value.tobytes()), {}
    words, carriers = [], {}
    for word, carrier, number in _entries(name, value):
        words.append(word)
        if word in _SIGNS:
            carriers[carrier] = np.empty((abs(number), 0), UINT8)
    return (value.shape, value.dtype, *words), carriers


def told(name: str, value: Array) -> Port:
    """A constant that follows the carriers of `value`."""
    if _is_symbolic(value):
        entries = list(_entries(name, value))
        words = tuple(word for word, _, _ in entries)
        inputs = tuple(Port(Layer(None, carrier)) for word, carrier, _ in entries if word in _SIGNS)
    else:
        words, inputs = tuple(map(str, value.astype(_as_text(value.dtype)).flat)), ()
    attrs = {"words": words, "shape": value.shape, "dtype": value.dtype}
    return Port(Layer("piece.told", name, inputs, {k: to_text(v) for k, v in attrs.items()}))


def outline(name: str, port: Port) -> Port:
    """An empty array that carries the shape and the element type of a port."""
    return Port(Layer("piece.outline", name, (port,)))


def blank(variable: Port) -> Port:
    """Something to measure, in place of the port whose outline the variable is."""
    return Port(Layer("piece.blank", variable.layer.name, (variable,)))


def _is_symbolic(value: Array) -> bool:
    if value.size > _MOST_SYMBOLS or value.dtype.kind != "f":
        return value.size <= _MOST_SYMBOLS and value.dtype != BOOL
    return all(x.is_integer() and abs(x) < _LARGEST_SYMBOL for x in value.ravel().tolist())


def _entries(name: str, value: Array) -> Iterator[tuple[str, str, int]]:
    """A symbol is 1 or more, and -1 mostly has a meaning of its own."""
    for at, number in enumerate(map(int, value.ravel().tolist())):
        is_fixed = number in (0, -1) or abs(number) >= _LARGEST_SYMBOL
        word = str(number) if is_fixed else "plus" if number > 0 else "minus"
        yield word, f"{name}[{at}]", number


def _as_text(dtype: DType) -> DType:
    return UINT8 if dtype == BOOL else dtype


@operator("piece.told")
def _told(*carriers: AnyType, words: tuple[str, ...], shape: Ints, dtype: DType) -> Tensor:
    if not carriers:
        return P.constant(np.array(words, _as_text(dtype)).reshape(shape), dtype)
    extents = (x.shape[0] for x in carriers)
    numbers = tuple(_SIGNS[word] * next(extents) if word in _SIGNS else int(word) for word in words)
    whole = P.constant(numbers, INT64 if dtype.kind == "f" else dtype)
    return P.reshape(whole.astype(dtype), shape)


@operator("piece.outline")
def _outline(x: Tensor) -> Tensor:
    return P.full((*x.shape, 0), 0, x.dtype)


@operator("piece.blank")
def _blank(x: Tensor) -> Tensor:
    return P.full(x.shape[:-1], 0, x.dtype)
