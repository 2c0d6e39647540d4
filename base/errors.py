"""The exception that symbind raises, and help with wording its messages."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Self


class MXNetError(RuntimeError):
    """Any failure that symbind reports: a bad graph, shape, file, argument or computation."""


class MissingExtra(MXNetError, ImportError):
    """An optional package is not installed."""

    @classmethod
    def of(cls, extra: str, user: str, package: str) -> Self:
        return cls(f"{user} needs {package}: pip install 'symbind[{extra}]'")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about `word`, or "" when nothing known is close."""
    matches = difflib.get_close_matches(word[:100], list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)


class BadIndex(MXNetError, IndexError):
    """An index that does not fit its array."""


# Kernels fail with a message alone, so this one stands for a `BadIndex`.
OUT_OF_RANGE = "an index is out of range"


class BadType(MXNetError, TypeError):
    """An argument of the wrong kind."""


class NotImplementedForSymbol(MXNetError):
    """What only an array can do, such as be true or false."""


class BadValue(MXNetError, ValueError):
    """An argument of the right kind, whose shape or value does not fit."""
