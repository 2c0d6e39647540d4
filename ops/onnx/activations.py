"""Activations. ONNX defines most as functions, whose pieces overflow or lose their gradient."""

import math
from typing import Literal

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType
from symbind.graph.types import BOOL, FLOAT16, FLOAT64
from symbind.ops import primitives as P
from symbind.ops.onnx.definition import Known, onnx_operator
from symbind.ops.primitives import Tensor
from symbind.ops.shared import activations
from symbind.ops.shared.axes import as_matrix


@onnx_operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return activations.leaky_relu(x, alpha)


@onnx_operator("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return activations.leaky_relu(x, slope)


@onnx_operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.elu(x, alpha)


@onnx_operator("Selu")
def selu(
    x: Tensor, *, alpha: float = activations.SELU_ALPHA, gamma: float = activations.SELU_SCALE
) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@onnx_operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return P.where(x > 0, x, alpha * P.expm1(P.minimum(x, 0) / alpha))


@onnx_operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return P.clip(x * alpha + beta, 0, 1)


@onnx_operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    """ONNX's function would first convert the attributes to the type of integer data."""
    z = P.widen(x) if x.dtype.kind == "f" else x.astype(FLOAT64)
    return P.where(z < -lambd, z + bias, P.where(z > lambd, z - bias, 0)).astype(x.dtype)


onnx_operator("Softplus")(activations.softplus)


@onnx_operator("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    z = P.widen(x)
    if approximate == "none":
        return activations.gelu(z).astype(x.dtype)
    gate = P.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z))
    return (0.5 * z * (1 + gate)).astype(x.dtype)


def _flattened(x: Tensor, axis: int) -> Tensor:
    return as_matrix(x, P.axis_index(axis, x.ndim))


# With `flatten`, as before opset 13, these three treat all axes from `axis` on as one.
@onnx_operator("Softmax")
def softmax(x: Tensor, *, axis: int = -1, flatten: bool = False) -> Tensor:
    if flatten and P.axis_index(axis, x.ndim) < x.ndim - 1:
        return softmax(_flattened(x, axis)).reshape(*x.shape)
    if x.dtype != FLOAT16 or x.shape[axis] > np.finfo(FLOAT16).max.item():
        return P.softmax(x, axis)
    # ONNX rounds each step to float16, and its tests of attention can tell.
    weights = P.exp(x - P.stop_gradient(P.reduce_max(x, axis, keepdims=True)))
    return weights / P.reduce_sum(weights, axis, keepdims=True)


@onnx_operator("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int = -1, flatten: bool = False) -> Tensor:
    if flatten:
        return log_softmax(_flattened(x, axis)).reshape(*x.shape)
    return P.log_softmax(x, axis, is_fine=True)


@onnx_operator("Hardmax")
def hardmax(x: Tensor, *, axis: int = -1, flatten: bool = False) -> Tensor:
    if flatten:
        return hardmax(_flattened(x, axis)).reshape(*x.shape)
    rows = P.move_axis(x, axis, -1)
    chosen = P.equal(P.argmax(rows, -1, keepdims=True), P.iota(rows.shape[-1]))
    return P.move_axis(chosen.astype(x.dtype), -1, axis)


def _mask_type(typed_mask: bool) -> dict[str, DType]:
    return {} if typed_mask else {"mask": BOOL}


@onnx_operator("Dropout", outputs=("output", "mask"), dtypes=_mask_type)
def dropout(
    x: Tensor,
    ratio: Known | None = None,
    training_mode: Known | None = None,
    *,
    seed: int | None = None,
    typed_mask: bool = False,
    is_train: bool,
    random: P.Random,
) -> list[Tensor]:
    """Without `training_mode`, it drops when the executor trains.

    With `typed_mask`, as before opset 10, the mask has the type of the data.
    """
    mask_type = x.dtype if typed_mask else BOOL
    share = 0.5 if ratio is None else ratio.item()
    if share == 0 or not (is_train if training_mode is None else training_mode.item()):
        return [x, P.full(x.shape, True, mask_type)]
    if not 0 < share < 1:
        raise MXNetError(f"the ratio must be from 0 up to 1, not {share}")
    if seed is not None and training_mode is not None:
        raise MXNetError("a seed of its own is not supported; mx.random.seed sets all draws")
    kept = random.uniform(x.shape) >= share
    return [P.where(kept, x * (1 / (1 - share)), 0), kept.astype(mask_type)]
