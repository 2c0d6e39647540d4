"""The sizes at which an export with free axes must be checked: those that its guards exclude.

A guard that only refuses bad shapes does no harm. If the network runs where a guard fails, it may
do something else there, and the model that was traced has to prove itself at such sizes.
"""

import bisect
import copy
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from symbind._export.network import Network
from symbind._export.sizes import given_sizes
from symbind.base import MXNetError
from symbind.compiler.families import Request
from symbind.graph.extents import Evaluator, Family, Guard, Sizes, extents_in, substituted
from symbind.graph.types import FLOAT32, FLOAT64, INT32, INT64

Point = tuple[int, ...]  # an extent for each free axis

_NEAR = 65  # Every size is tried this near to the smallest, and to where a guard turns.
_MOST_ELEMENTS = 2**31  # of one tensor
# Of the largest tensor in a check, or else as a multiple of that at the given size.
_QUICK, _AFFORDABLE = (2**16, 2), (2**22, 32)


class TiedToSize(MXNetError):
    """One ONNX graph does not serve all the sizes at which a network runs."""

    def __init__(self, guard: Guard, evidence: str) -> None:
        super().__init__(
            f"what the {guard.origin.removeprefix('the ')} does changes with the size of the "
            f"input. The traced graph needs {guard}, and {evidence}"
        )
        self.guard = guard


class Probe(NamedTuple):
    """The network at some sizes, and the first guard that fails there."""

    network: Network
    guard: Guard | None


class Findings(NamedTuple):
    """`enforced` are guards that fail only for inputs so small that an inner axis collapses.

    Windows overhang there, and axes of one element broadcast. Others fail only for inputs so large
    that their indices need a wider type. The model is to reject all such inputs.
    """

    probes: list[Probe]
    enforced: list[Guard]


def explore(given: Network, traced: Network, request: Request, family: Family) -> Findings:
    """`traced` is the network at the symbolic sizes of `family`, whose example is `request`."""
    if not request.sizes:
        return Findings([Probe(given, None)], [])
    return _Search(given, traced, request, family).findings()


