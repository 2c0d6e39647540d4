"""Random numbers. A node with a `seed` of its own draws the same ones in every run."""

import numpy as np

from symbind.graph import DType
from symbind.graph.types import FLOAT32, FLOAT64, INT32, UINT32
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import Measured, given_type_or_own, onnx_operator
from symbind.ops.primitives import Tensor


def _source(random: P.Random, seed: float | None) -> P.Random:
    return random if seed is None else P.Random(P.constant(np.array([seed], FLOAT64).view(UINT32)))


@onnx_operator("RandomNormal")
def random_normal(
    *,
    shape: Ints,
    dtype: DType = FLOAT32,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    random: P.Random,
) -> Tensor:
    return _source(random, seed).normal(shape, dtype) * scale + mean


@onnx_operator("RandomNormalLike", dtypes=given_type_or_own)
def random_normal_like(
    x: Measured,
    *,
    dtype: DType | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    random: P.Random,
) -> Tensor:
    return _source(random, seed).normal(x.shape, x.dtype if dtype is None else dtype) * scale + mean


@onnx_operator("RandomUniform")
def random_uniform(
    *,
    shape: Ints,
    dtype: DType = FLOAT32,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    random: P.Random,
) -> Tensor:
    return _source(random, seed).uniform(shape, dtype) * (high - low) + low


@onnx_operator("RandomUniformLike", dtypes=given_type_or_own)
def random_uniform_like(
    x: Measured,
    *,
    dtype: DType | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    random: P.Random,
) -> Tensor:
    units = _source(random, seed).uniform(x.shape, x.dtype if dtype is None else dtype)
    return units * (high - low) + low


@onnx_operator("Bernoulli", dtypes=given_type_or_own)
def bernoulli(
    x: AnyType, *, dtype: DType | None = None, seed: float | None = None, random: P.Random
) -> Tensor:
    """1 with the probability `x`, as the specification says. ONNX's function has it reversed."""
    wide = P.widen(x)
    is_drawn = _source(random, seed).uniform(x.shape, wide.dtype) < wide
    return is_drawn.astype(x.dtype if dtype is None else dtype)


@onnx_operator("Multinomial")
def multinomial(
    x: AnyType,
    *,
    dtype: DType = INT32,
    sample_size: int = 1,
    seed: float | None = None,
    random: P.Random,
) -> Tensor:
    """Each row of `x` has the logarithms of unnormalised probabilities."""
    rows, classes = x.shape
    bounds = P.cumsum(P.softmax(x.astype(FLOAT64), 1), 1)
    points = _source(random, seed).uniform((rows, sample_size), FLOAT64) * bounds[:, classes - 1 :]
    return P.reduce_sum((bounds[:, None] <= points[..., None]).astype(INT32), 2).astype(dtype)
