"""Native graphs: order, sharing of the cores, and failures."""

import gc
import random
import time
import weakref

import numpy as np
import pytest

from symbind import MXNetError
from symbind import engine as engines
from symbind.engine import Operation, TaskGraph, new_variable, wait_for_all, wait_for_var
from tests.engine.support import Tasks, eventually, hold, in_threads

concurrent = pytest.mark.concurrent
COSTLY = 10_000_000  # as an estimate only


def random_tasks(rng, shared=None):
    tasks = Tasks(shared)
    for number in range(rng.randint(1, 60)):
        nearby = range(max(0, number - 8), number)
        tasks.add(
            rng.sample(nearby, min(len(nearby), rng.randint(0, 3))),
            size=rng.choice([2, 3, 17, 200]) if rng.random() < 0.15 else 1,
            nanoseconds=rng.choice([0, 200, 3000]),
            cost=rng.choice([0, 3000, 100_000]),
        )
    return tasks


@concurrent
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_random_graphs_equal_their_serial_runs(engine, use_threads, threads, seed):
    use_threads(threads)
    rng, shared = random.Random(seed), np.zeros(2, np.int64)
    everything = [random_tasks(rng, shared) for _ in range(4)]
    operations = [Operation(tasks.graph(), writes=[new_variable()]) for tasks in everything]

    def run(index):
        for _ in range(5):
            engine.push_operator(operations[index % 4])

    in_threads(8, run)
    wait_for_all()
    assert all(tasks.is_after(10) for tasks in everything)
    assert 1 <= everything[0].most_at_once <= threads


@concurrent
def test_one_graph_in_two_operations_takes_turns(engine, use_threads, seed):
    use_threads(3)
    tasks = random_tasks(random.Random(seed))
    graph = tasks.graph()
    in_threads(4, lambda _: [engine.push(graph, writes=[new_variable()]) for _ in range(3)])
    wait_for_all()
    assert tasks.is_after(12)


@concurrent
def test_a_split_task_uses_every_core(engine, use_threads):
    use_threads(3)
    tasks = Tasks()
    tasks.add(size=3, meet=3)
    engine.push(tasks.graph())
    wait_for_all()
    assert tasks.most_at_once == 3


@concurrent
@pytest.mark.parametrize("threads", [1, 2])
def test_a_graph_keeps_to_its_own_number_of_threads(engine, use_threads, threads):
    use_threads(4)
    tasks = Tasks()
    root = tasks.add(size=40, meet=threads, nanoseconds=200_000)
    tasks.add([tasks.chain(3, [root], cost=COSTLY, nanoseconds=200_000) for _ in range(4)])
    engine.push(tasks.graph(threads=threads))
    wait_for_all()
    assert tasks.most_at_once == threads
    assert tasks.is_after(1)


def two_branches(**options):
    tasks = Tasks()
    root = tasks.add()
    tasks.add([tasks.chain(3, [root], cost=COSTLY, **options) for _ in range(2)])
    return tasks


@concurrent
def test_independent_branches_run_at_once(threaded, use_threads):
    use_threads(2)
    tasks = two_branches(meet=2)
    threaded.push(tasks.graph())
    wait_for_all()
    assert tasks.most_at_once == 2
    assert tasks.is_after(1)


@pytest.mark.parametrize("single", [engines.NaiveEngine(), engines.ThreadedEngine(workers=1)])
def test_one_worker_runs_one_branch_at_a_time(single, use_threads):
    use_threads(2)
    tasks = two_branches(nanoseconds=2_000_000)
    single.push(tasks.graph())
    wait_for_all()
    assert tasks.most_at_once == 1


@concurrent
def test_independent_graphs_run_at_once(threaded, use_threads):
    use_threads(2)
    shared = np.zeros(2, np.int64)
    for tasks in (Tasks(shared), Tasks(shared)):
        tasks.add(meet=2, cost=COSTLY)
        threaded.push(tasks.graph(), writes=[new_variable()])
    wait_for_all()
    assert tasks.most_at_once == 2


