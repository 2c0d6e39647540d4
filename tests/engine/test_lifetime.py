"""Exit, fork and signals, each in a process of its own."""

import os
import signal
import textwrap

import pytest

from symbind.engine import ENGINE_NAMES
from tests.engine.support import output_of
from tests.processes import run_script

concurrent = pytest.mark.concurrent
posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")
BOTH_KINDS = ["NaiveEngine", "ThreadedEnginePerDevice"]

PRELUDE = """
import atexit, os, signal, sys, threading, time
{first}
from symbind import MXNetError, engine
from symbind.engine import lifetime
from tests.engine.support import Tasks

variable = engine.new_variable()

def slow_tasks(milliseconds):
    tasks = Tasks()
    tasks.chain(milliseconds // 2, size=4, nanoseconds=1_000_000)
    return tasks

def computes():
    tasks = slow_tasks(4)
    engine.push(tasks.graph(), updates=[variable])
    engine.push(time.time, updates=[variable])
    return engine.call(lambda: tasks.is_after(1), [variable])

def soon(number, seconds=0.05):
    threading.Timer(seconds, os.kill, [os.getpid(), number]).start()

def in_child(function):
    if not (child := os.fork()):
        sys.exit(0 if function() else 1)
    return os.waitpid(child, 0)[1] == 0
"""


def script(source, first=""):
    return PRELUDE.format(first=first) + textwrap.dedent(source)


def on(name):
    return {"MXNET_ENGINE_TYPE": name, "SYMBIND_NUM_THREADS": "2"}


@pytest.mark.parametrize(
    ("name", "ending", "code"),
    [
        *[(name, "pass", 0) for name in ENGINE_NAMES],
        ("ThreadedEngine", "sys.exit(3)", 3),
        ("ThreadedEnginePerDevice", "raise KeyError", 1),
    ],
)
def test_exit_finishes_pending_work(name, ending, code):
    source = f"""
        tasks = slow_tasks(40)
        engine.push_async(lambda done: threading.Timer(0.05, done).start(), writes=[variable])
        engine.push(tasks.graph(), updates=[variable])
        report = lambda: print(tasks.is_after(1))
        engine.push(lambda: engine.push(report, writes=[variable]), [variable])
        {ending}
    """
    result = run_script(script(source), **on(name))
    assert (result.returncode, result.stdout) == (code, "True\n")
    assert result.stderr.endswith("KeyError\n") if code == 1 else not result.stderr


@concurrent
@pytest.mark.parametrize("name", BOTH_KINDS)
def test_exit_with_daemon_threads_handlers_and_finalizers_that_compute(name):
    source = """
        atexit.register(lambda: print(computes()))

        class Last:
            def __del__(self, engine=engine, write=os.write, own=engine.new_variable()):
                engine.push(lambda: write(1, b"finalizer"), writes=[own])
                engine.wait_for_var(own)

        def produce(started):
            own = engine.new_variable()
            while True:
                engine.push(slow_tasks(2).graph(), writes=[own])
                engine.wait_for_var(own)
                started.set()

        sys.modules["holder"] = type(sys)("holder")
        sys.modules["holder"].last = Last()
        for started in (threading.Event(), threading.Event()):
            threading.Thread(target=produce, args=[started], daemon=True).start()
            started.wait()
        sys.exit(4)
    """
    before_ours = "atexit.register(lambda: print(computes(), flush=True))"
    result = run_script(script(source, before_ours), **on(name))
    assert (result.returncode, result.stderr) == (4, "")
    assert result.stdout.split() == ["True", "True", "finalizer"]


def test_exit_reports_errors_and_work_that_never_completes():
    source = """
        lifetime.CALLBACK_PATIENCE_SECONDS = 0.1
        kept = []
        engine.push(lambda: 1 / 0, writes=[engine.new_variable()], name="division")
        engine.push_async(kept.append, writes=[variable], name="transfer")
        engine.push(print, [variable])
    """
    result = run_script(script(source), **on("ThreadedEngine"))
    assert (result.returncode, result.stdout) == (0, "")
    assert "division: ZeroDivisionError" in result.stderr
    assert "transfer, which was never completed" in result.stderr


