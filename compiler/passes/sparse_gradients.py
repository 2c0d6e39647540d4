"""Chooses the gradients of convolutions that pass over zeros, because they follow a maximum.

Max pooling hands its gradient to one pixel of each window. Each number that remains then adds a
filter to a window of the data's gradient, and a window of the data to that filter's gradient.
"""

import math

import numpy as np

from symbind.compiler.computation import Computation
from symbind.compiler.passes.simplify import uniform_value
from symbind.graph import Shape, TensorType
from symbind.graph.extents import is_symbolic, maximum, minimum, typical
from symbind.graph.types import FLOAT32, Array
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Tensor, Window

_KEEP_ZEROS = P.RESHAPE, P.TRANSPOSE, P.SLICE, P.ASSEMBLE, P.divide.primitive
_MOST_STEPS_BACK = 12
_MOST_DENSITY = 1 / 3
_CHANNELS_FOR_WINOGRAD = 128  # With so many, its transforms cost little, and it saves as much.
_MOST_SHARES, _LEAST_PIXELS_OF_A_SHARE = 8, 512


def _data_reference(
    grad: Array, filters: Array, zero: Array, window: Window, shape: Shape
) -> Array:
    by_tap = np.moveaxis(filters, 0, -1)
    result: Array = P.TRANSPOSED_CONVOLUTION.reference(grad, by_tap, window, 1, shape)
    return result


def _filters_reference(grad: Array, x: Array, zero: Array, window: Window, shares: int) -> Array:
    """One of the many sets of shares that add up to this gradient."""
    total = np.moveaxis(P.FILTER_GRADIENT.reference(x, grad, window, 1), -1, 0)
    return np.stack([total, *[np.zeros_like(total)] * (shares - 1)])


# In both, filters are (outputs, *kernel, channels), and windows have no padding. They pass over
# the numbers of the gradient that equal `zero`, which is NaN if the other operand is not finite.
SPARSE_DATA_GRADIENT = Primitive("sparse_data_gradient", _data_reference)
SPARSE_FILTER_GRADIENT = Primitive("sparse_filter_gradient", _filters_reference)


def data_gradient(
    grad: Tensor, filters: Tensor, zero: Tensor, window: Window, shape: Shape
) -> Tensor:
    dense = P.transposed_convolution(grad, P.move_axis(filters, 0, -1), window, 1, shape)
    return SPARSE_DATA_GRADIENT((grad, filters, zero), dense.type, window=window, shape=shape)


def filter_gradient(grad: Tensor, x: Tensor, zero: Tensor, window: Window, shares: int) -> Tensor:
    result = TensorType((shares, grad.shape[-1], *window.kernel, x.shape[-1]), FLOAT32)
    return SPARSE_FILTER_GRADIENT((grad, x, zero), result, window=window, shares=shares)


def form_sparse_gradients(computation: Computation) -> Computation:
    return computation.rewrite(_restate, [P.TRANSPOSED_CONVOLUTION, P.FILTER_GRADIENT])


def _restate(node: Node) -> Tensor | None:
    (y,), window = node.outputs, node.attrs["window"]
    if y.dtype != FLOAT32 or node.attrs["groups"] != 1 or window.dilation[-1] != 1:
        return None
    if not all(x.size for x in (y, *node.inputs)):
        return None
    if node.primitive is P.FILTER_GRADIENT:
        x, grad = node.inputs
        return _for_filters(grad, x, window) if _is_quicker(grad, y, window) else None
    grad, filters = node.inputs
    return _for_data(grad, filters, window, y.shape) if _is_quicker(grad, filters, window) else None


def _for_filters(grad: Tensor, x: Tensor, window: Window) -> Tensor:
    # All shares together are no larger than `grad`.
    each = max(_LEAST_PIXELS_OF_A_SHARE, window.taps * x.shape[-1])
    shares = minimum(maximum(math.prod(grad.shape[:-1]) // each, 1), _MOST_SHARES)
    padded, zero = P.pad(x, window.widths), P.reduce_sum(x * 0)
    sums = filter_gradient(grad, padded, zero, window.without_padding(), shares)
    return P.move_axis(P.reduce_sum(sums, 0), 0, -1)


def _for_data(grad: Tensor, filters: Tensor, window: Window, shape: Shape) -> Tensor:
    by_output, zero = P.move_axis(filters, -1, 0), P.reduce_sum(filters * 0)
    padded = data_gradient(grad, by_output, zero, window.without_padding(), window.padded(shape))
    return P.pad(padded, [(-before, -after) for before, after in window.widths])


def _is_quicker(grad: Tensor, filters: Tensor, window: Window) -> bool:
    if is_symbolic(filters.shape):
        return False
    tiles_well = window.kernel == (3, 3) and min(filters.shape[2:]) >= _CHANNELS_FOR_WINOGRAD
    return not tiles_well and _density(grad) <= _MOST_DENSITY


def _density(x: Tensor, reach: int = _MOST_STEPS_BACK) -> float:
    """The share of `x` that is likely not to be zero."""
    node, primitive = x.node, x.node.primitive
    if uniform_value(x) == 0:
        return 0
    if not reach:
        return 1
    densities = (_density(operand, reach - 1) for operand in node.inputs)
    if primitive in _KEEP_ZEROS:
        return next(densities)
    if primitive is P.FOLD:
        return next(densities) * _size_ratio(node.inputs[0], x)
    if primitive is P.multiply.primitive:
        return min(densities)
    if primitive is P.add.primitive:  # Shares of one gradient have their zeros in the same places.
        return max(densities)
    if primitive is not P.WHERE:
        return 1
    condition, chosen, _ = node.sources
    if condition.primitive is P.equal.primitive and chosen.primitive is P.BROADCAST:
        return _size_ratio(chosen.inputs[0], x)  # Each number goes to the maximum that it is for.
    return max(_density(choice, reach - 1) for choice in node.inputs[1:])


def _size_ratio(a: Tensor, b: Tensor) -> float:
    return typical(a.size) / max(typical(b.size), 1)
