"""The primitives, and the uses of primitives, that ONNX has no operator for, in terms of others."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from symbind.formats.onnx.export import tables
from symbind.graph import Shape
from symbind.graph.extents import is_symbolic, length, same, span
from symbind.graph.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, UINT8, UINT64
from symbind.ops import primitives as P
from symbind.ops.primitives import Node, Primitive, Region, Tensor, Window

Restated = Tensor | Sequence[Tensor] | None


def decompose(node: Node) -> Restated:
    """What stands for a node that `translation` does not take. That may need decomposing too."""
    rule = _RULES.get(node.primitive, node.primitive.decomposition)
    return None if rule is None else rule(*node.inputs, **node.attrs)


def joined_axis(regions: Sequence[Region], shape: Shape) -> int | None:
    """The axis along which `regions` follow one another to fill `shape`, if there is one."""
    for axis, extent in enumerate(shape):
        bounds = [0, *itertools.accumulate(length(region[axis]) for region in regions)]
        slabs = [P.along(shape, axis, span(a, b - a)) for a, b in itertools.pairwise(bounds)]
        if same(bounds[-1], extent) and same(tuple(regions), tuple(slabs)):
            return axis
    return None


def _log1p(x: Tensor) -> Tensor:
    """The quotient makes up for what rounding 1 + x has lost."""
    total = 1 + x
    return P.where(P.equal(total, 1), x, P.log(total) * P.where(x > 1, 1, x / (total - 1)))


def _lgamma(x: Tensor) -> Tensor:
    """Reflected to x > 0, shifted past 8, then Stirling's series."""
    wide = P.widen(x)
    z = P.where(wide < 0.5, 1 - wide, wide)
    shift = functools.reduce(P.add, (P.log(z + step) for step in range(8)))
    z = z + 8
    s = 1 / (z * z)
    series = (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188)))) / z
    positive = (z - 0.5) * P.log(z) - z + math.log(2 * math.pi) / 2 + series - shift
    reflected = P.log(math.pi / abs(P.sin(math.pi * (wide - P.rint(wide))))) - positive
    return P.where(wide < 0.5, reflected, positive).astype(x.dtype)


def _erf(x: Tensor) -> Restated:
    """Runtimes lack it in float64. This series has no negative term, and erf(6) rounds to 1."""
    if x.dtype != FLOAT64:
        return None
    x = P.clip(x, -6, 6)
    square, series = x * x, P.full_like(x, 1)
    for n in range(100, 0, -1):
        series = 1 + series * square / (n + 0.5)
    return P.clip(2 / math.sqrt(math.pi) * x * P.exp(-square) * series, -1, 1)


def _shift(shift: P.Elementwise, x: Tensor, places: Tensor) -> Restated:
    """ONNX shifts unsigned integers only."""
    if x.dtype == UINT64:
        return None
    is_signed = shift is P.shift_right and x.dtype.kind == "i"
    bits = P.where(x < 0, ~x, x) if is_signed else x
    moved = shift(bits.astype(UINT64), places.astype(UINT64)).astype(x.dtype)
    return P.where(x < 0, ~moved, moved) if is_signed else moved


def _windows(x: Tensor, window: Window) -> Tensor:
    axes = zip(
        window.positions(x.shape), window.kernel, window.stride, window.dilation, strict=True
    )
    for axis, (count, taps, stride, dilation) in enumerate(axes):
        x = P.take(x, P.iota(count)[:, None] * stride + P.iota(taps) * dilation, 1 + 2 * axis)
    last = x.ndim - 1
    return x.transpose(0, *range(1, last, 2), *range(2, last, 2), last)


def _fold(x: Tensor, window: Window, shape: Shape) -> Tensor:
    batch, *spatial, channels = shape
    places = _windows(P.iota(math.prod(spatial)).reshape(1, *spatial, 1), window)
    indices = P.broadcast_to(places.reshape(1, places.size), (batch, places.size))
    total = P.full((batch, math.prod(spatial), channels), 0, x.dtype)
    return P.scatter(total, indices, x.reshape(*indices.shape, channels), "add").reshape(*shape)


def _assemble(*pieces: Tensor, regions: Sequence[Region], shape: Shape, fill: float) -> Restated:
    """Concatenation and padding stay."""
    is_padding = len(regions) == 1 and all(r.step == 1 for r in regions[0])
    if is_padding or joined_axis(regions, shape) is not None:
        return None
    places = P.iota(math.prod(shape)).reshape(*shape)
    result = P.full((1, places.size, 1), fill, pieces[0].dtype)
    for piece, region in zip(pieces, regions, strict=True):
        indices = P.take_region(places, region).reshape(1, piece.size)
        result = P.scatter(result, indices, piece.reshape(1, piece.size, 1), "replace")
    return result.reshape(*shape)


def _decomposed(primitive: Primitive, *inputs: Tensor, **attrs: Any) -> Tensor:
    assert primitive.decomposition is not None
    result: Tensor = primitive.decomposition(*inputs, **attrs)
    return result


