"""What sets the engines apart, how one is chosen, and how producers are held back."""

import threading
import time

import numpy as np
import pytest

from symbind import MXNetError
from symbind import engine as engines
from symbind.engine import new_variable, scheduler, wait_for_all, wait_for_var
from tests.engine.support import MOMENT, PATIENCE, eventually, hold, in_threads, output_of

concurrent = pytest.mark.concurrent


def block(engine, **options):
    """Occupy a worker until the returned event is set."""
    started, gate = threading.Event(), threading.Event()
    engine.push(lambda: (started.set(), gate.wait(PATIENCE)), **options)
    assert started.wait(PATIENCE)
    return gate


@concurrent
def test_naive_engine_runs_in_each_callers_thread_before_the_push_returns():
    naive, shared = engines.get("NaiveEngine"), new_variable()

    def run(_):
        seen = []
        for count in range(1, 30):
            naive.push(lambda: (time.sleep(0), seen.append(threading.get_ident())), [], [shared])
            assert seen == [threading.get_ident()] * count

    in_threads(4, run)


@concurrent
def test_a_threaded_push_returns_at_once_and_runs_without_a_wait(threaded):
    gate = block(threaded)
    gate.set()
    seen = []
    threaded.push(lambda: seen.append(threading.get_ident()))
    assert eventually(lambda: seen)
    assert seen != [threading.get_ident()]


def test_small_ready_work_runs_in_the_pushing_thread(threaded):
    seen = []
    threaded.push(lambda: seen.append(threading.get_ident()), cost=100)
    assert seen == [threading.get_ident()]


@concurrent
@pytest.mark.parametrize("kind", [engines.ThreadedEngine, engines.ThreadedEnginePerDevice])
def test_ready_work_starts_by_priority_and_then_in_push_order(kind):
    engine, seen = kind(workers=1), []
    gate = block(engine)
    for name, priority in zip("abcde", [0, 5, -1, 5, 0], strict=True):
        engine.push(lambda name=name: seen.append(name), priority=priority)
    gate.set()
    wait_for_all()
    assert "".join(seen) == "bdaec"


def test_a_thread_that_runs_its_own_work_does_not_overtake_the_queue():
    engine, variable, seen = engines.ThreadedEngine(workers=1), new_variable(), []
    with engines.bulk(10):  # so that no worker is awake yet
        engine.push(lambda: seen.append("queued"))
        engine.push(lambda: seen.append("small"), writes=[variable], cost=1)
        wait_for_var(variable)
    assert seen == ["queued", "small"]


@concurrent
def test_contexts_and_queues_have_workers_of_their_own():
    engine, seen = engines.ThreadedEnginePerDevice(workers=1), []
    gate = block(engine, context="cpu(0)")
    engine.push(lambda: seen.append("same"), context="cpu(0)")
    engine.push(lambda: seen.append("other"), context="cpu(1)")
    engine.push(lambda: seen.append("copy"), context="cpu(0)", queue="copy")
    engine.push(lambda: seen.append("priority"), context="cpu(0)", queue="priority")
    assert eventually(lambda: len(seen) == 3)
    gate.set()
    wait_for_all()
    assert seen[3:] == ["same"]


@concurrent
@pytest.mark.parametrize("kind", [engines.ThreadedEngine, engines.ThreadedEnginePerDevice])
def test_the_environment_sets_the_number_of_workers(kind, monkeypatch):
    monkeypatch.setenv("MXNET_CPU_WORKER_NTHREADS", "3")
    engine, fourth = kind(), threading.Event()
    gates = [block(engine) for _ in range(3)]
    engine.push(fourth.set)
    assert not fourth.wait(MOMENT)
    for gate in gates:
        gate.set()
    assert fourth.wait(PATIENCE)


@pytest.mark.parametrize("kind", [engines.ThreadedEngine, engines.ThreadedEnginePerDevice])
def test_bulk_wakes_a_worker_once_for_a_batch(kind):
    engine, seen = kind(), []  # a new one, so that no worker is awake yet
    with engines.bulk(3):
        engine.push(lambda: seen.append(1))
        engine.push(lambda: seen.append(2))
        time.sleep(MOMENT)
        assert not seen
        engine.push(lambda: seen.append(3))
        assert eventually(lambda: len(seen) == 3)


