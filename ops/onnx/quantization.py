"""Linear quantisation."""

from symbind.base import MXNetError
from symbind.graph import DType
from symbind.graph.types import FLOAT32, INT32, UINT8
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import onnx_operator
from symbind.ops.onnx.sliding import AutoPad, conv_window
from symbind.ops.primitives import Tensor
from symbind.ops.shared.arithmetic import saturate
from symbind.ops.shared.axes import transposed


def _spread(values: Tensor, like: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """One value for all of `like`, for each index along `axis`, or for each block along it."""
    if block_size:
        return P.take(values, P.iota(like.shape[axis]) / block_size, axis)
    if values.size == 1:
        return values.reshape()
    if values.ndim > 1:
        return values
    return P.reshape(values, P.with_extent((1,) * like.ndim, axis, like.shape[axis]))


def _zero_point(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    return P.constant(0, x.dtype) if zero is None else _spread(zero, x, axis)


def _quantized(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    if dtype.kind not in "iu":
        raise MXNetError(f"cannot quantise to {dtype.name}")
    rounded = P.rint(P.widen(steps))
    rounded = rounded if zero is None else rounded + zero.astype(rounded.dtype)
    return saturate(rounded, dtype)


def _quantized_type(output_dtype: DType | None, zero: DType = UINT8) -> dict[str, DType]:
    return {"output": zero if output_dtype is None else output_dtype}


@onnx_operator("QuantizeLinear", dtypes=_quantized_type, ignored=("saturate",))
def quantize(
    x: AnyType,
    scale: AnyType,
    zero: AnyType | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
) -> Tensor:
    working = scale.dtype if precision is None else precision
    steps = x.astype(working) / _spread(scale.astype(working), x, axis, block_size)
    dtype = _quantized_type(output_dtype, UINT8 if zero is None else zero.dtype)["output"]
    return _quantized(steps, None if zero is None else _spread(zero, x, axis, block_size), dtype)


@onnx_operator(
    "DynamicQuantizeLinear",
    outputs=("output", "scale", "zero"),
    dtypes=lambda: {"output": UINT8, "scale": FLOAT32, "zero": UINT8},
)
def dynamic_quantize(x: AnyType) -> list[Tensor]:
    """ONNX's function divides by zero if all of `x` is zero. The scale is then 1."""
    x = x.astype(FLOAT32)
    low, high = P.minimum(P.reduce_min(x), 0), P.maximum(P.reduce_max(x), 0)
    scale = P.where(P.equal(low, high), 1, (high - low) / 255)
    zero = _quantized(-low / scale, None, UINT8)
    return [quantize(x, scale, zero), scale, zero]


def _dequantized_type(output_dtype: DType | None, scale: DType) -> dict[str, DType]:
    return _quantized_type(output_dtype, scale)


@onnx_operator("DequantizeLinear", dtypes=_dequantized_type)
def dequantize(
    x: AnyType,
    scale: AnyType,
    zero: AnyType | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    step = P.widen(_spread(scale, x, axis, block_size))
    steps = x.astype(step.dtype)
    if zero is not None:
        steps -= _spread(zero.astype(step.dtype), x, axis, block_size)
    return (steps * step).astype(_dequantized_type(output_dtype, scale.dtype)["output"])


@onnx_operator("MatMulInteger", dtypes=lambda: {"output": INT32})
def integer_matmul(
    a: AnyType, b: AnyType, a_zero: AnyType | None = None, b_zero: AnyType | None = None
) -> Tensor:
    if b.ndim == 1:
        return P.squeeze(integer_matmul(a, b[:, None], a_zero, b_zero), -1)
    if a.ndim == 1:
        return P.squeeze(integer_matmul(a[None], b, a_zero, b_zero), -2)
    return P.integer_matmul(a, b, _zero_point(a, a_zero, -2), _zero_point(b, b_zero, -1))


@onnx_operator("QLinearMatMul", dtypes=lambda zero: {"output": zero})
def quantized_matmul(
    a: AnyType,
    a_scale: AnyType,
    a_zero: AnyType,
    b: AnyType,
    b_scale: AnyType,
    b_zero: AnyType,
    scale: AnyType,
    zero: AnyType,
) -> Tensor:
    total = integer_matmul(a, b, a_zero, b_zero)
    ratio = P.widen(_spread(a_scale, a, -2) * _spread(b_scale, b, -1) / _spread(scale, total, -2))
    return _quantized(total.astype(ratio.dtype) * ratio, _spread(zero, total, -2), zero.dtype)


@onnx_operator("ConvInteger", dtypes=lambda: {"output": INT32}, ignored=("kernel_shape",))
def integer_conv(
    x: AnyType,
    weight: AnyType,
    x_zero: AnyType | None = None,
    weight_zero: AnyType | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = conv_window(x, weight, auto_pad, dilations, pads, strides)
    images, filters = P.move_axis(x, 1, -1), transposed(weight, (*range(2, weight.ndim), 1, 0))
    zeros = _zero_point(images, x_zero, -1), _zero_point(filters, weight_zero, -1)
    return P.move_axis(P.integer_convolution(images, filters, *zeros, window, group), -1, 1)


@onnx_operator("QLinearConv", dtypes=lambda zero: {"output": zero}, ignored=("kernel_shape",))
def quantized_conv(
    x: AnyType,
    x_scale: AnyType,
    x_zero: AnyType,
    weight: AnyType,
    weight_scale: AnyType,
    weight_zero: AnyType,
    scale: AnyType,
    zero: AnyType,
    bias: AnyType | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    total = integer_conv(
        *(x, weight, x_zero, weight_zero),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        pads=pads,
        strides=strides,
    )
    if bias is not None:
        total += _spread(bias.astype(INT32), total, 1)
    ratio = x_scale.reshape() * _spread(weight_scale, total, 1) / scale.reshape()
    return _quantized(total.astype(ratio.dtype) * ratio, zero.reshape(), zero.dtype)
