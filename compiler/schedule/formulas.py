"""Elementwise expressions over views."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from symbind.compiler.schedule.buffers import View
from symbind.graph import DType


class Apply(NamedTuple):
    """An elementwise primitive, on earlier terms. A cast is called "to_<dtype>"."""

    name: str
    dtype: DType
    operands: tuple[int, ...]


# A view, as a term, is the element that it has at the loop's position.
Term: TypeAlias = View | Apply
# Each term follows its operands. Where a formula stands for one value, that is its last term.
Formula: TypeAlias = tuple[Term, ...]


def loads(formula: Iterable[Term]) -> list[View]:
    return [term for term in formula if isinstance(term, View)]


def natural_order(formula: Formula) -> Sequence[int]:
    """The order of axes in memory that most of a formula's largest operands have."""
    views = loads(formula)
    sizes = [view.distinct_size for view in views]
    largest = max(sizes)
    orders = [view.order() for view, size in zip(views, sizes, strict=True) if size == largest]
    return max(orders, key=orders.count)


def with_views(formula: Formula, change: Callable[[View], View | None]) -> Formula | None:
    """`formula` on changed views, unless one of them cannot be changed."""
    terms = []
    for term in formula:
        if (changed := change(term) if isinstance(term, View) else term) is None:
            return None
        terms.append(changed)
    return tuple(terms)


class FormulaBuilder:
    """Joins formulas, keeping one copy of each term."""

    def __init__(self, first: Formula = ()) -> None:
        self._positions: dict[Term, int] = dict(zip(first, itertools.count()))

    def include(self, formula: Formula, known: Mapping[Term, int] = {}) -> list[int]:
        """Add a formula, and return where each term now stands. `known` loads are not added."""
        positions = self._positions
        moved: list[int] = []
        for term in formula:
            if isinstance(term, Apply):
                term = Apply(term.name, term.dtype, tuple(map(moved.__getitem__, term.operands)))
            elif known and term in known:
                moved.append(known[term])
                continue
            moved.append(positions.setdefault(term, len(positions)))
        return moved

    def build(self) -> Formula:
        return tuple(self._positions)


def apply(name: str, dtype: DType, operands: Sequence[Formula]) -> Formula:
    builder = FormulaBuilder()
    positions = [builder.include(operand)[-1] for operand in operands]
    return (*builder.build(), Apply(name, dtype, tuple(positions)))


def pruned(formula: Formula, wanted: Iterable[int]) -> tuple[Formula, dict[int, int]]:
    """Only what the `wanted` terms need, and where each of those terms now stands."""
    needed = set(wanted)
    for position in reversed(range(len(formula))):
        if position in needed and isinstance(term := formula[position], Apply):
            needed.update(term.operands)
    moved = {old: new for new, old in enumerate(sorted(needed))}
    kept = (
        t._replace(operands=tuple(map(moved.__getitem__, t.operands)))
        if isinstance(t, Apply)
        else t
        for t in map(formula.__getitem__, moved)
    )
    return tuple(kept), moved
