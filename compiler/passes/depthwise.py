"""Gives depthwise convolutions of float32 to a kernel that keeps their sums in registers."""

from dataclasses import replace

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes.contractions import is_depthwise
from symbind.compiler.passes.integers import adjacent
from symbind.graph import TensorType
from symbind.graph.extents import same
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
    x, window = _with_explicit_padding(x, window)
    padded = adjacent(P.pad(x, window.widths))
    return depthwise(padded, adjacent(filters.reshape(*window.kernel, channels)), window)


def _with_explicit_padding(x: Tensor, window: Window) -> tuple[Tensor, Window]:
    """Zeros that a layer of their own put around the images, as Keras does, join the window's."""
    axes, frame = tuple(range(x.ndim)), x.node
    if frame.primitive is P.TRANSPOSE:
        axes, frame = frame.attrs["axes"], frame.sources[0]
    if frame.primitive is not P.ASSEMBLE or len(frame.inputs) > 1 or frame.attrs["fill"]:
        return x, window
    region = [frame.attrs["regions"][0][axis] for axis in axes]
    widths = tuple((kept.start, n - kept.stop) for kept, n in zip(region, x.shape, strict=True))
    is_plain = all(kept.step == 1 for kept in region) and window is window.without_padding()
    if not (is_plain and same((widths[0], widths[-1]), ((0, 0), (0, 0)))):
        return x, window
    return P.transpose(frame.inputs[0], axes), replace(window, padding=widths[1:-1])


def _is_given_by_channel(x: Tensor) -> bool:
    """A loop then runs along the rows of the caller's array, and spares two transposes."""
    return x.node.primitive is P.TRANSPOSE and x.node.inputs[0].node.primitive is P.PLACEHOLDER
