"""Unknown extents, and how code that knows only integers is made to compute with them."""

from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import TypeAlias, TypeGuard, TypeVar, cast

from symbind.base import MXNetError
from symbind.graph import PartialShape, Shape
from symbind.ops.definition import StandIn

Key = TypeVar("Key")


class Unknown:
    """An extent that is not known yet. It may turn out to be a number, or another unknown."""

    __slots__ = ("same_as",)

    def __init__(self) -> None:
        self.same_as: Extent | None = None


Extent: TypeAlias = int | Unknown
OpenShape: TypeAlias = tuple[Extent, ...]


_OPEN = frozenset({Unknown, NoneType})


def is_known(shape: Sequence[Extent | None] | None) -> TypeGuard[Shape]:
    return shape is not None and _OPEN.isdisjoint(map(type, shape))


def resolve(shape: Sequence[Extent | None]) -> OpenShape:
    """`shape`, with all that has been learnt filled in, and a new unknown for each None."""
    if is_known(shape):
        return tuple(shape)
    return tuple(Unknown() if extent is None else _resolve(extent) for extent in shape)


def _resolve(extent: Extent) -> Extent:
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
        learnt += isinstance(a, int) != isinstance(b, int)
    return learnt


def probe(
    function: Callable[[Sequence[Shape | None]], Mapping[Key, PartialShape]],
    shapes: Sequence[OpenShape | None],
) -> Mapping[Key, Sequence[Extent | None]]:
    """Apply a function of known shapes to shapes that may have unknown extents.

    It runs twice, with other numbers standing in for the unknowns. An extent of its answer that
    stays the same is known, and one that follows an unknown both times is that unknown.
    """
    unknowns = dict.fromkeys([e for shape in shapes if shape for e in shape if type(e) is Unknown])
    if not unknowns:
        return function(cast("Sequence[Shape | None]", shapes))
    # Multiples of 48 survive most strides, splits and reshapes.
    stand_ins = {
        unknown: (48 * (5 + 2 * i), 48 * (6 + 2 * i)) for i, unknown in enumerate(unknowns)
    }
    followed = {pair: unknown for unknown, pair in stand_ins.items()}

    def run(trial: int) -> Mapping[Key, PartialShape]:
        def number(extent: Extent) -> int:
            return extent if isinstance(extent, int) else StandIn(stand_ins[extent][trial])

        return function([None if s is None else tuple(map(number, s)) for s in shapes])

    def compare(a: int | None, b: int | None) -> Extent | None:
        return a if a == b else None if a is None or b is None else followed.get((a, b))

    try:
        first, second = run(0), run(1)
    except (MXNetError, ArithmeticError, IndexError, ValueError):
        return {}  # The stand-ins may be at fault. A real fault shows once the extents are known.
    alike = (key for key in first if key in second and len(first[key]) == len(second[key]))
    return {key: list(map(compare, first[key], second[key])) for key in alike}
