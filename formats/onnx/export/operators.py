"""The ONNX form of each primitive: `rule(shape of the result, *inputs, **attributes)`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from symbind.formats.onnx.export import values as V
from symbind.formats.onnx.export.decompositions import joined_axis
from symbind.formats.onnx.export.layouts import Held, Order, common_order, in_order
from symbind.formats.onnx.export.values import Value
from symbind.graph import DType, Shape, TensorType
from symbind.graph.extents import is_symbolic, length, pinned, same, span
from symbind.graph.types import BOOL, FLOAT64, INT32, INT64, UINT32
from symbind.ops import primitives as P
from symbind.ops.primitives import Primitive, Region, Window
from symbind.ops.primitives.sources import Arguments, listed

Rule = Callable[..., Held | Sequence[Held]]

_SAME_NAME = (
    *("acos", "acosh", "add", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "equal"),
    *("erf", "exp", "floor", "less", "log", "relu", "sigmoid", "sign", "sin", "sinh", "sqrt"),
    *("tan", "tanh"),
)
_ELEMENTWISE = {
    **{name: name.title() for name in _SAME_NAME},
    "absolute": "Abs",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "divide": "Div",
    "fmod": "Mod",
    "invert": "BitwiseNot",
    "less_equal": "LessOrEqual",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "rint": "Round",
    "shift_left": "BitShift",
    "shift_right": "BitShift",
    "subtract": "Sub",
}
_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "fmod": {"fmod": 1},
    "shift_left": {"direction": "LEFT"},
    "shift_right": {"direction": "RIGHT"},
}
_LOGICAL = {
    **{f"Bitwise{kind}": kind for kind in ("And", "Or", "Xor", "Not")},
    "Max": "Or",
    "Min": "And",
}
_COMPARISONS = ("Equal", "Less", "LessOrEqual")
_REDUCTIONS = {"add": "Sum", "multiply": "Prod", "maximum": "Max", "minimum": "Min"}
_BEFORE_THE_START, _PAST_THE_END = int(np.iinfo(INT64).min), int(np.iinfo(INT64).max)


def _widened(x: Value) -> Value:
    """Runtimes have few kernels for bool, and for short or unsigned integers."""
    if x.dtype.kind != "f" and x.dtype.itemsize < 4:
        return V.cast(x, INT32)
    return V.cast(x, INT64) if x.dtype == UINT32 else x


def _pointwise(compute: Callable[..., Value]) -> Rule:
    """A rule from a function of values that broadcast against each other."""

    def rule(shape: Shape, *inputs: Held, **attrs: Any) -> Held:
        order = common_order(inputs)
        operands = [x.compact(order) for x in inputs]
        if any(x.number is None for x in operands):
            operands = [x if x.number is None else V.reshape(x, ()) for x in operands]
        result = compute(*operands, **attrs)
        return Held(
            V.reshape(result, (1,) * len(shape)) if not result.shape else result, order, shape
        )

    return rule


def _arithmetic(name: str, *operands: Value) -> Value:
    kind, dtype = _ELEMENTWISE[name], operands[0].dtype
    if dtype == BOOL and kind in _LOGICAL:
        return V.apply(_LOGICAL[kind], *operands)
    wide = list(map(_widened, operands))
    if kind in _COMPARISONS:
        return V.apply(kind, *wide, dtype=BOOL)
    attrs = _ATTRIBUTES.get(name, {})
    if kind in ("Div", "Mod") and dtype.kind != "f" and not wide[1].number:
        zero, one = (V.constant(number, wide[1].dtype) for number in (0, 1))
        by_zero = V.apply("Equal", wide[1], zero, dtype=BOOL)
        safe = V.apply(kind, wide[0], _where(by_zero, one, wide[1]), **attrs)
        return V.cast(_where(by_zero, zero, safe), dtype)
    return V.cast(V.apply(kind, *wide, **attrs), dtype)


def _where(condition: Value, if_true: Value, if_false: Value) -> Value:
    if condition.number is not None:
        return if_true if condition.number else if_false
    return V.cast(V.apply("Where", condition, _widened(if_true), _widened(if_false)), if_true.dtype)


def _cast(x: Value, dtype: DType) -> Value:
    wraps = x.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4
    return V.cast(V.cast(x, INT64) if wraps else x, dtype)


def _table(
    shape: Shape, function: Callable[..., Any], arguments: Arguments, type_: TensorType
) -> Held:
    """One that only Python can fill is pinned to its size."""
    if function is listed:
        return Held.of(V.reshape(V.constant(cast(Shape, arguments), type_.dtype), shape))
    return Held.of(V.constant(P.TABLE.reference(function, arguments, type_)))


def _bounds(indices: range, extent: int) -> tuple[int, int]:
    """A slice's start and stop. ONNX counts a negative one from the end."""

    def plain(bound: int) -> int:
        if not is_symbolic(bound) or is_symbolic(bound - extent):
            return bound
        return bound - extent if bound < extent else _PAST_THE_END

    start, stop = indices.start, indices.stop
    if indices.step < 0 and is_symbolic(stop):  # It may be -1.
        return plain(start), stop - extent
    return plain(start), plain(stop) if indices.step > 0 or stop >= 0 else _BEFORE_THE_START


