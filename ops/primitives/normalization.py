"""Softmax and standardisation. In pieces, their gradients would be slower and less stable."""

import math
from collections.abc import Sequence

from symbind.base import MXNetError
from symbind.ops.primitives import elementwise as E
from symbind.ops.primitives.composites import apply_composite, composite
from symbind.ops.primitives.reductions import Axes, mean, reduce_max, reduce_sum, reduced_axes
from symbind.ops.primitives.tensor import Primitive, Tensor
from symbind.ops.primitives.views import axis_index, full_like


def _softmax(x: Tensor, axis: int) -> Tensor:
    weights = E.exp(x - reduce_max(x, axis, keepdims=True))
    return weights * (1 / reduce_sum(weights, axis, keepdims=True))


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = x - reduce_max(x, axis, keepdims=True)
    return shifted - E.log(reduce_sum(E.exp(shifted), axis, keepdims=True))


def _fine_log_softmax(x: Tensor, axis: int) -> Tensor:
    """The largest term stays out of the sum, where it would drown the small ones."""
    shifted = x - reduce_max(x, axis, keepdims=True)
    is_largest = E.equal(shifted, 0)
    others = reduce_sum(E.where(is_largest, 0, E.exp(shifted)), axis, keepdims=True)
    ties = reduce_sum(is_largest.astype(x.dtype), axis, keepdims=True) - 1
    return shifted - E.log1p(others + ties)


def _log_softmax_gradient(grad: Tensor, y: Tensor, x: Tensor, axis: int) -> tuple[Tensor]:
    return (grad - E.exp(y) * reduce_sum(grad, axis, keepdims=True),)


SOFTMAX = composite(
    "softmax",
    _softmax,
    lambda grad, y, x, axis: (y * (grad - reduce_sum(grad * y, axis, keepdims=True)),),
)
LOG_SOFTMAX = composite("log_softmax", _log_softmax, _log_softmax_gradient)
FINE_LOG_SOFTMAX = composite("fine_log_softmax", _fine_log_softmax, _log_softmax_gradient)


def _along_axis(primitive: Primitive, x: Tensor, axis: int) -> Tensor:
    if x.dtype.kind != "f":
        raise MXNetError(f"{primitive} is not defined for {x.dtype.name}")
    wide = E.widen(x)
    return primitive((wide,), wide.type, axis=axis_index(axis, x.ndim)).astype(x.dtype)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return _along_axis(SOFTMAX, x, axis)


def log_softmax(x: Tensor, axis: int = -1, is_fine: bool = False) -> Tensor:
    """One that `is_fine` keeps the digits of a result near 0, and takes longer on short rows."""
    return _along_axis(FINE_LOG_SOFTMAX if is_fine else LOG_SOFTMAX, x, axis)


def _standardize(x: Tensor, axes: tuple[int, ...], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """The second pass also measures what the first one rounded off, which offset data magnify."""
    rough = mean(x, axes, keepdims=True)
    centred = x - rough
    rest, square = mean(centred, axes, keepdims=True), mean(centred * centred, axes, keepdims=True)
    variance = E.where(square < math.inf, E.relu(square - rest * rest), square)
    average = E.where(E.is_nan(rest), rough, rough + rest)
    return (centred - rest) * (1 / E.sqrt(variance + eps)), average, variance


def _standardize_gradient(
    grads: Sequence[Tensor | None],
    results: Sequence[Tensor],
    x: Tensor,
    axes: tuple[int, ...],
    eps: float,
) -> tuple[Tensor]:
    grad, by_average, by_variance = grads
    y, average, variance = results
    count = math.prod(x.shape[axis] for axis in axes)
    total = full_like(x, 0)
    if grad is not None:
        explained = mean(grad, axes, keepdims=True) + y * mean(grad * y, axes, keepdims=True)
        total = (grad - explained) * (1 / E.sqrt(variance + eps))
    if by_average is not None:
        total += by_average / count
    if by_variance is not None:
        # The root of a variance of 0 has an infinite slope.
        total += E.where(E.equal(x, average), 0, (x - average) * (2 * by_variance / count))
    return (total,)


STANDARDIZE = composite("standardize", _standardize, _standardize_gradient, multiple=True)


def standardize(x: Tensor, axes: Axes, eps: float) -> tuple[Tensor, ...]:
    """`(x - mean) / sqrt(variance + eps)` over `axes`, then the mean and the biased variance.

    The two statistics keep the axes of `x`. All three are float32 when `x` is float16.
    """
    return apply_composite(STANDARDIZE, E.widen(x), axes=reduced_axes(x, axes), eps=eps)
