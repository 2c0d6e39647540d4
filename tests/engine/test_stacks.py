"""Kernels on threads with small stacks."""

import os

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


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_on_a_small_stack_frees_no_memory_that_kernels_use():
    script = """
        import os, signal, threading, numpy as np, symbind as mx
        from symbind.engine.job import this_thread
        from symbind.runtime.session import Session

        y = x = mx.sym.var("x")
        for _ in range(40):
            y = mx.sym.dot(y, x)
        session = Session(y.ports, {}, target="cpu", frozen=True)
        session.run({"x": np.eye(64, dtype="f4")})
        this_thread.is_roomy = False
        for _ in range(4):
            try:
                threading.Timer(0.03, os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    session.run({"x": np.zeros((500, 500), "f4")})
            except KeyboardInterrupt:
                pass
        print(session.run({"x": np.eye(64, dtype="f4")})[0].sum())
    """
    assert output_of(script, MALLOC_MMAP_THRESHOLD_="65536") == ["64.0"]  # What is freed, faults.
