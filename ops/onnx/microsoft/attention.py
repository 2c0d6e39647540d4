"""Attention and rotary embeddings. Heads are laid out as (batch, heads, length, size)."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from symbind.base import MXNetError
from symbind.graph.extents import maximum
from symbind.graph.types import FLOAT64, INT64
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import KnownInt
from symbind.ops.onnx.indexing import checked, gather
from symbind.ops.onnx.microsoft.definition import Off, microsoft_operator, plus
from symbind.ops.onnx.microsoft.quantized import matmul_integer_to_float
from symbind.ops.primitives import Tensor

_MASKED = -10000.0


def _split_heads(x: Tensor, heads: int) -> Tensor:
    batch, length, width = x.shape
    return x.reshape(batch, length, heads, width // heads).transpose(0, 2, 1, 3)


def _join_heads(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * size)


def _after(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None else P.concatenate([past, new.astype(past.dtype)], 2)


def _scores(query: Tensor, key: Tensor, scale: float) -> Tensor:
    products = P.widen(query) @ P.widen(key).mT
    usual = P.constant(query.shape[-1], FLOAT64) ** -0.5
    return products * (scale or usual.astype(products.dtype))


def _only(is_visible: Tensor, scores: Tensor) -> Tensor:
    """Not minus infinity, which would make NaN of a row in which nothing is visible."""
    return P.where(is_visible, scores, float(np.finfo(scores.dtype).min))


def _unmasked(mask: Tensor, batch: int, length: int, total: int) -> Tensor:
    """Which keys count, ready to broadcast to the scores. A vector has ends, then any starts."""
    if mask.ndim == 1 and mask.size in (batch, 2 * batch):
        keys, bounds = P.iota(total), mask.astype(INT64).reshape(mask.size, 1, 1, 1)
        before_end = keys < bounds[:batch]
        return before_end if mask.size == batch else before_end & (keys >= bounds[batch:])
    if mask.shape == ((batch, total) if mask.ndim == 2 else (batch, length, total)):
        return P.expand_dims(mask > 0, range(1, 5 - mask.ndim))
    raise MXNetError(f"a mask of shape {mask.shape} is not supported for {total} keys")


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    scale: float,
    masked: float,
    causal_from: int | None,
) -> Tensor:
    """With `causal_from`, the first query has that position among the keys, and sees no later."""
    batch, _, length, _ = query.shape
    total = key.shape[2]
    scores = plus(_scores(query, key, scale), bias)
    if mask is not None:
        scores += (~_unmasked(mask, batch, length, total)).astype(scores.dtype) * masked
    if causal_from is not None:
        scores = _only(P.iota(total) <= P.iota(length)[:, None] + causal_from, scores)
    return _join_heads(P.softmax(scores, -1) @ P.widen(value))


def _self_attention(
    projected: Tensor,
    widths: Ints,
    heads: int,
    past: Tensor | None,
    mask: Tensor | None,
    bias: Tensor | None,
    scale: float,
    masked: float,
    is_causal: bool,
) -> Iterator[Tensor]:
    """The result, then the keys and values so far."""
    parts = P.split(projected, widths or [projected.shape[-1] // 3] * 3, -1)
    query, key, value = (_split_heads(x, heads) for x in parts)
    if past is not None:
        key, value = _after(past[0], key), _after(past[1], value)
    start = key.shape[2] - query.shape[2] if is_causal else None
    yield _attend(query, key, value, mask, bias, scale, masked, start)
    yield P.stack([key, value])


@microsoft_operator("Attention", outputs=("output", "present"), ignored=("rotary_embedding_dim",))
def attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: AnyType | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Off = "0",
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: Off = "0",
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    unidirectional: bool = False,
) -> Iterator[Tensor]:
    projected = plus(P.widen(x) @ P.widen(weight), bias)
    settings = scale, mask_filter_value, unidirectional
    for y in _self_attention(
        projected, qkv_hidden_sizes, num_heads, past, mask, score_bias, *settings
    ):
        yield y.astype(x.dtype)


@microsoft_operator("QAttention", outputs=("output", "present"))
def quantized_attention(
    x: AnyType,
    weight: AnyType,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: AnyType | None = None,
    x_zero: AnyType | None = None,
    weight_zero: AnyType | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Off = "0",
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: Off = "0",
    scale: float = 0.0,
    unidirectional: bool = False,
) -> Iterator[Tensor]:
    projected = matmul_integer_to_float(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    settings = scale, mask_filter_value, unidirectional
    for y in _self_attention(projected, (), num_heads, past, mask, None, *settings):
        yield y.astype(bias.dtype)


@microsoft_operator("MultiHeadAttention", outputs=("output", "present_key", "present_value"))
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: AnyType | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASKED,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> list[Tensor]:
    """Packed inputs have the axes (batch, length, heads, parts, size)."""
    dtype = query.dtype
    if key is None or value is None:
        packed = query if key is None else key
        parts = [_join_heads(x.transpose(0, 2, 1, 3)) for x in P.unstack(packed, 3)]
        query, key, value = parts if key is None else (query, *parts)
    width = query.shape[-1]

    def heads_of(x: Tensor, start: int) -> Tensor:
        if x.ndim == 4:  # It comes from a cache, bias and all.
            return x
        own = None if bias is None else bias[start : start + x.shape[-1]]
        return _split_heads(plus(P.widen(x), own), num_heads)

    query, key, value = map(heads_of, (query, key, value), (0, width, 2 * width))
    start = (0 if past_key is None else past_key.shape[2]) if unidirectional else None
    key, value = _after(past_key, key), _after(past_value, value)
    y = _attend(query, key, value, mask, score_bias, scale, mask_filter_value, start)
    return [x.astype(dtype) for x in (y, key, value)]


def _rotated(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Turns pairs of the first elements of each head. `positions` is (batch or 1, length)."""
    half = cos.shape[1]
    cos, sin = (P.widen(gather(table, positions))[:, None] for table in (cos, sin))
    wide = P.widen(x)
    turned, rest = wide[..., : 2 * half], wide[..., 2 * half :]
    a, b = (turned[..., ::2], turned[..., 1::2]) if interleaved else P.split(turned, [half] * 2, -1)
    pairs = P.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2)
    turned = pairs.reshape(*turned.shape)
    return (P.concatenate([turned, rest], -1) if rest.shape[-1] else turned).astype(x.dtype)


