"""Operators on 8-bit integers. Products are exact; the others go by way of real values."""

from collections.abc import Callable

from symbind.base import MXNetError
from symbind.graph import DType
from symbind.graph.types import FLOAT32, INT32
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType
from symbind.ops.onnx.activations import leaky_relu, softmax
from symbind.ops.onnx.layout import concat
from symbind.ops.onnx.microsoft.definition import microsoft_operator, plus
from symbind.ops.onnx.quantization import (
    dequantize,
    dynamic_quantize,
    integer_matmul,
    quantize,
    quantized_conv,
)
from symbind.ops.onnx.sliding import AutoPad, average_pool, global_average_pool, max_pool
from symbind.ops.primitives import Tensor


def _stored_like(like: Tensor, y: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return quantize(y, scale, zero, output_dtype=like.dtype)


def _with_channels(last: bool, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A function of channels-first data, on data whose channels may be `last`."""
    return P.move_axis(function(P.move_axis(x, -1, 1)), 1, -1) if last else function(x)


def _define_binary(name: str, function: Callable[..., Tensor]) -> None:
    @microsoft_operator(name)
    def binary(
        a: Tensor,
        a_scale: AnyType,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: AnyType,
        b_zero: Tensor | None,
        scale: AnyType,
        zero: Tensor | None = None,
    ) -> Tensor:
        y = function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
        return _stored_like(a, y, scale, zero)


_define_binary("QLinearAdd", P.add)
_define_binary("QLinearMul", P.multiply)


@microsoft_operator("QLinearWhere")
def quantized_where(
    condition: AnyType,
    a: Tensor,
    a_scale: AnyType,
    a_zero: Tensor,
    b: Tensor,
    b_scale: AnyType,
    b_zero: Tensor,
    scale: AnyType,
    zero: Tensor,
) -> Tensor:
    y = P.where(condition, dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return quantize(y, scale, zero)


@microsoft_operator("QLinearSigmoid")
def quantized_sigmoid(
    x: Tensor, x_scale: AnyType, x_zero: Tensor | None, scale: AnyType, zero: Tensor | None = None
) -> Tensor:
    return _stored_like(x, P.sigmoid(dequantize(x, x_scale, x_zero)), scale, zero)


@microsoft_operator("QLinearLeakyRelu")
def quantized_leaky_relu(
    x: Tensor,
    x_scale: AnyType,
    x_zero: Tensor | None,
    scale: AnyType,
    zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return _stored_like(x, leaky_relu(dequantize(x, x_scale, x_zero), alpha=alpha), scale, zero)


@microsoft_operator("QLinearSoftmax")
def quantized_softmax(
    x: Tensor,
    x_scale: AnyType,
    x_zero: Tensor | None,
    scale: AnyType,
    zero: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    y = softmax(dequantize(x, x_scale, x_zero), axis=axis, flatten=opset < 13)
    return quantize(y, scale, zero)


@microsoft_operator("QLinearConcat")
def quantized_concat(scale: AnyType, zero: Tensor, *triples: AnyType, axis: int) -> Tensor:
    """Each piece comes with its scale and its zero point."""
    if not triples or len(triples) % 3:
        raise MXNetError("expected a scale and a zero point with each piece")
    pieces = map(dequantize, triples[::3], triples[1::3], triples[2::3])
    return quantize(concat(*pieces, axis=axis), scale, zero)


@microsoft_operator("QLinearGlobalAveragePool")
def quantized_global_average_pool(
    x: Tensor,
    x_scale: AnyType,
    x_zero: Tensor,
    scale: AnyType,
    zero: Tensor,
    *,
    channels_last: bool = False,
) -> Tensor:
    y = _with_channels(channels_last, global_average_pool, dequantize(x, x_scale, x_zero))
    return quantize(y, scale, zero)


@microsoft_operator("QLinearAveragePool")
def quantized_average_pool(
    x: Tensor,
    x_scale: AnyType,
    x_zero: Tensor | None,
    scale: AnyType,
    zero: Tensor | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    channels_last: bool = False,
    count_include_pad: bool = False,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    def pool(data: Tensor) -> Tensor:
        return average_pool(
            data,
            kernel_shape=kernel_shape,
            auto_pad=auto_pad,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            pads=pads,
            strides=strides,
        )

    y = _with_channels(channels_last, pool, dequantize(x, x_scale, x_zero))
    return _stored_like(x, y, scale, zero)


@microsoft_operator("NhwcMaxPool")
def channels_last_max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    results = max_pool(
        P.move_axis(x, -1, 1),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
    )
    return P.move_axis(next(results), 1, -1)


@microsoft_operator("QLinearConv", ignored=("kernel_shape",))
def quantized_conv_in_any_layout(
    x: AnyType,
    x_scale: AnyType,
    x_zero: AnyType,
    weight: AnyType,
    weight_scale: AnyType,
    weight_zero: AnyType,
    scale: AnyType,
    zero: Tensor,
    bias: AnyType | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    channels_last: bool = False,
    dilations: Ints = (),
    group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    def convolve(data: Tensor) -> Tensor:
        return quantized_conv(
            *(data, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, bias),
            auto_pad=auto_pad,
            dilations=dilations,
            group=group,
            pads=pads,
            strides=strides,
        )

    return _with_channels(channels_last, convolve, x)


def _gemm_type(optional_inputs: tuple[str, ...], zero: DType | None = None) -> dict[str, DType]:
    if "zero" not in optional_inputs:
        return {"output": FLOAT32}
    return {} if zero is None else {"output": zero}


@microsoft_operator("QGemm", dtypes=_gemm_type)
def quantized_gemm(
    a: AnyType,
    a_scale: AnyType,
    a_zero: AnyType,
    b: AnyType,
    b_scale: AnyType,
    b_zero: AnyType,
    c: AnyType | None = None,
    scale: AnyType | None = None,
    zero: AnyType | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    """The result is real unless it has a scale and a zero point."""
    total = integer_matmul(a.mT if transA else a, b.mT if transB else b, a_zero, b_zero)
    y = plus(total.astype(INT32), c).astype(FLOAT32) * (alpha * a_scale * b_scale)
    return y if scale is None or zero is None else quantize(y, scale, zero)


@microsoft_operator("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: AnyType,
    b: AnyType,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: AnyType | None = None,
    b_zero: AnyType | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    step = P.widen(a_scale) * P.widen(b_scale)
    y = integer_matmul(a, b, a_zero, b_zero).astype(step.dtype) * step
    return plus(y, bias).astype(a_scale.dtype)


@microsoft_operator("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor,
    b: AnyType,
    b_scale: Tensor,
    b_zero: AnyType | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    steps, scale, zero = dynamic_quantize(a)
    return matmul_integer_to_float(steps, b, scale, b_scale, zero, b_zero, bias).astype(a.dtype)