@pytest.mark.parametrize("shape", ["chain", "split", "branches"])
def test_a_long_graph_shares_its_cores_and_resumes_rightly(use_threads, shape):
    """Two graphs fill both cores for half a minute, unless a third gets in and hurries them."""
    use_threads(2)
    engine, long = engines.ThreadedEngine(workers=4), [Tasks(), Tasks()]
    for tasks in long:
        if shape == "split":
            tasks.add(size=1500, nanoseconds=20_000_000)
        else:
            tasks.chain(1500 if shape == "chain" else 750, nanoseconds=20_000_000)
        if shape == "branches":
            tasks.chain(750, nanoseconds=20_000_000)
    short = Tasks()
    short.add()
    graphs, result = [tasks.graph() for tasks in (*long, short)], new_variable()
    engine.push(graphs[0])
    engine.push(graphs[1])
    assert eventually(lambda: all(tasks.results[0].any() for tasks in long))
    engine.push(graphs[2], writes=[result])
    wait_for_var(result)
    assert short.is_after(1)
    assert not any(tasks.results[-1].all() for tasks in long)
    for tasks in long:
        tasks.hurry()
    wait_for_all()
    assert all(tasks.is_after(1) for tasks in long)


@concurrent
@pytest.mark.parametrize("size", [1, 40])
def test_a_failure_names_its_layer_and_skips_only_its_dependents(engine, use_threads, size):
    use_threads(2)
    tasks, result = Tasks(), new_variable()
    broken = tasks.add([tasks.add()], size=size, status=1, cost=COSTLY)
    dependent = tasks.chain(2, [broken], size=size, cost=COSTLY)
    independent = tasks.chain(2, [0], cost=COSTLY)
    tasks.add([independent], status=1)
    operation = Operation(tasks.graph(), writes=[result], name="forward")
    engine.push_operator(operation)
    with pytest.raises(MXNetError, match=r"^Error in forward: layer1: it broke$"):
        wait_for_var(result)
    assert tasks.results[independent].all()
    assert not tasks.results[dependent].any()
    for block, results in zip(tasks.blocks, tasks.results, strict=True):
        block[5] = results[:] = 0
    engine.push_operator(operation)
    wait_for_var(result)
    assert tasks.is_after(1)


def test_a_dropped_graph_lives_until_its_pushes_end(threaded):
    tasks, variable = Tasks(), new_variable()
    tasks.chain(3, size=8)
    results, alive = tasks.results[-1], weakref.ref(tasks)
    done = hold(threaded, variable)
    threaded.push_operator(Operation(tasks.graph(), [variable]))
    del tasks
    gc.collect()
    assert alive() is not None
    done()
    wait_for_all()
    assert results.all()
    assert alive() is None


def test_idle_threads_sleep(threaded, use_threads):
    use_threads(5)
    tasks = Tasks()
    tasks.add(size=5, meet=5, cost=COSTLY)
    threaded.push(tasks.graph())
    wait_for_all()

    def is_asleep():
        before = time.process_time()
        time.sleep(0.1)
        return time.process_time() - before < 0.002

    assert eventually(is_asleep)


def test_an_empty_graph_runs(engine):
    variable = new_variable()
    engine.push(lambda: 1 / 0, writes=[variable])
    engine.push(TaskGraph([], [], [], [], [], [], []), writes=[variable])
    wait_for_var(variable)
    with pytest.raises(MXNetError, match="ZeroDivisionError"):
        wait_for_all()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, [0], "no function"),
        (1, [], "differ in length"),
        (2, [-1], "negative size"),
        (3, [[0]], "earlier tasks only"),
        (3, [[-1]], "earlier tasks only"),
        (4, [float("nan")], "cost"),
    ],
)
def test_a_malformed_graph_is_refused(column, value, message):
    columns = [[1], [0], [1], [[]], [0], ["a"], [""]]
    columns[column] = value
    with pytest.raises(MXNetError, match=message):
        TaskGraph(*columns)


def test_a_graph_that_outlasts_its_estimate_runs_once_to_its_end(engine):
    tasks, variable = Tasks(), new_variable()
    tasks.chain(100, nanoseconds=2_000_000, cost=0)
    graph = tasks.graph()
    for _ in range(2):
        engine.push(graph, writes=[variable])
    wait_for_var(variable)
    assert tasks.is_after(2)
