"""Fourier transforms, count sketches and the likelihood of a Hawkes process."""

import math

from symbind.base import MXNetError
from symbind.graph import DType, Shape
from symbind.graph.types import FLOAT64, INT64
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType, operator
from symbind.ops.primitives import Tensor
from symbind.ops.shared.arithmetic import doublings

Complex = tuple[Tensor, Tensor]


def _roots(rows: int, columns: int, period: int, dtype: DType) -> Complex:
    """exp(-2 pi i * row * column / period)."""
    steps = P.fmod(P.iota(rows)[:, None] * P.iota(columns), period)
    angles = steps.astype(FLOAT64) * (-2 * math.pi / period)
    return P.cos(angles).astype(dtype), P.sin(angles).astype(dtype)


def _direct_transform(real: Tensor, imaginary: Tensor) -> Complex:
    length = real.shape[-1]
    cos, sin = _roots(length, length, length, real.dtype)
    return real @ cos - imaginary @ sin, real @ sin + imaginary @ cos


def _fourier(real: Tensor, imaginary: Tensor) -> Complex:
    """One split of Cooley and Tukey, which leaves two small matrix products."""
    *batch, length = real.shape
    rows = next(n for n in range(math.isqrt(length) or 1, 0, -1) if length % n == 0)
    a, b = _direct_transform(
        *(x.reshape(*batch, rows, length // rows).mT for x in (real, imaginary))
    )
    cos, sin = _roots(length // rows, rows, length, real.dtype)
    a, b = _direct_transform((a * cos - b * sin).mT, (a * sin + b * cos).mT)
    return a.mT.reshape(*real.shape), b.mT.reshape(*real.shape)


@operator("_contrib_fft", ignored=["compute_size"])
def fft(data: Tensor) -> Tensor:
    """The Fourier transform along the last axis, with real and imaginary parts interleaved."""
    real = P.widen(data)
    spectrum = P.stack(_fourier(real, P.full_like(real, 0)), -1)
    return spectrum.reshape(*data.shape[:-1], 2 * data.shape[-1]).astype(data.dtype)


@operator("_contrib_ifft", ignored=["compute_size"])
def ifft(data: Tensor) -> Tensor:
    """The real part of the inverse of `fft`, which is not divided by the length."""
    if data.shape[-1] % 2:
        raise MXNetError(f"expected pairs of real and imaginary parts, not {data.shape[-1]} values")
    wide = P.widen(data)
    return _fourier(wide[..., 0::2], -wide[..., 1::2])[0].astype(data.dtype)


@operator("_contrib_count_sketch", ignored=["processing_batch_size"])
def count_sketch(data: Tensor, h: AnyType, s: Tensor, *, out_dim: int) -> Tensor:
    """Sums along the last axis: element i, times the sign `s[i]`, is added to output `h[i]`."""
    features = data.shape[-1]
    if h.size != features or s.size != features:
        raise MXNetError(f"h and s must have an element for each of {features} features")
    signed = (data * P.stop_gradient(s).reshape(features)).reshape(-1, features).mT[None]
    zeros = P.full((1, out_dim, signed.shape[2]), 0, data.dtype)
    sums = P.scatter(zeros, h.reshape(1, features), signed, "add")
    return sums[0].mT.reshape(*data.shape[:-1], out_dim)


def _hawkes_shapes(lda: Shape, lags: Shape) -> dict[str, Shape]:
    if len(lda) != 2:
        raise MXNetError(f"expected lda of (samples, marks), not {lda}")
    samples, kinds = lda
    return {
        **dict.fromkeys(("alpha", "beta"), (kinds,)),
        **dict.fromkeys(("lags", "marks"), (samples, lags[-1])),
        **dict.fromkeys(("valid_length", "max_time"), (samples,)),
        "state": lda,
    }


def _decayed_sums(values: Tensor, decays: Tensor) -> Tensor:
    """`sums[:, t] = decays[:, t] * sums[:, t - 1] + values[:, t]`, in doubling strides."""
    for stride in doublings(values.shape[1]):
        later = [(0, 0), (stride, -stride), (0, 0)]
        values, decays = values + decays * P.pad(values, later), decays * P.pad(decays, later)
    return values


@operator("_contrib_hawkesll", outputs=lambda: ["output", "out_state"], shapes=_hawkes_shapes)
def hawkes_log_likelihood(
    lda: Tensor,
    alpha: Tensor,
    beta: Tensor,
    state: Tensor,
    lags: Tensor,
    marks: AnyType,
    valid_length: Tensor,
    max_time: Tensor,
) -> list[Tensor]:
    """The log likelihood of sequences of marked events, and their memory at `max_time`.

    Each mark has the rate `lda`, plus `alpha * beta * exp(-beta * age)` for each of its events.
    """
    dtype = lda.dtype
    lda, alpha, beta = map(P.widen, (lda, alpha, beta))
    state, lags, max_time = (P.widen(P.stop_gradient(x)) for x in (state, lags, max_time))
    counted = P.iota(lags.shape[1], FLOAT64) < valid_length.astype(FLOAT64)[:, None]
    lags = P.where(counted, lags, 0)[..., None]
    happened = P.equal(marks.astype(INT64)[..., None], P.iota(lda.shape[1])) & counted[..., None]
    events = happened.astype(lda.dtype)
    decays = P.exp(-beta * lags)
    start = [(0, 0), (1, 0), (0, 0)]
    memory = _decayed_sums(P.concatenate([state[:, None], events], 1), P.pad(decays, start))
    rates = lda[:, None] + alpha * beta * decays * memory[:, :-1]
    final = memory[:, -1] * P.exp(-beta * (max_time[:, None] - P.reduce_sum(lags, 1)))
    expected = lda * max_time[:, None] + alpha * (state + P.reduce_sum(events, 1) - final)
    observed = P.reduce_sum(P.log(P.where(happened, rates, 1)), (1, 2))
    return [y.astype(dtype) for y in (observed - P.reduce_sum(expected, 1), final)]
