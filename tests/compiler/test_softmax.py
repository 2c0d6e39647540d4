"""Softmax over long rows on `cpu`, which has a kernel of its own."""

import functools
import math

import numpy as np
import pytest

import symbind as mx
from symbind.compiler.cpu import Machine, cpu_target
from symbind.ops import primitives as P
from tests.compiler.harness import assert_matches_ref, execute, normal, trace

fine_log_softmax = functools.partial(P.log_softmax, is_fine=True)
on_both = pytest.mark.parametrize("function", [P.softmax, P.log_softmax])


def kinds(function, *arrays, **options):
    computation, _ = trace(function, arrays, **options)
    return [task.summary.partition(" [")[0] for task in cpu_target().compile(computation).tasks]


def result(function, x, target="cpu"):
    return execute(*trace(function, [x]), target)["y0"]


@on_both
@pytest.mark.parametrize("lanes", [4, 8])  # Loops take two vectors, up to 16 lanes.
def test_every_edge_of_a_vector_and_of_a_run(function, lanes):
    for columns in (128, 129, 143, 4096, 4097, 8200):
        x, target = 5 * normal(2, 3, columns), cpu_target(Machine(lanes, 16))
        exact = result(function, x.astype(np.float64), "ref")
        np.testing.assert_allclose(result(function, x, target), exact, rtol=1e-5, atol=1e-30)


@on_both
def test_what_is_not_finite_keeps_its_meaning(function):
    x = normal(7, 131)
    x[0], x[1, 5], x[2, 130], x[3, :-1] = -math.inf, math.inf, math.nan, -math.inf
    x[4], x[5, 0] = np.finfo(np.float32).min, np.uint32(0x7FC00123).view(np.float32)
    assert_matches_ref(function, x)


@pytest.mark.parametrize("columns", [5, 500])
def test_a_fine_logarithm_keeps_the_digits_of_a_result_near_zero(columns):
    x = np.full((1, columns), -30, np.float32)
    x[0, 3] = 0
    wanted = -(columns - 1) * math.exp(-30)
    np.testing.assert_allclose(result(fine_log_softmax, x)[0, 3], wanted, rtol=1e-5)


def test_a_long_row_of_equal_terms_does_not_drift():
    x = np.full((1, 250_000), -0.1, np.float32)
    x[0, 0] = 0
    np.testing.assert_allclose(result(P.softmax, x).sum(dtype=np.float64), 1, rtol=3e-6)


def test_the_result_goes_straight_to_its_array():
    def head(x, w):
        return fine_log_softmax(x @ w + 1).reshape(6, 512)

    arrays = normal(2, 3, 8), normal(8, 512)
    assert kinds(head, *arrays) == ["product", "log softmax"]
    assert_matches_ref(head, *arrays)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [y := P.softmax(x), y[:, :3]],
        lambda x: P.softmax(x).mT,
        lambda x: P.softmax(x)[1:],
        lambda x: P.flip(P.softmax(x), 0),
        lambda x: P.softmax(x.mT),
        lambda x: [P.softmax((y := x * 2)[1:]), P.softmax(y)],
    ],
    ids=["read again", "transposed", "a part", "flipped", "of columns", "of a shared value"],
)
def test_a_result_that_is_wanted_otherwise(function):
    assert "softmax" in kinds(function, normal(130, 130))
    assert_matches_ref(function, normal(130, 130), backward=True)


def test_one_plan_serves_rows_of_any_length():
    exe = mx.sym.softmax(mx.sym.var("x")).simple_bind(mx.cpu(), "null", x=(3, 200), target="cpu")
    for shape in [(2, 300), (1, 1), (5, 17), (40, 5000)]:
        exe, x = exe.reshape(allow_up_sizing=True, x=shape), normal(*shape)
        wanted = np.exp(x) / np.exp(x).sum(1, keepdims=True)
        np.testing.assert_allclose(exe.forward(x=x)[0].asnumpy(), wanted, rtol=1e-5)
        assert f"softmax {list(shape)}" in exe.debug_str()


def test_the_scores_of_a_last_softmax_are_made_in_its_output():
    def classifier(x, weights):
        return P.softmax(x @ weights)

    def with_scores(x, weights):
        return P.softmax(scores := x @ weights), P.reduce_max(scores, 0)

    arrays = normal(40, 16), normal(16, 3000)
    for function in (classifier, with_scores):
        assert_matches_ref(function, *arrays, steady=(1,))
    assert cpu_target().compile(trace(classifier, arrays, steady=(1,))[0]).arena_bytes == 0
