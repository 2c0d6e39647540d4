"""Joins nodes into the larger ONNX operators that runtimes have their best kernels for.

Each of `_RULES` takes a value that one node alone uses, and that node's constant operand. It may
offer one node for both.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from symbind.formats.onnx.export import values as V
from symbind.formats.onnx.export.values import Value
from symbind.graph.extents import is_symbolic, same
from symbind.graph.types import FLOAT32, Array


def fuse(outputs: Sequence[Value]) -> list[Value]:
    uses = Counter([*outputs, *(x for value in V.values_of(outputs) for x in value.inputs)])

    def rule(old: Value, new: Value) -> Value:
        if new.dtype.kind != "f":
            return new
        fused = (_leaky(*new.inputs) or _bounded(*new.inputs)) if new.kind == "Where" else None
        if len(new.inputs) == 2 and uses[old.inputs[0]] == 1:
            x, operand = new.inputs
            join = _RULES.get((x.kind, new.kind))
            if join and operand.kind in (V.CONSTANT, V.EXTENTS) and same(x.shape, new.shape):
                fused = join(x, operand)
        if fused is not None:
            fused.layer = fused.layer or new.layer
        return fused or new

    fused = V.rewrite(outputs, rule)
    V.credit_layers(fused)
    return fused


def _along(operand: Value, x: Value, axes: range) -> Array | None:
    """A finite constant that changes only along `axes` of `x`, as an array of those axes."""
    shape = (1,) * (len(x.shape) - len(operand.shape)) + operand.shape
    if operand.array is None or not np.isfinite(operand.array).all():
        return None
    if any(extent != 1 for axis, extent in enumerate(shape) if axis not in axes):
        return None
    part = slice(axes.start, axes.stop)
    if is_symbolic(x.shape[part]):
        return None
    return np.broadcast_to(operand.array.reshape(shape[part]), x.shape[part])


def _per_channel(operand: Value, x: Value) -> Array | None:
    return _along(operand, x, range(1, 2)) if len(x.shape) > 1 else None


def _with_bias(x: Value, bias: Array | None, operand: Value) -> Value | None:
    """`x`, with more added to its optional third input."""
    if bias is None:
        return None
    total = bias + x.inputs[2].attrs["value"] if x.inputs[2:] else bias
    return replace(x, inputs=(*x.inputs[:2], V.constant(total, layer=operand.layer)))


def _scaled_convolution(conv: Value, operand: Value) -> Value | None:
    data, weight, *bias = conv.inputs
    scale = _per_channel(operand, conv)
    if scale is None or weight.array is None or conv.dtype != FLOAT32:
        return None
    scaled = V.constant((weight.array.T * scale).T, layer=weight.layer)
    offsets = (V.constant(x.attrs["value"] * scale, layer=x.layer) for x in bias)
    return replace(conv, inputs=(data, scaled, *offsets))


def _biased(x: Value, operand: Value) -> Value | None:
    return _with_bias(x, _per_channel(operand, x), operand)


def _gemm(product: Value, operand: Value) -> Value | None:
    is_matrix = len(product.shape) == 2
    return _biased(replace(product, kind="Gemm"), operand) if is_matrix else None


def _batch_norm(product: Value, operand: Value) -> Value | None:
    x, factor = product.inputs
    if len(x.shape) < 3 or x.dtype != FLOAT32:
        return None
    if not same(x.shape, product.shape) or same(factor.size, 1):
        return None
    scale, bias = _per_channel(factor, x), _per_channel(operand, x)
    if scale is None or bias is None:
        return None
    mean = np.zeros_like(scale)
    is_shifted = x.kind == "Add" and same(x.inputs[0].shape, x.shape)
    if is_shifted and (shift := _per_channel(x.inputs[1], x)) is not None:
        x, mean = x.inputs[0], -shift
    inputs = map(V.constant, (scale, bias, mean, np.ones_like(scale)))
    return V.restate("BatchNormalization", x, *inputs, shape=x.shape, epsilon=0.0)


def _per_feature(operand: Value, norm: Value) -> Array | None:
    features = _along(operand, norm, range(norm.attrs["axis"], len(norm.shape)))
    return features if features is not None and features.size == operand.size else None


def _scaled_norm(norm: Value, operand: Value) -> Value | None:
    is_plain = len(norm.inputs) == 2 and norm.inputs[1].kind == "Expand"
    if not is_plain or (scale := _per_feature(operand, norm)) is None:
        return None
    return replace(norm, inputs=(norm.inputs[0], V.constant(scale, layer=operand.layer)))


def _mean(total: Value, count: Value) -> Value | None:
    x, axes = total.inputs[0], total.inputs[1].attrs["value"].tolist()
    divisor = count.attrs.get("numbers", (count.number,))
    if not same(divisor, (math.prod(x.shape[axis] for axis in axes),)):
        return None
    if x.dtype == FLOAT32 and axes == list(range(2, len(x.shape))):
        return V.apply("GlobalAveragePool", x, shape=total.shape)
    return replace(total, kind="ReduceMean")


def _average(total: Value, count: Value) -> Value | None:
    mean, taps = total.inputs
    cancels = mean.kind == "AveragePool" and taps.number is not None and taps.number == count.number
    return mean if cancels else None


def _clip(raised: Value, high: Value) -> Value | None:
    x, low = raised.inputs
    return None if low.shape or high.shape else V.apply("Clip", x, low, high)


def _bounded(condition: Value, bound: Value, otherwise: Value) -> Value | None:
    """`where(x < low, low, x)`, and then `where(high < x, high, that)`."""
    if condition.kind != "Less" or bound.shape or bound.number is None:
        return None
    if otherwise.kind == "Max" and condition.inputs[0].number == bound.number:
        x, low = otherwise.inputs
        is_clip = x is condition.inputs[1] and low.number is not None and low.number <= bound.number
        return _clip(otherwise, bound) if is_clip else None
    is_floor = condition.inputs[0] is otherwise and condition.inputs[1].number == bound.number
    return V.apply("Max", otherwise, bound) if is_floor else None


def _leaky(condition: Value, x: Value, otherwise: Value) -> Value | None:
    """`where(0 < x, x, x * slope)`."""
    if condition.kind != "Less" or condition.inputs[0].number != 0 or condition.inputs[1] is not x:
        return None
    if otherwise.kind != "Mul" or x not in otherwise.inputs or not same(otherwise.shape, x.shape):
        return None
    left, right = otherwise.inputs
    slope = right if left is x else left
    if slope.array is None or x.dtype != FLOAT32:
        return None
    is_uniform = slope.number is not None
    return V.apply("LeakyRelu", x, alpha=slope.number) if is_uniform else V.apply("PRelu", x, slope)


_RULES: dict[tuple[str, str], Callable[[Value, Value], Value | None]] = {
    ("Conv", "Add"): _biased,
    ("Conv", "Mul"): _scaled_convolution,
    ("ConvTranspose", "Add"): _biased,
    ("Gemm", "Add"): _biased,
    ("LayerNormalization", "Add"): lambda x, bias: _with_bias(x, _per_feature(bias, x), bias),
    ("LayerNormalization", "Mul"): _scaled_norm,
    ("MatMul", "Add"): _gemm,
    ("Max", "Min"): _clip,
    ("Mul", "Add"): _batch_norm,
    ("Mul", "Div"): _average,
    ("ReduceSum", "Div"): _mean,
}
