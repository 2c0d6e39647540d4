"""Plans that each serve a family of shapes, and the search for the one that serves a shape."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.graph.extents import Evaluator, Extent, Family, Guard, pinned
from symbind.ops import primitives as P

Made = TypeVar("Made")

# An input's extents: a number is fixed, None is free, and free ones of one name are mostly equal.
Declared: TypeAlias = tuple[int | str | None, ...]
Declarations: TypeAlias = Mapping[str, Declared]
Labels: TypeAlias = tuple[int | str, ...]
Shapes: TypeAlias = Mapping[str, Shape]

_MOST_ROUNDS = 4
_UNDECLARED = (None,) * 64  # as many axes as NumPy has
_ticks = itertools.count()


class Request(NamedTuple):
    """The shapes of inputs: a `pattern` of numbers and the names of symbols, and their `sizes`."""

    pattern: tuple[tuple[str, Labels], ...]
    sizes: dict[Hashable, int]

    @staticmethod
    def of(shapes: Shapes, declared: Mapping[str, Declared] = {}) -> Request:
        """An empty axis is no symbol: such inputs have programs of their own."""
        pattern, sizes = [], dict[Hashable, int]()
        plain: dict[Hashable, Labels] = {}  # A decoder has dozens of inputs that are alike.
        for name, shape in shapes.items():
            if (labels := plain.get(key := (declared.get(name, ()), shape))) is None:
                labels = _labelled(name, *key, sizes)
                if {*labels} <= {*key[0], 0}:
                    plain[key] = labels
            pattern.append((name, labels))
        return Request(tuple(pattern), sizes)

    def shapes(self, sizes: Mapping[Hashable, int]) -> dict[str, Shape]:
        return {
            name: tuple([sizes[x] if isinstance(x, str) else x for x in labels])
            for name, labels in self.pattern
        }


def _labelled(name: str, declared: Declared, shape: Shape, sizes: dict[Hashable, int]) -> Labels:
    """A number or a symbol for each extent of an input. New symbols are added to `sizes`."""
    labels: list[int | str] = []
    for extent, label in zip(shape, declared + _UNDECLARED, strict=False):
        if not extent or isinstance(label, int):
            label = extent
        elif label is None or label in labels or sizes.setdefault(label, extent) != extent:
            label = f"{name}[{len(labels)}]"
            while label in sizes:
                label += "'"
            sizes[label] = extent
        labels.append(label)
    return tuple(labels)


def traced(request: Request, trace: Callable[[Shapes], Made], pin: str = "") -> tuple[Family, Made]:
    """What `trace` makes of symbolic shapes. With a reason to `pin` them, it gets plain numbers.

    It runs again once it has shown extents to be equal, so that they are then the very same.
    """
    family = Family(lambda: pin or _asker())

    def attempt() -> Made:
        shapes = request.shapes({n: family.symbol(n, size) for n, size in request.sizes.items()})
        return trace({name: pinned(shape) for name, shape in shapes.items()} if pin else shapes)

    for _ in range(0 if pin else _MOST_ROUNDS - 1):
        try:
            made = attempt()
        except MXNetError:
            if not family.refine():
                raise
        else:
            if not family.refine():
                return family, made
    return family, attempt()


def _asker() -> str:
    return f"layer {name!r}" if (name := P.current_layer()) else "the compiler"


def symbolic_or_pinned(plan: Callable[[str], Made], refusal: str = "") -> Made:
    """`plan("")`, or failing that `plan(reason)`, which is to `pin` the sizes.

    So an operator that cannot take extents still runs, and a real fault is reported in numbers.
    """
    if not refusal:
        try:
            return plan("")
        except Exception as error:
            refusal = f"{type(error).__name__} with symbolic sizes: {error}".splitlines()[0]
    return plan(refusal)


@dataclass(eq=False)
class Member(Generic[Made]):
    """Something `made` for one request, which serves every other that passes its guards."""

    made: Made
    request: Request
    evaluate: Evaluator
    cause: Guard | None  # which kept the member before it from serving
    used_at: int = field(default_factory=_ticks.__next__)

    def answer(self, request: Request) -> list[int] | Guard | None:
        """The values of its extents, or else any guard that fails."""
        try:
            return self.evaluate(request.sizes) if request.pattern == self.request.pattern else None
        except ArithmeticError:  # A choice of tiles may have no answer out there.
            return None


class Families(Generic[Made]):
    """The `most` members that were used last. Any thread may search while one adds."""

    def __init__(self, most: int) -> None:
        self.members: tuple[Member[Made], ...] = ()
        self._most = most

    def find(self, request: Request) -> tuple[Member[Made], list[int]] | None:
        """The member that serves a request, with the values of its extents there."""
        for member in reversed(self.members):
            if isinstance(values := member.answer(request), list):
                member.used_at = next(_ticks)
                return member, values
        return None

    def add(
        self, request: Request, family: Family, made: Made, extents: Iterable[Extent]
    ) -> tuple[Member[Made], list[int]]:
        """As `find` would answer from now on."""
        answers = (member.answer(request) for member in reversed(self.members))
        failed = (answer for answer in answers if isinstance(answer, Guard))
        member = Member(made, request, Evaluator(family, extents), next(failed, None))
        kept = sorted(self.members, key=lambda old: -old.used_at)[: self._most - 1]
        self.members = (*filter(kept.__contains__, self.members), member)
        return member, [extent.value for extent in member.evaluate.positions]
