"""Counts of n-grams of integers."""

import math
from typing import Literal

import numpy as np

from symbind.base import MXNetError
from symbind.graph.types import FLOAT32, INT64, Array
from symbind.ops import primitives as P
from symbind.ops.attributes import Floats, Ints
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import onnx_operator
from symbind.ops.primitives import Tensor


def _find(grams: Tensor, pool: Array) -> tuple[Tensor, Tensor]:
    """By bisection, the row of the sorted `pool` for each of `grams`, and whether it is equal."""
    table, low = P.constant(pool), P.full(grams.shape[:-1], 0, INT64)
    for power in reversed(range((len(pool) - 1).bit_length())):
        middle = P.minimum(low + 2**power, len(pool) - 1)
        row, reaches = P.take(table, middle), P.constant(True)
        for at in reversed(range(pool.shape[1])):
            mine, its = grams[..., at], row[..., at]
            reaches = (mine > its) | (P.equal(mine, its) & reaches)
        low = P.where(reaches, middle, low)
    return low, P.reduce_min(P.equal(P.take(table, low), grams), -1)


@onnx_operator("TfIdfVectorizer", dtypes=lambda: {"output": FLOAT32})
def tf_idf_vectorizer(
    x: AnyType,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints,
    weights: Floats = (),
) -> Tensor:
    if x.ndim not in (1, 2):
        raise MXNetError("expected one sequence, or a batch of them")
    batch, length, width = math.prod(x.shape[:-1]), x.shape[-1], max(ngram_indexes) + 1
    rows = x.astype(INT64).reshape(batch, length)
    counts, first = P.full((batch, width, 1), 0, FLOAT32), 0
    for size, flat in enumerate(np.split(np.array(pool_int64s, INT64), ngram_counts[1:]), 1):
        listed = flat.reshape(-1, size)
        pool, order = np.unique(listed, axis=0, return_index=True)
        columns, first = np.array(ngram_indexes)[first + order], first + len(listed)
        if not (len(pool) and min_gram_length <= size <= max_gram_length):
            continue
        widest = 1 if size == 1 else min(max_skip_count + 1, (length - 1) // (size - 1))
        for gap in range(1, widest + 1):
            places = length - (size - 1) * gap
            grams = P.stack([rows[:, at * gap : at * gap + places] for at in range(size)], -1)
            row, is_listed = _find(grams, pool)
            ones = is_listed.astype(FLOAT32)[..., None]
            counts = P.scatter(counts, P.take(P.constant(columns), row), ones, "add")
    y = counts.reshape(*x.shape[:-1], width)
    y = P.minimum(y, 1) if mode == "IDF" else y
    if mode == "TF" or not weights:
        return y
    by_column = np.zeros(width, FLOAT32)
    by_column[list(ngram_indexes)] = weights
    return y * P.constant(by_column)
