"""Products and activations that ONNX Runtime has joined into one node."""

from collections.abc import Callable, Sequence
from typing import Literal

from symbind.ops import primitives as P
from symbind.ops.attributes import Floats, Ints
from symbind.ops.onnx import activations as A
from symbind.ops.onnx.microsoft.definition import microsoft_operator, plus
from symbind.ops.onnx.products import gemm, matmul
from symbind.ops.onnx.sliding import AutoPad, conv
from symbind.ops.primitives import Tensor
from symbind.ops.shared.activations import softplus, softsign

Activation = Literal[
    "",
    "Clip",
    "Elu",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "Relu",
    "Selu",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "Tanh",
    "ThresholdedRelu",
]

_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "": lambda x: x,
    "Clip": P.clip,
    "Elu": A.elu,
    "HardSigmoid": A.hard_sigmoid,
    "HardSwish": lambda x, **_: x * A.hard_sigmoid(x, alpha=1 / 6),
    "LeakyRelu": A.leaky_relu,
    "Relu": P.relu,
    "Selu": A.selu,
    "Sigmoid": P.sigmoid,
    "Softplus": softplus,
    "Softsign": softsign,
    "Tanh": P.tanh,
    "ThresholdedRelu": lambda x, alpha=1.0: P.where(x > alpha, x, 0),
}


def _activated(x: Tensor, name: Activation, settings: Sequence[float | None]) -> Tensor:
    if name == "Clip":
        low, high = settings
        return _ACTIVATIONS[name](x, low, high)
    named = zip(("alpha", "beta", "gamma"), settings, strict=False)
    try:
        return _ACTIVATIONS[name](x, **{key: value for key, value in named if value is not None})
    except TypeError:
        raise ValueError(f"the activation {name} does not take {list(settings)}") from None


@microsoft_operator("FusedConv", ignored=("kernel_shape",))
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: Activation = "",
    activation_params: Floats = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    y = conv(
        x,
        weight,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        pads=pads,
        strides=strides,
    )
    return _activated(plus(y, residual), activation, activation_params)


@microsoft_operator("FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: Activation = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(y, activation, (activation_alpha, activation_beta, activation_gamma))


@microsoft_operator("FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Tensor:
    def arranged(x: Tensor, rows_come_first: bool, is_transposed: bool) -> Tensor:
        x = P.move_axis(x, 0, -2) if rows_come_first else x
        return P.widen(x.mT if is_transposed and x.ndim > 1 else x)

    y = matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return (y if alpha == 1 else y * alpha).astype(a.dtype)


@microsoft_operator("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return A.gelu(plus(P.widen(x), bias)).astype(x.dtype)


@microsoft_operator("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return A.gelu(plus(P.widen(x), bias), approximate="tanh").astype(x.dtype)


@microsoft_operator("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    wide = P.widen(x)
    return (wide * P.sigmoid(wide * alpha)).astype(x.dtype)


@microsoft_operator("BiasSplitGelu")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    value, gate = P.split(plus(P.widen(x), bias), [x.shape[-1] // 2] * 2, -1)
    return (value * A.gelu(gate)).astype(x.dtype)


@microsoft_operator("BiasAdd")
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip
