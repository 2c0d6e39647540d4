"""Layer normalisation, joined with the sums and lookups before it."""

from collections.abc import Iterator

from symbind.graph.types import FLOAT32, INT32
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import onnx_operator
from symbind.ops.onnx.indexing import gather
from symbind.ops.onnx.microsoft.definition import microsoft_operator, plus
from symbind.ops.onnx.normalization import group_normalization, layer_normalization
from symbind.ops.onnx.quantization import dequantize
from symbind.ops.primitives import Tensor

_EPSILON = 1e-12
_WITH_SKIP = {
    "outputs": ("output", "mean", "inverse_deviation", "sum"),
    "dtypes": lambda: {"mean": FLOAT32, "inverse_deviation": FLOAT32},
}


@onnx_operator(
    "SimplifiedLayerNormalization",
    outputs=("output", "inverse_deviation"),
    dtypes=lambda scale: {"output": scale, "inverse_deviation": FLOAT32},
    ignored=("stash_type",),
)
def rms_normalization(
    x: AnyType, scale: AnyType, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Tensor]:
    """ONNX Runtime puts this one in ONNX's own domain."""
    wide = P.widen(x)
    mean_square = P.mean(wide * wide, range(P.axis_index(axis, x.ndim), x.ndim), keepdims=True)
    factor = 1 / P.sqrt(mean_square + epsilon)
    return [(wide * factor * scale.astype(wide.dtype)).astype(scale.dtype), factor.astype(FLOAT32)]


@microsoft_operator("SkipLayerNormalization", **_WITH_SKIP)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Tensor]:
    total = plus(plus(P.widen(x), bias), skip)
    y, *statistics = layer_normalization(total, scale, shift, epsilon=epsilon)
    return [y.astype(x.dtype), *statistics, total.astype(x.dtype)]


@microsoft_operator("SkipSimplifiedLayerNormalization", **_WITH_SKIP)
def skip_rms_normalization(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = _EPSILON
) -> list[Tensor]:
    total = plus(plus(P.widen(x), bias), skip)
    y, factor = rms_normalization(total, scale, epsilon=epsilon)
    return [y, P.full_like(factor, 0), factor, total.astype(x.dtype)]


def _lengths(ids: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return P.full(ids.shape[:1], 0, INT32)
    return P.reduce_sum(P.equal(mask, 1).astype(INT32), 1)


@microsoft_operator(
    "EmbedLayerNormalization",
    outputs=("output", "lengths", "sum"),
    dtypes=lambda: {"lengths": INT32},
    ignored=("mask_index_type",),
)
def embed_layer_normalization(
    ids: AnyType,
    segment_ids: AnyType | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: AnyType | None = None,
    position_ids: AnyType | None = None,
    *,
    epsilon: float = _EPSILON,
) -> Iterator[Tensor]:
    _, length = ids.shape
    places = positions[:length] if position_ids is None else gather(positions, position_ids)
    total = plus(P.widen(gather(words, ids)), places)
    if segments is not None and segment_ids is not None:
        total = plus(total, gather(segments, segment_ids))
    yield next(layer_normalization(total, scale, shift, epsilon=epsilon)).astype(words.dtype)
    yield _lengths(ids, mask)
    yield total.astype(words.dtype)


@microsoft_operator(
    "QEmbedLayerNormalization",
    outputs=("output", "lengths"),
    dtypes=lambda: {"output": FLOAT32, "lengths": INT32},
)
def quantized_embed_layer_normalization(
    ids: AnyType,
    segment_ids: AnyType | None,
    words: AnyType,
    positions: AnyType,
    segments: AnyType | None,
    scale: AnyType,
    shift: AnyType,
    mask: AnyType | None,
    words_step: AnyType,
    positions_step: AnyType,
    segments_step: AnyType | None,
    scale_step: AnyType,
    shift_step: AnyType,
    words_zero: AnyType,
    positions_zero: AnyType,
    segments_zero: AnyType | None,
    scale_zero: AnyType,
    shift_zero: AnyType,
    *,
    epsilon: float = _EPSILON,
) -> list[Tensor]:
    """Rows are looked up first, so that no table is ever held in floats."""
    total = dequantize(gather(words, ids), words_step, words_zero)
    total += dequantize(positions[: ids.shape[1]], positions_step, positions_zero)
    if segments is not None and segment_ids is not None and segments_step is not None:
        total += dequantize(gather(segments, segment_ids), segments_step, segments_zero)
    affine = dequantize(scale, scale_step, scale_zero), dequantize(shift, shift_step, shift_zero)
    return [next(layer_normalization(total, *affine, epsilon=epsilon)), _lengths(ids, mask)]


@microsoft_operator("GroupNorm")
def group_norm(
    x: Tensor,
    scale: AnyType,
    shift: AnyType,
    *,
    activation: bool,
    groups: int,
    channels_last: bool = True,
    epsilon: float = 1e-5,
) -> Tensor:
    """The `activation` is SiLU."""
    axis = -1 if channels_last else 1
    data = P.move_axis(P.widen(x), axis, 1)
    y = group_normalization(data, scale, shift, num_groups=groups, epsilon=epsilon)
    return P.move_axis(y * P.sigmoid(y) if activation else y, 1, axis).astype(x.dtype)
