"""The values of a family's extents at another of its shapes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from symbind.graph.extents.family import Atom, Extent, Family, Guard
from symbind.graph.extents.polynomials import Polynomial

# The value of each symbol, by its name. A `setting` may be missing.
Sizes = Mapping[Hashable, int]

_INLINE: Mapping[object, str] = {
    operator.floordiv: "{0} // {1}",
    min: "{0} if {0} < {1} else {1}",
    max: "{0} if {0} > {1} else {1}",
}


class Evaluator:
    """Checks the guards that a family has now, and computes `wanted`, in one generated function."""

    def __init__(self, family: Family, wanted: Iterable[Extent] = ()) -> None:
        self.guards = list(family.guards.values())
        self.positions = {extent: at for at, extent in enumerate(dict.fromkeys(wanted))}
        writer = _Writer(family)
        for at, guard in enumerate(self.guards):  # in order: each may keep the next from failing
            writer.add(f"if not {writer.extent(guard.extent)} {guard.relation} 0: return {at}")
        writer.add(f"return [{', '.join(map(writer.extent, self.positions))}]")
        self._evaluate = writer.function()

    def __call__(self, sizes: Sizes) -> list[int] | Guard:
        """The values in the order of `positions`, or else the first guard that fails."""
        found = self._evaluate(sizes)
        return found if isinstance(found, list) else self.guards[found]


class _Writer:
    """Names each value once. Only integers stand in the text: all else is a global of its own."""

    def __init__(self, family: Family) -> None:
        self._atoms = family.atoms
        self._lines: list[str] = []
        self._names: dict[str, str] = {}
        self._atom_names: dict[int, str] = {}
        self._objects: dict[tuple[type, Hashable], str] = {}

    def add(self, line: str) -> None:
        self._lines.append(f"    {line}\n")

    def function(self) -> Callable[[Sizes], list[int] | int]:
        scope: dict[str, Any] = {name: value for (_, value), name in self._objects.items()}
        exec("".join(["def evaluate(sizes):\n", *self._lines]), scope)
        evaluate: Callable[[Sizes], list[int] | int] = scope["evaluate"]
        return evaluate

    def extent(self, extent: Extent) -> str:
        return self._sum(extent.terms)

    def _sum(self, terms: Polynomial) -> str:
        """Most extents are multiples of a few, or lie a constant away from those."""
        *others, (last, constant) = terms
        if others and not last:
            return self._named(f"{self._sum(tuple(others))} + {constant}")
        factor = math.gcd(*(c for _, c in terms)) * (1 if terms[0][1] > 0 else -1)
        if factor != 1:
            return self._named(f"{self._sum(tuple((m, c // factor) for m, c in terms))}*{factor}")
        products = ([str(c)] * (c != 1) + list(map(self._atom, m)) for m, c in terms)
        return self._named(" + ".join(map("*".join, products)))

    def _atom(self, number: int) -> str:
        if number not in self._atom_names:
            self._atom_names[number] = self._named(self._call(self._atoms[number]))
        return self._atom_names[number]

    def _call(self, atom: Atom) -> str:
        if atom.function is None:
            return f"sizes.get({self._argument(atom.arguments[0])}, 1)"
        if atom.function in _INLINE:
            return _INLINE[atom.function].format(*map(self._argument, atom.arguments))
        call = f"{self._argument(atom.function)}{self._argument(atom.arguments)}"
        return call if atom.part is None else f"{self._named(call)}[{atom.part}]"

    def _argument(self, value: Any) -> str:
        if type(value) is Extent:
            return self.extent(value)
        if type(value) is tuple:
            return f"({''.join(f'{self._argument(item)}, ' for item in value)})"
        if type(value) is int:
            return str(value)
        return self._objects.setdefault((type(value), value), f"object{len(self._objects)}")

    def _named(self, expression: str) -> str:
        if expression.isidentifier():
            return expression
        if expression not in self._names:
            self._names[expression] = f"v{len(self._names)}"
            self.add(f"{self._names[expression]} = {expression}")
        return self._names[expression]
