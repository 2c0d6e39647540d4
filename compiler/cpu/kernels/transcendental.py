"""exp, log, tanh and erf on float32 vectors, each within 4 units in the last place.

The C library's versions take one element at a time. The polynomials are weighted least-squares
fits at Chebyshev nodes, with the constant term first.
"""

import math
from collections.abc import Sequence

from symbind.compiler.cpu.kernels.conversions import ROUNDER
from symbind.compiler.cpu.kernels.lanes import Lanes
from symbind.graph.types import FLOAT32, INT32

# log(2) in two parts, the first so short that its product with an exponent is exact.
_LOG2_HIGH = 355 / 512
_LOG2_LOW = math.log(2) - _LOG2_HIGH
_SMALLEST_NORMAL = 2.0**-126
LEAST_EXPONENT = -87.3365  # Its `exp` is just above that.

# (exp(r) - 1 - r) / r**2, for |r| <= log(2) / 2
_EXP = (0.500000008, 0.166665159, 0.041666263, 0.00836915716, 0.00139464554)
# (tanh(x) / x - 1) / x**2 in x**2, for |x| <= 0.625
_TANH = (-0.333332817, 0.133314426, -0.0537401111, 0.0206411225, -0.00570784016)
# erf(x) / x in x**2, for |x| <= 1
_ERF = (1.12837917, -0.376126269, 0.112835975, -0.0268543288, 5.18931e-3, -8.018855e-4, 7.8825e-5)
# The eighth root of erfc(1 + t), for t from 0 to 3
_ERFC_ROOT = (
    0.793580174,
    -0.261780083,
    -0.0404414013,
    0.0186294932,
    2.82508554e-3,
    -1.5707456e-3,
    1.49880318e-4,
)


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    total = x.lift(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def _exp_parts(x: Lanes, bias: int = 0) -> tuple[Lanes, Lanes]:
    """A fraction, and `bias` more than its power of two, in the bits of a float's exponent."""
    rounded = x.times_plus(1 / math.log(2), ROUNDER + bias)
    exponent = rounded - (ROUNDER + bias)
    rest = exponent.times_plus(-_LOG2_LOW, exponent.times_plus(-_LOG2_HIGH, x))
    return _polynomial(rest, (1, 1, *_EXP)), rounded.bits_as(INT32) << 23


def _exp_in_range(x: Lanes) -> Lanes:
    fraction, power = _exp_parts(x)
    return (fraction.bits_as(INT32) + power).bits_as(FLOAT32)


def exp_of_negative(x: Lanes) -> Lanes:
    """`exp`, in fewer steps, where nothing is above zero."""
    fraction, power = _exp_parts(x, bias=127)
    return (x < LEAST_EXPONENT).choose(0, fraction * power.bits_as(FLOAT32))


def exp(x: Lanes) -> Lanes:
    """A result too small to be a normal float is zero."""
    finite = (x < LEAST_EXPONENT).choose(0, _exp_in_range(x))
    return (x < 88.72283936).choose(finite, x * math.inf)


def log(x: Lanes) -> Lanes:
    tiny = x < _SMALLEST_NORMAL
    bits = tiny.choose(x * 2.0**24, x).bits_as(INT32)
    # x = 2**exponent * fraction, with the fraction between the roots of 1/2 and 2.
    whole = (bits - x.lift(math.sqrt(0.5)).bits_as(INT32)) >> 23
    fraction = (bits - (whole << 23)).bits_as(FLOAT32)
    exponent = tiny.choose(whole - 24, whole).convert("sitofp", FLOAT32)
    s = (fraction - 1) / (fraction + 1)
    series = s * _polynomial(s * s, [2 / k for k in range(1, 11, 2)])
    low = exponent.times_plus(_LOG2_LOW, series)
    finite = (x < math.inf).choose(exponent.times_plus(_LOG2_HIGH, low), x)
    return (x > 0).choose(finite, x.compare("==", 0).choose(x.lift(-math.inf), math.nan))


def tanh(x: Lanes) -> Lanes:
    size = abs(x)
    near = x * _polynomial(x * x, (1, *_TANH))
    far = 1 - 2 / (_exp_in_range((size < 10).choose(size, 10) * 2) + 1)
    return (size > 0.625).choose(far.intrinsic("copysign", x), near)


def erf(x: Lanes) -> Lanes:
    size = abs(x)
    near = x * _polynomial(x * x, _ERF)
    root = _polynomial((size < 4).choose(size, 4) - 1, _ERFC_ROOT)
    for _ in range(2):
        root = root * root
    far = root.times_plus(root, -1)  # Its sign is replaced below.
    return (size > 1).choose(far.intrinsic("copysign", x), near)
