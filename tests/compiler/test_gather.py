"""Gathers read and write arrays where they lie."""

import itertools

import numpy as np
import pytest

from symbind.compiler.cpu import cpu_target
from symbind.ops import primitives as P
from tests.compiler.harness import assert_matches_ref, normal, trace


def indices(*shape, most):
    return np.random.default_rng(0).integers(-2, most + 2, shape)


def kinds_of_tasks(function, *arrays):
    tasks = cpu_target().compile(trace(function, arrays)[0]).tasks
    return [task.summary.split()[0] for task in tasks]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("batch, count, width", [(3, 700, 19), (5, 1, 3), (2, 900, 1), (1, 9, 2)])
def test_tables_in_any_order(order, batch, count, width):
    def gather(table, chosen):
        return P.gather(P.transpose(table, P.inverse_permutation(order))[:, ::-1], chosen.mT)

    table = np.ascontiguousarray(normal(batch, 41, width).transpose(order))
    assert_matches_ref(gather, table, indices(count, batch, most=41))


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "int32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_every_size_of_element(dtype, axis):
    table = np.random.default_rng(0).integers(-2, 3, (30, 30)).astype(dtype)
    assert_matches_ref(lambda x, at: P.take(x, at, axis), table, indices(50, most=30))


def test_a_transposed_table_is_not_copied():
    arrays = normal(8, 1000), indices(5, most=1000)
    assert kinds_of_tasks(lambda x, at: P.take(x.mT, at).mT, *arrays) == ["gather"]


def test_lookups_go_straight_to_their_places_in_a_stack():
    def stacked(first, second, chosen):
        features = P.stack([P.take(first, chosen[0]), P.take(second, chosen[1])], 1)
        return features @ features.mT

    arrays = normal(50, 16), -normal(60, 16), indices(2, 9, most=50)
    assert_matches_ref(stacked, *arrays, backward=True)
    assert kinds_of_tasks(stacked, *arrays) == ["gather", "gather", "product"]