def _is_plain(window: Window) -> bool:
    """ONNX's attributes take no padding that crops, or that follows a free extent."""
    return not is_symbolic(window.padding) and min(map(min, window.padding)) >= 0


def _pool(primitive: Primitive, fill: float, x: Tensor, window: Window) -> Restated:
    """Runtimes pool floats over up to three axes, and want less padding than a window."""
    is_dilated_sum = primitive is P.SUM_POOL and max(window.dilation) > 1
    if x.dtype not in (FLOAT16, FLOAT32) or window.rank > 3 or is_dilated_sum:
        return _decomposed(primitive, x, window=window)
    axes = zip(window.padding, window.kernel, strict=True)
    if _is_plain(window) and all(width < taps for widths, taps in axes for width in widths):
        return None
    padded = P.pad(x, window.widths, fill)
    return P.apply_composite(primitive, padded, window=window.without_padding())


def _convolution(x: Tensor, filters: Tensor, window: Window, groups: int) -> Restated:
    if _is_plain(window):
        return None
    return P.convolution(P.pad(x, window.widths), filters, window.without_padding(), groups)


def _unsigned(x: Tensor) -> Tensor:
    """Bytes, moved up by 128 if they are signed. A runtime's signed products may saturate."""
    return x if x.dtype == UINT8 else (x.astype(INT32) + 128).astype(UINT8)


def _are_bytes_around_one_zero(
    x: Tensor, other: Tensor, x_zero: Tensor, other_zero: Tensor
) -> bool:
    are_bytes = all(y.dtype in (INT8, UINT8) for y in (x, other))
    return (
        are_bytes
        and (x_zero.dtype, other_zero.dtype) == (x.dtype, other.dtype)
        and same(x_zero.size, 1)
    )


def _integer_convolution(*inputs: Tensor, window: Window, groups: int) -> Restated:
    x, filters, x_zero, filter_zero = inputs
    if not _are_bytes_around_one_zero(*inputs):
        return _decomposed(P.INTEGER_CONVOLUTION, *inputs, window=window, groups=groups)
    if not _is_plain(window):
        padded = P.pad(x - x_zero, window.widths) + x_zero  # Bytes wrap there and back.
        bare = window.without_padding()
        return P.integer_convolution(padded, filters, x_zero, filter_zero, bare, groups)
    if x.dtype == filters.dtype == UINT8:
        return None
    x, filters, x_zero, filter_zero = map(_unsigned, inputs)
    return P.integer_convolution(x, filters, x_zero, filter_zero, window, groups)


def _integer_matmul(*inputs: Tensor) -> Restated:
    a, b, *_ = inputs
    if b.ndim != 2 or not _are_bytes_around_one_zero(*inputs):
        return _decomposed(P.INTEGER_MATMUL, *inputs)
    return None if a.dtype == b.dtype == UINT8 else P.integer_matmul(*map(_unsigned, inputs))


def _transposed_convolution(
    x: Tensor, filters: Tensor, window: Window, groups: int, shape: Shape
) -> Restated:
    if _is_plain(window):
        return None
    bare = window.without_padding()
    whole = P.transposed_convolution(x, filters, bare, groups, window.padded(shape))
    return P.pad(whole, [(-before, -after) for before, after in window.widths])


def _routine(*inputs: Tensor, function: Callable[..., Any], **_: Any) -> Restated:
    """An ONNX graph cannot raise, so what `require` demands is taken to hold."""
    return [P.constant([True], BOOL)] if function.__name__ == "_pass_if_true" else None


def _kept(*_: Tensor, **__: Any) -> None:
    """ONNX has this composite too."""


_RULES: dict[Primitive, Callable[..., Restated]] = {
    P.cbrt.primitive: lambda x: P.sign(x) * abs(x) ** (1 / 3),
    P.erf.primitive: _erf,
    P.expm1.primitive: lambda x: P.tanh(x / 2) * (P.exp(x) + 1),
    P.lgamma.primitive: _lgamma,
    P.log1p.primitive: _log1p,
    P.not_equal.primitive: lambda a, b: ~P.equal(a, b),
    P.relu.primitive: lambda x: None if x.dtype.kind == "f" else P.maximum(x, 0),
    P.shift_left.primitive: functools.partial(_shift, P.shift_left),
    P.shift_right.primitive: functools.partial(_shift, P.shift_right),
    P.trunc.primitive: lambda x: P.where(x < 0, P.ceil(x), P.floor(x)),
    P.ASSEMBLE: _assemble,
    P.CONVOLUTION: _convolution,
    P.FOLD: _fold,
    P.INTEGER_CONVOLUTION: _integer_convolution,
    P.INTEGER_MATMUL: _integer_matmul,
    P.LOG_SOFTMAX: _kept,
    P.MAX_POOL: functools.partial(_pool, P.MAX_POOL, -math.inf),
    P.ROUTINE: _routine,
    P.SOFTMAX: _kept,
    P.STANDARDIZE: _kept,
    P.SUM_POOL: functools.partial(_pool, P.SUM_POOL, 0),
    P.TABLE: tables.computed,
    P.TRANSPOSED_CONVOLUTION: _transposed_convolution,
    P.WINDOWS: _windows,
}
