"""Operator attributes: text in a graph, typed values in a definition. Nothing is evaluated."""

import inspect
import math
import re
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from symbind.base import MXNetError
from symbind.graph.types import DTYPES, as_dtype

Ints = tuple[int, ...]
Floats = tuple[float, ...]
Parser = Callable[[str], Any]

REQUIRED: Any = inspect.Parameter.empty
_INTEGER = re.compile(r"[+-]?\d{1,20}(?=L?$)")
_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_PLAIN_TYPES = frozenset({str, int, float, bool})


@dataclass(frozen=True)
class Attribute:
    """One keyword parameter of an operator."""

    name: str
    annotation: Any
    default: Any
    parser: Parser

    @property
    def allows_none(self) -> bool:
        return _allows_none(self.annotation)

    def parse(self, text: str) -> Any:
        text = text.strip()
        if text == "None" and self.default is not REQUIRED and not self.allows_none:
            return self.default
        try:
            return self.parser(text)
        except (MXNetError, ValueError) as error:
            raise MXNetError(f"the attribute {self.name}={text[:80]!r} is wrong: {error}") from None


def to_text(value: object) -> str:
    """A Python value as the text of an attribute."""
    if type(value) in _PLAIN_TYPES:
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, np.dtype | type):
        return as_dtype(value).name
    if isinstance(value, list):
        return f"[{', '.join(map(to_text, value))}]"
    if isinstance(value, tuple | range):
        return f"({', '.join(map(to_text, value))}{',' * (len(value) == 1)})"
    return str(value)


def parser_for(annotation: Any) -> Parser:
    """The parser for bool, int, float, str, DType, a Literal, a tuple of these, or `X | None`."""
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if _allows_none(annotation):
        (present,) = (parser_for(member) for member in members if member is not type(None))
        return lambda text: None if text == "None" else present(text)
    if origin is Literal:
        return lambda text: _parse_choice(text, members)
    if origin is tuple:
        item = parser_for(members[0])
        return lambda text: tuple(map(item, _items(text)))
    if np.dtype in (origin, annotation):
        return _parse_dtype
    scalars: dict[type, Parser] = {
        bool: _parse_bool,
        int: _parse_int,
        float: _parse_float,
        str: str,
    }
    return scalars[annotation]


def _allows_none(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (types.UnionType, typing.Union)


def _items(text: str) -> list[str]:
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1].strip()
    return [item.strip() for item in text.removesuffix(",").split(",")] if text else []


def _parse_bool(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError("expected True or False")
    return _TRUTH[text.lower()]


def _parse_float(text: str) -> float:
    """An integer of 64 bits stays one, if a float would round it."""
    if (match := _INTEGER.match(text)) and -(2**63) <= (whole := int(match[0])) < 2**64:
        return float(whole) if float(whole) == whole else whole
    try:
        return float(_TRUTH.get(text.lower(), text.removesuffix("L")))
    except ValueError:
        raise ValueError("expected a number") from None


def _parse_int(text: str) -> int:
    if match := _INTEGER.match(text):
        value = int(match[0])
    elif math.isfinite(number := _parse_float(text)) and number == int(number):
        value = int(number)  # Python 2's `/` left no fraction; Python 3's leaves `.0`.
    else:
        raise ValueError("expected a whole number")
    if not -(2**63) <= value < 2**63:
        raise ValueError("it does not fit in 64 bits")
    return value


def _parse_choice(text: str, choices: tuple[str, ...]) -> str:
    if text not in choices:
        raise ValueError(f"choose from {', '.join(choices)}")
    return text


def _parse_dtype(text: str) -> np.dtype[Any]:
    numbered = {str(number): dtype for number, dtype in enumerate(DTYPES)}
    known = numbered | {dtype.name: dtype for dtype in DTYPES}
    if text not in known:
        raise ValueError(f"choose from {', '.join(dtype.name for dtype in DTYPES)}")
    return known[text]
