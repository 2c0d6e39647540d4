"""Executors at a process's edges: exit, fork, Ctrl-C, and a long life."""

import gc
import os
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symbind as mx
from symbind.runtime import prepared, runner
from tests.engine.support import output_of
from tests.processes import run_script

posix_only = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")

# Each forward pass multiplies by 2, through 30 products of 256 x 256 matrices.
PRELUDE = """
import atexit, os, signal, sys, threading
import numpy as np
import symbind as mx

net, weight = mx.sym.var("x") * 2, mx.sym.var("w")
for _ in range(30):
    net = mx.sym.dot(net, weight)
params = {"w": mx.nd.eye(256)}
exe = net.bind(mx.cpu(), {"x": mx.nd.ones((256, 256)), **params}, target="cpu")
exe.forward()
"""


@pytest.mark.parametrize(("ending", "code"), [("", 0), ("sys.exit(3)", 3)])
def test_exit_with_runs_pending_and_a_thread_still_serving(ending, code):
    script = """
def serve(predictor=mx.Predictor(net, params, target="cpu")):
    while True:
        predictor(np.ones((256, 256)))

threading.Thread(target=serve, daemon=True).start()
atexit.register(lambda: print(exe.forward()[0].mean().asscalar()))
for _ in range(10):
    exe.forward()
"""
    result = run_script(PRELUDE + script + ending)
    assert (result.returncode, result.stdout.split(), result.stderr) == (code, ["2.0"], "")


@posix_only
def test_a_child_runs_an_executor_that_another_thread_was_using():
    script = """
inside, forked = threading.Event(), threading.Event()

def pause(name, array):
    inside.set()
    forked.wait()

exe.set_monitor_callback(pause)
thread = threading.Thread(target=exe.forward)
thread.start()
inside.wait()
child = os.fork()
forked.set()
exe.set_monitor_callback(None)
value = exe.forward(x=np.full((256, 256), 3 if child else 4))[0].mean().asscalar()
if not child:
    os._exit(int(value))
print(value, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert output_of(PRELUDE + script) == ["6.0", "8"]


@posix_only
def test_a_child_collects_garbage_though_another_thread_was_binding():
    script = """
import gc, os, threading
import symbind as mx
from symbind.ops import Tensor, operator

inside, forked = threading.Event(), threading.Event()

@operator("slow")
def slow(data: Tensor) -> Tensor:
    inside.set()
    forked.wait()
    return data

threading.Thread(target=mx.sym.slow().infer_shape, args=[(1,)]).start()
inside.wait()
was_collecting = gc.isenabled()
if not (child := os.fork()):
    os._exit(gc.isenabled())
forked.set()
print(was_collecting, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert output_of(script) == ["False", "1"]


@posix_only
@pytest.mark.parametrize("engine", ["NaiveEngine", "ThreadedEnginePerDevice"])
def test_an_executor_goes_on_after_ctrl_c(engine):
    script = """
try:
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    while True:
        params["w"] *= 1
        exe.forward()[0].wait_to_read()
except KeyboardInterrupt:
    print(exe.outputs[0].mean().asscalar())
params["w"][0] = 0
print(exe.forward()[0][0, :2].sum().asscalar())
"""
    assert output_of(PRELUDE + script, MXNET_ENGINE_TYPE=engine) == ["2.0", "2.0"]


@pytest.mark.parametrize("stage", ["prepare", "forward", "update", "backward"])
def test_ctrl_c_while_a_stage_is_first_built_loses_nothing(monkeypatch, stage):
    build, interrupted = runner.reusable, []

    def interrupt_once(steps, name, ctx):
        if name == stage and not interrupted:
            interrupted.append(name)
            raise KeyboardInterrupt
        return build(steps, name, ctx)

    def run():
        exe.forward()
        exe.backward(mx.nd.ones((1, 2)))

    for module in runner, prepared:
        monkeypatch.setattr(module, "reusable", interrupt_once)
    net = mx.sym.dot(mx.sym.var("x"), mx.sym.sqrt(mx.sym.var("weight")))
    args = [mx.nd.array([[1, 2]]), mx.nd.array([[9, 0], [0, 16]])]
    exe = net.bind(mx.cpu(), args, {"x": mx.nd.zeros((1, 2))}, "add", target="cpu")
    with pytest.raises(KeyboardInterrupt):
        run()
    run()
    assert_array_equal([exe.outputs[0], exe.grad_dict["x"]], [[[3, 8]], [[3, 4]]])


def bytes_in_use():
    mx.nd.waitall()
    gc.collect()
    # Python's attribute cache keeps thousands of the names that NumPy makes afresh for each call.
    (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
    return tracemalloc.get_traced_memory()[0]


def test_dropped_executors_leave_nothing_behind(any_target):
    net = mx.sym.FullyConnected(mx.sym.var("x"), mx.sym.var("w"), num_hidden=4, no_bias=True)
    weight = mx.nd.ones((4, 4))  # It outlives them all, and must not remember them.

    def memory_after(count):
        for _ in range(count):
            exe = net.bind(mx.cpu(), [mx.nd.ones((1, 4)), weight], {"w": mx.nd.zeros((4, 4))})
            exe.forward()
            exe.backward(exe.outputs)
        return bytes_in_use()

    memory_after(1)
    tracemalloc.start()
    try:
        before = memory_after(10)
        growth = memory_after(40) - before
    finally:
        tracemalloc.stop()
    assert growth < 40 * 500  # One executor's operations alone take several kilobytes.


def test_a_chain_deeper_than_the_stack_runs_both_ways():
    net = mx.sym.var("x")
    for _ in range(1500):
        net = mx.sym.relu(net)
    exe = net.simple_bind(mx.cpu(), x=(2,))
    exe.forward(is_train=True, x=np.array([-1, 1]))
    exe.backward(mx.nd.full(2, 3))
    assert_array_equal(exe.grad_arrays[0], [0, 3])
