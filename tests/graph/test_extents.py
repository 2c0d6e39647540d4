"""An extent acts as the integer would, at every size that its family's guards admit."""

import itertools
import operator
import random

import numpy as np
import pytest

from symbind.base import MXNetError
from symbind.graph import extents
from symbind.graph.extents import Evaluator, Family, extents_in, substituted

STEPS = [
    *[operator.add, operator.sub, operator.mul, extents.minimum, extents.maximum] * 2,
    *[lambda a, b, f=f: f(a, b) if b else a for f in (operator.floordiv, operator.mod)] * 3,
    lambda a, b: extents.ceil_div(a, b) if b else a,
    lambda a, b: a if a < b else b + 1,
    lambda a, b: a if a == b else a - b,
    lambda a, b: abs(a) if a >= b else -b,
    lambda a, b: extents.choose(extents.indicator(a, operator.gt, b), a, 7),
    lambda a, b: extents.length(extents.sliced(abs(a), slice(b, None, 2))),
    lambda a, b: extents.sliced(abs(a), slice(b, -3, -1)).start,
]


def computed(seed, sizes):
    rng, values = random.Random(seed), [*sizes, 1, 2, 3, -2, 4]
    for _ in range(8):
        values.append(rng.choice(STEPS)(rng.choice(values[-4:] + sizes), rng.choice(values)))
    return tuple(values)


@pytest.mark.parametrize("seed", range(20))
def test_random_arithmetic_holds_wherever_the_guards_do(seed):
    admitted = 0
    for trial in range(seed * 20, seed * 20 + 20):
        family, example = Family(), {"m": 1 + trial % 5, "n": 1 + trial % 7}
        for _ in range(2):
            values = computed(trial, [family.symbol(*item) for item in example.items()])
            family.refine()
        evaluate = Evaluator(family, extents_in(values))
        for m, n in itertools.product(range(1, 9), repeat=2):
            if isinstance(found := evaluate({"m": m, "n": n}), list):
                admitted += 1
                value_of = dict(zip(evaluate.positions, found, strict=True)).get
                assert substituted(values, value_of) == computed(trial, [m, n])
            else:
                assert {"m": m, "n": n} != example
    assert admitted > 200


def test_algebra_needs_no_guard():
    family = Family()
    m, n = family.symbol("m", 1), family.symbol("n", 1)
    assert (m + 2) * (n + 2) * 8 // (n + 2) is 8 * m + 16
    assert ((n - 1) // 2 + 1 - 1) // 2 + 1 is extents.ceil_div(n, 4)
    assert m * n > 0 and m != 0 and not extents.same(m, n)
    assert not family.guards


@pytest.mark.parametrize("use", [int, float, range, np.arange, np.zeros, lambda n: [0] * n])
def test_whatever_needs_the_number_pins_it(use):
    family = Family()
    use(family.symbol("n", 3))
    evaluate = Evaluator(family)
    assert (evaluate({"n": 3}), str(evaluate({"n": 4}))) == ([], "n == 3")


def test_equal_extents_become_one():
    family = Family()
    assert family.symbol("past", 2) + family.symbol("new", 3) == family.symbol("all", 5)
    assert family.refine()
    assert str(family.symbol("all", 5)) == "new + past"


def test_an_extent_that_outlives_planning_cannot_be_read():
    family = Family()
    n = family.symbol("n", 3)
    family.is_sealed = True
    with pytest.raises(MXNetError, match="after planning"):
        int(n)
