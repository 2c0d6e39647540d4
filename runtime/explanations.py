"""A program's family of shapes, in words for people."""

import copy
import operator
import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from symbind.compiler.families import Member, Request
from symbind.compiler.inference import Inferred
from symbind.graph.extents import Evaluator, Extent, Guard, extents_in
from symbind.ops.calls import output_name

# A guard on one axis is known by the sizes, of these, at which it fails.
_SIZES = (*range(1, 2050), *(2**power for power in range(12, 21)))
_HUGE = 2**30  # A guard with such a number only limits the size of a tensor.
_MOST_LISTED = 4
_LETTERS = "nlmkpqrstuv"


def explained(title: str, member: Member[Any], graph: Inferred) -> Iterator[str]:
    """Lines with its example, its cause, its symbolic shapes, and the guards that matter."""
    request = member.request
    example = ", ".join(f"{name} {shape}" for name, shape in request.shapes(request.sizes).items())
    yield f"{title}, planned at {example}"
    if cause := member.cause:
        need = _renamed(_condition(cause, _failures(cause)), _names(request, ()))
        yield f"  because the one before needs {need} ({cause.origin})"
    inputs = [graph.variables[name] for name, _ in request.pattern if name in graph.variables]
    free = _symbols(tuple(graph.shapes[port] for port in inputs))
    names = _names(request, free)
    for port in (*inputs, *graph.outputs):
        yield f"  {output_name(port)}: {_renamed(str(graph.shapes[port]), names)}"
    by_origin: dict[str, list[str]] = {}
    for condition, origin in _needs(member.evaluate.guards, free):
        by_origin.setdefault(origin, []).append(_renamed(condition, names))
    yield from (f"  {origin} needs {', '.join(needs)}" for origin, needs in by_origin.items())


def _names(request: Request, free: Collection[Hashable]) -> dict[str, str]:
    """A free axis gets a letter, and any other its place, unless the model has a word for it."""
    names = {x: x for x in map(str, request.sizes) if re.fullmatch(r"(?!unk__)[^\W\d]\w*", x)}
    for name, labels in request.pattern:
        inner = [label for label in reversed(labels[1:]) if label in free]
        usual = dict(zip(inner, "whc", strict=False)) if len(labels) == 4 and inner[1:] else {}
        for axis, label in enumerate(labels):
            if isinstance(label, str) and label not in names:
                taken, place = {*names.values(), *dict(request.pattern)}, f"{name}.shape[{axis}]"
                letters = usual.get(label, "") + _LETTERS if label in free else ""
                names[label] = next((x for x in letters if x not in taken), place)
    return names


def _renamed(text: str, names: Mapping[str, str]) -> str:
    labels = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(labels, lambda found: names[found[0]], text) if names else text


def _needs(guards: Sequence[Guard], free: set[Hashable]) -> Iterator[tuple[str, str]]:
    """Each condition once, with its origin. What follows from another one is left out."""
    kept = [(x, _failures(x)) for x in _distinct(guards) if _is_telling(x, free)]
    for at in reversed(range(len(kept))):
        own, others = kept[at][1], kept[:at] + kept[at + 1 :]
        if own is not None and (not own or any(x and own <= x for _, x in others)):
            kept = others
    return ((_condition(guard, failures), guard.origin) for guard, failures in kept)


def _distinct(guards: Iterable[Guard]) -> Iterable[Guard]:
    found: dict[Hashable, Guard] = {}
    for guard in guards:
        sides = {guard.extent} if guard.relation == ">=" else {guard.extent, -guard.extent}
        found.setdefault((frozenset(sides), guard.relation), guard)
    return found.values()


def _is_telling(guard: Guard, free: set[Hashable]) -> bool:
    """Not what the shapes show already, nor the compiler's checks of its own tiles and memory."""
    symbols, is_of_layer = _symbols(guard.extent), guard.origin.startswith("layer")
    if any(abs(coefficient) >= _HUGE for _, coefficient in guard.extent.terms):
        return False
    if guard.relation == "!=" and len(guard.extent.terms[0][0]) > 1:
        return False  # A tensor is not empty.
    if not symbols <= free:
        return is_of_layer and len(symbols) == 1 and guard.relation == "=="
    return is_of_layer or (len(symbols) == 1 and _is_simple(guard.extent))


def _failures(guard: Guard) -> set[tuple[Hashable, int]] | None:
    """The sizes of its one axis at which a guard fails. None if it is not of that simple kind."""
    symbols = _symbols(guard.extent)
    if len(symbols) > 1 or not _is_simple(guard.extent):
        return None
    alone = copy.copy(guard.extent.family)
    alone.guards = {(guard.extent.terms, guard.relation): guard}
    (name,), evaluate = symbols, Evaluator(alone)
    return {(name, n) for n in _SIZES if evaluate({name: n}) is guard}


def _condition(guard: Guard, failures: set[tuple[Hashable, int]] | None) -> str:
    """As a bound on an axis, if that is what a guard comes to."""
    if failures:
        name, _ = next(iter(failures))
        allowed = [n for n in _SIZES if (name, n) not in failures]
        low, high = min(allowed, default=0), max(allowed, default=0)
        is_range = allowed == [n for n in _SIZES if low <= n <= high]
        if is_range and high == _SIZES[-1] and low - 1 in _SIZES:
            return f"{name} >= {low}"
        if is_range and high + 1 in _SIZES and low in (1, high):
            return f"{name} {'==' if low == high else '<='} {high}"
        if len(failures) <= _MOST_LISTED and guard.relation == "!=":
            sizes = tuple(sorted(size for _, size in failures))
            return f"{name} not in {sizes}" if sizes[1:] else f"{name} != {sizes[0]}"
    return str(guard)


def _symbols(value: object) -> set[Hashable]:
    found: set[Hashable] = set()
    for function, arguments in _atoms(value):
        found.update(() if function else arguments)
    return found


def _is_simple(extent: Extent) -> bool:
    """Whether it has a value at every size, and needs nothing but arithmetic."""
    return all(
        function in (None, min, max)
        or (function is operator.floordiv and not extents_in(arguments[1]))
        for function, arguments in _atoms(extent)
    )


def _atoms(value: object) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """The function and the arguments of each, at any depth."""
    pending, seen = list(extents_in(value)), set[int]()
    while pending:
        extent = pending.pop()
        for number in {atom for monomial, _ in extent.terms for atom in monomial} - seen:
            seen.add(number)
            function, arguments, _ = extent.family.atoms[number]
            pending += extents_in(arguments)
            yield function, arguments
