"""Loops that span many blocks, in every arrangement of rows, columns and reduced axes."""

import itertools

import numpy as np
import pytest

from symbind.compiler import Computation
from symbind.graph import TensorType
from symbind.ops import primitives as P
from tests.compiler.harness import assert_matches_ref, execute, normal

AXES = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]


@pytest.mark.parametrize("shape", [(3, 1100, 21), (2, 3, 20001), (700, 5, 300), (9, 600, 2)])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_sums_over_any_axes(shape, order):
    def sums(x):
        return [P.reduce_sum(x.transpose(*order) + 1, axes) for axes in AXES]

    assert_matches_ref(sums, normal(*shape))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "bool"])
def test_extremes_ignore_the_lanes_past_the_end(dtype):
    def extremes(x, y):
        return [f(z, axis) for f, z in ((P.reduce_min, x), (P.reduce_max, y)) for axis in (0, 1)]

    sizes = np.abs(normal(7, 19)) * 9 + 1
    assert_matches_ref(extremes, sizes.astype(dtype), (-sizes).astype(dtype), tolerance=0)


@pytest.mark.parametrize("order", [(0, 3, 1, 2), (3, 0, 1, 2), (1, 2, 0, 3)])
def test_rows_that_pass_short_axes(order):
    def pooled(x):
        y = x[:, ::2, ::2] + x[:, 1::2, 1::2]
        return y.transpose(*order), P.reduce_sum(y * y, (0, 1, 2))

    assert_matches_ref(pooled, normal(37, 6, 10, 19), backward=True)


@pytest.mark.parametrize("bound", [0.0, -np.inf, np.nan])
def test_a_constant_bound_keeps_nan(bound):
    x = np.float32([np.nan, -np.inf, -1, 0, 7, np.inf])
    assert_matches_ref(lambda x: (P.maximum(x, bound), P.minimum(x, bound)), x, tolerance=0)


def test_a_long_sum_loses_little_precision():
    assert_matches_ref(P.reduce_sum, np.full(3_000_000, 0.1, np.float32), tolerance=1e-5)


def test_argmax_finds_the_first_of_ties_and_nan():
    x = np.array([[1, 3, 3, 2], [0, np.nan, 9, np.nan]], np.float32)
    assert_matches_ref(lambda x: P.argmax(x, 1), x)
    assert P.constant_value(P.argmax(P.constant(x), 1)).tolist() == [1, 1]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_transposing_copies(order):
    assert_matches_ref(lambda x: x.transpose(*order), normal(3, 131, 70), tolerance=0)


@pytest.mark.parametrize("kernel, stride", [(2, 2), (3, 2), (2, 3), (4, 1)])
def test_max_pooling_sends_the_gradient_to_the_first_of_ties(kernel, stride):
    window = P.Window((kernel,) * 2, (stride,) * 2, (1, 1), ((1, 0), (0, 1)))
    assert_matches_ref(
        lambda x: P.max_pool(x, window), np.round(normal(2, 9, 8, 20)), backward=True
    )


@pytest.mark.parametrize("count", [1, 2, 9, 37])
def test_selection_gives_the_start_of_the_whole_order(count):
    x = np.round(normal(6, 37) * 2)
    x[0, ::2], x[1], x[2, 1:], x[3] = np.nan, np.nan, np.nan, np.sort(x[3])
    x[4, :3] = np.nan, np.inf, -np.inf

    def differences(x):
        orders = [(P.argsort(x, 1, down, count), P.argsort(x, 1, down)) for down in (False, True)]
        return [part for first, whole in orders for part in (first, whole[:, :count])]

    assert_matches_ref(differences, x, tolerance=0)
    first, whole = P.constant_values(differences(P.constant(x))[:2])
    np.testing.assert_array_equal(first, whole)


def test_long_sums_do_not_drift():
    def sums(x, indices):
        return [P.scatter(x[:, :3], indices, x, "add"), P.cumsum(x, 1)]

    x, indices = np.full((1, 300_000, 1), 0.1, "f"), np.zeros((1, 300_000), int)
    assert_matches_ref(sums, x, indices, tolerance=1e-7)
    scattered, running = P.constant_values(sums(P.constant(x), P.constant(indices)))
    np.testing.assert_allclose(scattered.ravel(), [30_000.1, 0.1, 0.1], rtol=1e-7)
    np.testing.assert_allclose(running[0, -1], 30_000, rtol=1e-7)


def test_a_constant_far_from_zero_standardizes_to_zero():
    x = np.full((3000, 20), 1000.1, "f")
    assert_matches_ref(lambda x: P.standardize(x, 0, 1e-5)[0] + 1, x, tolerance=1e-4)


def test_sorting_scattering_and_running_sums():
    def routines(x, indices):
        joins = ("replace", "add", "multiply", "maximum", "minimum")
        scattered = [P.put_along_axis(x, indices, x[:, :9], 1, combine) for combine in joins]
        return [P.argsort(x, 1), P.argsort(x, 1, descending=True), P.cumsum(x, 0), *scattered]

    x = np.round(normal(5, 37) * 3)
    x[2, 4] = np.nan
    assert_matches_ref(routines, x, np.random.default_rng(0).integers(-3, 45, (5, 9)))


@pytest.mark.parametrize("dtype", ["float32", "int32", "float64", "int8"])
@pytest.mark.parametrize("shape", [(3, 200, 70), (150, 90, 1), (2, 1, 9000)])
def test_borders_and_whole_arrays_are_filled(shape, dtype):
    def filled(x):
        return P.pad(x, [(0, 1), (2, 0), (1, 1)], -7), P.full_like(x, 3)

    assert_matches_ref(filled, (normal(*shape) * 9).astype(dtype), tolerance=0)


def test_empty_tensors():
    def empties(x, y):
        return P.reduce_sum(x, 0), P.concatenate([x, y], 0), P.pad(x, [(1, 1), (0, 0)], 2), x + 1

    assert_matches_ref(empties, normal(0, 3), normal(2, 3), backward=True)


@pytest.mark.parametrize("target", ["ref", "cpu"])
def test_every_stage_sees_arrays_as_they_were_before_any_store(target):
    arrays = {name: normal(40, 40) + offset for offset, name in enumerate("abc")}
    a, b, c = (P.placeholder(name, TensorType((40, 40), np.dtype("f4"))) for name in "abc")
    computation = Computation({"first": {"a": b, "b": a + 1, "c": c.mT}, "second": {"d": a * 2}})
    found = execute(computation, arrays, target)
    a, b, c = arrays.values()
    for name, expected in zip("abcd", (b, a + 1, c.T, a * 2), strict=True):
        np.testing.assert_array_equal(found[name], expected)
