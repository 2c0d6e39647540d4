"""The options of iterators. MXNet's file readers take each as text, so "False" is false."""

import contextlib
import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self

import numpy as np

from symbind.base import MXNetError, did_you_mean

Numbers = tuple[float, ...]

_LAST_BATCH_HANDLES = ("pad", "discard", "roll_over")
# Options that tune MXNet's readers, and change no batch.
_HINTS = (
    "ctx",
    "device_id",
    "prefetch_buffer",
    "preprocess_threads",
    "shuffle_chunk_seed",
    "shuffle_chunk_size",
    "silent",
    "verbose",
)


def ignore_options(
    owner: str, options: Iterable[str], known: Iterable[str] = (), depth: int = 1
) -> None:
    """MXNet passes over options that it does not know, so scripts have them. Say so, and go on.

    The script's call is `depth` frames above the caller.
    """
    for name in options:
        if name not in _HINTS:
            message = f"{owner} ignores the option {name!r}.{did_you_mean(name, known)}"
            warnings.warn(message, stacklevel=2 + depth)


def is_given(option: Any) -> bool:
    return str(option) != "None"


def number(name: str, given: Any) -> float:
    try:
        value = float({"true": 1, "false": 0}.get(str(given).lower(), given))
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise MXNetError(f"{name} must be a number, not {given!r}")
    return value


def whole(name: str, given: Any) -> int:
    return int(given if isinstance(given, Integral) else number(name, given))


def flag(name: str, given: Any) -> bool:
    return bool(number(name, given) if isinstance(given, str) else given)


def numbers(name: str, given: Any) -> Numbers:
    return tuple(number(name, item) for item in _items(given))


def _items(given: Any) -> list[Any]:
    if isinstance(given, str):
        return given.strip("()[] ").replace(",", " ").split()
    return list(given) if isinstance(given, Iterable) else [given]


def sample_shape(name: str, shape: Any) -> tuple[int, ...]:
    """A shape given as a number, a sequence, or the text of either."""
    extents = _items(shape)
    if not extents or not all(str(extent).isdecimal() and int(extent) for extent in extents):
        raise MXNetError(f"{name} must be one or more positive whole numbers, not {shape!r}")
    return tuple(map(int, extents))


def element_type(dtype: Any) -> np.dtype[Any] | None:
    """The type that a `dtype` option names, if it is given."""
    if not is_given(dtype):
        return None
    with contextlib.suppress(TypeError):
        found: np.dtype[Any] = np.dtype(dtype)
        if found.kind in "fiu":
            return found
    raise MXNetError(f"dtype must be a type of number, such as 'float32', not {dtype!r}")


def check_last_batch_handle(handle: str) -> None:
    if handle not in _LAST_BATCH_HANDLES:
        choices = ", ".join(_LAST_BATCH_HANDLES)
        raise MXNetError(f"last_batch_handle is one of {choices}, not {handle!r}")


@dataclass(frozen=True)
class Options:
    """A group of options, which are the fields of a subclass."""

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> Self:
        """Remove this class's options from a dict."""
        readers: dict[Any, Any] = {int: whole, bool: flag, Numbers: numbers, str: lambda _, x: x}
        values = {
            field.name: readers.get(field.type, number)(field.name, given)
            for field in fields(cls)
            if is_given(given := options.pop(field.name, None))
        }
        return cls(**values)
