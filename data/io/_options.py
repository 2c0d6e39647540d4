"""The options of iterators. MXNet's file readers take each as text, so "False" is false."""

import contextlib
import math
import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from symbind.base import MXNetError, did_you_mean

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


def ignore_options(owner: str, options: Iterable[str], known: Iterable[str] = ()) -> None:
    """MXNet passes over options that it does not know, so scripts have them. Say so, and go on."""
    for name in options:
        if name not in _HINTS:
            message = f"{owner} ignores the option {name!r}.{did_you_mean(name, known)}"
            warnings.warn(message, stacklevel=3)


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


def sample_shape(name: str, shape: Any) -> tuple[int, ...]:
    """A shape given as a number, a sequence, or the text of either."""
    if isinstance(shape, str):
        extents = shape.strip("()[] ").replace(",", " ").split()
    else:
        extents = list(shape) if isinstance(shape, Iterable) else [shape]
    if not extents or not all(str(extent).isdecimal() and int(extent) for extent in extents):
        raise MXNetError(f"{name} must be one or more positive whole numbers, not {shape!r}")
    return tuple(map(int, extents))


def element_type(dtype: Any) -> np.dtype[Any]:
    """The type that a `dtype` option names. With none, it is float32."""
    with contextlib.suppress(TypeError):
        if (found := np.dtype(dtype if is_given(dtype) else np.float32)).kind in "fiu":
            return found
    raise MXNetError(f"dtype must be a type of number, such as 'float32', not {dtype!r}")


def shard(count: int, num_parts: int, part_index: int) -> range:
    """One part of `count` samples. Parts are equal, so that workers take equally many steps."""
    if not 0 <= part_index < num_parts:
        raise MXNetError(f"There is no part_index={part_index} among num_parts={num_parts}")
    size = count // num_parts
    return range(part_index * size, (part_index + 1) * size)


def check_last_batch_handle(handle: str) -> None:
    if handle not in _LAST_BATCH_HANDLES:
        choices = ", ".join(_LAST_BATCH_HANDLES)
        raise MXNetError(f"last_batch_handle is one of {choices}, not {handle!r}")
