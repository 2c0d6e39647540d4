"""Unknown extents, and what is learnt of them."""

from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import TypeAlias, TypeGuard, TypeVar, cast

from symbind.base import MXNetError
from symbind.graph import PartialShape, Shape
from symbind.graph.extents import Family, extents_in, is_unknown

Key = TypeVar("Key")


class Unknown:
    """An extent that is not known yet. It may turn out to be a number, or another unknown."""

    __slots__ = ("same_as",)

    def __init__(self) -> None:
        self.same_as: Dimension | None = None

    def __repr__(self) -> str:
        return "None"


Dimension: TypeAlias = int | Unknown
OpenShape: TypeAlias = tuple[Dimension, ...]


_OPEN = frozenset({Unknown, NoneType})


def is_known(shape: Sequence[Dimension | None] | None) -> TypeGuard[Shape]:
    return shape is not None and _OPEN.isdisjoint(map(type, shape))


def resolve(shape: Sequence[Dimension | None]) -> OpenShape:
    """`shape`, with all that has been learnt filled in, and a new unknown for each None."""
    if is_known(shape):
        return tuple(shape)
    return tuple(Unknown() if extent is None else _resolve(extent) for extent in shape)


def _resolve(extent: Dimension) -> Dimension:
    while isinstance(extent, Unknown) and extent.same_as is not None:
        extent = extent.same_as
    return extent


def as_partial(shape: OpenShape) -> PartialShape:
    if is_known(shape):
        return shape
    return tuple(None if isinstance(extent, Unknown) else extent for extent in resolve(shape))


def unify(first: OpenShape, second: OpenShape) -> int | None:
    """Make two shapes equal. Return how many extents became numbers, or None if they differ."""
    if len(first) != len(second):
        return None
    learnt = 0
    for a, b in zip(map(_resolve, first), map(_resolve, second), strict=True):
        if isinstance(b, Unknown) and a is not b:
            b.same_as = a
        elif isinstance(a, Unknown) and a is not b:
            a.same_as = b
        elif a != b:
            return None
        learnt += isinstance(a, Unknown) != isinstance(b, Unknown)
    return learnt


def probe(
    function: Callable[[Sequence[Shape | None]], Mapping[Key, PartialShape]],
    shapes: Sequence[OpenShape | None],
) -> Mapping[Key, Sequence[Dimension | None]]:
    """Apply a function of known shapes to shapes that may have unknown extents.

    Each is a symbol to the function. An extent of its answer is known if it is free of those, and
    is an unknown if it is just that one's symbol.
    """
    given = [extent for shape in shapes if shape for extent in shape]
    if not (unknowns := dict.fromkeys([x for x in given if isinstance(x, Unknown)])):
        return function(cast("Sequence[Shape | None]", shapes))
    family = next((extent.family for extent in extents_in(tuple(given))), None) or Family()
    # Comparisons are answered as if for large sizes, all different.
    symbols = {
        x: family.symbol(x, 48 * (5 + 2 * at), is_open=True) for at, x in enumerate(unknowns)
    }
    followed = {symbol: unknown for unknown, symbol in symbols.items()}

    def as_symbols(shape: OpenShape) -> Shape:
        return tuple(symbols[x] if isinstance(x, Unknown) else x for x in shape)

    def learnt(extent: int | None) -> Dimension | None:
        return followed.get(extent) if extent is not None and is_unknown(extent) else extent

    try:
        answer = function([None if shape is None else as_symbols(shape) for shape in shapes])
    except (MXNetError, ArithmeticError, IndexError, ValueError):
        return {}  # The example may be at fault. A real fault shows once the extents are known.
    return {key: list(map(learnt, shape)) for key, shape in answer.items()}
