"""Layers that normalise their input: over the batch, an axis, a group or a neighbourhood."""

from collections.abc import Callable
from typing import Any, Literal

from symbind.base import MXNetError
from symbind.graph import DType, Shape
from symbind.graph.types import FLOAT16, FLOAT32
from symbind.ops import primitives as P
from symbind.ops.definition import State, Updated, operator
from symbind.ops.mxnet.habits import KEEPS_SHAPE
from symbind.ops.primitives import Tensor
from symbind.ops.shared.axes import along_axis

MAX_NEIGHBOURS = 1023
_PER_CHANNEL = ("gamma", "beta", "moving_mean", "moving_var")
_BATCH_NORM_HINTS = ("cudnn_off", "min_calib_range", "max_calib_range")


def _affine(x: Tensor, gamma: Tensor, beta: Tensor, axis: int) -> Tensor:
    scale, shift = (along_axis(vector.astype(x.dtype), axis, x.ndim) for vector in (gamma, beta))
    return x * scale + shift


def _require_axes(data: Tensor, least: int) -> None:
    if data.ndim < least:
        raise MXNetError(f"expected data of at least {least} axes, not {data.ndim}")


def _channel_shapes(data: Shape, axis: int = 1) -> dict[str, Shape]:
    return dict.fromkeys(_PER_CHANNEL, (data[P.axis_index(axis, len(data))],))


def _statistics_dtypes(data: DType) -> dict[str, DType]:
    wide = FLOAT32 if data == FLOAT16 else data
    return {"output": data, **dict.fromkeys((*_PER_CHANNEL, "mean", "var"), wide)}


def _with_statistics(spread: str) -> Callable[[bool], list[str]]:
    return lambda output_mean_var: ["output", "mean", spread] if output_mean_var else ["output"]


_BATCH_NORM_RULES: dict[str, Any] = {
    "outputs": _with_statistics("var"),
    "shapes": [*KEEPS_SHAPE, _channel_shapes],
    "dtypes": _statistics_dtypes,
}


def _normalize_batch(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving: tuple[Tensor, Tensor],
    axis: int,
    eps: float,
    momentum: float,
    measure: bool,
) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor]]:
    """The result, the mean and variance used, and the new states if the batch is measured."""
    x = P.widen(data)
    axis = P.axis_index(axis, x.ndim)
    mean, variance = (P.stop_gradient(state).astype(x.dtype) for state in moving)
    if not measure:
        scale = gamma.astype(x.dtype) / P.sqrt(variance + eps)
        result = _affine(x + along_axis(-mean, axis, x.ndim), scale, beta, axis)
        return result.astype(data.dtype), mean, variance, {}
    standard, *measured = P.standardize(x, [a for a in range(x.ndim) if a != axis], eps)
    new_mean, new_variance = (s.reshape(*mean.shape) for s in measured)
    states = {
        "moving_mean": mean * momentum + new_mean * (1 - momentum),
        "moving_var": variance * momentum + new_variance * (1 - momentum),
    }
    return _affine(standard, gamma, beta, axis).astype(data.dtype), new_mean, new_variance, states


def _fixed(gamma: Tensor, is_train: bool) -> tuple[Tensor, dict[str, Tensor]]:
    """Ones. Training stores them too, or weight decay would leave zeros in the checkpoint."""
    ones = P.full_like(gamma, 1)
    return ones, {"gamma": ones} if is_train and gamma.node.primitive is P.PLACEHOLDER else {}


def _batch_norm(finish: Callable[[Tensor], Tensor], doc: str) -> Callable[..., Updated]:
    def body(
        data: Tensor,
        gamma: Tensor,
        beta: Tensor,
        moving_mean: State,
        moving_var: State,
        *,
        eps: float = 1e-3,
        momentum: float = 0.9,
        fix_gamma: bool = True,
        use_global_stats: bool = False,
        output_mean_var: bool = False,
        axis: int = 1,
        is_train: bool,
    ) -> Updated:
        gamma, reset = _fixed(gamma, is_train) if fix_gamma else (gamma, {})
        measure = is_train and not use_global_stats
        result, mean, variance, states = _normalize_batch(
            data, gamma, beta, (moving_mean, moving_var), axis, eps, momentum, measure
        )
        statistics = [mean, 1 / P.sqrt(variance + eps)] if output_mean_var else []
        return Updated([finish(result), *statistics], states | reset)

    body.__doc__ = doc
    return body


operator("BatchNorm", ignored=_BATCH_NORM_HINTS, **_BATCH_NORM_RULES)(
    _batch_norm(
        lambda result: result,
        "Standardise each channel: by the batch in training, and else by the moving statistics.\n\n"
        "The output `var` is the reciprocal of the standard deviation.",
    )
)
operator("_contrib_BatchNormWithReLU", ignored=_BATCH_NORM_HINTS, **_BATCH_NORM_RULES)(
    _batch_norm(P.relu, "`BatchNorm`, followed by a rectifier.")
)


