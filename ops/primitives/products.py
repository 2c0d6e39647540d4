"""The matrix product."""

import math

from symbind.base import MXNetError
from symbind.graph import TensorType
from symbind.ops.primitives.elementwise import widen_array
from symbind.ops.primitives.tensor import Primitive, Tensor, common_dtype
from symbind.ops.primitives.views import broadcast_shapes, broadcast_to

MATMUL = Primitive(
    "matmul",
    lambda a, b: widen_array(a) @ widen_array(b),
    lambda grad, _, a, b: (grad @ b.mT, a.mT @ grad),
)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's `matmul`, for operands of two or more axes."""
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-2]:
        raise MXNetError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    dtype = common_dtype([a, b])
    if dtype.kind == "b":
        raise MXNetError("matmul is not defined for bool")
    if a.ndim > b.ndim == 2:  # One tall product, whose gradient for `b` needs no sum.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return matmul(rows, b).reshape(*a.shape[:-1], b.shape[-1])
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    inputs = [broadcast_to(x, batch + x.shape[-2:]) for x in (a, b)]
    return MATMUL(inputs, TensorType((*batch, a.shape[-2], b.shape[-1]), dtype))
