"""Samplers follow their distributions."""

import math

import numpy as np
import pytest

import symbind as mx
from symbind import nd

COUNT = 20_000


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(7)


def assert_follows(draws, points, cumulative):
    """Kolmogorov and Smirnov's test, at one chance in a thousand."""
    seen = np.searchsorted(np.sort(draws.asnumpy().ravel()), points, side="right") / draws.size
    assert np.abs(seen - cumulative).max() < 1.95 / math.sqrt(draws.size)


def poisson(k, rate):
    return math.exp(k * math.log(rate) - rate - math.lgamma(k + 1))


def negative_binomial(k, successes, p):
    return math.comb(k + successes - 1, k) * p**successes * (1 - p) ** k


LAWS = [
    ("uniform", (-1, 3), lambda x: np.clip((x + 1) / 4, 0, 1)),
    ("normal", (2, 1.5), lambda x: (1 + math.erf((x - 2) / 1.5 / math.sqrt(2))) / 2),
    ("exponential", (0.5,), lambda x: 1 - math.exp(-x / 2)),
    ("gamma", (2, 3), lambda x: 1 - math.exp(-x / 3) * (1 + x / 3)),
    ("gamma", (0.5, 2), lambda x: math.erf(math.sqrt(x / 2))),
]
COUNTING_LAWS = [
    *[("poisson", (rate,), lambda k, r=rate: poisson(k, r)) for rate in (0.2, 9.9, 10, 150)],
    ("negative_binomial", (3, 0.25), lambda k: negative_binomial(k, 3, 0.25)),
    ("generalized_negative_binomial", (6, 0.5), lambda k: negative_binomial(k, 2, 0.25)),
    ("generalized_negative_binomial", (4, 0), lambda k: poisson(k, 4)),
]


def draw(form, name, parameters):
    if form == "shape":
        return getattr(nd, f"random_{name}")(*parameters, shape=(COUNT // 4, 4))
    if form == "like":
        return getattr(nd.random, f"{name}_like")(nd.zeros(COUNT), *parameters)
    arrays = [nd.array([value, value]) for value in parameters]
    return getattr(nd, f"sample_{name}")(*arrays, shape=COUNT // 2)


each_form = pytest.mark.parametrize("form", ["shape", "like", "arrays"])


@each_form
@pytest.mark.parametrize(("name", "parameters", "cumulative"), LAWS)
def test_continuous(form, name, parameters, cumulative):
    points = np.linspace(0, 12, 100)
    assert_follows(draw(form, name, parameters), points, list(map(cumulative, points)))


@each_form
@pytest.mark.parametrize(("name", "parameters", "mass"), COUNTING_LAWS)
def test_counts(form, name, parameters, mass):
    points = range(250)
    assert_follows(draw(form, name, parameters), points, np.cumsum(list(map(mass, points))))


def test_each_parameter_has_its_own_row():
    rates = np.array([0, 3, 1e6])
    draws = nd.random.poisson(nd.array(rates), shape=2000).asnumpy()
    assert (np.abs(draws.mean(1) - rates) <= 4 * np.sqrt(rates / 2000)).all()


def test_a_seed_repeats_and_calls_differ():
    first, second = (nd.random.gamma(shape=5).asnumpy() for _ in range(2))
    mx.random.seed(7)
    assert (nd.random.gamma(shape=5).asnumpy() == first).all() and (first != second).all()


def test_shape_and_type_come_from_what_is_around():
    out = nd.zeros((2, 3), dtype="float64")
    nd.random.uniform(1, 2, out=out)
    assert (out.asnumpy() >= 1).all()
    assert nd.random.uniform().shape == nd.random.randint(0, 5).shape == (1,)
    noisy = mx.sym.Variable("x") + mx.sym.random.normal()
    assert noisy.infer_shape(x=(2, 3))[1] == [(2, 3)]


def test_randint():
    assert_follows(nd.random.randint(-3, 4, shape=COUNT), range(-3, 4), np.arange(1, 8) / 7)
    wide = nd.random.randint(-(2**62), 2**62, shape=COUNT, dtype="int64")
    assert_follows(wide, [-(2**61), 0, 2**61], [0.25, 0.5, 0.75])


def test_multinomial():
    chances = np.array([[0, 0.2, 0, 0.5, 0.3], [1, 0, 0, 0, 0]], "float32")
    draws, logs = nd.random.multinomial(nd.array(chances), shape=COUNT, get_prob=True)
    for row, cumulative in zip(draws, chances.cumsum(1), strict=True):
        assert_follows(row, range(5), cumulative)
    chosen = np.take_along_axis(chances, draws.asnumpy(), 1)
    assert chosen.min() > 0
    np.testing.assert_allclose(logs.asnumpy(), np.log(chosen), rtol=1e-6)


def test_shuffle_moves_whole_rows():
    rows = np.arange(3000).reshape(1000, 3)
    shuffled = nd.shuffle(nd.array(rows)).asnumpy()
    assert (shuffled[np.argsort(shuffled[:, 0])] == rows).all()
    assert abs(np.corrcoef(shuffled[:, 0], rows[:, 0])[0, 1]) < 0.1


def test_unique_zipfian():
    sample = nd._internal._sample_unique_zipfian
    classes, trials = sample(range_max=30, shape=(2, 30))
    assert (np.sort(classes.asnumpy()) == np.arange(30)).all() and (trials.asnumpy() > 30).all()
    firsts = sample(range_max=30, shape=(2000, 1))[0]
    assert_follows(firsts, range(30), np.log(np.arange(30) + 2) / np.log(31))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nd.random.normal(0, -1, 2), "scale"),
        (lambda: nd.random.gamma(0, 1, 2), "alpha"),
        (lambda: nd.random.negative_binomial(1, 2, 2), "at most 1"),
        (lambda: nd.random.randint(3, 3, 2), "no range"),
        (lambda: nd.random.randint(0, 2**40, 2), "int32"),
        (lambda: nd.random.multinomial(nd.ones(300), dtype="uint8"), "cannot number 300"),
        (lambda: nd._internal._sample_unique_zipfian(range_max=3, shape=(1, 4)), "range_max"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        call()
