"""Keeps a softmax over long rows whole, for a kernel that reads each row from memory once."""

from symbind.compiler.computation import Computation
from symbind.graph.extents import typical
from symbind.graph.types import FLOAT32, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor

# Loops take many short rows at a time. A longer row outgrows the cache, and cores should share it.
_LEAST_COLUMNS, _MOST_COLUMNS = 128, 2**18


def _reference(x: Array, is_log: bool) -> Array:
    y: Array = (P.FINE_LOG_SOFTMAX if is_log else P.SOFTMAX).reference(x, axis=x.ndim - 1)
    return y


ROW_SOFTMAX = Primitive("row_softmax", _reference)


def row_softmax(x: Tensor, is_log: bool) -> Tensor:
    return ROW_SOFTMAX((x,), x.type, is_log=is_log)


def form_row_softmax(computation: Computation) -> Computation:
    """Take each long row through all passes of its softmax while it is in the cache."""

    def restate(node: Node) -> Tensor | None:
        is_log = node.primitive is not P.SOFTMAX
        return row_softmax(node.inputs[0], is_log) if _has_kernel(node) else None

    return computation.rewrite(restate, [P.SOFTMAX, P.LOG_SOFTMAX, P.FINE_LOG_SOFTMAX])


def _has_kernel(node: Node) -> bool:
    (x,) = node.inputs
    is_long = _LEAST_COLUMNS <= typical(x.shape[-1]) <= _MOST_COLUMNS
    return is_long and x.dtype == FLOAT32 and node.attrs["axis"] == x.ndim - 1 and x.size > 0