@microsoft_operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    positions: AnyType,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool = False,
    is_packed_batching: Off = "0",
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal["1.0"] = "1.0",
) -> Tensor:
    """A single position is that of the first token."""
    if rotary_embedding_dim:
        cos, sin = (table[:, : rotary_embedding_dim // 2] for table in (cos, sin))
    heads = x if x.ndim == 4 else _split_heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    if positions.ndim < 2:
        positions = positions.reshape(1, 1) + P.iota(heads.shape[2], positions.dtype)
    y = _rotated(heads, positions, cos, sin, interleaved)
    return y if x.ndim == 4 else _join_heads(y)


def _cached(past: Tensor | None, new: Tensor, positions: Tensor, total: int) -> Tensor:
    """A cache of `total` places: `past` up to the first of `positions`, `new`, and then zeros."""
    batch, heads, length, size = new.shape
    if past is None or not past.shape[2]:
        kept = P.full((batch, heads, total, size), 0, new.dtype)
    else:
        padded = P.pad(past, [(0, 0), (0, 0), (0, total - past.shape[2]), (0, 0)])
        kept = P.where(P.iota(total)[:, None] < positions[:, None, :1, None], padded, 0)
    places = P.broadcast_to(positions[:, None], (batch, heads, length))
    rows = batch * heads
    cache = P.scatter(
        kept.reshape(rows, total, size),
        places.reshape(rows, length),
        new.reshape(rows, length, size),
        "replace",
    )
    return cache.reshape(*kept.shape)


@microsoft_operator(
    "GroupQueryAttention",
    outputs=("output", "present_key", "present_value"),
    ignored=("k_norm_epsilon", "q_norm_epsilon", "qk_norm_epsilon"),
)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: AnyType,
    total_length: KnownInt,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: AnyType | None = None,
    score_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: Literal["1"] = "1",
    do_rotary: bool = False,
    k_quant_type: Literal["NONE"] = "NONE",
    kv_cache_bit_width: Off = "0",
    local_window_size: int = -1,
    qk_output: Off = "0",
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    sliding_window_cache: Off = "0",
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: Literal["NONE"] = "NONE",
) -> list[Tensor]:
    """Causal attention in which groups of heads share a cache. Sequences are padded at the end."""
    if key is None or value is None:
        counts = num_heads, kv_num_heads, kv_num_heads
        query, key, value = P.split(_split_heads(query, sum(counts)), counts, 1)
    else:
        query = _split_heads(query, num_heads)
        key, value = _split_heads(key, kv_num_heads), _split_heads(value, kv_num_heads)
    batch, _, length, size = query.shape
    total = total_length if past_key is None else maximum(total_length, past_key.shape[2])
    ends = last_positions.astype(INT64).reshape(batch, 1) + 1
    positions = checked(P.maximum(ends - length, 0) + P.iota(length), total)
    if do_rotary:
        if cos is None or sin is None:
            raise MXNetError("do_rotary needs the tables of cosines and sines")
        turns = positions if position_ids is None else position_ids
        query, key = (_rotated(x, turns, cos, sin, rotary_interleaved) for x in (query, key))
    key, value = (_cached(*x, positions, total) for x in ((past_key, key), (past_value, value)))

    grouped = batch, kv_num_heads, num_heads // kv_num_heads * length
    scores = _scores(query.reshape(*grouped, size), key, scale)
    scores = scores.reshape(batch, num_heads, length, total)
    if softcap > 0:
        scores = softcap * P.tanh(scores / softcap)
    if score_bias is not None:
        scores = plus(scores, P.pad(score_bias, [(0, 0)] * 3 + [(0, total - score_bias.shape[3])]))
    keys, own = P.iota(total), positions[:, None, :, None]
    is_visible = (keys <= own) & (keys < ends[:, None, None])
    if local_window_size >= 0:
        is_visible &= keys > own - local_window_size
    scores = _only(is_visible, scores)
    if sinks is None and smooth_softmax != 1:
        weights = P.softmax(scores, -1)
    else:  # One more score takes its share, and has no value.
        sink = P.constant(0) if sinks is None else sinks.reshape(num_heads, 1, 1)
        sink = P.broadcast_to(sink.astype(scores.dtype), (batch, num_heads, length, 1))
        weights = P.softmax(P.concatenate([scores, sink], -1), -1)[..., :total]
    y = (weights.reshape(*grouped, total) @ P.widen(value)).reshape(*query.shape)
    return [_join_heads(y).astype(query.dtype), key, value]
