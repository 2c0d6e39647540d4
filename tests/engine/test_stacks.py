"""Kernels on threads with small stacks."""

import pytest

from symbind.base.threads import ROOMY_BYTES
from tests.engine.support import output_of

PROGRAM = """
    import sys, threading, numpy as np, symbind as mx

    net = mx.sym.Convolution(mx.sym.var("x"), kernel=(3, 3), num_filter=32, no_bias=True, name="c")
    net = mx.sym.FullyConnected(net, num_hidden=64, no_bias=True, name="f")
    weights = {"c_weight": np.ones((32, 32, 3, 3)), "f_weight": np.ones((64, 32 * 14 * 14))}

    def work():
        predictor = mx.Predictor(net, weights, target="cpu")
        results = [predictor(np.ones((8, 32, 16, 16)))[0] for _ in range(3)]
        print(np.allclose(results, 288 * 32 * 14 * 14, rtol=1e-4))

    for size in map(int, sys.argv[1:]):
        threading.stack_size(size)
        (thread := threading.Thread(target=work)).start()
        thread.join()
        assert threading.stack_size() == size
"""


@pytest.mark.parametrize("name", ["NaiveEngine", "ThreadedEnginePerDevice"])
def test_the_largest_kernels_run_whatever_the_size_of_stacks(name):
    sizes = str(128 << 10), str(ROOMY_BYTES)  # musl's, and the least that runs kernels itself
    printed = output_of(PROGRAM, *sizes, MXNET_ENGINE_TYPE=name, SYMBIND_NUM_THREADS="2")
    assert printed == ["True", "True"]