@concurrent
def test_idle_workers_leave_and_come_back(monkeypatch):
    monkeypatch.setattr(scheduler, "IDLE_SECONDS", 0.001)
    engine, workers = engines.ThreadedEngine(), []
    for count in range(1, 20):
        engine.push(lambda: workers.append(threading.current_thread()))
        time.sleep(0.0001 * count)
        wait_for_all()
    assert len(workers) == 19
    assert eventually(lambda: not any(worker.is_alive() for worker in workers))


def test_counts_may_be_numpys():
    with engines.use(engines.ThreadedEngine(np.int64(2))), engines.bulk(np.int32(5)):
        engines.push(int)
        assert engines.set_bulk_size(0) == 5


def test_an_engine_is_chosen_for_a_block_and_a_thread():
    default = engines.get()
    with engines.use("NaiveEngine") as naive:
        assert engines.get() is naive is engines.get("NaiveEngine")
        seen = []
        engines.push(lambda: seen.append(threading.get_ident()), writes=[new_variable()])
        assert seen == [threading.get_ident()]
        with engines.use(engines.ThreadedEngine(workers=1)) as inner:
            assert engines.get() is inner
        assert in_threads(1, lambda _: engines.get()) == [default]
    assert engines.get() is default


@pytest.mark.parametrize(
    ("setting", "name"), [("", "ThreadedEnginePerDevice"), (" NaiveEngine ", "NaiveEngine")]
)
def test_the_environment_chooses_the_default(setting, name):
    script = "import symbind; print(symbind.engine.get().name)"
    assert output_of(script, MXNET_ENGINE_TYPE=setting) == [name]


def test_an_unknown_engine_lists_the_known_ones(monkeypatch):
    known = "NaiveEngine, ThreadedEngine, ThreadedEnginePerDevice"
    with pytest.raises(MXNetError, match=f"{known}. Did you mean 'NaiveEngine'"):
        engines.get("Naive Engine")
    monkeypatch.setattr(engines.engines, "_shared", {})
    monkeypatch.setenv("MXNET_ENGINE_TYPE", "Turbo")
    with pytest.raises(MXNetError, match=f"MXNET_ENGINE_TYPE.*{known}"):
        engines.push(int)


@concurrent
@pytest.mark.parametrize(("nbytes", "admitted"), [(0, 19), (300, 3), (5000, 1)])
def test_a_producer_is_held_back(threaded, monkeypatch, nbytes, admitted):
    monkeypatch.setattr(scheduler, "MAX_PENDING_JOBS", 20)
    monkeypatch.setattr(scheduler, "MAX_PENDING_BYTES", 1000)
    variable, pushed, ran = new_variable(), [], []
    done = hold(threaded, variable)

    def produce():
        for number in range(60):
            threaded.push(lambda: ran.append(1), updates=[variable], nbytes=nbytes)
            pushed.append(number)

    producer = threading.Thread(target=produce)
    producer.start()
    assert eventually(lambda: len(pushed) >= admitted)
    time.sleep(MOMENT)
    held_at = len(pushed)
    done()
    producer.join()
    wait_for_var(variable)
    assert (held_at, len(ran)) == (admitted, 60)


@concurrent
def test_a_body_is_not_held_back_behind_itself(engine, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_PENDING_JOBS", 4)
    variable, ran = new_variable(), []
    push = lambda: engine.push(lambda: ran.append(1), [variable])  # noqa: E731
    engine.push(lambda: [push() for _ in range(20)], writes=[variable])
    wait_for_all()
    assert len(ran) == 20


def test_work_goes_on_when_no_thread_can_start():
    script = """
        import threading
        from symbind import engine

        def refuse(self):
            raise RuntimeError("can't start new thread")

        threading.Thread.start = refuse
        variable = engine.new_variable()
        for number in range(3):
            engine.push(lambda number=number: print(number), updates=[variable])
        engine.wait_for_var(variable)
    """
    assert output_of(script) == ["0", "1", "2"]
