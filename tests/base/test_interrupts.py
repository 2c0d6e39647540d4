"""Holding signals back, and sending dropped ones again."""

import os
import signal

import pytest

from symbind.base.interrupts import signals_held
from tests.processes import run_script

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")


def test_ctrl_c_comes_after_the_outermost_block():
    steps = []
    with pytest.raises(KeyboardInterrupt), signals_held():
        with signals_held():
            signal.raise_signal(signal.SIGINT)
            steps.append("inner")
        steps.append("outer")
    assert steps == ["inner", "outer"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@posix
def test_handlers_of_c_code_survive_the_engine_and_a_held_block():
    program = """
        import faulthandler, signal, sys, symbind as mx
        from symbind.base.interrupts import signals_held

        def register(number):
            faulthandler.register(number, sys.stdout, all_threads=False, chain=True)

        numbers = signal.SIGTERM, signal.SIGUSR1
        for number in numbers:
            signal.signal(number, lambda *_: print("Python's", flush=True))
        mx.nd.ones((2,)).asnumpy()
        mx.engine.get("NaiveEngine").push(lambda: register(numbers[0]))
        register(numbers[1])
        mx.nd.ones((2,)).asnumpy()
        with signals_held():
            for number in numbers:
                signal.raise_signal(number)
        for number in numbers:
            signal.raise_signal(number)
    """
    output = run_script(program).stdout
    assert (output.count("most recent call first"), output.count("Python's")) == (4, 4)


@posix
def test_ctrl_c_in_a_finalizer_or_in_the_wait_of_a_fork_is_not_lost():
    program = """
        import os, signal, threading, time
        from symbind import engine

        class Pressed:
            def __del__(self):
                signal.raise_signal(signal.SIGINT)

        def fork():
            engine.push_async(kept.append, writes=[engine.new_variable()])
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            os.fork() or os._exit(0)

        kept = []
        for action in (Pressed, fork):
            try:
                action()
                time.sleep(20)
            except KeyboardInterrupt:
                print("felt")
        kept[0]()
    """
    done = run_script(program)
    assert (done.stdout.split(), done.stderr) == (["felt", "felt"], "")
