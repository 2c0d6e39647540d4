"""Brief kernels, which run with no lock and no shield."""

import contextlib
import itertools
import sys
import time

import pytest

from symbind import MXNetError
from symbind import engine as engines
from symbind.engine import Operation, Watch, instant, new_variable, ordering, wait_for_var
from symbind.engine.scheduler import scheduler
from tests.engine.support import Tasks, fail, hold, in_threads


def brief(**variables):
    tasks = Tasks()
    tasks.chain(3, nanoseconds=2000, size=2, cost=0)
    return tasks, Operation(tasks.graph(self_contained=True), name="brief", **variables)


@contextlib.contextmanager
def interrupted_at(line, handler):
    """As a signal would, call `handler` before so many lines have run. Yields whether it has."""
    lines, calls = itertools.count(), []
    watched = instant.run_at_once.__code__, ordering.Claim.note_writes.__code__

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            calls.append(None)
            handler()
        return trace if frame.f_code in watched else None

    engines.wait_for_all()
    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield calls
    finally:
        sys.settrace(previous)


def test_it_makes_no_job_yet_counts_as_a_write(engine, monkeypatch):
    tasks, operation = brief(writes=[result := new_variable()])
    engine.push(int, writes=[result])
    watch = Watch([result])
    engines.wait_for_all()
    monkeypatch.setattr(scheduler, "link", None)
    for runs in (1, 2):
        version = result.version
        assert watch.changed() and not watch.changed()
        engine.push_operator(operation)
        assert tasks.is_after(runs) and version < result.version == scheduler.pushes
    assert watch.changed()


def test_it_spreads_and_cures_poison(engine):
    tasks, operation = brief(reads=[source := new_variable()], writes=[result := new_variable()])
    engine.push(fail(), writes=[source])
    with pytest.raises(MXNetError, match="boom"):
        wait_for_var(source)
    engine.push_operator(operation)
    with pytest.raises(MXNetError, match="boom"):
        wait_for_var(result)
    engine.push(int, writes=[source])
    wait_for_var(source)
    engine.push_operator(operation)
    wait_for_var(result)
    assert tasks.is_after(1)


def test_it_refuses_a_deleted_variable(engine):
    tasks, operation = brief(reads=[source := new_variable()])
    engines.delete_variable(source)
    engines.wait_for_all()
    with pytest.raises(MXNetError, match="deleted"):
        engine.push_operator(operation)
    assert tasks.is_after(0)


def test_a_task_that_can_fail_is_heard(engine):
    tasks, result = Tasks(), new_variable()
    tasks.add(status=1, cost=0)
    engine.push(tasks.graph(self_contained=True), writes=[result], name="brief")
    with pytest.raises(MXNetError, match=r"^Error in brief: layer0: it broke$"):
        wait_for_var(result)


def test_it_follows_what_is_pushed_at_any_line(threaded):
    tasks, operation = brief(reads=[source := new_variable()], writes=[result := new_variable()])
    watch, callbacks = Watch([result]), []

    def handler():
        watch.changed()
        callbacks.append(hold(threaded, source))

    for line in itertools.count():
        with interrupted_at(line, handler) as calls:
            threaded.push_operator(operation)
        if not calls:
            break
        assert tasks.is_after(line) and watch.changed()
        callbacks.pop()()
        wait_for_var(result)
    assert line > 8 and tasks.is_after(line + 1)


def test_watches_that_were_asked_at_any_line_still_hear_of_the_write(engine):
    _, operation = brief(writes=[result := new_variable()])
    watches = [Watch([result]) for _ in range(2)]
    for line in range(40):
        assert [watch.changed() for watch in watches] == [True, True]
        with interrupted_at(line, lambda: [watch.changed() for watch in watches]):
            engine.push_operator(operation)
        engines.wait_for_all()


def test_ctrl_c_at_any_line_leaves_it_unpushed(engine):
    tasks, operation = brief(updates=[variable := new_variable()])

    def handler():
        raise KeyboardInterrupt

    for line in itertools.count():
        with contextlib.suppress(KeyboardInterrupt), interrupted_at(line, handler):
            engine.push_operator(operation)
            break
        assert variable.version <= scheduler.pushes
    assert line > 8 and tasks.is_after(1)


@pytest.mark.concurrent
def test_it_takes_turns_with_the_functions_of_many_threads(engine):
    tasks, operation = brief(updates=[variable := new_variable()])
    seen = []

    def look():
        before = tasks.results[-1][0]
        time.sleep(0)
        seen.append(tasks.results[-1][0] == before)

    def run(_):
        for _ in range(50):
            engine.push_operator(operation)
            engines.call(look, [variable])

    in_threads(4, run)
    assert tasks.is_after(200) and seen == [True] * 200


def test_a_peek_is_repeated_only_if_a_write_comes_between(engine):
    tasks, operation = brief(updates=[variable := new_variable()])
    writes = [lambda: engine.push_operator(operation), lambda: engine.push(int, writes=[variable])]
    for write in (*writes, None):
        calls = []

        def look(write=write, calls=calls):
            if write and not calls:
                write()
            calls.append(None)
            return len(calls)

        assert engines.peek(look, variable) == (2 if write else 1)
    assert tasks.is_after(1)


def test_a_peek_at_any_line_is_not_taken_for_the_new_version(engine):
    tasks, operation = brief(updates=[variable := new_variable()])
    seen = {}

    def look():
        version = variable.version
        value = engines.peek(lambda: tasks.results[0][0], variable)
        assert seen.setdefault(version, value) == value

    for line in range(20):
        with interrupted_at(line, look):
            engine.push_operator(operation)
        engines.wait_for_all()
        look()
    assert tasks.is_after(20)
