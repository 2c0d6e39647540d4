"""What needs no launcher. MPI itself starts only in child processes."""

import os
import sys

import numpy as np
import pytest

import symbind as mx
import symbind.horovod as hvd
from symbind.base import settings
from tests.distributed import trainings
from tests.processes import run_python


def test_without_a_launcher_there_is_one_worker():
    program = """
        import pytest
        import symbind as mx
        import symbind.horovod as hvd
        from tests.distributed.trainings import fit, np

        assert not hvd.is_initialized()
        store = mx.kv.create("dist_sync")
        np.testing.assert_equal(fit(0, 1, store), fit(0, 1, "local"))
        with pytest.raises(mx.MXNetError, match="no rank 1 among 1"):
            hvd.broadcast(mx.nd.ones(1), root_rank=1)
        sgd = mx.optimizer.SGD(momentum=0.9)
        wrapper = hvd.DistributedOptimizer(sgd)
        wrapper.set_learning_rate(0.5)
        print(store.rank, hvd.size(), hvd.allreduce(mx.nd.ones(1)).asscalar())
        print(sgd.learning_rate, wrapper.momentum)
    """
    assert run_python(program, SYMBIND_TARGET="ref") == "0 1 1.0\n0.5 0.9"


def test_a_copy_of_a_distributed_optimizer_follows_its_own_learning_rate():
    program = """
        import copy, pickle
        import symbind as mx
        import symbind.horovod as hvd

        def step(optimizer):
            weight = mx.nd.zeros(1)
            optimizer.update(0, weight, mx.nd.ones(1), None)
            return weight.asscalar()

        original = hvd.DistributedOptimizer(mx.optimizer.SGD(learning_rate=1))
        step(original)
        for twin in (copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
            twin.set_learning_rate(2)
            print(step(twin), step(original))
    """
    assert run_python(program, SYMBIND_TARGET="ref").split() == ["-2.0", "-1.0"] * 2


def test_workers_that_mpi_does_not_know_of_are_refused():
    program = """
        import symbind as mx
        try:
            mx.kv.create("dist_sync")
        except mx.MXNetError as error:
            print(error)
    """
    assert "started 4 workers, but to MPI each is alone" in run_python(program, DMLC_NUM_WORKER="4")


@pytest.mark.parametrize("start", [hvd.init, lambda: mx.kv.create("dist_sync")])
def test_without_the_extra_the_error_says_what_to_install(monkeypatch, start):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(mx.MXNetError, match=r"pip install 'symbind\[mpi\]'"):
        start()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mx.kv.create("dist_async"), "use 'dist_sync'"),
        (lambda: hvd.init([0, 1]), "all ranks"),
        (lambda: hvd.allreduce(np.ones(2)), "must be an NDArray"),
        (lambda: hvd.allgather([1]), "needs an NDArray"),
        (lambda: hvd.allreduce(mx.nd.ones(2), average=True, op=hvd.Sum), "either"),
        (lambda: hvd.broadcast_parameters([mx.nd.ones(2)]), "takes a dict"),
        (lambda: hvd.DistributedOptimizer("sgd"), "cannot wrap a str"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(mx.MXNetError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("variable", "ranks", "bound_to", "threads"),
    [
        ("MPI_LOCALNRANKS", "3", 16, 5),
        ("MPI_LOCALNRANKS", "20", 16, 1),
        ("MPI_LOCALNRANKS", "many", 16, 16),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", "2", 8, 8),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", "2", 1, 1),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", "4", 8, 4),
        ("SLURM_STEP_TASKS_PER_NODE", "4(x2),3", 16, 4),
    ],
)
def test_ranks_divide_sixteen_cores(monkeypatch, variable, ranks, bound_to, threads):
    def affinity(process):
        return range(16 if process else bound_to)

    monkeypatch.setattr(os, "sched_getaffinity", affinity, raising=False)
    monkeypatch.setattr(settings, "cpu_quota", lambda: None)
    monkeypatch.delenv("SYMBIND_NUM_THREADS", raising=False)
    monkeypatch.setenv(variable, ranks)
    assert settings.thread_count() == threads
    monkeypatch.setenv("SYMBIND_NUM_THREADS", "7")
    assert settings.thread_count() == 7


@pytest.mark.parametrize("target", ["ref", "cpu"])
@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_any_buckets_give_the_same_gradients(target, grad_req):
    """`a` and `b` have one gradient between them, and `unused` has none."""
    a, b, unused = map(mx.sym.var, ("a", "b", "unused"))
    symbol = trainings.network(lambda x: x + (a + b) + mx.sym.BlockGrad(unused))
    shapes = {"data": (4, 16)} | dict.fromkeys(("a", "b", "unused"), (4, trainings.WIDTH))
    whole, cut = (symbol.simple_bind(mx.cpu(), grad_req, target=target, **shapes) for _ in "12")
    random = np.random.RandomState(0)
    values = {name: 0.1 * random.randn(*x.shape) for name, x in whole.arg_dict.items()}
    for _ in range(3):
        for executor in (whole, cut):
            executor.forward(is_train=True, **values)
        names = random.permutation(list(values)).tolist()
        cut._set_buckets(tuple(tuple(names[start : start + 3]) for start in range(0, 12, 3)))
        for executor in (whole, cut, whole, cut):
            executor.backward()
        for name, expected in whole.grad_dict.items():
            np.testing.assert_allclose(
                cut.grad_dict[name].asnumpy(), expected.asnumpy(), 1e-5, 1e-6
            )
    assert list(whole.computation().stages)[2:] == ["backward"]
    assert list(cut.computation().stages)[2:] == [f"backward {n}" for n in (1, 2, 3, 4)]


def test_slurm_tasks_that_mpi_does_not_know_of_are_refused():
    program = """
        import symbind as mx
        try:
            mx.kv.create("dist_sync")
        except mx.MXNetError as error:
            print(error)
    """
    assert "give srun the --mpi" in run_python(program, SLURM_STEP_NUM_TASKS="4")


def test_without_threads_in_mpi_nothing_is_pending_when_the_script_may_call_it():
    program = """
        import threading
        import mpi4py
        mpi4py.rc.thread_level = "serialized"
        import symbind as mx
        import symbind.horovod as hvd
        from symbind.engine.scheduler import scheduler

        hvd.init()
        x = mx.nd.ones(1)
        later = lambda done: threading.Timer(0.2, done).start()
        mx.engine.push_async(later, updates=[x.handle.storage.variable])
        hvd.allreduce_(x)
        print(hvd.mpi_threads_supported(), len(scheduler.pending))
    """
    assert run_python(program, SYMBIND_TARGET="ref") == "False 0"


def test_a_store_adds_float16_up_in_float32():
    store, total = mx.kv.create("local"), mx.nd.zeros(2, dtype="float16")
    store.init(0, total)
    parts = [mx.nd.full(2, x, mx.cpu(at), "float16") for at, x in enumerate((2048, 1, 1))]
    for _ in range(2):  # The second push of the same arrays is compiled.
        store.pushpull(0, parts, out=total)
        assert total.asnumpy().tolist() == [2050, 2050]