@posix
@pytest.mark.parametrize("name", ENGINE_NAMES)
def test_parent_and_child_compute_after_a_fork(name):
    source = """
        print(in_child(computes), computes(), in_child(computes), flush=True)
        tasks = slow_tasks(40)
        operation = engine.Operation(tasks.graph(), updates=[variable])
        engine.push_async(lambda done: threading.Timer(0.05, done).start(), writes=[variable])
        engine.push_operator(operation)

        def goes_on():
            engine.push_operator(operation)
            return engine.call(lambda: tasks.is_after(2), [variable]) and in_child(computes)

        print(in_child(goes_on), goes_on(), flush=True)

        def fork_in_a_body():
            global variable
            variable = engine.new_variable()
            if not (child := os.fork()):
                os._exit(not computes())
            print(os.waitpid(child, 0)[1] == 0)

        engine.push(fork_in_a_body)
        engine.wait_for_all()
    """
    assert output_of(script(source), **on(name)) == ["True"] * 6


@posix
@concurrent
@pytest.mark.parametrize("name", BOTH_KINDS)
def test_fork_while_other_threads_push(name):
    source = """
        stop = threading.Event()

        def produce():
            while not stop.is_set():
                assert computes()

        def leaves_quickly():
            os._exit(not computes())

        computes()
        threads = [threading.Thread(target=produce) for _ in range(2)]
        for thread in threads:
            thread.start()
        print(all(in_child(leaves_quickly) for _ in range(3)))
        stop.set()
    """
    assert output_of(script(source), **on(name)) == ["True"]


@posix
def test_fork_does_not_wait_for_ever_for_a_callback():
    source = """
        lifetime.CALLBACK_PATIENCE_SECONDS = 0.1
        kept = []
        engine.push_async(kept.append, writes=[variable])
        engine.push(int, updates=[variable])

        def sees_poison():
            try:
                engine.wait_for_var(variable)
            except MXNetError as error:
                return "forked" in str(error)

        print(in_child(sees_poison))
        kept[0]()
        print(computes())
    """
    assert output_of(script(source), **on("ThreadedEngine")) == ["True", "True"]


@posix
@pytest.mark.parametrize("name", BOTH_KINDS)
def test_ctrl_c_is_felt_in_long_work_which_then_goes_on(name):
    """Each piece of work takes a minute or more, unless the handler of Ctrl-C hurries it."""
    source = """
        def interrupt(work, release, check):
            try:
                soon(signal.SIGINT, 0.1)
                work()
                engine.wait_for_var(variable)
            except KeyboardInterrupt:
                release()
                print(engine.call(check, [variable]))

        def hurry():
            assert not tasks.results[-1].all()
            tasks.hurry()

        for build in (
            lambda: tasks.chain(3000, nanoseconds=20_000_000),
            lambda: tasks.add(size=100_000, nanoseconds=2_000_000),
            lambda: [tasks.chain(3000, nanoseconds=20_000_000) for _ in range(2)],
        ):
            tasks = Tasks()
            build()
            graph = tasks.graph()
            computes()
            push = lambda: engine.push(graph, writes=[variable])
            interrupt(push, hurry, lambda: tasks.is_after(1))

        released, steps = threading.Event(), []

        def stepwise():
            while not released.wait(0.01):
                yield
            steps.append("ended")

        interrupt(lambda: engine.push(stepwise, [], [variable]), released.set, lambda: bool(steps))

        kept = []
        engine.push_async(kept.append, writes=[variable])
        never = lambda: engine.call(steps.clear, writes=[variable])
        interrupt(never, lambda: kept[0](), lambda: bool(steps))
        engine.wait_for_all()
    """
    assert output_of(script(source), **on(name)) == ["True"] * 5


