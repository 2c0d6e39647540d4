"""The `ref` target: each primitive's NumPy reference, unoptimised. It is the oracle for others."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes import drop_gradient_marks
from symbind.compiler.program import Program, Segment
from symbind.compiler.target import Target
from symbind.graph.types import Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node


def ref_target() -> Target:
    return Target("ref", [drop_gradient_marks], ReferenceProgram)


class ReferenceProgram(Program):
    def __init__(self, computation: Computation) -> None:
        self._computation = computation
        self._nodes = {
            s: ns for s, ns in computation.nodes_by_stage().items() if computation.stages[s]
        }
        self.writes = {stage: frozenset(computation.stages[stage]) for stage in self._nodes}
        self._written = frozenset().union(*self.writes.values())
        # A value that is kept for a later stage may be a view of an array.
        seen: frozenset[str] = frozenset()
        reads = {}
        for stage, nodes in self._nodes.items():
            seen |= {node.attrs["name"] for node in nodes if node.primitive is P.PLACEHOLDER}
            reads[stage] = seen
        self.reads = reads
        # A value is dropped after its last use: by a node, or by the stores of a stage.
        last_use: dict[Node, Node | str] = {}
        for stage, nodes in self._nodes.items():
            last_use.update((x.node, node) for node in nodes for x in node.inputs)
            last_use.update((value.node, stage) for value in computation.stages[stage].values())
        self._expiring: dict[Node | str, list[Node]] = {}
        for node, user in last_use.items():
            self._expiring.setdefault(user, []).append(node)

    def instantiate(
        self, arrays: Mapping[str, Array], arena: Array, prepared: Sequence[Array]
    ) -> dict[str, list[Segment]]:
        values: dict[Node, list[Array]] = {}
        return {s: [functools.partial(self._run, s, dict(arrays), values)] for s in self._nodes}

    def _run(
        self, stage: str, arrays: Mapping[str, Array], values: dict[Node, list[Array]]
    ) -> Iterator[str]:
        """Yields each node's layer when it is done: for the profiler, and as a place to pause."""
        for node in self._nodes[stage]:
            if node.primitive is P.PLACEHOLDER:
                name = node.attrs["name"]
                values[node] = [arrays[name].copy() if name in self._written else arrays[name]]
                continue
            values[node] = self.evaluate(node, [values[x.node][x.index] for x in node.inputs])
            for expired in self._expiring.get(node, ()):
                del values[expired]
            yield node.layer
        for name, value in self._computation.stages[stage].items():
            np.copyto(arrays[name], values[value.node][value.index])
        for expired in self._expiring.get(stage, ()):
            del values[expired]

    def evaluate(self, node: Node, inputs: list[Array]) -> list[Array]:
        return P.evaluate_in_layer(node, inputs)

    def describe(self) -> str:
        return f"Target ref: NumPy evaluates each node, with no memory plan.\n{self._computation}"
