"""Plans for one graph at any input shapes."""

from collections.abc import Mapping
from typing import TypeAlias

from symbind.base.recent import Recent
from symbind.compiler import Target
from symbind.compiler.inference import infer_and_trace
from symbind.graph import DType, Port, Shape
from symbind.runtime.plan import Plan

# An input's extents: a number is fixed, None is free, and free ones of one name are mostly equal.
Declared: TypeAlias = tuple[int | str | None, ...]


class Planner:
    """`fixed` has the shapes of the weights, and `declared` what is known of the inputs'."""

    def __init__(
        self,
        outputs: tuple[Port, ...],
        fixed: Mapping[str, Shape],
        declared: Mapping[str, Declared],
        dtypes: Mapping[str, DType],
        grad_req: Mapping[str, str],
        target: Target,
        most: int,
    ) -> None:
        self._outputs, self._fixed, self._dtypes = outputs, fixed, dtypes
        self._grad_req, self._target = grad_req, target
        self._plans: Recent[object, Plan] = Recent(most)

    def __len__(self) -> int:
        return len(self._plans)

    def plan(self, shapes: Mapping[str, Shape]) -> Plan:
        def make() -> Plan:
            graph, trace = infer_and_trace(self._outputs, {**self._fixed, **shapes}, self._dtypes)
            return Plan(graph, self._grad_req, self._target, frozenset(self._fixed), trace=trace)

        return self._plans.get(tuple(shapes.items()), make)
