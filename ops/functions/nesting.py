"""Nested lists of symbols or arrays, which the functions of control flow take and give."""

from collections.abc import Iterator
from typing import Any, TypeVar

from symbind.base import MXNetError, as_list

Leaf = TypeVar("Leaf")


def leaves(nested: object, kind: type[Leaf]) -> list[Leaf]:
    """Everything in `nested`, in order. None holds nothing."""
    if isinstance(nested, kind):
        return [nested]
    if not isinstance(nested, list | tuple | None):
        raise MXNetError(f"Expected a {kind.__name__} or nested lists of them, not {nested!r}")
    return [leaf for item in nested or () for leaf in leaves(item, kind)]


def nested_like(template: object, values: Iterator[Any]) -> Any:
    """Lists that nest as `template` does, with the next of `values` for each leaf."""
    if isinstance(template, list | tuple | None):
        return [nested_like(item, values) for item in template or ()]
    return next(values)


def arguments(loop_vars: Any) -> list[Any]:
    """What the functions of a while loop are called with."""
    return list(as_list(loop_vars))
