"""The fully connected layer."""

import math

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.ops.definition import operator
from symbind.ops.primitives import Tensor


def weight_and_bias(no_bias: bool) -> list[str]:
    return ["data", "weight"] if no_bias else ["data", "weight", "bias"]


def _weight_shapes(
    data: Shape, num_hidden: int, flatten: bool, bias: Shape | None = None
) -> dict[str, Shape]:
    if num_hidden < 1:
        raise MXNetError(f"num_hidden must be positive, not {num_hidden}")
    features = math.prod(data[1:]) if flatten else data[-1]
    is_column = bias is not None and len(bias) == 2 and bias[1] == 1  # as a row_sparse bias is
    return {
        "weight": (num_hidden, features),
        "bias": (num_hidden, 1) if is_column else (num_hidden,),
    }


@operator("FullyConnected", "_sparse_FullyConnected", inputs=weight_and_bias, shapes=_weight_shapes)
def fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    """`data @ weight.T + bias`, over all axes but the first, or without `flatten` over the last."""
    leading = data.shape[:1] if flatten else data.shape[:-1]
    product = data.reshape(math.prod(leading), weight.shape[1]) @ weight.mT
    return (product if bias is None else product + bias.reshape(num_hidden)).reshape(
        *leading, num_hidden
    )