@posix
@concurrent
@pytest.mark.parametrize("name", BOTH_KINDS)
def test_a_storm_of_signals_loses_no_work(name):
    source = """
        class Alarm(BaseException):
            pass

        def handle(*_):
            global armed
            if armed:
                armed = False
                engine.wait_for_var(variable)
                raise Alarm

        def pause():
            runs.append(1)

        runs, armed, interruptions, pushes = [], False, 0, 0
        signal.signal(signal.SIGALRM, handle)
        while interruptions < 150:
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, 1e-5 + interruptions * 2e-6)
                while True:
                    engine.push(pause, updates=[variable], cost=1 if pushes % 2 else None)
                    pushes += 1
                    engine.call(int, [variable])
            except Alarm:
                interruptions += 1
        engine.wait_for_all()
        print(pushes <= len(runs) <= pushes + interruptions, computes())
        print(signal.getsignal(signal.SIGALRM) is handle)
    """
    assert output_of(script(source), **on(name)) == ["True"] * 3


@posix
def test_a_function_in_the_main_thread_ends_before_ctrl_c_unless_it_is_pressed_twice():
    source = """
        def press(times):
            for _ in range(times):
                signal.raise_signal(signal.SIGINT)
            print("ended")

        for times in (1, 2):
            try:
                engine.push(lambda: press(times), writes=[variable])
            except KeyboardInterrupt:
                print("felt")
            try:
                engine.wait_for_var(variable)
            except MXNetError:
                print("poisoned")
        print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    expected = ["ended", "felt", "felt", "poisoned", "True"]
    assert output_of(script(source), **on("NaiveEngine")) == expected


@posix
def test_an_uncaught_ctrl_c_ends_the_process_without_finishing_its_work():
    source = """
        tasks = Tasks()
        tasks.add(size=1_000_000, nanoseconds=2_000_000)
        engine.push(tasks.graph(), writes=[variable])
        soon(signal.SIGINT)
        engine.wait_for_all()
    """
    result = run_script(script(source), **on("ThreadedEnginePerDevice"))
    assert result.returncode == -signal.SIGINT
    assert result.stderr.endswith("KeyboardInterrupt\n")


@posix
def test_a_fork_frees_the_locks_that_other_threads_hold():
    source = """
        from functools import cached_property
        from symbind.runtime import locks

        class Lazy:
            __module__ = locks.__name__

            @cached_property
            def value(self):
                with lock:
                    return os.getpid() != parent or (inside.set(), leave.wait())

        locks.Lazy, lock, parent = Lazy, locks.new_lock(), os.getpid()
        inside, leave = threading.Event(), threading.Event()
        threading.Thread(target=lambda: Lazy().value).start()
        inside.wait()
        print(in_child(lambda: (signal.alarm(20), Lazy().value)))
        leave.set()
    """
    assert output_of(script(source)) == ["True"]


@posix
def test_a_fork_waits_for_another_thread_s_import(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import __main__, time\n__main__.begun.set()\ntime.sleep(0.3)"
    )
    source = """
        import importlib, symbind
        symbind.__path__ = [*symbind.__path__, sys.argv[1]]
        begun, load = threading.Event(), lambda: importlib.import_module("symbind.slow")
        threading.Thread(target=load).start()
        begun.wait()
        print(in_child(lambda: (signal.alarm(20), load())))
    """
    assert output_of(script(source), str(tmp_path)) == ["True"]


def test_a_thread_is_not_held_back_for_ever_by_a_callback_of_its_own():
    source = """
        limits = sys.modules["symbind.engine.scheduler"]
        limits.MAX_PENDING_JOBS, limits.STALL_SECONDS = 10, 0.01
        kept, runs = [], []
        engine.push_async(kept.append, writes=[variable])
        for _ in range(30):
            engine.push(lambda: runs.append(1), updates=[variable])
        print(limits.scheduler.stretch)
        kept[0]()
        engine.wait_for_all()
        print(len(runs), limits.scheduler.stretch)
    """
    assert output_of(script(source), **on("ThreadedEngine")) == ["4", "30", "1"]
