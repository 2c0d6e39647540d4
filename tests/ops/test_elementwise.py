"""Corner values of the functions of one and two elements. Literal values are MXNet 1.9.1's."""

import math
from math import inf, nan

import numpy as np
import pytest

from symbind.base import MXNetError
from tests.ops.single_operator import assert_same, check_gradients, gradients, normal, run

HALVES = [-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, inf]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("round", [-3, -2, -1, 0, 1, 2, 3, inf]),
        ("rint", [-3, -2, -1, 0, 0, 1, 2, inf]),
        ("fix", [-2, -1, 0, 0, 0, 1, 2, inf]),
    ],
)
def test_rounding(name, expected):
    assert_same(run(name, HALVES), expected)
    assert_same(gradients(name, HALVES)[0], [0] * len(HALVES))
    assert_same(run(name, np.int64([2**62 + 1])), np.int64([2**62 + 1]))


def test_real_functions_of_integers_truncate():
    assert_same(run("sqrt", np.int32([5, 9])), np.int32([2, 3]))
    assert_same(run("exp", np.uint8([1, 2])), np.uint8([2, 7]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logarithms_are_exact_at_powers_of_their_base(dtype):
    assert_same(run("log2", 2 ** np.arange(-100, 100, dtype=dtype)), range(-100, 100))
    assert_same(run("log10", np.array([10**n for n in range(11)], dtype)), range(11))
    assert_same(run("log2", np.array([0, inf, -1], dtype)), [-inf, inf, nan])


def test_gamma_has_signs_and_poles():
    points = np.array([-2.5, -1.5, -0.5, 0.1, 5, 30, 170])
    np.testing.assert_allclose(run("gamma", points), list(map(math.gamma, points)), rtol=1e-12)
    assert_same(run("gamma", [0, -1, 5, 40, inf, -inf]), [inf, nan, 24, inf, inf, nan])
    assert_same(run("gamma", np.int32([3, 5, 11])), np.int32([2, 24, 3628800]))


def test_erfinv_inverts_erf():
    roots = np.array([0, 1e-200, 1e-9, *np.linspace(-3, 3, 30)])
    values = np.array(list(map(math.erf, roots)))
    np.testing.assert_allclose(run("erfinv", values), roots, rtol=1e-11)
    np.testing.assert_allclose(run("erfinv", [1 - 2**-24]), [3.8325069], rtol=1e-6)
    assert_same(run("erfinv", [1, -1, 2, nan]), [inf, -inf, nan, nan])


@pytest.mark.parametrize(
    "name", ["gamma", "gammaln", "erfinv", "softsign", "rcbrt", "reciprocal", "hard_sigmoid"]
)
def test_unary_gradients(name):
    check_gradients(name, np.array([-0.9, -0.3, 0.2, 0.95]))


@pytest.mark.parametrize(("name", "slopes"), [("smooth_l1", [1, -1]), ("softsign", [0, 0])])
def test_gradients_at_infinity(name, slopes):
    assert_same(gradients(name, [inf, -inf])[0], slopes)


def test_clip_keeps_nan_and_passes_gradient_at_its_bounds():
    x = [0, 1, 2, nan, 3]
    assert_same(run("clip", x, a_min=0, a_max=2), [0, 1, 2, nan, 2])
    assert_same(gradients("clip", x, a_min=0, a_max=2)[0], [1, 1, 1, 1, 0])


def test_clip_bounds_may_exceed_an_integer_type():
    x = np.uint8([0, 255])
    assert_same(run("clip", x, a_min=-1, a_max=300), x)


def test_straight_through_and_scaled_gradients():
    assert_same(gradients("_contrib_round_ste", [0.3, -2])[0], [1, 1])
    assert_same(gradients("_contrib_sign_ste", [0.3, -2])[0], [1, 1])
    assert_same(gradients("_contrib_gradientmultiplier", [0.3], scalar=-2)[0], [-2])
    assert_same(gradients("BlockGrad", [0.3])[0], [0])


def test_amp_casts_leave_integers_alone():
    half, single, whole = np.float16([1]), np.float32([1]), np.int64([1])
    assert_same(run("amp_cast", whole, dtype="float16"), whole)
    wide = run("amp_multicast", half, single, whole, num_outputs=3)
    narrow = run("amp_multicast", half, single, whole, num_outputs=3, cast_narrow=True)
    assert [y.dtype for y in wide] == ["float32", "float32", "int64"]
    assert [y.dtype for y in narrow] == ["float16", "float16", "int64"]


def test_amp_casts_leave_float64_alone():
    double, single = np.float64([1]), np.float32([1])
    assert_same(run("amp_cast", double, dtype="float16"), double)
    both = run("amp_multicast", double, single, num_outputs=2)
    assert [y.dtype for y in both] == ["float64", "float32"]


@pytest.mark.parametrize("dtype", ["float32", "int32", "int8"])
def test_modulo_has_the_sign_of_the_divisor(dtype):
    a, b = np.array([[-7, 7, -6, 5, 6], [3, -3, 3, 0, -3]], dtype)
    assert_same(run("broadcast_mod", a, b), np.array([2, -2, 0, 0, 0], dtype))


def test_a_scalar_takes_the_type_of_the_tensor():
    x = np.int32([1, 3])
    assert_same(run("_mul_scalar", x, scalar=2.5), np.int32([2, 6]))
    assert_same(run("_div_scalar", x, scalar=2), np.int32([0, 1]))
    assert_same(run("_div_scalar", x, scalar=0), np.int32([0, 0]))
    assert_same(run("_mul_scalar", x, scalar=2.5, is_int=False), np.float64([2.5, 7.5]))
    assert_same(run("_mul_scalar", x > 1, scalar=2), np.int64([0, 2]))


def test_integers_compare_with_the_true_value_of_a_scalar():
    x = np.uint8([1, 200])
    assert_same(run("_equal_scalar", x, scalar=1.5), np.uint8([0, 0]))
    assert_same(run("_greater_scalar", x, scalar=-1), np.uint8([1, 1]))
    assert_same(run("_lesser_scalar", x, scalar=300), np.uint8([1, 1]))


@pytest.mark.parametrize("exponent", [0, 0.5, 1, 2, 3, -1.5])
def test_scalar_powers(exponent):
    x = abs(normal(5))
    np.testing.assert_allclose(run("_power_scalar", x, scalar=exponent), x**exponent, rtol=1e-13)
    check_gradients("_power_scalar", x, scalar=exponent)


def test_hypot_neither_overflows_nor_underflows():
    result = run("_hypot", [3e30, 3e-30, 0, inf], [4e30, 4e-30, 0, 1])
    np.testing.assert_allclose(result, [5e30, 5e-30, 0, inf], rtol=1e-6)


@pytest.mark.parametrize("stem", ["sub", "div", "mod", "hypot", "maximum"])
def test_broadcasting_gradients(stem):
    check_gradients(f"broadcast_{stem}", normal(2, 1, 3), normal(4, 1))


def test_elementwise_operators_do_not_broadcast():
    with pytest.raises(MXNetError, match="shape"):
        run("elemwise_add", [1, 2], [1])


def test_where_chooses_rows_by_a_vector_of_any_type():
    x = normal(2, 2)
    assert_same(run("where", np.int8([0, -3]), x, -x), x * [[-1], [1]])
    with pytest.raises(MXNetError, match="condition"):
        run("where", [[1, 0]], x, x)


def test_where_chooses_steps_of_sequences_by_a_matrix():
    x = normal(1, 2, 3)
    assert_same(run("where", [[0, 1]], x, -x), x * [[-1], [1]])
