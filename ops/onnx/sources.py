"""Tensors made from attributes and shapes."""

import math

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType, Shape
from symbind.graph.extents import ceil_div, is_unknown, maximum
from symbind.graph.types import BOOL, FLOAT32, FLOAT64, INT64, UINT8, Array
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import State
from symbind.ops.onnx.definition import (
    KnownInts,
    KnownTensor,
    Measured,
    given_type_or_own,
    onnx_operator,
)
from symbind.ops.primitives import Tensor
from symbind.ops.shared.axes import diagonal_numbers


def constant_attributes(value: Array) -> dict[str, object]:
    """The attributes of a `Constant` that has exactly this value."""
    numbers = value.astype(UINT8) if value.dtype == BOOL else value
    return {"value": tuple(map(str, numbers.flat)), "shape": value.shape, "dtype": value.dtype}


@onnx_operator("Constant")
def constant(*, value: tuple[str, ...], shape: Ints, dtype: DType) -> Tensor:
    return P.constant(np.array(value, UINT8 if dtype == BOOL else dtype).reshape(shape), dtype)


@onnx_operator("ConstantOfShape")
def constant_of_shape(
    extents: KnownInts, *, value: tuple[str, ...] = ("0",), shape: Ints = (), dtype: DType = FLOAT32
) -> Tensor:
    """The attributes are those of a `Constant` of one element."""
    return P.broadcast_to(constant(value=value, shape=shape, dtype=dtype).reshape(), extents)


@onnx_operator("Buffer")
def buffer(x: State) -> Tensor:
    """Not one of ONNX's: it makes a constant too large for an attribute an auxiliary state."""
    return x


def _settled_shape(x: Tensor) -> Shape:
    """An extent that inference has yet to find must not turn into a value."""
    if any(map(is_unknown, x.shape)):
        raise MXNetError("the shape of its input is not known")
    return x.shape


@onnx_operator("Shape", dtypes=lambda: {"output": INT64})
def shape_of(x: Measured, *, start: int = 0, end: int | None = None) -> Tensor:
    return P.constant(_settled_shape(x)[start:end], INT64)


@onnx_operator("Size", dtypes=lambda: {"output": INT64})
def size_of(x: Measured) -> Tensor:
    return P.constant(math.prod(_settled_shape(x)), INT64)


@onnx_operator("Range", dtypes=lambda start: {"output": start}, ignored=("stash_type",))
def range_of(start: KnownTensor, limit: KnownTensor, delta: KnownTensor) -> Tensor:
    start, limit, delta = (x.reshape() for x in (start, limit, delta))
    first, last, step = map(_whole_number, (start, limit, delta))
    if step is not None and step == 0:
        raise MXNetError("delta must not be 0")
    if first is None or last is None or step is None:
        steps = (limit.astype(FLOAT64) - start.astype(FLOAT64)) / delta.astype(FLOAT64)
        (count,) = P.known_integers(P.ceil(steps).astype(INT64))
    else:
        count = ceil_div(last - first, step)
    counted = P.iota(maximum(count, 0), P.widen(start).dtype)
    return (counted * P.widen(delta) + P.widen(start)).astype(start.dtype)


def _whole_number(x: Tensor) -> int | None:
    """Exporters often count in floats. Such a count stays a symbol."""
    if x.dtype.kind != "f":
        return P.known_integers(x)[0]
    if (value := P.constant_value(x)) is not None:
        return int(value) if float(value).is_integer() else None
    while (node := x.node).primitive is P.RESHAPE:
        (x,) = node.inputs
    if node.primitive is not P.CAST or node.inputs[0].dtype.kind == "f":
        return None
    (number,) = P.known_integers(node.inputs[0])
    return number if abs(number) <= 2 ** np.finfo(x.dtype).nmant else None


@onnx_operator("EyeLike", dtypes=given_type_or_own)
def eye_like(x: Measured, *, dtype: DType | None = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    diagonal = P.equal(diagonal_numbers(rows, columns), k)
    return diagonal.astype(x.dtype if dtype is None else dtype)
