"""Softmax and its relatives."""

import math
from typing import Literal

from symbind.base import MXNetError
from symbind.graph import DType, Shape
from symbind.graph.types import INT64
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType, operator
from symbind.ops.mxnet.habits import KEEPS_SHAPE, without_axis
from symbind.ops.primitives import Tensor
from symbind.ops.shared.axes import positions_along


def _logits(data: Tensor, temperature: float | None, dtype: DType | None) -> Tensor:
    """`data / temperature`, in the wider of its own type and the result's."""
    if dtype is not None and dtype.kind != "f":
        raise MXNetError(f"dtype must be a float type, not {dtype.name}")
    x = P.widen(data if dtype is None else data.astype(max(dtype, data.dtype)))
    return x if temperature in (None, 1) else x / temperature


def _as_result(y: Tensor, data: Tensor, dtype: DType | None) -> Tensor:
    return y.astype(data.dtype if dtype is None else dtype)


def _length_shape(data: Shape, axis: int) -> dict[str, Shape]:
    return {"length": without_axis(data, axis)}


@operator(
    "softmax",
    inputs=lambda use_length: ["data", "length"] if use_length else ["data"],
    shapes=[*KEEPS_SHAPE, _length_shape],
)
def softmax(
    data: Tensor,
    length: AnyType | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Tensor:
    """`exp(data / temperature)`, scaled to sum to 1 along `axis`. Past `length` it is 0."""
    x = _logits(data, temperature, dtype)
    if length is None:
        return _as_result(P.softmax(x, axis), data, dtype)
    axis = P.axis_index(axis, x.ndim)
    positions = positions_along(x.shape, axis)
    lengths = length.astype(INT64).reshape(*P.with_extent(x.shape, axis, 1))
    # An empty row keeps its first element, so that no NaN arises on the way to its zeros.
    weights = P.softmax(P.where(positions < P.maximum(lengths, 1), x, -math.inf), axis)
    return _as_result(P.where(lengths > 0, weights, 0), data, dtype)


def _refuse_length(use_length: bool | None) -> None:
    if use_length:
        raise MXNetError("use_length is for softmax only")


@operator("softmin", same_shape=True)
def softmin(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Tensor:
    """The softmax of `-data`."""
    _refuse_length(use_length)
    return softmax(-data, axis=axis, temperature=temperature, dtype=dtype)


@operator("log_softmax", same_shape=True)
def log_softmax(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Tensor:
    """The logarithm of `softmax`, which stays exact where that underflows."""
    _refuse_length(use_length)
    return _as_result(P.log_softmax(_logits(data, temperature, dtype), axis), data, dtype)


@operator("SoftmaxActivation", same_shape=True)
def softmax_activation(
    data: Tensor, *, mode: Literal["instance", "channel"] = "instance"
) -> Tensor:
    """Softmax over the last axis, or over the channels at each position."""
    return P.softmax(data, -1 if mode == "instance" else 1)
