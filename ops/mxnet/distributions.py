"""Draws from distributions. Parameters are float32 or float64 tensors that broadcast to `shape`.

Rejection samplers make a fixed number of attempts for every element and keep the first success.
That needs no loop, and gives the same numbers on any number of threads.
"""

import math

from symbind.graph import Shape
from symbind.graph.types import FLOAT64
from symbind.ops import primitives as P
from symbind.ops.primitives import Random, Tensor
from symbind.ops.shared.axes import with_rank

# All attempts fail less than once in ten million draws; the result is then the typical value.
_GAMMA_ATTEMPTS = 6
_POISSON_ATTEMPTS = 12
# Below this rate, Poisson's distribution is tabulated. What the table leaves out is below 1e-12.
_TABULATED_RATE, _TABLE_SIZE = 10, 40


def _leading_steps(count: int, shape: Shape) -> Tensor:
    """0, 1, ... along a new axis before those of `shape`."""
    return with_rank(P.iota(count), 1 + len(shape))


def _first_accepted(candidates: Tensor, accepted: Tensor, otherwise: Tensor) -> Tensor:
    attempts = _leading_steps(accepted.shape[0], accepted.shape[1:])
    first = P.reduce_min(P.where(accepted, attempts, attempts.size), 0)
    chosen = P.reduce_sum(P.where(P.equal(attempts, first), candidates, 0), 0)
    return P.where(first < attempts.size, chosen, otherwise)


def uniform(random: Random, shape: Shape, low: Tensor, high: Tensor) -> Tensor:
    return low + (high - low) * random.uniform(shape, low.dtype)


def normal(random: Random, shape: Shape, mean: Tensor, deviation: Tensor) -> Tensor:
    return mean + deviation * random.normal(shape, mean.dtype)


def exponential(random: Random, shape: Shape, rate: Tensor) -> Tensor:
    return -P.log1p(-random.uniform(shape, rate.dtype)) / rate


def gamma(random: Random, shape: Shape, alpha: Tensor, scale: Tensor) -> Tensor:
    """Marsaglia and Tsang (2000), who reach a shape below 1 from the one that is 1 greater."""
    wide, attempts = alpha.astype(FLOAT64), (_GAMMA_ATTEMPTS, *shape)
    d = P.where(wide < 1, wide + 1, wide) - 1 / 3
    x, u = random.normal(attempts).astype(FLOAT64), random.uniform(attempts).astype(FLOAT64)
    root = 1 + x / P.sqrt(9 * d)
    v = root * root * root
    accepted = (v > 0) & (P.log1p(-u) < 0.5 * x * x + d * (1 - v + P.log(v)))
    draws = _first_accepted(d * v, accepted, d)
    draws *= P.where(wide < 1, P.power(1 - random.uniform(shape, FLOAT64), 1 / wide), 1)
    return draws.astype(scale.dtype) * scale


def _poisson_by_table(random: Random, shape: Shape, rate: Tensor) -> Tensor:
    counts = _leading_steps(_TABLE_SIZE, shape).astype(FLOAT64)
    log_factorials = P.constant([math.lgamma(k + 1) for k in range(_TABLE_SIZE)])
    log_powers = P.where(counts > 0, counts * P.log(rate), 0)
    masses = P.exp(log_powers - rate - log_factorials.reshape(*counts.shape))
    passed = P.cumsum(masses, 0) <= random.uniform(shape, FLOAT64)
    return P.reduce_sum(passed.astype(FLOAT64), 0)


def _poisson_by_rejection(random: Random, shape: Shape, rate: Tensor) -> Tensor:
    """Hörmann's transformed rejection (1993), for rates from 10."""
    attempts = (_POISSON_ATTEMPTS, *shape)
    u, v = random.uniform(attempts, FLOAT64) - 0.5, 1 - random.uniform(attempts).astype(FLOAT64)
    b = 0.931 + 2.53 * P.sqrt(rate)
    a = 0.02483 * b - 0.059
    edge = 0.5 - abs(u)
    k = P.floor((2 * a / edge + b) * u + rate + 0.43)
    hat = (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)
    accepted = (k >= 0) & (P.log(v * hat) <= k * P.log(rate) - rate - P.lgamma(k + 1))
    return _first_accepted(k, accepted, P.rint(rate))


def poisson(random: Random, shape: Shape, rate: Tensor) -> Tensor:
    wide = rate.astype(FLOAT64)
    is_small = wide < _TABULATED_RATE
    if (known := P.constant_value(is_small)) is not None and known.size == 1:
        method = _poisson_by_table if known else _poisson_by_rejection
        return method(random, shape, wide).astype(rate.dtype)
    small, large = (way(random, shape, wide) for way in (_poisson_by_table, _poisson_by_rejection))
    return P.where(is_small, small, large).astype(rate.dtype)


def negative_binomial(random: Random, shape: Shape, k: Tensor, p: Tensor) -> Tensor:
    return poisson(random, shape, gamma(random, shape, k, (1 - p) / p))


def generalized_negative_binomial(
    random: Random, shape: Shape, mean: Tensor, dispersion: Tensor
) -> Tensor:
    rate = gamma(random, shape, 1 / dispersion, dispersion * mean)
    return poisson(random, shape, P.where(P.equal(dispersion, 0), mean, rate))
