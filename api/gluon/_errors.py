"""Errors that are of the kinds which Gluon's users catch, besides being `MXNetError`s."""

from symbind.base import MXNetError
from symbind.base.errors import BadValue


class Mismatch(BadValue, AssertionError):
    """A shape, type, name or option that does not fit the model."""


class StaleGradient(MXNetError, UserWarning):
    """A step was asked for, but some gradient has not been computed since the last one."""


def check_choice(what: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise Mismatch(f"{what} is one of {', '.join(map(repr, choices))}, not {value!r}")
