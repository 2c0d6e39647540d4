"""What holds on every engine."""

import gc
import random
import sys
import threading
import time
import weakref

import pytest

from symbind import MXNetError
from symbind import engine as engines
from symbind.engine import Operation, Watch, new_variable, wait_for_all, wait_for_var
from symbind.engine.scheduler import scheduler
from symbind.engine.shield import shielded
from tests.engine.support import MOMENT, PATIENCE, eventually, hold, in_threads

pytestmark = pytest.mark.concurrent


class Machine:
    """Cells that random instructions mix, with a check that no write overlaps another use."""

    def __init__(self, size):
        self.cells = list(range(size))
        self.variables = [new_variable() for _ in range(size)]
        self.users = [[] for _ in range(size)]

    def execute(self, reads, writes, updates, pause=False):
        uses = [(cell, "read") for cell in reads] + [(cell, "write") for cell in writes + updates]
        for cell, use in uses:
            self.users[cell].append(use)
        total = sum(self.cells[cell] for cell in reads)
        if pause:
            time.sleep(0)
        for cell, use in uses:
            users = self.users[cell].copy()
            assert users == ["write"] if use == "write" else "write" not in users
        for cell in writes:
            self.cells[cell] = (total * 31 + cell) % 1_000_003
        for cell in updates:
            self.cells[cell] = (self.cells[cell] * 17 + total) % 1_000_003
        for cell, use in uses:
            self.users[cell].remove(use)

    def lists(self, instruction):
        return [[self.variables[cell] for cell in cells] for cells in instruction]


def random_instruction(rng, readable, writable):
    changed = rng.sample(writable, rng.randint(0, 2))
    reads = [cell for cell in rng.sample(readable, rng.randint(0, 4)) if cell not in changed]
    cut = rng.randint(0, len(changed))
    return tuple(reads), tuple(changed[:cut]), tuple(changed[cut:])


def push_somehow(rng, engine, machine, instruction, reusable):
    def body():
        machine.execute(*instruction, pause=True)

    def elsewhere(done):
        def run():
            try:
                body()
            except AssertionError as error:
                return done(error)
            return done()

        threading.Thread(target=run).start()

    lists = machine.lists(instruction)
    options = {"context": rng.randrange(2), "queue": rng.choice(["compute", "copy", "priority"])}
    priority = rng.randint(-2, 2)
    way = rng.random()
    if way < 0.4:
        if instruction not in reusable or way < 0.02:
            reusable[instruction] = Operation(body, *lists, **options)
        engine.push_operator(reusable[instruction], priority=priority)
    elif way < 0.45:
        engine.push_async(elsewhere, *lists, priority=priority, **options)
    elif way < 0.5:
        engines.call(body, *lists)
    else:
        engine.push(body, *lists, priority=priority, cost=rng.choice([None, 1]), **options)


def random_program(rng, length, readable, writable):
    instructions = [random_instruction(rng, readable, writable) for _ in range(25)]
    return rng.choices(instructions, k=length)


def serial_result(size, program):
    machine = Machine(size)
    for instruction in program:
        machine.execute(*instruction)
    return machine.cells


@pytest.mark.parametrize("variant", range(2))
def test_a_random_program_equals_its_serial_run(engine, variant, seed):
    rng = random.Random(2 * seed + variant)
    machine, reusable = Machine(10), {}
    program = random_program(rng, 300, range(10), range(10))
    for instruction in program:
        push_somehow(rng, engine, machine, instruction, reusable)
    wait_for_all()
    assert machine.cells == serial_result(10, program)


def test_variables_stay_ordered_between_engines(seed):
    rng = random.Random(seed)
    machine, reusable = Machine(10), {}
    program = random_program(rng, 400, range(10), range(10))
    for instruction in program:
        engine = engines.get(rng.choice(engines.ENGINE_NAMES))
        push_somehow(rng, engine, machine, instruction, reusable)
    wait_for_all()
    assert machine.cells == serial_result(10, program)