@operator("BatchNorm_v1", **_BATCH_NORM_RULES)
@operator("_contrib_SyncBatchNorm", ignored=["ndev", "key"], **_BATCH_NORM_RULES)
def batch_norm_v1(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: State,
    moving_var: State,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    is_train: bool,
) -> Updated:
    """`BatchNorm` over axis 1, whose output `var` is the variance."""
    gamma, reset = _fixed(gamma, is_train) if fix_gamma else (gamma, {})
    measure = is_train and not use_global_stats
    *outputs, states = _normalize_batch(
        data, gamma, beta, (moving_mean, moving_var), 1, eps, momentum, measure
    )
    return Updated(outputs if output_mean_var else outputs[:1], states | reset)


def _mean_and_deviation(mean: Tensor, variance: Tensor, eps: float, dtype: DType) -> list[Tensor]:
    return [s.astype(dtype) for s in (mean, P.sqrt(variance + eps))]


@operator("LayerNorm", outputs=_with_statistics("std"), shapes=[*KEEPS_SHAPE, _channel_shapes])
def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> list[Tensor]:
    """Standardise along `axis`, then scale by `gamma` and shift by `beta`."""
    standard, mean, variance = P.standardize(data, axis, eps)
    statistics = _mean_and_deviation(mean, variance, eps, data.dtype) if output_mean_var else []
    return [_affine(standard, gamma, beta, axis).astype(data.dtype), *statistics]


@operator("InstanceNorm", shapes=[*KEEPS_SHAPE, _channel_shapes])
def instance_norm(data: Tensor, gamma: Tensor, beta: Tensor, *, eps: float = 1e-3) -> Tensor:
    """Standardise each channel of each example, then scale and shift each channel."""
    _require_axes(data, 3)
    standard, _, _ = P.standardize(data, range(2, data.ndim), eps)
    return _affine(standard, gamma, beta, 1).astype(data.dtype)


def _group_shapes(num_groups: int) -> dict[str, Shape]:
    if num_groups < 1:
        raise MXNetError(f"num_groups must be positive, not {num_groups}")
    return {"gamma": (num_groups,), "beta": (num_groups,)}


@operator("GroupNorm", outputs=_with_statistics("std"), shapes=[*KEEPS_SHAPE, _group_shapes])
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> list[Tensor]:
    """Standardise each group of channels of each example, then scale and shift each group."""
    _require_axes(data, 2)
    batch, channels, *spatial = data.shape
    if num_groups < 1 or channels % num_groups:
        raise MXNetError(f"num_groups={num_groups} must divide {channels} channels")
    grouped = data.reshape(batch, num_groups, channels // num_groups, *spatial)
    standard, mean, variance = P.standardize(grouped, range(2, grouped.ndim), eps)
    statistics = _mean_and_deviation(mean, variance, eps, data.dtype) if output_mean_var else []
    result = _affine(standard, gamma, beta, 1).astype(data.dtype).reshape(*data.shape)
    return [result, *(s.reshape(batch, num_groups) for s in statistics)]


@operator("L2Normalization", same_shape=True)
def l2_normalization(
    data: Tensor,
    *,
    eps: float = 1e-10,
    mode: Literal["instance", "channel", "spatial"] = "instance",
) -> Tensor:
    """Divide by the Euclidean norm of each example, each position or each channel."""
    _require_axes(data, {"instance": 1, "channel": 2, "spatial": 3}[mode])
    axes = {"instance": range(1, data.ndim), "channel": [1], "spatial": range(2, data.ndim)}
    x = P.widen(data)
    energy = P.reduce_sum(x * x, axes[mode], keepdims=True) + eps
    return (x / P.sqrt(P.where(P.equal(energy, 0), 1, energy))).astype(data.dtype)


@operator("LRN", same_shape=True)
def local_response_norm(
    data: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2, nsize: int
) -> Tensor:
    """`data / (knorm + alpha * mean square of the nsize nearest channels) ** beta`."""
    _require_axes(data, 2)
    if not 1 <= nsize <= MAX_NEIGHBOURS or nsize % 2 == 0:
        raise MXNetError(f"nsize must be odd, and from 1 to {MAX_NEIGHBOURS}, not {nsize}")
    x = P.move_axis(P.widen(data), 1, -1)
    channels = x.shape[-1]
    reach = nsize // 2
    squares = P.pad(x * x, [*[(0, 0)] * (x.ndim - 1), (reach, reach)])
    energy = sum(
        (squares[..., start : start + channels] for start in range(1, nsize)),
        squares[..., :channels],
    )
    result = x * P.exp(-beta * P.log(knorm + alpha / nsize * energy))
    return P.move_axis(result, -1, 1).astype(data.dtype)
