"""The nested lists that blocks take and give, as a flat list and a form.

In a form, 0 is one tensor, -1 is None, another number is a symbol with that many outputs, and a
list is a list. Libraries store forms, so they are MXNet's.
"""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from symbind.base.errors import BadValue
from symbind.ndarray import NDArray
from symbind.symbol import Symbol

Form: TypeAlias = "int | list[Form]"

NOTHING = -1


def flatten(nested: Any, role: str) -> tuple[list[Any], Form]:
    if isinstance(nested, NDArray):
        return [nested], 0
    if isinstance(nested, Symbol):
        return [nested], len(nested) if len(nested) > 1 else 0
    if nested is None:
        return [None], NOTHING
    if not isinstance(nested, list | tuple):
        raise BadValue(
            f"The {role} of a hybridized block must be arrays, symbols, None or lists of them, "
            f"and not {type(nested).__name__}"
        )
    parts = [flatten(part, role) for part in nested]
    return [leaf for leaves, _ in parts for leaf in leaves], [form for _, form in parts]


def regroup(leaves: Iterable[Any], form: Form) -> Any:
    """The reverse of `flatten`, from leaves among which there is no None."""
    rest = iter(leaves)
    if isinstance(form, list):
        return [regroup(rest, part) for part in form]
    if form == NOTHING:
        return None
    return [next(rest) for _ in range(form)] if form else next(rest)


def tensors_in(nested: Iterable[Any]) -> Iterator[NDArray | Symbol]:
    for each in nested:
        if isinstance(each, NDArray | Symbol):
            yield each
        elif isinstance(each, list | tuple):
            yield from tensors_in(each)
