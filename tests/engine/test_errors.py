"""Poison, and errors that must not vanish."""

import sys
import threading

import pytest

from symbind import MXNetError
from symbind import engine as engines
from symbind.engine import Operation, ledger, new_variable, wait_for_all, wait_for_var
from symbind.engine.waiting import wait_quietly
from tests.engine.support import eventually, fail, hold, in_threads

pytestmark = pytest.mark.concurrent


def poisoned(engine, message="boom"):
    variable = new_variable()
    engine.push(fail(message), writes=[variable], name="culprit")
    return variable


def test_poison_raises_every_time_and_spreads_until_overwritten(engine):
    source, derived, other, ran = poisoned(engine), new_variable(), new_variable(), []
    derive = Operation(lambda: ran.append("derived"), [source], [derived])
    engine.push_operator(derive)
    engine.push(lambda: ran.append("other"), writes=[other])
    for variable in [source, derived] * 2:
        with pytest.raises(MXNetError, match="culprit: ValueError: boom") as caught:
            wait_for_var(variable)
        assert isinstance(caught.value.__cause__, ValueError)
        with pytest.raises(MXNetError, match="culprit"):
            engines.call(print, [variable])
    wait_for_var(other)
    engine.push(int, writes=[source])
    engine.push_operator(derive)
    wait_for_var(derived)
    assert ran == ["other", "derived"]


def test_a_reusable_operation_notices_poison_that_arrives_between_its_pushes(engine):
    source, result = new_variable(), new_variable()
    operation = Operation(int, [source], [result])
    for _ in range(2):
        engine.push_operator(operation)
        wait_for_var(result)
        engine.push(fail(), writes=[source])
        engine.push_operator(operation)
        with pytest.raises(MXNetError, match="boom"):
            wait_for_var(result)
        engine.push(int, writes=[source])


def test_a_partial_write_does_not_cure(engine):
    variable = poisoned(engine)
    engine.push(int, updates=[variable])
    for _ in range(2):
        with pytest.raises(MXNetError, match="boom"):
            wait_for_var(variable)


@pytest.mark.parametrize("where", ["target", "unrelated", "call", "all", "other thread"])
def test_a_skipped_update_leaves_its_target_and_raises_once_at_the_next_wait(engine, where):
    weight, values = new_variable(), [1]
    gradient = poisoned(engine)
    for _ in range(3):
        engine.push(values.clear, [gradient], updates=[weight])
    wait_quietly()
    wait = {
        "target": lambda: wait_for_var(weight),
        "unrelated": lambda: wait_for_var(new_variable()),
        "call": lambda: engines.call(int, [new_variable()]),
        "all": wait_for_all,
        "other thread": lambda: in_threads(1, lambda _: wait_for_var(weight)),
    }[where]
    with pytest.raises(MXNetError, match="culprit"):
        wait()
    assert engines.call(values.copy, [weight]) == [1]
    engine.push(values.clear, [gradient], updates=[weight])
    with pytest.raises(MXNetError, match="culprit"):
        wait_for_var(weight)


def test_an_error_that_was_seen_is_not_raised_again_by_an_update_pushed_before(threaded):
    weight = new_variable()
    done = hold(threaded, weight)
    gradient = poisoned(threaded)
    threaded.push(int, [gradient], updates=[weight])
    with pytest.raises(MXNetError, match="boom"):
        wait_for_var(gradient, writes_only=True)
    done()
    wait_for_var(weight)


def test_one_threads_error_does_not_fail_anothers_unrelated_wait(engine):
    in_threads(1, lambda _: engine.push(int, [poisoned(engine)], updates=[new_variable()]))
    wait_quietly()
    wait_for_var(new_variable())
    with pytest.raises(MXNetError, match="boom"):
        wait_for_all()


@pytest.mark.parametrize("atomic", [False, True])
def test_an_update_that_fails_half_way_is_poisoned_unless_it_is_atomic(engine, atomic):
    variable = new_variable()
    engine.push(fail(), updates=[variable], atomic_updates=atomic)
    with pytest.raises(MXNetError, match="boom"):
        wait_for_var(variable)
    if atomic:
        wait_for_var(variable)
    else:
        with pytest.raises(MXNetError, match="boom"):
            wait_for_var(variable)


def test_errors_that_were_overwritten_or_wrote_nothing_all_surface(engine):
    engine.push(int, writes=[poisoned(engine, "first")])
    engine.push(fail("second"))
    engine.push(sys.exit, name="third")
    with pytest.raises(MXNetError) as caught:
        wait_for_all()
    text = " ".join([str(caught.value), *caught.value.__notes__])
    assert all(word in text for word in ("first", "second", "third"))


def test_errors_beyond_the_limit_are_logged(engine, monkeypatch, caplog):
    monkeypatch.setattr(ledger, "MAX_UNREPORTED", 2)
    variable = new_variable()
    for number in range(3):
        engine.push(fail(f"number {number}"), writes=[variable])
    with pytest.raises(MXNetError, match="number 1"):
        wait_for_all()
    assert eventually(lambda: "number 0" in caplog.text)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda done: done("said so"), "said so"),
        (lambda done: threading.Thread(target=done, args=[OSError("lost")]).start(), "lost"),
        (lambda done: fail("at once")(), "at once"),
        (lambda done: (done(), fail("afterwards")()), "afterwards"),
        (lambda done: None, "dropped, never called"),
    ],
)
def test_an_asynchronous_operation_may_fail_in_any_way(engine, body, message):
    variable = new_variable()
    engine.push_async(body, writes=[variable], name="transfer")
    with pytest.raises(MXNetError, match=f"transfer: .*{message}"):
        wait_for_var(variable)


def test_an_asynchronous_operation_is_skipped_for_poison(engine):
    result, started = new_variable(), []
    engine.push_async(started.append, [poisoned(engine)], [result])
    with pytest.raises(MXNetError, match="culprit"):
        wait_for_var(result)
    assert not started


def test_a_call_raises_its_own_exception_and_poisons_what_it_writes():
    variable = new_variable()
    with pytest.raises(ValueError, match="boom"):
        engines.call(fail(), writes=[variable])
    wait_for_all()
    with pytest.raises(MXNetError, match="boom"):
        wait_for_var(variable)
    assert engines.call(lambda: 7, writes=[variable]) == 7
    wait_for_var(variable)
