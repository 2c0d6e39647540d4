"""Functions of one element."""

import math
from collections.abc import Callable

import numpy as np

from symbind.graph.types import FLOAT64
from symbind.ops import primitives as P
from symbind.ops.definition import operator
from symbind.ops.mxnet.habits import in_floats, with_sparse
from symbind.ops.primitives import Tensor
from symbind.ops.shared.activations import softsign
from symbind.ops.shared.arithmetic import guard_zero, whole_power

Function = Callable[[Tensor], Tensor]


def _exact(names: tuple[str, ...], function: Function, doc: str) -> None:
    """Define a function that computes in its input's own type."""

    def body(data: Tensor) -> Tensor:
        return function(data)

    body.__doc__ = doc
    operator(*names, same_shape=True)(body)


def _real(names: tuple[str, ...], function: Function, doc: str) -> None:
    """Define a function of real numbers."""
    _exact(names, lambda x: in_floats(function, x), doc)


def _rounding(names: tuple[str, ...], function: Function, doc: str) -> None:
    """Define a function that leaves integers as they are."""
    _exact(names, lambda x: function(x) if x.dtype.kind == "f" else x, doc)


def _guarded(function: Function) -> Function:
    return lambda x: function(guard_zero(x))


def _sign(x: Tensor) -> Tensor:
    return P.where(P.is_nan(x), 0, P.sign(x))


def _round_half_away(x: Tensor) -> Tensor:
    whole = P.trunc(x)
    return P.where(abs(x - whole) >= 0.5, whole + P.sign(x), whole)


def _round_half_down(x: Tensor) -> Tensor:
    below, above = P.floor(x), P.ceil(x)
    return P.where(x - below <= above - x, below, above)


def _straight_through(function: Function) -> Function:
    return lambda x: P.custom_gradient(function(x), [x], lambda grad: [grad])


def _logarithm(x: Tensor, base: int) -> Tensor:
    """Exact at the powers of `base`, where callers go on to round it up or down."""
    estimate = P.log(x) / math.log(base)
    nearest = P.rint(estimate)
    is_power = P.equal(P.power(base, nearest.astype(FLOAT64)).astype(x.dtype), x)
    result = P.where(is_power, nearest, estimate)
    return P.custom_gradient(result, [guard_zero(x)], lambda grad: [grad / (x * math.log(base))])


def _gamma(x: Tensor) -> Tensor:
    wide = x.astype(FLOAT64)  # exp turns the absolute error of lgamma into a relative one.
    magnitude, below = P.exp(P.lgamma(wide)), P.floor(wide)
    factorial = P.where(wide < 0, math.nan, P.rint(magnitude))
    between = P.where(P.fmod(below, 2) < 0, -magnitude, magnitude)
    result = P.where(P.equal(wide, below), factorial, between).astype(x.dtype)
    return P.custom_gradient(result, [x], lambda grad: [grad * result * P.digamma(x)])


def _erfinv(x: Tensor) -> Tensor:
    """Winitzki's approximation, good to 0.2%, refined by Halley's method."""

    def slope(y: Tensor) -> Tensor:
        return math.sqrt(math.pi) / 2 * P.exp(y * y)

    wide = x.astype(FLOAT64)
    log = P.log1p(-wide * wide)
    offset, excess = 2 / (math.pi * 0.147) + log / 2, -log / 0.147
    root = P.sign(wide) * P.sqrt(excess / (P.sqrt(offset * offset + excess) + offset))
    for _ in range(3):
        step = (P.erf(root) - wide) * slope(root)
        root = root - step / (1 + root * step)
    result = P.where(P.equal(abs(wide), 1), wide * math.inf, root).astype(x.dtype)
    return P.custom_gradient(result, [x], lambda grad: [grad * slope(result)])


_exact(with_sparse("abs"), _guarded(P.absolute), "The absolute value.")
_exact(with_sparse("negative"), P.negative, "`-data`.")
_exact(with_sparse("square"), lambda x: whole_power(x, 2), "`data * data`.")
_exact(with_sparse("relu"), P.relu, "`max(data, 0)`.")
_exact(with_sparse("sign"), _sign, "-1, 0 or 1, as `data` is negative, zero or positive.")
_exact(("logical_not",), lambda x: P.equal(x, 0).astype(x.dtype), "1 where `data` is 0, else 0.")
_exact(
    with_sparse("_contrib_sign_ste"),
    _straight_through(_sign),
    "`sign`, through which the gradient passes unchanged.",
)

_rounding(with_sparse("floor"), P.floor, "Round down.")
_rounding(with_sparse("ceil"), P.ceil, "Round up.")
_rounding(with_sparse("trunc"), P.trunc, "Round toward zero.")
_rounding(with_sparse("fix"), P.trunc, "Round toward zero, as `trunc` does.")
_rounding(with_sparse("round"), _round_half_away, "The nearest integer; halves go away from zero.")
_rounding(with_sparse("rint"), _round_half_down, "The nearest integer; halves go down.")
_rounding(
    with_sparse("_contrib_round_ste"),
    _straight_through(_round_half_away),
    "`round`, through which the gradient passes unchanged.",
)

