"""Gives depthwise convolutions of float32 to a kernel that keeps their sums in registers."""

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes.contractions import is_depthwise
from symbind.compiler.passes.integers import adjacent
from symbind.graph import TensorType
from symbind.graph.types import FLOAT32, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor, Window

_LEAST_TAPS = 5  # Fewer are as quick in an elementwise loop, which fuses further.


def _reference(padded: Array, filters: Array, window: Window) -> Array:
    seen = P.WINDOWS.reference(padded, window.without_padding())
    total: Array = np.sum(seen * filters, tuple(range(-filters.ndim, -1)))
    return total


DEPTHWISE = Primitive("depthwise", _reference)


def depthwise(padded: Tensor, filters: Tensor, window: Window) -> Tensor:
    """Images that already have the window's padding, by filters of shape (*taps, channels)."""
    pixels = window.without_padding().positions(padded.shape)
    result = TensorType((padded.shape[0], *pixels, filters.shape[-1]), padded.dtype)
    return DEPTHWISE((padded, filters), result, window=window)


def form_depthwise(computation: Computation) -> Computation:
    return computation.rewrite(_restate, [P.CONVOLUTION])


def _restate(node: Node) -> Tensor | None:
    (x, filters), window = node.inputs, node.attrs["window"]
    channels = filters.shape[-1]
    if x.dtype != FLOAT32 or window.taps < _LEAST_TAPS or _is_given_by_channel(x):
        return None
    if not (is_depthwise(x.shape[-1], channels, window, node.attrs["groups"]) and x.size):
        return None
    padded = adjacent(P.pad(x, window.widths))
    return depthwise(padded, adjacent(filters.reshape(*window.kernel, channels)), window)


def _is_given_by_channel(x: Tensor) -> bool:
    """A loop then runs along the rows of the caller's array, and spares two transposes."""
    return x.node.primitive is P.TRANSPOSE and x.node.inputs[0].node.primitive is P.PLACEHOLDER
