"""Adds up the gradients of many lookups in one table, at the cost of the rows that were read."""

import functools
from collections import Counter

from symbind.compiler.computation import Computation
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Tensor

_ADD = P.add.primitive


def merge_lookups(computation: Computation) -> Computation:
    """Make one scatter of all those in a sum that add into zeros."""
    nodes = computation.nodes()
    if sum(node.primitive is P.SCATTER for node in nodes) < 2:
        return computation
    uses = Counter([*computation.results(), *(x for node in nodes for x in node.inputs)])
    sums = [node for node in nodes if node.primitive is _ADD]
    partial = {x for node in sums for x in node.inputs if x.node.primitive is _ADD and uses[x] == 1}
    originals, inner = iter(sums), set[Tensor]()

    def merge(node: Node) -> Tensor | None:
        if next(originals).outputs[0] in partial:
            inner.add(node.outputs[0])
            return None
        pending, others = list(node.inputs), []
        tables: dict[object, list[Node]] = {}
        while pending:
            if (term := pending.pop()) in inner:
                pending += term.node.inputs
            elif lookup := P.scatter_into_zeros(term):
                tables.setdefault(lookup.outputs[0].shape, []).append(lookup)
            else:
                others.append(term)
        if all(len(lookups) < 2 for lookups in tables.values()):
            return None
        merged = (_as_one(lookups).reshape(*node.outputs[0].shape) for lookups in tables.values())
        return functools.reduce(P.add, [*merged, *others])

    return computation.rewrite(merge, only=[_ADD])


def _as_one(scatters: list[Node]) -> Tensor:
    zeros, indices, updates = zip(*(node.inputs for node in scatters), strict=True)
    return P.scatter(zeros[0], P.concatenate(indices, 1), P.concatenate(updates, 1), "add")
