"""The determinant, by LAPACK."""

import numpy as np

from symbind.base import MXNetError
from symbind.graph import TensorType
from symbind.graph.types import Array
from symbind.ops import primitives as P
from symbind.ops.onnx.definition import onnx_operator
from symbind.ops.primitives import Tensor


def _cofactors(matrices: Array) -> list[Array]:
    """From the singular values, so that a singular matrix has them too."""
    is_finite = np.isfinite(matrices).all((-2, -1), keepdims=True)
    left, values, right = np.linalg.svd(np.where(is_finite, matrices, 0))
    others = np.where(np.eye(values.shape[-1]), 1, values[..., None, :]).prod(-1)
    sign = np.linalg.det(left @ right)[..., None, None]
    return [np.where(is_finite, sign * left * others[..., None, :] @ right, np.nan)]


@onnx_operator("Det")
def det(x: Tensor) -> Tensor:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.dtype.kind != "f":
        raise MXNetError("expected square matrices of floats")
    wide = P.widen(x)
    (y,) = P.on_host(lambda a: [np.linalg.det(a)], [wide], [TensorType(x.shape[:-2], wide.dtype)])

    def gradient(grad: Tensor) -> list[Tensor]:
        return [grad[..., None, None] * P.on_host(_cofactors, [wide], [wide.type])[0]]

    return P.custom_gradient(y, [wide], gradient).astype(x.dtype)
