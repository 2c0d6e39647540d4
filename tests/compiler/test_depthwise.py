"""Depthwise convolutions, in their own kernel."""

import numpy as np
import pytest

import symbind as mx
from symbind.compiler.cpu import Machine, cpu_target
from symbind.ops import primitives as P
from tests.compiler.harness import execute, normal, trace
from tests.compiler.test_products import convolve, on_each_width
from tests.runtime.networks import session_of

# The data's shape, and the window's kernel, stride and dilation.
LAYERS = {
    "3x3": ((2, 21, 9, 14), (3, 3), (1, 1), (1, 1)),
    "strided": ((1, 16, 20, 27), (3, 3), (2, 2), (1, 1)),
    "dilated": ((1, 5, 9, 11), (3, 3), (1, 3), (2, 2)),
    "wide": ((1, 530, 3, 17), (3, 3), (1, 1), (1, 1)),
    "one pixel": ((1, 9, 1, 1), (3, 3), (1, 1), (1, 1)),
    "down": ((2, 8, 12, 5), (7, 1), (1, 1), (1, 1)),
    "long": ((2, 40, 300), (31,), (1,), (1,)),
    "volume": ((1, 3, 4, 5, 6), (2, 2, 3), (1, 2, 1), (1, 1, 1)),
}


def check(name, machine, backward=False):
    shape, kernel, stride, dilation = LAYERS[name]
    window = P.Window(kernel, stride, dilation, tuple((k // 2, k // 2) for k in kernel))
    layer = convolve(window, shape[1])
    operands = normal(*shape), normal(shape[1], 1, *kernel)
    computation, arrays = trace(lambda x, w: layer(-x, w), operands, backward)
    assert "depthwise" in cpu_target(machine).compile(computation).describe()
    found = execute(computation, arrays, cpu_target(machine))
    for key, expected in execute(computation, arrays, "ref").items():
        np.testing.assert_allclose(found[key], expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    check(name, Machine(8, 16))


@on_each_width
def test_each_width_with_gradients(machine):
    check("3x3", machine, backward=True)


def test_one_program_serves_all_sizes():
    options = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 12, "num_group": 12}
    net = mx.sym.relu(mx.sym.Convolution(-mx.sym.var("data"), **options))
    ours, oracle = (session_of(net, (1, 12, 9, 9), target) for target in ("cpu", "ref"))
    for batch, height, width in (2, 9, 11), (1, 1, 1), (3, 2, 300), (1, 45, 3):
        inputs = {"data": normal(batch, 12, height, width)}
        np.testing.assert_allclose(ours.run(inputs)[0], oracle.run(inputs)[0], atol=1e-5)
    assert ours.plan_count == 1
