"""What each rank of a healthy job does. It leaves the outcome of each case in a folder."""

import json
import logging
import os
import pickle
import sys
import threading
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import symbind as mx
import symbind.horovod as hvd
from symbind._mpi import channel, collectives, world
from symbind.base import settings
from symbind.engine.profiling import recorder
from tests.distributed import trainings

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def expect(array, values):
    np.testing.assert_array_equal(array.asnumpy(), np.broadcast_to(values, array.shape))


def with_hook(hook):
    """The network, with `hook()` called where the backward pass reaches the first layer."""

    class Hooked(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0])

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            hook()
            self.assign(in_grad[0], req[0], out_grad[0])

    @mx.operator.register("hooked")
    class HookedProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Hooked()

    return trainings.network(lambda x: mx.sym.Custom(x, op_type="hooked"))


@check
def ranks_know_their_place(rank, size):
    store = mx.kv.create("dist_device_sync")
    assert (store.rank, store.local_rank, store.num_workers) == (rank, rank, size)
    assert (hvd.local_rank(), hvd.local_size()) == (rank, size)
    assert (hvd.cross_rank(), hvd.cross_size()) == (0, 1)
    assert hvd.allgather_object({"rank": rank}) == [{"rank": r} for r in range(size)]
    assert hvd.broadcast_object([rank], root_rank=size - 1) == [size - 1]
    assert settings.thread_count() == max(1, settings.usable_cores() // size)
    store._barrier()


@check
def stores_add_up_contexts_and_ranks(rank, size):
    store, out = mx.kv.create("dist_sync"), mx.nd.zeros((2, 3))
    store.init([3, "b"], [mx.nd.full((2, 3), rank + 7), mx.nd.zeros(1)])
    store.pull(3, out)
    expect(out, 7)
    for step in range(3):
        store.pushpull(3, [mx.nd.full((2, 3), rank + step, mx.cpu(i)) for i in range(2)], out)
        expect(out, 2 * sum(range(step, step + size)))
    horovod, value = mx.kv.create("horovod"), mx.nd.full(4, rank + 1)
    horovod.pushpull("fresh", value)
    expect(value, sum(range(1, size + 1)))
    horovod.broadcast("fresh", mx.nd.full(4, rank + 9), value)
    expect(value, 9)


@check
def collectives_take_every_type_and_size(rank, size):
    total = sum(range(size))
    for dtype in ("float16", "float32", "float64", "int8", "uint8", "int32", "int64"):
        for shape in ((), (0, 2), (3, 2), (300, 500)):
            x = mx.nd.array(np.full(shape, rank * size, dtype), dtype=dtype)
            expect(hvd.allreduce(x, average=False), total * size)
            expect(hvd.broadcast(x, size - 1), (size - 1) * size)
            expect(x, rank * size)
            assert hvd.allreduce_(x) is x and x.dtype == np.dtype(dtype)
            expect(x, total)
    for dtype, large in {"float16": 60_000, "int8": -100, "uint8": 200, "int32": 2**30}.items():
        expect(hvd.allreduce(mx.nd.full(2, large, dtype=dtype)), large)
    expect(hvd.allreduce(mx.nd.array([rank == 1, False], dtype=bool), op=hvd.Sum), [True, False])
    fours = mx.nd.full(2, 4, dtype="int32")
    expect(hvd.allreduce(fours, op=hvd.Sum, prescale_factor=0.5, postscale_factor=3), 6 * size)
    rows = mx.nd.full((3, 2), rank)
    hvd.grouped_allreduce_([rows[0], rows[2], fours], average=False)
    expect(rows, [[total], [rank], [total]])
    gathered = hvd.allgather(mx.nd.array(np.full((rank, 2), rank)))
    assert gathered.asnumpy().tolist() == [[r, r] for r in range(size) for _ in range(r)]


@check
def large_arrays_and_objects_travel_in_pieces(rank, size):
    """This MPI counts to 100, as those before version 4 count to 2 ** 31."""

    comm = world.join().channel._comm

    class Small(type(comm)):
        def __getattribute__(self, name):
            def checked(*arguments):
                arrays = [x[0] if isinstance(x, list) else x for x in arguments]
                assert all(len(x) <= 100 for x in arrays if isinstance(x, np.ndarray | bytes))
                return found(*arguments)

            found = super().__getattribute__(name)
            return checked if callable(found) and name[0] != "_" else found

    values = np.arange(303.0)
    with (
        mock.patch.object(collectives, "_LARGEST_MESSAGE", 100),
        mock.patch.object(world.join().channel, "_comm", Small(comm)),
    ):
        x = mx.nd.array(values + rank)
        expect(hvd.broadcast(x, 1), values + 1)
        expect(hvd.allgather(x[rank:]), np.concatenate([values[r:] + r for r in range(size)]))
        expect(hvd.allreduce(x), values + (size - 1) / 2)
        expect(hvd.allreduce_(x), values + (size - 1) / 2)
        assert hvd.broadcast_object(str(rank) * 500, 1) == "1" * 500
        assert hvd.allgather_object("x" * 200 * rank) == ["x" * 200 * r for r in range(size)]


@check
def order_is_that_of_the_pushes(rank, size):
    """Each rank's inputs become ready in an order of its own."""
    arrays = [mx.nd.full(3, index) for index in range(6)]
    for array, delay in zip(arrays, np.random.RandomState(rank).permutation(6), strict=True):
        mx.engine.push_async(
            lambda done, delay=delay: threading.Timer(0.005 * delay, done).start(),
            updates=[array.handle.storage.variable],
        )
    for index, total in enumerate([hvd.allreduce(x, average=False) for x in arrays]):
        expect(total, index * size)


@check
def disagreements_are_named_on_every_rank(rank, size):
    is_odd, store = rank == size - 1, mx.kv.create("dist_sync")
    message = rf"key 'w': it is float32 of shape \(2, 3\) on rank 0, .*\(3, 2\) on rank {size - 1}"
    with pytest.raises(mx.MXNetError, match=message):
        store.init(["v", "w"], [mx.nd.ones(1), mx.nd.ones((3, 2) if is_odd else (2, 3))])
    with pytest.raises(mx.MXNetError, match=r"no more keys where rank \d has the key 'x'"):
        hvd.broadcast_parameters(dict.fromkeys("wx" if is_odd else "w", mx.nd.ones(1)))
    with pytest.raises(mx.MXNetError, match=r"key 'loss': it is float32 .* and float64"):
        hvd.allreduce(mx.nd.ones(1, dtype="f8" if is_odd else "f4"), name="loss").asnumpy()
    with pytest.raises(mx.MXNetError, match="key 'rows'"):
        hvd.allgather(mx.nd.ones((1, 1 + is_odd)), name="rows")
    with pytest.raises(mx.MXNetError, match=r"at broadcast from rank 0 .* broadcast from rank 1"):
        hvd.broadcast(mx.nd.ones(1), int(is_odd)).asnumpy()
    store.init("w", mx.nd.ones(2))


@check
def a_step_that_fails_on_one_rank_changes_no_weights(rank, size):
    failures = [ValueError("a bad sample")] * (rank == 1)

    def fail_once():
        if failures:
            raise failures.pop()

    module, data = trainings.bound(with_hook(fail_once), rank, size)
    module.init_optimizer("dist_sync")
    before = trainings.weights_of(module)
    module.forward_backward(data.next())
    module.update()
    hvd.allreduce(mx.nd.ones(1))
    with pytest.raises(mx.MXNetError, match="a bad sample" if rank == 1 else "rank 1 left it out"):
        mx.nd.waitall()
    np.testing.assert_equal(trainings.weights_of(module), before)
    module.forward_backward(data.next())
    module.update()
    first, *others = hvd.allgather_object(trainings.weights_of(module))
    np.testing.assert_equal(others, [first] * len(others))
    assert not np.array_equal(first["fc0_weight"], before["fc0_weight"])


@check
def gradients_leave_during_backward(rank, size):
    """The first layer's backward waits for a bucket to have gone, so nothing depends on timing."""
    overlaps = mx.engine.get().name != "NaiveEngine"  # whose backward ends before `update` starts

    def wait_for_a_bucket():
        deadline = time.monotonic() + 20 * overlaps
        while time.monotonic() < deadline and not any(
            span.category == "communication" for span in recorder.spans.copy()
        ):
            time.sleep(0.001)

    module, data = trainings.bound(with_hook(wait_for_a_bucket), rank, size)
    module.init_optimizer("dist_sync")
    trace = Path(sys.argv[1], f"trace-{rank}.json")
    mx.profiler.set_config(filename=trace)
    mx.profiler.set_state("run")
    module.forward_backward(data.next())
    module.update()
    mx.profiler.dump()
    events = json.loads(trace.read_text())["traceEvents"]
    sent = [event for event in events if event.get("cat") == "communication"]
    backward = [event for event in events if event["name"].startswith("backward")]
    assert len(sent) == len({event["name"] for event in backward}) == 4
    assert sent[0]["name"] == "allreduce of 'head_bias' and 3 more"
    last_end = max(event["ts"] + event["dur"] for event in backward)
    assert (sent[0]["ts"] + sent[0]["dur"] < last_end) == overlaps


@check
def a_long_wait_is_logged(rank, size):
    """Rank 0 stays away until rank 1 has complained."""
    complaint = Path(sys.argv[1], "complaint")
    handler = logging.FileHandler(complaint, delay=True)
    with mock.patch.object(channel, "STALL_SECONDS", 0.01 if rank == 1 else 60):
        channel.log.addHandler(handler)
        while rank == 0 and not complaint.exists():
            time.sleep(0.01)
        hvd.allreduce(mx.nd.ones(1), name="late").wait_to_read()
        channel.log.removeHandler(handler)
    assert "average of 'late' has waited" in complaint.read_text()


@check
def a_forked_child_is_no_rank(rank, size):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        try:
            hvd.allreduce(mx.nd.ones(1))
        except mx.MXNetError:
            os._exit(7)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    expect(hvd.allreduce(mx.nd.ones(1), average=False), size)


def main(folder, *chosen):
    """Stops at the first failure, after which the ranks are out of step."""
    warnings.simplefilter("error", UserWarning)
    hvd.init()
    rank, size, outcomes = hvd.rank(), hvd.size(), {}
    try:
        for name in chosen or (*trainings.TRAININGS, *CHECKS):
            if name in CHECKS:
                outcomes[name] = CHECKS[name](rank, size)
            else:
                outcomes[name] = trainings.TRAININGS[name](rank, size, "dist_sync")
    finally:
        Path(folder, f"{rank}.pickle").write_bytes(pickle.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
