"""Gives depthwise convolutions of float32 to a kernel that keeps their sums in registers."""

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes.contractions import is_depthwise
from symbind.compiler.passes.integers import adjacent
from symbind.graph import TensorType
from symbind.graph.types import FLOAT32, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor

_LEAST_TAPS = 5  # Fewer are as quick in an elementwise loop, which fuses further.


def _reference(seen: Array, filters: Array) -> Array:
    total: Array = np.sum(seen * filters, tuple(range(-filters.ndim, -1)))
    return total


DEPTHWISE = Primitive("depthwise", _reference)


def depthwise(seen: Tensor, filters: Tensor) -> Tensor:
    """(*pixels, *taps, channels) times (*taps, channels), summed over the taps."""
    shape = *seen.shape[: -filters.ndim], filters.shape[-1]
    return DEPTHWISE((seen, filters), TensorType(shape, seen.dtype))


def form_depthwise(computation: Computation) -> Computation:
    return computation.rewrite(_restate, [P.CONVOLUTION])


def _restate(node: Node) -> Tensor | None:
    (x, filters), window = node.inputs, node.attrs["window"]
    channels = filters.shape[-1]
    if x.dtype != FLOAT32 or window.taps < _LEAST_TAPS or _is_given_by_channel(x):
        return None
    if not (is_depthwise(x.shape[-1], channels, window, node.attrs["groups"]) and x.size):
        return None
    seen = P.windows(adjacent(P.pad(x, window.widths)), window.without_padding())
    return depthwise(seen, adjacent(filters.reshape(*window.kernel, channels)))


def _is_given_by_channel(x: Tensor) -> bool:
    """A loop then runs along the rows of the caller's array, and spares two transposes."""
    return x.node.primitive is P.TRANSPOSE and x.node.inputs[0].node.primitive is P.PLACEHOLDER
