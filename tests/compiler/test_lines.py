"""Convolutions along one axis, in Winograd's tiles."""

import numpy as np
import pytest

import symbind as mx
from symbind.compiler.cpu import Machine, cpu_target
from symbind.ops import primitives as P
from tests.compiler.harness import execute, normal, trace
from tests.compiler.test_products import convolve, on_each_width
from tests.runtime.networks import session_of

AVX2 = Machine(8, 16)
# The data's shape, the outputs, and the window's kernel, dilation and padding.
LAYERS = {
    "short": ((3, 33, 50), 41, (3,), (1,), ((1, 1),)),
    "dilated": ((2, 32, 333), 32, (7,), (5,), ((15, 15),)),
    "wide gap": ((1, 32, 700), 35, (3,), (50,), ((100, 0),)),
    "cropped": ((1, 40, 99), 32, (11,), (1,), ((-2, 3),)),
    "deep": ((1, 275, 200), 37, (5,), (2,), ((0, 0),)),
    "across": ((2, 32, 9, 17), 170, (1, 7), (1, 1), ((0, 0), (3, 3))),
    "down": ((2, 32, 25, 9), 33, (7, 1), (2, 1), ((3, 3), (0, 0))),
}


def check(name, machine=AVX2, spoil=lambda x, w: None):
    """Errors are measured against the sum of the sizes of a result's own terms."""
    shape, outputs, kernel, dilation, padding = LAYERS[name]
    function = convolve(P.Window(kernel, (1,) * len(kernel), dilation, padding), 1)
    x, w = normal(*shape), normal(outputs, shape[1], *kernel)
    spoil(x, w)

    def exactly(*operands):
        return execute(*trace(function, [a.astype("f8") for a in operands]), "ref")["y0"]

    computation, arrays = trace(function, (x, w))
    assert "winograd" in cpu_target(machine).compile(computation).describe()
    found, expected = execute(computation, arrays, cpu_target(machine))["y0"], exactly(x, w)
    terms = exactly(abs(x), abs(w))
    finite, special = terms < 3e38, ~np.isfinite(expected)
    np.testing.assert_array_equal(found[special], expected[special])
    # A result that holds an outlier rounds as if by the largest weight that this meets.
    holds_outlier = terms > exactly(np.where(abs(x) < 100, abs(x), 0), abs(w))
    bound = np.where(holds_outlier, 2e-2, 2e-4 if holds_outlier.any() else 1e-5)[finite]
    assert (abs(found[finite] - expected[finite]) <= bound * terms[finite]).all()


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    check(name)


@on_each_width
def test_each_width(machine):
    check("deep", machine)


@pytest.mark.parametrize("name", LAYERS)
def test_an_outlier_changes_only_the_sums_that_it_is_in(name):
    def spoil(x, w):
        values = [1e4, -1e6, 1e9, 1e15, 3e38, np.inf, np.nan]
        x.flat[np.random.default_rng(0).choice(x.size, len(values))] = values

    check(name, spoil=spoil)


def test_a_weight_that_is_not_finite():
    check("dilated", spoil=lambda x, w: w.put(1000, np.inf))


def test_silence_beside_a_loud_sound_stays_silent():
    def spoil(x, w):
        x *= 1e6
        x[..., 21:] = 0

    check("cropped", spoil=spoil)


@pytest.mark.parametrize(("kernel", "pad"), [((1, 7), (0, 3)), ((3, 1), (1, 0))])
def test_one_program_serves_all_sizes(kernel, pad):
    net = mx.sym.Convolution(mx.sym.var("data"), kernel=kernel, pad=pad, num_filter=32)
    ours, oracle = (session_of(net, (1, 32, 9, 9), target) for target in ("cpu", "ref"))
    for batch, height, width in (2, 9, 11), (1, 1, 1), (3, 2, 60), (1, 45, 3):
        inputs = {"data": normal(batch, 32, height, width)}
        np.testing.assert_allclose(ours.run(inputs)[0], oracle.run(inputs)[0], atol=1e-5)
    assert ours.plan_count == 1