def _slice(shape: Shape, x: Held, region: Region) -> Held:
    cuts = {
        place: region[axis]
        for place, (axis, extent) in enumerate(zip(x.order, x.value.shape, strict=True))
        if not same(extent, 1) and not same(region[axis], span(0, extent))
    }
    if not cuts:
        return replace(x, shape=shape)
    bounds = (_bounds(indices, x.value.shape[place]) for place, indices in cuts.items())
    starts, stops = map(V.ints, zip(*bounds, strict=True))
    steps = V.ints(indices.step for indices in cuts.values())
    kept = tuple(length(cuts[at]) if at in cuts else n for at, n in enumerate(x.value.shape))
    part = V.restate("Slice", x.value, starts, stops, V.ints(cuts), steps, shape=kept)
    return Held(part, x.order, shape)


def _assemble(
    _: Shape, *pieces: Held, regions: Sequence[Region], shape: Shape, fill: float
) -> Held:
    order = common_order(pieces)
    values, result = [piece.whole(order) for piece in pieces], in_order(shape, order)
    if (axis := joined_axis(regions, shape)) is not None:
        return Held.of(V.apply("Concat", *values, shape=result, axis=order.index(axis)), order)
    (region,), wide = regions, _widened(values[0])
    before = [region[axis].start for axis in order]
    after = [shape[axis] - region[axis].start - length(region[axis]) for axis in order]
    widths, filler = V.ints(before + after), V.constant(fill, wide.dtype)
    padded = V.restate("Pad", wide, widths, filler, shape=result)
    return Held.of(V.cast(padded, values[0].dtype), order)


def _reduce(shape: Shape, x: Held, combine: str, axes: Order) -> Held:
    kind, wide = f"Reduce{_REDUCTIONS[combine]}", _widened(x.whole(x.order))
    result = V.restate(kind, wide, V.ints(sorted(x.places(axes))), shape=in_order(shape, x.order))
    return Held.of(V.cast(result, x.dtype), x.order)


def _cumsum(_: Shape, x: Held, axis: int) -> Held:
    wide, place = _widened(x.whole(x.order)), V.constant(x.order.index(axis), INT64)
    return Held.of(V.cast(V.restate("CumSum", wide, place, shape=wide.shape), x.dtype), x.order)


def _softmax(kind: str, _: Shape, x: Held, axis: int) -> Held:
    return Held.of(V.apply(kind, x.whole(x.order), axis=x.order.index(axis)), x.order)


