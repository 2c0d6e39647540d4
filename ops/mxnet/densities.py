"""Probability densities and masses. Each set of parameters scores a row of samples."""

import math
from collections.abc import Callable

from symbind.base import MXNetError
from symbind.ops import primitives as P
from symbind.ops.definition import Function, operator
from symbind.ops.mxnet.habits import at_least_1d
from symbind.ops.primitives import Tensor
from symbind.ops.shared.axes import with_rank


def _density(name: str) -> Callable[[Function], Function]:
    return operator(f"_random_pdf_{name}", f"random_pdf_{name}")


def _aligned(sample: Tensor, *parameters: Tensor) -> list[Tensor]:
    """The samples, and each parameter with new axes to broadcast against them."""
    given = parameters[0].shape
    if sample.shape[: len(given)] != given or parameters[-1].shape != given:
        raise MXNetError(f"the shape {sample.shape} must begin with that of each parameter")
    columns = [with_rank(x, sample.ndim) for x in parameters]
    return [P.widen(x) for x in (sample, *columns)]


def _result(log_density: Tensor, sample: Tensor, is_log: bool) -> Tensor:
    return (log_density if is_log else P.exp(log_density)).astype(sample.dtype)


def _log_power(base: Tensor, exponent: Tensor) -> Tensor:
    """The logarithm of `base ** exponent`, where `0 ** 0` is 1."""
    return exponent * P.log(P.where(P.equal(base, 0) & P.equal(exponent, 0), 1, base))


@_density("uniform")
def pdf_uniform(sample: Tensor, low: Tensor, high: Tensor, *, is_log: bool = False) -> Tensor:
    """The density of the uniform distribution from `low` to `high`."""
    x, low, high = _aligned(sample, low, high)
    return _result(P.where((x < low) | (x > high), -math.inf, -P.log(high - low)), sample, is_log)


@_density("normal")
def pdf_normal(sample: Tensor, mu: Tensor, sigma: Tensor, *, is_log: bool = False) -> Tensor:
    """The density of the normal distribution of mean `mu` and standard deviation `sigma`."""
    x, mu, sigma = _aligned(sample, mu, sigma)
    z = (x - mu) / sigma
    return _result(-0.5 * z * z - P.log(sigma * math.sqrt(2 * math.pi)), sample, is_log)


@_density("exponential")
def pdf_exponential(sample: Tensor, lam: Tensor, *, is_log: bool = False) -> Tensor:
    """The density of the exponential distribution of rate `lam`."""
    x, lam = _aligned(sample, lam)
    return _result(P.where(x < 0, -math.inf, P.log(lam) - lam * x), sample, is_log)


@_density("gamma")
def pdf_gamma(sample: Tensor, alpha: Tensor, beta: Tensor, *, is_log: bool = False) -> Tensor:
    """The density of the gamma distribution of shape `alpha` and rate (not scale) `beta`."""
    x, alpha, beta = _aligned(sample, alpha, beta)
    log_density = alpha * P.log(beta) + _log_power(x, alpha - 1) - beta * x - P.lgamma(alpha)
    return _result(log_density, sample, is_log)


@_density("poisson")
def pdf_poisson(sample: Tensor, lam: Tensor, *, is_log: bool = False) -> Tensor:
    """The probabilities of the Poisson distribution of rate `lam`."""
    x, lam = _aligned(sample, lam)
    return _result(_log_power(lam, x) - P.lgamma(x + 1) - lam, sample, is_log)


def _log_negative_binomial(x: Tensor, k: Tensor, p: Tensor) -> Tensor:
    ways = P.lgamma(x + k) - P.lgamma(x + 1) - P.lgamma(k)
    return ways + k * P.log(p) + _log_power(1 - p, x)


@_density("negative_binomial")
def pdf_negative_binomial(sample: Tensor, k: Tensor, p: Tensor, *, is_log: bool = False) -> Tensor:
    """The probability of so many failures before `k` successes of probability `p`."""
    return _result(_log_negative_binomial(*_aligned(sample, k, p)), sample, is_log)


@_density("generalized_negative_binomial")
def pdf_generalized_negative_binomial(
    sample: Tensor, mu: Tensor, alpha: Tensor, *, is_log: bool = False
) -> Tensor:
    """The probabilities of the negative binomial of mean `mu` and dispersion `alpha`."""
    x, mu, alpha = _aligned(sample, mu, alpha)
    return _result(_log_negative_binomial(x, 1 / alpha, 1 / (1 + mu * alpha)), sample, is_log)


@_density("dirichlet")
def pdf_dirichlet(sample: Tensor, alpha: Tensor, *, is_log: bool = False) -> Tensor:
    """The density of the Dirichlet distribution, whose components lie along the last axis."""
    given = alpha.shape[:-1]
    if (*sample.shape[: len(given)], sample.shape[-1]) != alpha.shape:
        raise MXNetError(f"samples of shape {sample.shape} do not fit alpha of shape {alpha.shape}")
    alpha = P.widen(alpha).reshape(*given, *[1] * (sample.ndim - alpha.ndim), alpha.shape[-1])
    terms = _log_power(P.widen(sample), alpha - 1) - P.lgamma(alpha)
    log_density = P.reduce_sum(terms, -1) + P.lgamma(P.reduce_sum(alpha, -1))
    return _result(at_least_1d(log_density), sample, is_log)
