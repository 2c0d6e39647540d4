"""Arrays on a device, and its pool."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symbind as mx
from symbind import engine
from symbind.compiler.gpu.devices import device_of
from symbind.compiler.gpu.pool import Pool
from symbind.runtime.eager import programs


def new_pool(capacity=10**9):
    return Pool(lambda nbytes: np.empty(nbytes, np.uint8), lambda _: None, capacity)


def test_a_block_is_reused_once_its_last_view_has_gone():
    pool = new_pool()
    view = pool.take(1000).view(np.float32)[5:]
    address = view.ctypes.data - 20
    other = pool.take(1000)
    assert other.ctypes.data != address and address % 64 == 0
    del view
    assert pool.take(990).ctypes.data == address


def test_free_blocks_make_room_for_other_sizes():
    pool = new_pool(10_000)
    pool.take(6000)
    held = pool.take(8000)
    with pytest.raises(MemoryError):
        pool.take(6000)
    del held
    pool.empty_cache()
    assert pool.reserved == 0


def test_threads_never_share_a_block():
    pool = new_pool()

    def churn(mark):
        for size in range(1, 3000, 7):
            block = pool.take(size)
            block[:] = mark
            if size % 50 == 0:
                pool.empty_cache()
            assert (block == mark).all()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4)))
    pool.empty_cache()
    assert pool.reserved == 0


def test_arrays_behave_as_on_the_cpu(device):
    def compute(ctx):
        x = mx.nd.arange(12, ctx=ctx).reshape(3, 4)
        x[1] = x[2] * 2
        x[:, ::2] += mx.nd.ones((3, 2), ctx)
        x.reshape(-1)[1:] = x.reshape(-1)[:-1]
        empty = mx.nd.zeros((2, 3), ctx)[:0].copy()
        return [y.asnumpy().tolist() for y in (x.T.astype("int8"), x[[2, 0]] + 1, x.sum(), empty)]

    assert compute(mx.gpu()) == compute(mx.cpu())
    assert device_of(mx.nd.ones(3, mx.gpu()).handle.values) is device
    assert device_of(mx.nd.ones(3).handle.values) is None


def test_operations_on_large_arrays_are_kernels(device, monkeypatch):
    launch, launches = device.driver.launch, []
    monkeypatch.setattr(programs, "_LARGE", 8)
    monkeypatch.setattr(device.driver, "launch", lambda *given: launches.append(launch(*given)))
    x = mx.nd.array(np.arange(23), mx.gpu())
    x *= 2
    assert (x + x).asnumpy().tolist() == list(range(0, 92, 4))
    assert len(launches) == 2


def test_a_reused_block_is_cleared_for_zeros(device):
    mx.nd.ones(5000, mx.gpu()).wait_to_read()
    assert not mx.nd.zeros(5000, mx.gpu()).asnumpy().any()


def test_pending_work_keeps_its_memory(device):
    x, go = mx.nd.array([1, 2, 3], mx.gpu()), threading.Event()
    with engine.use("ThreadedEnginePerDevice") as chosen:
        chosen.push(lambda: go.wait(60), updates=[x.handle.storage.variable])
        (y,) = (mx.sym.var("x") * 2).bind(mx.gpu(), [x]).forward()
        del x
        others = [mx.nd.array([9, 9, 9], mx.gpu()) for _ in range(200)]
    go.set()
    assert y.asnumpy().tolist() == [2, 4, 6]
    assert all(other.asnumpy().tolist() == [9, 9, 9] for other in others)


def test_out_of_memory_is_an_error_that_can_be_survived(device, monkeypatch):
    kept = mx.nd.ones(3, mx.gpu())
    mx.gpu().empty_cache()
    monkeypatch.setattr(device.pool, "capacity", device.pool.reserved + 100_000)
    with pytest.raises(mx.MXNetError, match=r"Out of memory on gpu\(0\).* 400,000 bytes"):
        mx.nd.zeros(100_000, mx.gpu())
    assert (kept + 1).asnumpy().tolist() == [2, 2, 2]
