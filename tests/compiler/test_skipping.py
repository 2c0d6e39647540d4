"""Products that pass over zeros give the sums of those that do not."""

import numpy as np
import pytest

from symbind.compiler.cpu import Machine, cpu_target, products
from symbind.graph.types import FLOAT32, INT8, UINT8
from symbind.ops import primitives as P
from tests.compiler.harness import assert_matches_ref, execute, normal, trace

MACHINES = {8: Machine(8, 16), 16: Machine(16, 32), 4: Machine(4, 32)}


def sparse(*shape):
    """A quarter is not zero, but some rows are full and some empty."""
    x = normal(*shape)
    x[np.random.default_rng(shape).random(shape) < 0.75] = 0
    rows = x.reshape(-1, shape[-1])
    rows[11::17], rows[12::17] = 1, 0
    return x


def looks_for_zeros(computation, target):
    tasks = target.compile(computation).tasks
    return sum(any("zero_skipper" in x.source for x in task.kernels()) for task in tasks)


def assert_as_without(function, *arrays, lanes=8, count=1, **options):
    (computation, named), target = trace(function, arrays, **options), cpu_target(MACHINES[lanes])
    assert looks_for_zeros(computation, target) == count
    found = execute(computation, named, target)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "skipping_for", lambda *_: None)
        np.testing.assert_equal(found, execute(computation, named, target))
    return found


@pytest.mark.parametrize("lanes", MACHINES)
@pytest.mark.parametrize("steady", [(), (1,)])
def test_every_edge_of_a_mask_and_of_a_group(lanes, steady):
    for rows, depth, columns in [(16, 32, 192), (150, 333, 256), (301, 70, 190), (40, 521, 320)]:
        arrays = sparse(rows, depth), normal(depth, columns)
        assert_as_without(P.matmul, *arrays, lanes=lanes, steady=steady)


@pytest.mark.parametrize("columns", [64, 72, 80, 96, 112, 144, 208])
def test_every_count_of_panels(columns):
    assert_as_without(P.matmul, sparse(40, 100), normal(100, columns), steady=(1,))


@pytest.mark.parametrize("others, is_skipped", [(0, True), (1, False)])
def test_zeros_are_passed_over_if_there_are_many(others, is_skipped):
    """Only the sign of a sum that has underflowed can tell."""
    x, weights = np.full((64, 64), others, FLOAT32), np.zeros((64, 64), FLOAT32)
    x[:, 0], weights[0] = 1e-30, -1e-30
    computation, named = trace(P.matmul, (x, weights))
    y = execute(computation, named, cpu_target(MACHINES[8]))["y0"]
    assert (np.signbit(y) == is_skipped).all() and not y.any()


@pytest.mark.parametrize("outlier", [np.nan, np.inf, 3e38])
def test_zero_times_a_weight_that_is_not_finite_is_nan(outlier):
    x, weights = sparse(40, 200), normal(200, 128)
    x[:, 70], x[3, 5], weights[70:72, 9] = 0, outlier, outlier
    y = assert_as_without(P.matmul, x, weights, steady=(1,))["y0"]
    assert np.isnan(y[:, 9]).all() == (not np.isfinite(outlier))


def test_both_gradients_pass_over_what_relu_has_stopped():
    def layer(x, weights, bias):
        return P.relu(x @ weights.mT + bias)

    arrays = normal(70, 160), normal(141, 160), normal(141) - 9
    assert_as_without(layer, *arrays, backward=True, count=3)
    assert_matches_ref(layer, *arrays, backward=True)


@pytest.mark.parametrize("channels, count", [(24, 1), (20, 0)])
def test_the_windows_of_a_convolution(channels, count):
    def convolve(x, filters):
        window = P.Window((3, 2), (2, 1), (1, 2), ((1, 2), (1, 0)))
        return P.convolution(P.relu(x - 1), filters, window)

    assert_as_without(convolve, normal(2, 9, 8, channels), normal(3, 2, channels, 64), count=count)


def test_words_of_two_zeros():
    a = np.where(sparse(50, 301), normal(50, 301) * 30, 0).astype(INT8).view(UINT8) + np.uint8(7)
    arrays = a, (normal(301, 128) * 30).astype(INT8), np.uint8(7), np.int8(-3)
    assert_as_without(P.integer_matmul, *arrays, steady=(1, 3))
    assert_matches_ref(P.integer_matmul, *arrays, steady=(1, 3))


def test_an_operand_that_has_no_cause_to_be_sparse_is_not_looked_at():
    computation, _ = trace(lambda x, w: P.tanh(x) @ w, (normal(64, 64), normal(64, 256)))
    assert not looks_for_zeros(computation, cpu_target())
