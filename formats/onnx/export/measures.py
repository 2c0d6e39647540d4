"""Symbolic extents, as ONNX's arithmetic on the shapes of a model's inputs."""

import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from symbind.formats.onnx.export import values as V
from symbind.formats.onnx.export.translation import translate
from symbind.formats.onnx.export.values import Value
from symbind.graph.extents import Extent, Family, Guard, at_least, indicator
from symbind.graph.extents.polynomials import Monomial
from symbind.graph.types import BOOL, FLOAT32, INT64
from symbind.ops import primitives as P

_EXTREMES: dict[Callable[..., Any], str] = {min: "Min", max: "Max"}
_RELATIONS: dict[Callable[..., Any], str] = {
    operator.eq: "Equal",
    operator.ge: "GreaterOrEqual",
    operator.gt: "Greater",
    operator.le: "LessOrEqual",
    operator.lt: "Less",
}


def measured(outputs: Sequence[Value], axes: Mapping[Hashable, tuple[Value, int]]) -> list[Value]:
    """The graph in which nodes compute each extent. `axes` has an input's axis for each symbol."""
    results = _Measures(axes).within(outputs)
    V.credit_layers(results)
    return results


def enforcing(guards: Sequence[Guard], y: Value) -> Value:
    """`y`, unless a guard fails. ONNX has no assertion, but an index out of range is an error."""
    failures = 0
    for extent, relation, _ in guards:
        holds = indicator(extent, operator.ge if relation == ">=" else operator.eq, 0)
        failures += holds if relation == "!=" else 1 - holds
    one = V.apply("Gather", V.ints([1]), V.ints([failures]))
    one.layer = "the input is too small or too large"
    shape = V.apply("Mul", V.apply("Shape", y, shape=(len(y.shape),), dtype=INT64), one)
    return replace(V.restate("Reshape", y, shape, shape=y.shape, allowzero=1), layer=y.layer)


class _Measures:
    """Computes each number once, as a vector of one element."""

    def __init__(self, axes: Mapping[Hashable, tuple[Value, int]]) -> None:
        self._axes = axes
        self._vector = functools.cache(self._joined)
        self._number = functools.cache(self._polynomial)
        self._atom = functools.cache(self._applied)

    def within(self, outputs: Sequence[Value]) -> list[Value]:
        def rule(_: Value, value: Value) -> Value:
            if value.kind != V.EXTENTS:
                return value
            with P.in_layer(value.layer):
                numbers = self._vector(value.attrs["numbers"])
            return V.cast(V.reshape(numbers, value.shape), value.dtype)

        return V.rewrite(outputs, rule)

    def _joined(self, numbers: tuple[int, ...]) -> Value:
        parts = list(map(self._number, numbers))
        return V.apply("Concat", *parts, shape=(len(parts),), axis=0) if parts[1:] else parts[0]

    def _polynomial(self, number: int) -> Value:
        if not isinstance(number, Extent):
            return V.ints([number])
        return _combined("Add", [self._term(number.family, *term) for term in number.terms])

    def _term(self, family: Family, monomial: Monomial, coefficient: int) -> Value:
        factors = [self._atom(family, atom) for atom in monomial]
        return _combined(
            "Mul", factors + [V.ints([coefficient])] * (coefficient != 1 or not factors)
        )

    def _applied(self, family: Family, atom: int) -> Value:
        function, arguments, part = family.atoms[atom]
        if function is None:
            x, axis = self._axes[arguments[0]]
            return Value("Shape", (x,), (1,), INT64, {"start": axis, "end": axis + 1})
        if function is operator.floordiv:
            a, b = map(self._number, arguments)
            if at_least(arguments[0]) < 0:  # Div rounds towards zero.
                a = V.apply("Sub", a, V.apply("Mod", a, b))
            return V.apply("Div", a, b)
        if function in _EXTREMES:
            return V.apply(_EXTREMES[function], *map(self._number, arguments))
        if function in _RELATIONS:
            holds = V.apply(_RELATIONS[function], *map(self._number, arguments), dtype=BOOL)
            return V.cast(holds, INT64)
        if function.__name__ == "_scaled":  # a resized extent
            extent, scale = V.cast(self._number(arguments[0]), FLOAT32), arguments[1]
            return V.cast(V.apply("Mul", extent, V.constant(scale, FLOAT32)), INT64)
        if function.__name__ == "shape_arithmetic":  # primitives, which it has NumPy evaluate
            y = inspect.getclosurevars(function).nonlocals["y"]
            return self.within(translate([y.reshape(-1)[part, None].astype(INT64)], {}))[0]
        return V.ints(
            [int(family.extent((((atom,), 1),)))]
        )  # Only Python knows it, so it is pinned.


def _combined(kind: str, operands: Sequence[Value]) -> Value:
    return functools.reduce(functools.partial(V.apply, kind), operands)
