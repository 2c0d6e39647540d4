"""Workers, streams and copy queues."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symbind as mx
from symbind import engine
from symbind.compiler.gpu import drivers
from symbind.compiler.gpu.streams import deal
from tests.compiler.gpu import networks
from tests.compiler.gpu.networks import assert_close, bound, step
from tests.engine.support import output_of

# It ends with work pending, which must not disturb the exit.
SCRIPT = """
import sys, numpy, symbind as mx
from tests.compiler.gpu.networks import bound, convolution, step
sys.setswitchinterval(1e-5)
executor = bound(convolution, mx.gpu())
assert executor.debug_str().startswith("Target gpu")
numpy.savetxt(sys.stdout, step(executor))
executor.forward(is_train=True)
"""


@pytest.mark.parametrize("streams", ["1", "2"])
@pytest.mark.parametrize("kind", engine.ENGINE_NAMES)
def test_every_engine_gives_the_same_bits_and_exits_cleanly(device, kind, streams):
    numbers = output_of(SCRIPT, MXNET_ENGINE_TYPE=kind, MXNET_GPU_WORKER_NSTREAMS=streams)
    here = step(bound(networks.convolution, mx.gpu()))
    np.testing.assert_array_equal(np.array(numbers, np.float32), here)
    assert_close(here, step(bound(networks.convolution, mx.cpu(), target="ref")))


def test_two_threads_with_an_executor_each(device):
    together = threading.Barrier(2, timeout=120)

    def train(_):
        executor = bound(networks.convolution, mx.gpu())
        together.wait()
        return [step(executor), step(executor)]

    with ThreadPoolExecutor(2) as pool:
        found = [result for results in pool.map(train, range(2)) for result in results]
    np.testing.assert_array_equal(found, [step(bound(networks.convolution, mx.gpu()))] * 4)


class LateStream:
    """Runs nothing until it is waited for: the latest order that CUDA allows."""

    def __init__(self):
        self.queue, self.done = [], 0

    def run_to(self, count):
        while self.done < count:
            self.done += 1
            self.queue[self.done - 1]()

    def synchronize(self):
        self.run_to(len(self.queue))


@pytest.mark.parametrize("count", [2, 3])
def test_results_hold_when_streams_run_as_late_as_they_may(device, monkeypatch, count):
    if not drivers.is_simulated():
        pytest.skip("real streams keep their own time")
    expected = step(bound(networks.transformer, mx.cpu(), target="ref"))
    driver, launch, used = device.driver, device.driver.launch, set()

    def launch_late(function, blocks, threads, stream, arguments):
        used.add(stream)
        stream.queue.append(lambda: launch(function, blocks, threads, 0, arguments))

    def follow(stream, other):
        stream.queue.append(lambda so_far=len(other.queue): other.run_to(so_far))  # noqa: B008

    monkeypatch.setenv("MXNET_GPU_WORKER_NSTREAMS", str(count))
    monkeypatch.setattr(device, "_per_thread", threading.local())
    monkeypatch.setattr(driver, "new_stream", LateStream)
    monkeypatch.setattr(driver, "launch", launch_late)
    monkeypatch.setattr(driver, "follow", follow)
    assert_close(step(bound(networks.transformer, mx.gpu())), expected)
    assert len(used) >= count


def test_a_chain_keeps_its_stream_and_a_join_waits_once():
    turns = deal([set(), {0}, {0}, {2}, {1, 3}, {1, 4}], 2)
    assert turns == [(0, ()), (0, ()), (1, (0,)), (1, ()), (1, ()), (1, ())]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_gpu_has_as_many_workers_as_the_setting_says(monkeypatch, workers):
    monkeypatch.setenv("MXNET_GPU_WORKER_NTHREADS", str(workers))
    own, together = engine.ThreadedEnginePerDevice(2), threading.Barrier(workers, timeout=60)
    running, counts = [], []

    def work():
        running.append(None)
        counts.append(len(running))
        together.wait()
        running.pop()

    for _ in range(4 * workers):
        own.push(work, context="gpu(0)")
    engine.wait_for_all()
    assert max(counts) == workers


def test_copies_run_on_the_copy_queue(device, monkeypatch):
    copy, threads = device.driver.copy, []

    def noting_thread(*arguments):
        threads.append(threading.current_thread().name)
        copy(*arguments)

    monkeypatch.setattr(device.driver, "copy", noting_thread)
    with engine.use("ThreadedEnginePerDevice"):
        back = mx.nd.arange(5).as_in_context(mx.gpu()).copy().as_in_context(mx.cpu())
    assert back.asnumpy().tolist() == [0, 1, 2, 3, 4]
    assert len(threads) == 3 and all("gpu(0) copy" in name for name in threads)


def test_a_failed_launch_is_an_error_and_the_device_goes_on(device, monkeypatch):
    def refuse(*_):
        raise RuntimeError("too many resources")

    executor = (mx.sym.var("x") + 1).bind(mx.gpu(), [mx.nd.ones(1, mx.gpu())])
    with monkeypatch.context() as patch:
        patch.setattr(device.driver, "launch", refuse)
        with pytest.raises(mx.MXNetError, match=r"gpu\(0\) failed: too many resources"):
            executor.forward()[0].asnumpy()
    assert executor.forward()[0].asscalar() == 2


def test_work_on_the_cpu_imports_nothing_of_cuda():
    script = """
import sys, symbind as mx
(mx.sym.var("x") + 1).bind(mx.cpu(), [mx.nd.ones(1)], target="ref").forward()[0].copy().asnumpy()
print("gpu" in mx.get_targets(), [m for m in sys.modules if "compiler.gpu" in m or ".cuda" in m])
"""
    assert output_of(script) == ["True", "[]"]


def test_the_target_says_what_it_lacks():
    if mx.context.num_gpus():
        pytest.skip("there is a device")
    with pytest.raises(mx.MXNetError, match="no device to run on"):
        bound(networks.convolution, mx.cpu(), target="gpu").forward()


def test_a_faulty_installation_leaves_the_cpu_usable(monkeypatch):
    def fail():
        raise ImportError("no libnvvm")

    monkeypatch.setattr(drivers, "is_installed", lambda: True)
    monkeypatch.setattr(drivers, "_cuda", fail)
    with pytest.warns(UserWarning, match="does not start: no libnvvm"):
        assert drivers.find_drivers() == []
