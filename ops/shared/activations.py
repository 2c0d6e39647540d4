"""Activation functions that neither overflow nor lose their gradient."""

import math

from symbind.ops import primitives as P
from symbind.ops.primitives import Operand, Tensor

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`."""
    value = P.relu(x) + P.log1p(P.exp(-abs(x)))
    return P.custom_gradient(value, [x], lambda grad: [grad * P.sigmoid(x)])


def softsign(x: Tensor) -> Tensor:
    damping = 1 + abs(x)
    return P.custom_gradient(x / damping, [x], lambda grad: [grad / (damping * damping)])


def leaky_relu(x: Tensor, slope: Operand) -> Tensor:
    return P.where(x > 0, x, x * slope)


def elu(x: Tensor, alpha: float) -> Tensor:
    return P.where(x > 0, x, alpha * P.expm1(P.minimum(x, 0)))


def gelu(x: Tensor) -> Tensor:
    """Its slope is one factor, so that a target can keep that alone."""
    gate = 1 + P.erf(x * math.sqrt(0.5))

    def gradient(grad: Tensor) -> list[Tensor]:
        return [grad * (0.5 * gate + x * P.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5)]

    return P.custom_gradient(0.5 * x * gate, [x], gradient)
