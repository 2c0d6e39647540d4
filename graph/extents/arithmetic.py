"""Ways to compute with extents that add no guard, and so leave a family as wide as it is."""

import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar, cast

from symbind.graph.extents import polynomials
from symbind.graph.extents.family import Atom, Extent, at_least, extents_in, substituted, terms_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result", bound=int | tuple[int, ...])
Value = TypeVar("Value")

# The `deferred` functions at the top level of modules, by the names that saved programs use.
DEFERRED: dict[str, Callable[..., Any]] = {}

_BEYOND_ANY_EXTENT = 2**61  # Files spell "to the end" with the largest integer.


def is_symbolic(value: object) -> bool:
    """Whether a number, or any in nested tuples, differs between the shapes of a family."""
    return bool(extents_in(value))


def is_unknown(number: int) -> bool:
    """Whether inference has yet to find this extent."""
    return type(number) is Extent and number.is_open


def same(a: Hashable, b: Hashable) -> bool:
    """Whether two numbers, or tuples, are equal at every shape. Shortcuts should ask this."""
    return hash(a) == hash(b) and a == b


def typical(number: int) -> int:
    """The value for a choice that affects only speed. It takes the sizes of inputs to be large."""
    return number.family.typical(number.terms) if type(number) is Extent else number


def pinned(value: Value) -> Value:
    """A number, or nested tuples, as plain integers. The family then has only these values."""
    return cast(Value, substituted(value, int))


def as_extent(number: Any) -> int:
    """`int(number)`, unless it is symbolic."""
    return number if type(number) is Extent else int(number)


def ceil_div(a: int, b: int) -> int:
    """For a positive divisor, it takes the form that the shapes of strided windows have."""
    return (a + b - 1) // b if type(b) is int and b > 0 else -(-a // b)


def exact_quotient(a: int, b: int) -> int | None:
    """`a // b`, if that leaves no remainder at any shape."""
    if not (found := extents_in((a, b))):
        return None if a % b else a // b
    terms = polynomials.exact_quotient(terms_of(a), terms_of(b))
    return None if terms is None else next(iter(found)).family.extent(terms)


def minimum(a: int, b: int) -> int:
    if type(a) is type(b) is int:
        return min(a, b)
    if _is_surely_ordered(a, b):
        return a
    return b if _is_surely_ordered(b, a) else _opaque(min, (a, b), min(at_least(a), at_least(b)))


def maximum(a: int, b: int) -> int:
    if type(a) is type(b) is int:
        return max(a, b)
    if _is_surely_ordered(a, b):
        return b
    return a if _is_surely_ordered(b, a) else _opaque(max, (a, b), max(at_least(a), at_least(b)))


def indicator(a: int, relation: Callable[[int, int], bool], b: int) -> int:
    """1 at the shapes at which the relation holds, and 0 at the others."""
    return _opaque(relation, (a, b), 0) if is_symbolic((a, b)) else int(relation(a, b))


def choose(condition: int, if_one: int, if_zero: int) -> int:
    """One of two numbers, by an `indicator`."""
    return condition * if_one + (1 - condition) * if_zero


def deferred(
    function: Callable[Arguments, Result], least: int | None = 0
) -> Callable[Arguments, Result]:
    """Lets a pure function of numbers take extents: it is then called anew for each shape.

    It returns an integer that is `least` or more, or a tuple of those.
    """
    if function.__qualname__.isidentifier():
        DEFERRED[f"{function.__module__}:{function.__qualname__}"] = function

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not (found := extents_in(arguments)):
            return cast(Any, function)(*arguments)
        family = next(iter(found)).family
        example = cast(Any, function)(*substituted(arguments, operator.attrgetter("value")))
        if not isinstance(example, tuple):
            return family.applied(Atom(function, arguments), least)
        return tuple(
            family.applied(Atom(function, arguments, at), least) for at in range(len(example))
        )

    return cast(Callable[Arguments, Result], call)


def _is_surely_ordered(a: int, b: int) -> bool:
    gap = b - a
    return at_least(gap) >= 0 or (
        type(gap) is Extent and dict(gap.terms).get((), 0) >= _BEYOND_ANY_EXTENT
    )


def _opaque(function: Callable[..., Any], arguments: tuple[int, int], least: float) -> int:
    family = next(iter(extents_in(arguments))).family
    return family.applied(Atom(function, arguments), int(least) if least >= 0 else None)
