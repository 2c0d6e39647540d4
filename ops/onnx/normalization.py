"""Normalisations. Statistics are never narrower than float32."""

import math
from collections.abc import Iterator

from symbind.base import MXNetError
from symbind.graph import DType
from symbind.graph.types import FLOAT32
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType, State
from symbind.ops.onnx.definition import onnx_operator
from symbind.ops.onnx.reductions import REDUCTIONS
from symbind.ops.primitives import Tensor
from symbind.ops.shared.axes import with_rank

_LEAST_DEVIATION = 1e-9


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    """`values`, to broadcast against `like` from its axis 1 on, and of its element type."""
    if values.shape != (like.shape[1 : 1 + values.ndim] or (1,)):  # A vector is one channel.
        raise MXNetError(f"{values.shape} values do not fit the channels of {like.shape}")
    return with_rank(values.astype(like.dtype), like.ndim - 1)


def _affine(y: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return y * _per_channel(scale, y) + _per_channel(bias, y)


def _statistics_types(x: DType, mean: DType) -> dict[str, DType]:
    return {"output": x, "running_mean": mean, "running_var": mean}


@onnx_operator(
    "BatchNormalization",
    outputs=("output", "running_mean", "running_var"),
    dtypes=_statistics_types,
    ignored=("spatial",),
)
def batch_normalization(
    x: AnyType,
    scale: AnyType,
    bias: AnyType,
    mean: State,
    var: State,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
) -> list[Tensor]:
    """The model chooses the statistics, whether or not the executor trains."""
    wide, stored = P.widen(x), [P.stop_gradient(mean), P.stop_gradient(var)]
    if not training_mode:
        average, variance = (_per_channel(statistic, wide) for statistic in stored)
        factor = _per_channel(scale, wide) / P.sqrt(variance + epsilon)
        y = (wide + -average) * factor + _per_channel(bias, wide)
        return [y.astype(x.dtype), *stored]
    y, *found = P.standardize(x, (0, *range(2, x.ndim)), epsilon)
    running = (
        old * momentum + (new * (1 - momentum)).reshape(*old.shape).astype(old.dtype)
        for old, new in zip(stored, found, strict=True)
    )
    return [_affine(y, scale, bias).astype(x.dtype), *running]


@onnx_operator("InstanceNormalization")
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return _affine(P.standardize(x, range(2, x.ndim), epsilon)[0], scale, bias).astype(x.dtype)


@onnx_operator("GroupNormalization", ignored=("stash_type",))
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5
) -> Tensor:
    batch, channels, *spatial = x.shape
    groups = x.reshape(batch, num_groups, channels // num_groups, math.prod(spatial))
    y = P.standardize(groups, (2, 3), epsilon)[0]
    if scale.shape == (channels,):  # Opset 18 has one scale for each group.
        y = y.reshape(*x.shape)
    return _affine(y, scale, bias).reshape(*x.shape).astype(x.dtype)


@onnx_operator(
    "LayerNormalization",
    outputs=("output", "mean", "inverse_deviation"),
    dtypes=lambda stash_type: {"mean": stash_type, "inverse_deviation": stash_type},
)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = FLOAT32,
) -> Iterator[Tensor]:
    y, mean, variance = P.standardize(x, range(P.axis_index(axis, x.ndim), x.ndim), epsilon)
    y *= scale.astype(y.dtype)
    y = y if bias is None else y + bias.astype(y.dtype)
    yield y.astype(x.dtype)
    yield mean.astype(stash_type)
    yield (1 / P.sqrt(variance + epsilon)).astype(stash_type)


@onnx_operator("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Tensor, *, axes: Ints = (0, 2, 3), epsilon: float = _LEAST_DEVIATION
) -> Tensor:
    """ONNX's function subtracts the squared mean from the mean square, which cancel."""
    if epsilon <= _LEAST_DEVIATION:  # Too small to show, so it may stand under the root.
        return P.standardize(x, axes or None, epsilon**2)[0].astype(x.dtype)
    _, mean, variance = P.standardize(x, axes or None, 0)
    return ((P.widen(x) - mean) / (P.sqrt(variance) + epsilon)).astype(x.dtype)


@onnx_operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise MXNetError(f"p must be 1 or 2, not {p}")
    wide = P.widen(x)
    norm = REDUCTIONS[f"L{p}"](wide, (axis,))
    return (wide / P.where(P.equal(norm, 0), 1, norm)).astype(x.dtype)


@onnx_operator("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    data = P.move_axis(P.widen(x), 1, -1)
    window = P.Window((size,), (1,), (1,), (((size - 1) // 2, size // 2),))
    squares = (data * data).reshape(math.prod(data.shape[:-1]), data.shape[-1], 1)
    energy = P.sum_pool(squares, window).reshape(*data.shape)
    return P.move_axis((data * (bias + alpha / size * energy) ** -beta).astype(x.dtype), -1, 1)
