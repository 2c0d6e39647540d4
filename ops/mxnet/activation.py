"""Activation functions, and dropout."""

from collections.abc import Callable
from typing import Literal

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import operator
from symbind.ops.mxnet.habits import KEEPS_SHAPE
from symbind.ops.primitives import Tensor
from symbind.ops.shared import activations
from symbind.ops.shared.axes import with_rank

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": P.relu,
    "sigmoid": P.sigmoid,
    "softrelu": activations.softplus,
    "softsign": activations.softsign,
    "tanh": P.tanh,
}


@operator("Activation", same_shape=True)
def activation(
    data: Tensor, *, act_type: Literal["relu", "sigmoid", "softrelu", "softsign", "tanh"]
) -> Tensor:
    """Apply the function `act_type` to each element."""
    return _ACTIVATIONS[act_type](data)


def _slope_shape(data: Shape, gamma: Shape | None = None) -> dict[str, Shape]:
    return {"gamma": data[1:2] or (1,)} if gamma is None else {}


def _learnt_slope(data: Tensor, gamma: Tensor) -> Tensor:
    """A vector has a slope per channel. Other shapes broadcast."""
    if gamma.ndim == 1:
        gamma = with_rank(gamma, data.ndim - 1)
    return P.broadcast_to(gamma, data.shape)


@operator(
    "LeakyReLU",
    inputs=lambda act_type: ["data", "gamma"] if act_type == "prelu" else ["data"],
    outputs=lambda act_type: ["output", "mask"] if act_type == "rrelu" else ["output"],
    shapes=[*KEEPS_SHAPE, _slope_shape],
)
def leaky_relu(
    data: Tensor,
    gamma: Tensor | None = None,
    *,
    act_type: Literal["leaky", "prelu", "rrelu", "elu", "selu", "gelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
    is_train: bool,
    random: P.Random,
) -> Tensor | list[Tensor]:
    """Rectifiers that let some of a negative input through. "rrelu" also gives its slopes."""
    x = P.widen(data)
    if act_type == "rrelu":
        share = random.uniform(x.shape, x.dtype) if is_train else P.full_like(x, 0.5)
        slopes = (lower_bound + share * (upper_bound - lower_bound)).astype(data.dtype)
        return [activations.leaky_relu(data, slopes), slopes]
    if gamma is not None:
        return activations.leaky_relu(data, _learnt_slope(data, gamma))
    if act_type == "leaky":
        result = activations.leaky_relu(x, slope)
    elif act_type == "elu":
        result = activations.elu(x, slope)
    elif act_type == "selu":
        result = activations.SELU_SCALE * activations.elu(x, activations.SELU_ALPHA)
    else:
        result = activations.gelu(x)
    return result.astype(data.dtype)


def drop(x: Tensor, rate: float, random: P.Random, mask_shape: Shape) -> Tensor:
    """`x`, with a share `rate` of its elements zeroed and the rest scaled to make up for them."""
    kept = random.uniform(mask_shape) >= rate
    return P.where(kept, P.widen(x) * (1 / (1 - rate) if rate < 1 else 0), 0).astype(x.dtype)


def check_rate(p: float) -> None:
    if not 0 <= p <= 1:
        raise MXNetError(f"p must be from 0 to 1, not {p}")


@operator("Dropout", same_shape=True, ignored=["cudnn_off"])
def dropout(
    data: Tensor,
    *,
    p: float = 0.5,
    mode: Literal["training", "always"] = "training",
    axes: Ints = (),
    is_train: bool,
    random: P.Random,
) -> Tensor:
    """In training, zero each element with probability `p`, using one draw along `axes`."""
    check_rate(p)
    shared = P.axis_indices(axes, data.ndim)
    if p == 0 or not (is_train or mode == "always"):
        return data
    mask_shape = tuple(1 if axis in shared else n for axis, n in enumerate(data.shape))
    return drop(data, p, random, mask_shape)