def test_eight_threads_with_programs_of_their_own_share_constants(engine, seed):
    machine = Machine(36)

    def run(index):
        rng, own, reusable = random.Random(8 * seed + index), range(4 * index, 4 * index + 4), {}
        program = random_program(rng, 50, [*own, 32, 33, 34, 35], own)
        for instruction in program:
            push_somehow(rng, engine, machine, instruction, reusable)
        for cell in own:
            wait_for_var(machine.variables[cell])
        return [machine.cells[cell] for cell in own] == serial_result(36, program)[own[0] :][:4]

    assert in_threads(8, run) == [True] * 8


def test_eight_threads_on_the_same_variables_equal_some_serial_order(engine, seed):
    machine, order = Machine(6), []

    def run(index):
        rng = random.Random(8 * seed + index)
        for step, instruction in enumerate(random_program(rng, 50, range(6), range(6))):

            def body(step=step, instruction=instruction):
                machine.execute(*instruction, pause=True)
                order.append((index, step, instruction))

            engine.push(body, *machine.lists(instruction), cost=rng.choice([None, 1]))

    in_threads(8, run)
    wait_for_all()
    assert len(order) == 400
    assert machine.cells == serial_result(6, [instruction for *_, instruction in order])
    for thread in range(8):
        for cell in range(6):
            steps = [s for t, s, (_, w, u) in order if t == thread and cell in w + u]
            assert steps == sorted(steps)


def test_reads_overlap(engine):
    variable, meeting = new_variable(), threading.Barrier(2)
    met = []
    in_threads(2, lambda _: engine.push(lambda: met.append(meeting.wait(PATIENCE)), [variable]))
    wait_for_var(variable)
    assert sorted(met) == [0, 1]


def test_an_asynchronous_operation_holds_its_variables_until_it_completes(engine):
    variable, seen = new_variable(), []
    done = hold(engine, variable)
    reader = threading.Thread(target=engine.push, args=(lambda: seen.append("read"), [variable]))
    reader.start()
    time.sleep(MOMENT)
    seen.append("completed")
    done()
    reader.join()
    wait_for_var(variable)
    assert seen == ["completed", "read"]
    with pytest.raises(MXNetError, match="already been completed"):
        done()


def test_an_operation_outlives_a_completion_from_inside_its_function(engine):
    variable, seen = new_variable(), []

    def body(done):
        done()
        time.sleep(MOMENT)
        seen.append("returned")

    engine.push_async(body, writes=[variable])
    wait_for_var(variable)
    assert seen == ["returned"]


def test_a_wait_for_writes_does_not_wait_for_readers(engine):
    variable, callbacks, seen = new_variable(), [], []
    engine.push(lambda: seen.append("written"), writes=[variable])
    engine.push_async(callbacks.append, [variable])
    wait_for_var(variable, writes_only=True)
    assert seen == ["written"]
    assert eventually(lambda: callbacks)
    threading.Timer(MOMENT, lambda: (seen.append("read"), callbacks[0]())).start()
    wait_for_var(variable)
    assert seen == ["written", "read"]


def test_deletion_follows_all_pending_uses(engine):
    variable, seen = new_variable(), []
    reusable = Operation(lambda: seen.append("used"), [variable])
    engine.push_operator(reusable)
    done = hold(engine, variable)
    engine.delete_variable(variable, lambda: seen.append("deleted"))
    engine.delete_variable(variable, lambda: seen.append("deleted twice"))
    with pytest.raises(MXNetError, match="deleted"):
        engine.push(print, [variable])
    with pytest.raises(MXNetError, match="deleted"):
        engine.push_operator(reusable)
    time.sleep(MOMENT)
    seen.append("completed")
    done("even an error")
    with pytest.raises(MXNetError, match="even an error"):
        wait_for_all()
    assert seen == ["used", "completed", "deleted"]


