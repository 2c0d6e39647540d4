"""Plans for one graph at any input shapes, from as few programs as its guards allow."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from symbind.base.collection import collection_paused, short_turns
from symbind.compiler import Program, Target
from symbind.compiler.build import Buckets
from symbind.compiler.families import (
    Declarations,
    Declared,
    Families,
    Member,
    Request,
    Shapes,
    symbolic_or_pinned,
    traced,
)
from symbind.compiler.inference import Inferred, infer_and_trace
from symbind.compiler.program import Scope
from symbind.graph import DType, PartialShape, Port, layers_of
from symbind.graph.extents import Extent, Family, extents_in, pinned, substituted
from symbind.ops import primitives as P
from symbind.ops.tracing import Trace
from symbind.runtime.explanations import explained
from symbind.runtime.locks import new_lock
from symbind.runtime.plan import Mode, Plan, evident_parameters, recent


class _Sketch(NamedTuple):
    """A graph with symbolic shapes. Its family can still take the guards of one program."""

    family: Family
    graph: Inferred
    trace: Trace | None


class _Compiled(NamedTuple):
    program: Program
    graph: Inferred


class Planner:
    """Any thread may ask for plans. One that needs no new program never waits for one that does.

    fixed: the shapes of the variables that are no inputs, as far as they are known.
    parameters: as for `Plan`.
    most: how many programs are kept for each mode.
    may_host: as for `infer_and_trace`.
    """

    def __init__(
        self,
        outputs: tuple[Port, ...],
        fixed: Shapes,
        dtypes: Mapping[str, DType],
        grad_req: Mapping[str, str],
        target: Target,
        parameters: frozenset[str] | None = None,
        most: int = 16,
        may_host: bool = False,
    ) -> None:
        self.grad_req, self.target, self.parameters = grad_req, target, parameters
        self._outputs, self._fixed, self._dtypes = outputs, fixed, dtypes
        self._most, self._may_host = most, may_host
        self._refusal = "" if target.takes_extents else f"the target {target.name!r}"
        self._graphs: Families[Inferred] = Families(most)
        self._programs: dict[tuple[Mode, Buckets], Families[_Compiled]] = {}
        self._spare: tuple[Request, _Sketch] | None = None  # the latest, until a program takes it
        self._lock = new_lock()

    def __len__(self) -> int:
        """How many programs are kept."""
        return sum(len(families.members) for families in list(self._programs.values()))

    def plan(self, shapes: Shapes, declared: Mapping[str, Declared] = {}) -> Plan:
        """`declared` is what is known of the shapes of inputs."""
        member, values = self._graph(request := Request.of(shapes, declared))
        sized = _SizedShapes(member.made.shapes, member.evaluate.positions, values)
        return _SharedPlan(self, request, replace(member.made, shapes=sized))

    def declare_outputs(self, shapes: Shapes, declared: Declarations) -> list[Declared]:
        """The symbolic shapes of the outputs, for a graph that takes them as its inputs."""
        graph = self._graph(Request.of(shapes, declared))[0].made
        return [substituted(graph.shapes[port] or (), str) for port in graph.outputs]

    def program(self, request: Request, mode: Mode, buckets: Buckets) -> Program:
        program, values = self.family_program(request, mode, buckets)
        return program.at(values) if program.scope else program

    def family_program(
        self, request: Request, mode: Mode, buckets: Buckets = ()
    ) -> tuple[Program, list[int]]:
        """The program for a request's whole family, and the values there of its scope's extents."""
        families = self._programs.get((mode, buckets))
        families = families or self._programs.setdefault((mode, buckets), Families(self._most))
        if not (found := families.find(request)):
            with self._lock, collection_paused(), short_turns():
                if not (found := families.find(request)):
                    return symbolic_or_pinned(
                        lambda pin: self._compile(families, request, mode, buckets, pin),
                        self._refusal,
                    )
        member, values = found
        return member.made.program, values

    def explain(self) -> str:
        """Each program that is kept: its symbolic shapes, what it needs, and why it was made."""
        lines: list[str] = []
        for (mode, _), families in list(self._programs.items()):
            for number, member in enumerate(families.members, 1):
                title = f"{'Training' if mode.is_train else 'Inference'} program {number}"
                lines += explained(title, member, member.made.graph)
        return "\n".join(lines) or "No program has been planned yet."

    def _graph(self, request: Request) -> tuple[Member[Inferred], list[int]]:
        if found := self._graphs.find(request):
            return found
        with self._lock, collection_paused(), short_turns():
            return self._graphs.find(request) or self._add_graph(request)

    def _add_graph(self, request: Request) -> tuple[Member[Inferred], list[int]]:
        sketch = symbolic_or_pinned(lambda pin: self._sketch(request, pin), self._refusal)
        self._spare = request, sketch
        extents = extents_in(tuple(sketch.graph.shapes.values()))
        return self._graphs.add(request, sketch.family, sketch.graph, extents)

    def _sketch(self, request: Request, pin: str) -> _Sketch:
        def infer(shapes: Shapes) -> tuple[Inferred, Trace | None]:
            given = {**self._fixed, **shapes}
            graph, trace = infer_and_trace(self._outputs, given, self._dtypes, self._may_host)
            if follow := graph.variables.keys() - self._fixed.keys() - shapes.keys():
                for name in sorted(follow & evident_parameters(graph)):
                    pinned(graph.shapes[graph.variables[name]])  # Weights fit just one size.
            return graph, trace

        family, (graph, trace) = traced(request, infer, pin)
        return _Sketch(family, graph, trace)

    def _compile(
        self,
        families: Families[_Compiled],
        request: Request,
        mode: Mode,
        buckets: Buckets,
        pin: str,
    ) -> tuple[Program, list[int]]:
        spare, self._spare = self._spare, None
        family, graph, trace = (
            spare[1] if spare and spare[0] == request else self._sketch(request, pin)
        )
        plan = Plan(graph, self.grad_req, self.target, self.parameters, buckets, trace)
        computation = plan.computation(mode)
        program = self.target.compile(computation)
        values: list[int] = []
        if not P.calls_python(computation.nodes()):
            outputs = [(graph.known_shape(y) or (), graph.dtypes[y]) for y in graph.outputs]
            extents = [*program.extents, *extents_in(tuple(shape for shape, _ in outputs))]
            program.scope = Scope(family, request, outputs, list(dict.fromkeys(extents)))
            _, values = families.add(request, family, _Compiled(program, graph), extents)
        family.is_sealed = True
        return program, values


def planner_for(
    outputs: tuple[Port, ...],
    fixed: Shapes,
    dtypes: Mapping[str, DType],
    grad_req: Mapping[str, str],
    target: Target,
) -> Planner:
    """One that is shared by all graphs that read alike, as those of a model's buckets often do."""
    return recent(
        outputs,
        (Planner, _text_of(outputs), target),
        (fixed, dtypes, grad_req),
        lambda: Planner(outputs, fixed, dtypes, grad_req, target, may_host=not grad_req),
    )