_real(("reciprocal",), _guarded(lambda x: 1 / x), "`1 / data`.")
_real(with_sparse("sqrt"), _guarded(P.sqrt), "The square root.")
_real(with_sparse("rsqrt"), _guarded(lambda x: 1 / P.sqrt(x)), "One over the square root.")
_real(with_sparse("cbrt"), _guarded(P.cbrt), "The cube root.")
_real(("rcbrt",), _guarded(lambda x: 1 / P.cbrt(x)), "One over the cube root.")
_real(with_sparse("exp"), P.exp, "e to the power of `data`.")
_real(with_sparse("expm1"), P.expm1, "`exp(data) - 1`, accurate near zero.")
_real(with_sparse("log"), P.log, "The natural logarithm.")
_real(with_sparse("log1p"), P.log1p, "`log(1 + data)`, accurate near zero.")
_real(with_sparse("log2"), lambda x: _logarithm(x, 2), "The logarithm to base 2.")
_real(with_sparse("log10"), lambda x: _logarithm(x, 10), "The logarithm to base 10.")
_real(with_sparse("sin"), P.sin, "The sine of radians.")
_real(with_sparse("cos"), P.cos, "The cosine of radians.")
_real(with_sparse("tan"), P.tan, "The tangent of radians.")
_real(with_sparse("arcsin"), P.asin, "The inverse sine.")
_real(with_sparse("arccos"), P.acos, "The inverse cosine.")
_real(with_sparse("arctan"), P.atan, "The inverse tangent.")
_real(with_sparse("sinh"), P.sinh, "The hyperbolic sine.")
_real(with_sparse("cosh"), P.cosh, "The hyperbolic cosine.")
_real(with_sparse("tanh"), P.tanh, "The hyperbolic tangent.")
_real(with_sparse("arcsinh"), P.asinh, "The inverse hyperbolic sine.")
_real(with_sparse("arccosh"), P.acosh, "The inverse hyperbolic cosine.")
_real(with_sparse("arctanh"), P.atanh, "The inverse hyperbolic tangent.")
_real(with_sparse("degrees"), lambda x: x * math.degrees(1), "Radians, as degrees.")
_real(with_sparse("radians"), lambda x: x * math.radians(1), "Degrees, as radians.")
_real(with_sparse("sigmoid"), P.sigmoid, "`1 / (1 + exp(-data))`.")
_real(("softsign",), softsign, "`data / (1 + abs(data))`.")
_real(("erf",), P.erf, "The error function.")
_real(("erfinv",), _erfinv, "The inverse of the error function.")
_real(with_sparse("gamma"), _gamma, "The gamma function.")
_real(with_sparse("gammaln"), P.lgamma, "The logarithm of the gamma function's absolute value.")


@operator(*with_sparse("clip"), same_shape=True)
def clip(data: Tensor, *, a_min: float, a_max: float) -> Tensor:
    """Limit each element to the range from `a_min` to `a_max`."""
    if data.dtype.kind in "iu":
        limits = np.iinfo(data.dtype)
        a_min, a_max = (min(max(bound, limits.min), limits.max) for bound in (a_min, a_max))
    return P.where(data > a_max, a_max, P.where(data < a_min, a_min, data))


@operator("hard_sigmoid", same_shape=True)
def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """`alpha * data + beta`, limited to the range from 0 to 1."""

    def ramp(x: Tensor) -> Tensor:
        line = alpha * x + beta
        return P.where(line >= 1, 1, P.where(line <= 0, 0, line))

    return in_floats(ramp, data)


@operator("smooth_l1", same_shape=True)
def smooth_l1(data: Tensor, *, scalar: float = 1.0) -> Tensor:
    """Huber's loss: quadratic within `1 / scalar**2` of zero, and of slope 1 beyond."""
    curvature = scalar * scalar
    knee = 1 / curvature if curvature else math.inf

    def huber(x: Tensor) -> Tensor:
        is_far = abs(x) > knee
        loss = P.where(is_far, abs(x) - knee / 2, curvature / 2 * x * x)
        slope = P.where(is_far, P.sign(x), curvature * x)
        return P.custom_gradient(loss, [x], lambda grad: [grad * slope])

    return in_floats(huber, data)


@operator("_contrib_quadratic", same_shape=True)
def quadratic(data: Tensor, *, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Tensor:
    """`a * data**2 + b * data + c`."""
    return in_floats(lambda x: (a * x + b) * x + c, data)


@operator("_contrib_div_sqrt_dim", same_shape=True)
def div_sqrt_dim(data: Tensor) -> Tensor:
    """Divide by the square root of the last extent."""
    divisor = P.sqrt(P.constant(data.shape[-1], FLOAT64))
    return in_floats(lambda x: x / divisor.astype(x.dtype), data)