def _standardize(_: Shape, x: Held, axes: Order, eps: float) -> list[Held]:
    order = sorted(x.order, key=axes.__contains__)
    data, first = x.whole(order), len(order) - len(axes)

    def mean(terms: Value) -> Value:
        shape = (*data.shape[:first], *[1] * len(axes))
        return V.restate("ReduceMean", terms, V.ints(range(first, len(order))), shape=shape)

    centred = V.apply("Sub", data, average := mean(data))
    variance = mean(V.apply("Mul", centred, centred))
    if data.dtype == FLOAT64 or not axes:  # LayerNormalization sums in float32.
        spread = V.apply("Sqrt", V.apply("Add", variance, V.constant(eps, data.dtype)))
        result = V.apply("Div", centred, spread)
    else:
        ones = V.expand(V.constant(np.ones([1] * len(axes), data.dtype)), data.shape[first:])
        result = V.apply("LayerNormalization", data, ones, axis=first, epsilon=float(eps))
    return [Held.of(value, order) for value in (result, average, variance)]


def _matmul(shape: Shape, a: Held, b: Held) -> Held:
    left, right = (V.expand(x.compact(), x.distinct[:-2] + x.shape[-2:]) for x in (a, b))
    product = (*P.broadcast_shapes(left.shape[:-2], right.shape[:-2]), *shape[-2:])
    result = V.apply("MatMul", _widened(left), _widened(right), shape=product)
    return replace(Held.of(V.cast(result, a.dtype)), shape=shape)


def _slide(kind: str, shape: Shape, x: Held, window: Window, *others: Value, **attrs: Any) -> Held:
    """A node over channels-first data, whose result stays that way for the next one."""
    order = (0, window.rank + 1, *range(1, window.rank + 1))
    if max(window.dilation) > 1:
        attrs["dilations"] = window.dilation
    attrs |= {"kernel_shape": window.kernel, "strides": window.stride}
    attrs["pads"] = tuple(widths[side] for side in (0, 1) for widths in window.padding)
    attrs = {name: pinned(value) for name, value in attrs.items()}  # ONNX's cannot vary.
    result = V.restate(kind, x.whole(order), *others, shape=in_order(shape, order), **attrs)
    return Held.of(result, order)


def _weight(filters: Held) -> Value:
    *kernel, channels, outputs = range(len(filters.shape))
    return filters.whole((outputs, channels, *kernel))


def _convolution(shape: Shape, x: Held, filters: Held, window: Window, groups: int) -> Held:
    return _slide("Conv", shape, x, window, _weight(filters), group=groups)


def _integer_convolution(
    shape: Shape,
    x: Held,
    filters: Held,
    x_zero: Held,
    filter_zero: Held,
    window: Window,
    groups: int,
) -> Held:
    def sums(weight: Value, *zero: Value) -> Held:
        others = weight, V.reshape(x_zero.value, ()), *zero
        found = _slide("ConvInteger", shape, x, window, *others, group=groups)
        return replace(found, value=replace(found.value, dtype=INT32))

    weight, zeros = _weight(filters), filter_zero.value
    if zeros.array is not None and len(distinct := np.unique(zeros.array)) == 1:
        return sums(weight, V.constant(distinct[0]))
    # ONNX Runtime takes one zero point for all filters, so each one's share is subtracted here.
    ones = V.expand(V.constant(np.ones([1] * len(weight.shape), weight.dtype)), weight.shape)
    by_channel = V.reshape(V.cast(zeros, INT32), (zeros.size, *[1] * window.rank))
    total, share = sums(weight), V.apply("Mul", sums(ones).value, by_channel)
    return replace(total, value=V.apply("Sub", total.value, share))


def _integer_matmul(shape: Shape, a: Held, b: Held, a_zero: Held, b_zero: Held) -> Held:
    count = b_zero.value.size
    zeros = V.reshape(a_zero.value, ()), V.reshape(b_zero.value, () if count == 1 else (count,))
    return Held.of(V.apply("MatMulInteger", a.whole(), b.whole(), *zeros, shape=shape, dtype=INT32))


def _transposed_convolution(
    _: Shape, x: Held, filters: Held, window: Window, groups: int, shape: Shape
) -> Held:
    axes = zip(window.padded(shape)[1:-1], window.span, window.stride, strict=True)
    unreached = tuple((extent - span) % stride for extent, span, stride in axes)
    weight = _weight(filters)
    return _slide("ConvTranspose", shape, x, window, weight, group=groups, output_padding=unreached)