def test_a_deleted_operation_finishes_its_pushes_and_then_lets_go(engine):
    class Body:
        def __call__(self, done):
            callbacks.append(done)

    body, callbacks = Body(), []
    alive = weakref.ref(body)
    operation = engine.new_operator(body, writes=[new_variable()], asynchronous=True)
    del body
    engine.push_operator(operation)
    engine.delete_operator(operation)
    with pytest.raises(MXNetError, match="deleted"):
        engine.push_operator(operation)
    assert eventually(lambda: callbacks)
    assert alive() is not None
    callbacks.pop()()
    wait_for_all()
    assert eventually(lambda: alive() is None)


def test_nothing_is_kept_of_finished_work(engine):
    weight, others = new_variable(), []
    for _ in range(20):
        output = new_variable()
        others.append(weakref.ref(output))
        engine.push(lambda: None, [weight], [output])
        engine.push_operator(Operation(lambda: None, [weight], [output]))
        Watch([weight, output]).changed()
    del output
    wait_for_all()
    assert eventually(lambda: not any(reference() for reference in others))


def test_bodies_may_push_and_wait_to_any_depth_of_workers(engine):
    def descend(depth):
        inner, found = new_variable(), [0]
        if depth:
            engine.push(lambda: found.append(descend(depth - 1) + 1), writes=[inner])
            wait_for_var(inner) if depth % 2 else wait_for_all()
        return found[-1]

    assert descend(12) == 12


def test_a_body_may_push_work_that_must_follow_it(engine):
    variable, seen = new_variable(), []

    def outer():
        engine.push(lambda: (time.sleep(MOMENT), seen.append("inner")), writes=[variable])
        seen.append("outer")

    engine.push(outer, writes=[variable])
    wait_for_all()
    assert seen == ["outer", "inner"]


@pytest.mark.parametrize("wait", [wait_for_var, lambda variable: engines.call(int, [variable])])
def test_a_body_that_waits_for_itself_gets_an_error(engine, wait):
    variable = new_variable()
    engine.push(lambda: wait(variable), writes=[variable], name="selfish")
    with pytest.raises(MXNetError, match="selfish waits for work that is ordered after itself"):
        wait_for_all()


def test_bodies_that_wait_for_each_other_get_an_error(engine):
    variables, meeting = [new_variable(), new_variable()], threading.Barrier(2)

    def push(index):
        def body():
            meeting.wait(PATIENCE)
            wait_for_var(variables[1 - index])

        engine.push(body, writes=[variables[index]])

    in_threads(2, push)
    with pytest.raises(MXNetError, match="ordered after itself"):
        wait_for_all()


def test_finalizers_may_push_and_delete_wherever_the_collector_starts_them(engine):
    counter, count, finalized = new_variable(), [], []

    class Garbage:
        def __init__(self):
            self.cycle, self.variable = self, new_variable()

        def __del__(self):
            engine.push(lambda: count.append("pushed"), updates=[counter])
            engine.delete_variable(self.variable, lambda: count.append("deleted"))
            finalized.append(None)

    def is_all_finalized():
        gc.collect()  # which does nothing while another thread is collecting
        return len(finalized) == 200

    thresholds = gc.get_threshold()
    gc.set_threshold(3, 10, 1 << 20)
    try:
        for _ in range(100):
            Garbage()
            engine.push(lambda: bool(Garbage()), updates=[counter])
        wait_for_all()
    finally:
        gc.set_threshold(*thresholds)
    assert eventually(is_all_finalized)
    wait_for_all()
    assert (count.count("pushed"), count.count("deleted")) == (200, 200)


class SlowLock:
    """The scheduler's lock, which holds one thread up the first time that it asks."""

    def __init__(self, thread):
        self.thread, self.paused = thread, threading.Event()
        self.lock, self.locked = scheduler.lock, scheduler.lock.locked

    def __enter__(self):
        if threading.current_thread() is self.thread and not self.paused.is_set():
            self.paused.set()
            time.sleep(MOMENT)
        self.lock.acquire()

    def __exit__(self, *_):
        self.lock.release()