class _Search:
    """Walks along lines through a small size: one axis grows, or two, or all."""

    def __init__(self, given: Network, traced: Network, request: Request, family: Family) -> None:
        self._given, self._request = given, request
        self._guards = list(family.guards.values())
        unfed = {port for name, port in traced.graph.variables.items() if name not in given.inputs}
        self._shapes = {
            x: traced.graph.type_of(x).shape for x in traced.graph.shapes if x not in unfed
        }
        self._tensor_sizes = {traced.graph.type_of(port).size for port in self._shapes}
        outer = {extent for type_ in traced.inputs.values() for extent in type_.shape}
        inner = (x for x in extents_in(tuple(self._shapes.values())) if x not in outer)
        self._inner_extents = {x for x in inner if len(x.terms[0][0]) == 1}  # and no products
        self._first_failing = Evaluator(family)
        unguarded = copy.copy(family)
        unguarded.guards = {}
        wanted = (*self._shapes.values(), *self._tensor_sizes, *(x.extent for x in self._guards))
        self._evaluate = Evaluator(unguarded, extents_in(wanted))
        self._values = functools.cache(self._evaluated)
        self._failures: list[Evaluator] = []  # each passes at sizes that are known not to run
        axes = range(len(request.sizes))
        lines = tuple(axes), *itertools.combinations(axes, 2), *itertools.combinations(axes, 1)
        self._lines = list(dict.fromkeys(lines))
        self._origin = self._least_point()

    def findings(self) -> Findings:
        given = tuple(given_sizes(self._given, dict(self._request.pattern)).values())
        quick, affordable = (
            max(n, times * self._cost(given)) for n, times in (_QUICK, _AFFORDABLE)
        )
        groups: dict[int, list[Point]] = {}
        for point in sorted({given}.union(*map(self._along, self._lines)), key=self._cost):
            groups.setdefault(id(self._failing(point)), []).append(point)

        found, enforced = {given: self._probe(given, self._given)}, []
        for points in groups.values():
            if (smallest := next(self._running(points), None)) is None:
                continue
            # Just past a bound the two ways may hardly differ, so a larger size is checked too.
            limit = max(quick, min(4 * self._cost(smallest[0]), affordable))
            larger = self._running(x for x in reversed(points) if self._cost(x) <= limit)
            ends = dict([smallest, next(larger, smallest)])
            try:
                probes = {point: self._probe(point, network) for point, network in ends.items()}
            except TiedToSize as refusal:
                _, largest = next(self._running(reversed(points)))
                if not all(map(self._collapses, (*ends.values(), largest))):
                    raise
                enforced.append(refusal.guard)
                continue
            for point, probe in probes.items():
                if not probe.guard or self._cost(point) <= affordable:
                    found[point] = probe
                elif _counts_further(probe.network, self._given):
                    enforced.append(probe.guard)
                else:
                    raise TiedToSize(probe.guard, f"{self._spelt(point)} is too large to check")
        self._require_freedom(groups.values())
        return Findings(list(found.values()), enforced)

    def _least_point(self) -> Point:
        """The example, made as small as its guards allow."""
        point = tuple(self._request.sizes.values())
        for line in self._lines:
            smaller = (_moved(point, line, by) for by in range(1 - min(point[a] for a in line), 1))
            point = next(x for x in smaller if not self._failing(x))
        return point

    def _along(self, line: Sequence[int]) -> Iterator[Point]:
        """Sizes at which the guards take each of their turns."""
        origin = self._origin

        def is_too_large(by: int) -> bool:
            return self._cost(_moved(origin, line, by)) >= _MOST_ELEMENTS

        steps = range(bisect.bisect(range(_MOST_ELEMENTS), False, key=is_too_large))

        def turn(guard: Guard) -> int:
            def has_turned(by: int) -> bool:
                before, after = (
                    self._value(guard.extent, _moved(origin, line, x)) for x in (0, by)
                )
                return before * after < 0 or after < 0 <= before

            is_steady = not steps or not has_turned(steps[-1])
            return 0 if is_steady else bisect.bisect(steps, False, key=has_turned)

        turns = set(map(turn, self._guards))
        centres = {0, 2 * _NEAR, *turns, *(3 * by for by in turns)}
        offsets = {by for centre in centres for by in range(centre - _NEAR, centre + _NEAR)}
        least = 1 - min(origin[axis] for axis in line)
        for by in offsets.union(range(least, 0)):
            if least <= by < max(steps.stop, 1):
                yield _moved(origin, line, by)

    def _running(self, points: Iterable[Point]) -> Iterator[tuple[Point, Network]]:
        """Those at which the network runs. One failure rules out all the sizes that fail alike."""
        for point in points:
            sizes = self._sizes(point)
            if any(_passes(failure, sizes) for failure in self._failures):
                continue
            try:
                yield point, self._given.resized(self._request.shapes(sizes))
            except MXNetError:
                family = Family()
                symbols = {name: family.symbol(name, size) for name, size in sizes.items()}
                try:
                    self._given.resized(self._request.shapes(symbols))
                except MXNetError:
                    self._failures.append(Evaluator(family))

    def _probe(self, point: Point, network: Network) -> Probe:
        """A layer that has another shape than was traced settles the matter without a run."""
        if guard := self._failing(point):
            values = self._values(point)
            for port, shape in self._shapes.items():
                if not values or network.graph.shapes[port] != substituted(shape, values.get):
                    raise TiedToSize(guard, f"does not fit {self._spelt(point)}")
        return Probe(network, guard)

    def _require_freedom(self, groups: Iterable[Sequence[Point]]) -> None:
        """An axis at which the graph holds for one size only is not free."""
        points = [x for group in groups if not self._failing(group[0]) for x in group]
        example = tuple(self._request.sizes.values())
        for axis, name in enumerate(self._request.sizes):
            if len({x[axis] for x in points}) == 1:
                guard = self._failing(_moved(example, [axis], 1))
                cause = f": {guard.origin} needs {guard}" if guard else ""
                raise MXNetError(f"it does not run at other sizes of {name}{cause}")

    def _collapses(self, network: Network) -> bool:
        """Whether an inner axis has one element or none, where the guards would have it longer."""
        return any(
            traced in self._inner_extents and found <= 1 < self._value(traced, self._origin)
            for port, shape in self._shapes.items()
            for traced, found in zip(shape, network.graph.type_of(port).shape, strict=False)
        )

    def _failing(self, point: Point) -> Guard | None:
        answer = self._first_failing(self._sizes(point))
        return answer if isinstance(answer, Guard) else None

    def _cost(self, point: Point) -> int:
        """The elements of the largest tensor that follows a free axis."""
        values = self._values(point)
        return max(values.get(size, 0) for size in self._tensor_sizes) if values else _MOST_ELEMENTS

    def _value(self, extent: int, point: Point) -> int:
        return self._values(point).get(extent, 0)

    def _evaluated(self, point: Point) -> dict[int, int]:
        """Empty where the traced arithmetic has no answer, as when it would divide by zero."""
        with suppress(ArithmeticError, MXNetError):
            values = self._evaluate(self._sizes(point))
            assert isinstance(values, list)
            return dict(zip(self._evaluate.positions, values, strict=True))
        return {}

    def _sizes(self, point: Point) -> Sizes:
        return dict(zip(self._request.sizes, point, strict=True))

    def _spelt(self, point: Point) -> str:
        return ", ".join(f"{name} = {size}" for name, size in self._sizes(point).items())


def _counts_further(network: Network, given: Network) -> bool:
    """Whether indices have outgrown 32 bits. A model has fixed types, so it ends before that."""
    changes = {(given.graph.dtypes[port], dtype) for port, dtype in network.graph.dtypes.items()}
    changes = {(old, new) for old, new in changes if old != new}
    return bool(changes) and changes <= {(FLOAT32, FLOAT64), (INT32, INT64)}


def _moved(point: Point, axes: Sequence[int], by: int) -> Point:
    return tuple(extent + by * (axis in axes) for axis, extent in enumerate(point))


def _passes(guards: Evaluator, sizes: Sizes) -> bool:
    with suppress(ArithmeticError, MXNetError):
        return isinstance(guards(sizes), list)
    return False
