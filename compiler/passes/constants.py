"""Constant folding."""

from symbind.base import MXNetError
from symbind.compiler.computation import Computation
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Tensor

_MOST_FOLDED_ELEMENTS = 2**16


def fold_constants(computation: Computation) -> Computation:
    """Compute now what depends on constants alone, unless that would make a large array."""
    return computation.rewrite(_fold)


def _fold(node: Node) -> list[Tensor] | None:
    # A broadcast costs nothing as it is, and a routine is slow until it is compiled.
    if not node.is_constant or node.primitive in (P.CONSTANT, P.BROADCAST, P.ROUTINE):
        return None
    inputs = [x.node.inputs[0] if x.node.primitive is P.BROADCAST else x for x in node.inputs]
    if any(x.node.primitive is not P.CONSTANT for x in inputs):
        return None
    if P.varies(node) or sum(x.size for x in (*node.inputs, *node.outputs)) > _MOST_FOLDED_ELEMENTS:
        return None
    try:
        return [P.constant(value) for value in P.constant_values(node.outputs)]
    except MXNetError:
        return None  # It is raised when the program runs.