@pytest.mark.parametrize("later", ["wait_for_var", "wait_for_all", "call", "push"])
def test_a_finalizers_requests_keep_their_order_and_nothing_passes_them(engine, later, monkeypatch):
    variable, doomed, seen = new_variable(), new_variable(), []

    def finalizer():
        engine.push(lambda: seen.append("first"), updates=[variable])
        engine.push(lambda: seen.append("second"), [doomed], updates=[variable])
        engine.delete_variable(doomed)

    helper = threading.Thread(target=shielded, args=[scheduler.settle])
    monkeypatch.setattr(scheduler, "lock", lock := SlowLock(helper))
    shielded(finalizer)
    helper.start()
    assert eventually(lambda: lock.paused.is_set() or not helper.is_alive())
    found = []
    if later == "call":
        engines.call(lambda: found.extend(seen), [variable])
    elif later == "push":
        engine.push(lambda: found.extend(seen), [variable])
    elif later == "wait_for_var":
        wait_for_var(variable)
        found.extend(seen)
    else:
        wait_for_all()
        found.extend(seen)
    helper.join()
    wait_for_all()
    assert found == ["first", "second"]


def test_a_body_does_not_wait_for_another_threads_deletion(engine, monkeypatch):
    doomed, seen = new_variable(), []
    helper = threading.Thread(
        target=engine.delete_variable, args=[doomed, lambda: seen.append("deleted")]
    )
    monkeypatch.setattr(scheduler, "lock", lock := SlowLock(helper))

    def body():
        helper.start()
        assert lock.paused.wait(PATIENCE)
        wait_for_all()
        helper.join()
        seen.append("waited")

    engine.push(body, updates=[doomed])
    wait_for_all()
    helper.join()
    wait_for_all()
    assert seen == ["waited", "deleted"]


def test_bulk_changes_no_result(engine):
    variable, seen = new_variable(), []
    with engine.bulk(7):
        for number in range(10):
            engine.push(lambda number=number: seen.append(number), updates=[variable])
        assert engines.call(seen.copy, [variable]) == list(range(10))
        engine.push(lambda: seen.append(10), updates=[variable])
        assert engines.set_bulk_size(7) == 7
    assert eventually(lambda: seen == list(range(11)))
    assert engines.set_bulk_size(0) == 0


def test_a_generator_runs_to_its_end(engine):
    variable, seen = new_variable(), []
    engine.push(lambda: (seen.append(step) for step in range(3)), writes=[variable])
    wait_for_var(variable)
    assert seen == [0, 1, 2]


def test_a_watch_sees_every_kind_of_write_once(engine):
    variables = [new_variable() for _ in range(3)]
    watch, reusable = Watch(variables), Operation(int, updates=variables[1:2])
    assert (watch.changed(), watch.changed()) == (True, False)
    engine.push(int, variables, [new_variable()])
    assert not watch.changed()
    for write in [
        lambda: engine.push(int, writes=variables[:1]),
        lambda: engines.call(int, updates=variables[2:]),
        *[lambda: engine.push_operator(reusable)] * 3,
    ]:
        write()
        assert (watch.changed(), watch.changed()) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"body": 3}, "must be a function"),
        ({"reads": [3]}, "expected a variable"),
        ({"writes": new_variable()}, "expected a list"),
        ({"queue": "fast"}, "compute, copy, priority"),
        ({"priority": "high"}, "priority"),
        ({"cost": "low"}, "cost"),
    ],
)
def test_a_bad_push_is_refused(engine, arguments, message):
    with pytest.raises(MXNetError, match=message):
        engine.push(**{"body": int, **arguments})


@pytest.mark.parametrize("kind", [Operation, Watch])
def test_a_misspelt_keyword_is_the_only_error(monkeypatch, kind):
    from_finalizers = []
    monkeypatch.setattr(sys, "unraisablehook", from_finalizers.append)
    with pytest.raises(TypeError, match="raeds"):
        kind(raeds=[])
    assert from_finalizers == []


def test_a_function_is_no_reusable_operation(engine):
    for use in (engine.push_operator, engine.delete_operator):
        with pytest.raises(MXNetError, match="expected an operation from new_operator"):
            use(print)
