"""Replaces primitives by their decompositions."""

from collections.abc import Sequence

from symbind.compiler.computation import Computation
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Tensor

_MARKS = (P.STOP_GRADIENT, P.CUSTOM_GRADIENT, P.LOSS)


def drop_gradient_marks(computation: Computation) -> Computation:
    """Remove the nodes that only steered differentiation, with the inputs that only they held."""
    return computation.rewrite(_decompose, only=_MARKS)


def expand_composites(computation: Computation) -> Computation:
    """Decompose every primitive that can be, down to those that cannot."""
    while composites := {n.primitive for n in computation.nodes() if n.primitive.decomposition}:
        computation = computation.rewrite(_decompose, only=composites)
    return computation


def unroll_loops(computation: Computation) -> Computation:
    """Decompose loops only."""
    while any(node.primitive is P.LOOP for node in computation.nodes()):
        computation = computation.rewrite(_decompose, only=[P.LOOP])
    return computation


def _decompose(node: Node) -> Tensor | Sequence[Tensor] | None:
    decomposition = node.primitive.decomposition
    return None if decomposition is None else decomposition(*node.inputs, **node.attrs)