def _sum_pool(shape: Shape, x: Held, window: Window) -> Held:
    mean = _slide("AveragePool", shape, x, window, count_include_pad=1)
    return Held.of(V.apply("Mul", mean.value, V.constant(window.taps, x.dtype)), mean.order)


def _clipped(indices: Value, extent: int) -> Value:
    if indices.array is not None and not is_symbolic(extent):
        return V.constant(np.clip(indices.array, 0, extent - 1))
    return V.apply("Clip", indices, V.constant(0, INT64), V.constant(extent - 1, INT64))


def _gather(shape: Shape, x: Held, indices: Held) -> Held:
    if same(indices.distinct[0], 1):  # All of the batch takes the same rows.
        rows = V.reshape(V.expand(indices.compact(), (1, shape[1])), shape[1:2])
        taken = V.restate("Gather", x.whole(), _clipped(rows, x.shape[1]), shape=shape, axis=1)
        return Held.of(taken)
    rows = V.reshape(_clipped(indices.whole(), x.shape[1]), (*indices.shape, 1))
    return Held.of(
        V.restate("GatherElements", x.whole(), V.expand(rows, shape), shape=shape, axis=1)
    )


def _scatter(shape: Shape, x: Held, indices: Held, updates: Held, combine: str) -> Held:
    rows = V.reshape(_clipped(indices.whole(), x.shape[1]), (*indices.shape, 1))
    inputs = _widened(x.whole()), V.expand(rows, updates.shape), _widened(updates.whole())
    reduction = "none" if combine == "replace" else combine[:3]
    result = V.restate("ScatterElements", *inputs, shape=shape, axis=1, reduction=reduction)
    return Held.of(V.cast(result, x.dtype))


def smallest(keys: Value, count: int) -> Value:
    """The indices of the `count` smallest keys along the last axis. Ties keep their order."""
    shape = (*keys.shape[:-1], count)
    found = V.apply("TopK", keys, V.ints([count]), shape=shape, largest=0)
    return replace(found, output=1)


def _argsort(shape: Shape, x: Held, count: int | None) -> Held:
    keys = _widened(x.whole())
    if keys.dtype.kind == "f":
        keys = _where(V.apply("IsNaN", keys, dtype=BOOL), V.constant(np.inf, keys.dtype), keys)
    return Held.of(smallest(keys, shape[-1]))


RULES: dict[Primitive, Rule] = {
    **{
        getattr(P, name).primitive: _pointwise(functools.partial(_arithmetic, name))
        for name in _ELEMENTWISE
    },
    P.ARGSORT: _argsort,
    P.ASSEMBLE: _assemble,
    P.BROADCAST: lambda _, x, shape: replace(x, shape=shape),
    P.CAST: _pointwise(_cast),
    P.CONSTANT: lambda _, value: Held.of(V.constant(value)),
    P.CONVOLUTION: _convolution,
    P.CUMSUM: _cumsum,
    P.GATHER: _gather,
    P.INTEGER_CONVOLUTION: _integer_convolution,
    P.INTEGER_MATMUL: _integer_matmul,
    P.IOTA: lambda _, count, dtype: Held.of(V.cast(V.iota(count), dtype)),
    P.LOG_SOFTMAX: functools.partial(_softmax, "LogSoftmax"),
    P.MATMUL: _matmul,
    P.MAX_POOL: functools.partial(_slide, "MaxPool"),
    P.REDUCE: _reduce,
    P.RESHAPE: lambda _, x, shape: x.reshaped(shape),
    P.SCATTER: _scatter,
    P.SLICE: _slice,
    P.SOFTMAX: functools.partial(_softmax, "Softmax"),
    P.STANDARDIZE: _standardize,
    P.SUM_POOL: _sum_pool,
    P.TABLE: _table,
    P.TRANSPOSE: lambda _, x, axes: x.transposed(axes),
    P.TRANSPOSED_CONVOLUTION: _transposed_convolution,
    P.WHERE: _pointwise(_where),
}