def _text_of(outputs: Sequence[Port]) -> Hashable:
    numbers = {layer: number for number, layer in enumerate(layers_of(outputs))}

    def numbered(ports: Sequence[Port]) -> Hashable:
        return tuple([(numbers[layer], output) for layer, output in ports])

    return numbered(outputs), *(
        (x.op, x.name, *x.attrs.items(), numbered(x.inputs), *map(_text_of, x.subgraphs))
        for x in numbers
    )


class _SharedPlan(Plan):
    """A plan whose programs are its planner's."""

    def __init__(
        self, planner: Planner, request: Request, graph: Inferred, buckets: Buckets = ()
    ) -> None:
        super().__init__(graph, planner.grad_req, planner.target, planner.parameters, buckets)
        self._planner, self._request = planner, request

    def with_buckets(self, buckets: Buckets) -> Plan:
        if buckets == self.buckets:
            return self
        return _SharedPlan(self._planner, self._request, self.graph, buckets)

    def program(self, mode: Mode) -> Program:
        return self._planner.program(self._request, mode, self.buckets)

    def explain(self) -> str:
        return self._planner.explain()


class _SizedShapes(Mapping[Port, PartialShape | None]):
    """Symbolic shapes, at the values of one request. Most are never asked for."""

    def __init__(
        self,
        shapes: Mapping[Port, PartialShape | None],
        positions: Mapping[Extent, int],
        values: list[int],
    ) -> None:
        self._shapes, self._positions, self._values = shapes, positions, values

    def __getitem__(self, port: Port) -> PartialShape | None:
        shape: PartialShape | None = substituted(self._shapes[port], self._value_of)
        return shape

    def __iter__(self) -> Iterator[Port]:
        return iter(self._shapes)

    def __len__(self) -> int:
        return len(self._shapes)

    def _value_of(self, extent: Extent) -> int:
        return self._values[self._positions[extent]]
