"""The processes that compile.

numba compiles one function at a time, logs, reads settings of its own, recurses deeply, and neither
survives Ctrl-C nor lets all of it through. So it stays out of the user's process.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from symbind.base import MXNetError, settings
from symbind.base.interrupts import signals_held
from symbind.base.threads import start_thread
from symbind.native import sources
from symbind.native.compiler_main import READY
from symbind.native.sources import Request

MOST_PROCESSES = 8  # Each takes about 200 MB.
_FUNCTIONS_PER_PROCESS = 3  # Starting one takes as long as compiling so many.

_MAIN = "symbind.native.compiler_main"
_START = "import pickle, sys; sys.path[:], text = pickle.load(sys.stdin.buffer); exec(text)"


class CannotStart(Exception):
    """This program has no interpreter to start, or is not allowed to."""


class _Process:
    def __init__(self) -> None:
        environment = {name: text for name, text in os.environ.items() if name[:6] != "NUMBA_"}
        path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        greeting = path, sources.needed_by(f"import {_MAIN}")[_MAIN]
        with signals_held(), _starting:
            self._child = subprocess.Popen(
                [_interpreter(), "-P", "-W", "ignore", "-c", _START, "symbind's compiler"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,  # so that a forked child has nothing to flush, and no lock to wait for
                cwd=os.path.dirname(_interpreter()),
                env=environment | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
            _running.add(self)
            assert self._child.stdin is not None and self._child.stdout is not None
            self._requests, self._replies = self._child.stdin, self._child.stdout
            self._has_answered = False
            with contextlib.suppress(OSError):  # It has died, and will not answer.
                self._send(greeting)

    def is_ready(self) -> bool:
        """Waits for it to start, or else ends it. A site's customisation may print first."""
        with contextlib.ExitStack() as unless_ready:
            unless_ready.callback(self.end)
            self._has_answered = self._has_answered or any(x.endswith(READY) for x in self._replies)
            if is_ready := self._has_answered and self._child.poll() is None:
                unless_ready.pop_all()
        return is_ready

    def compile(self, request: Request) -> bytes | str:
        """An object file, or the text of an error."""
        self._send(tuple(request))
        reply: bytes | str = pickle.loads(self._receive(int.from_bytes(self._receive(8))))
        return reply

    def end(self) -> None:
        self._child.kill()
        self._child.wait()
        self.forget()

    def forget(self) -> None:
        self._child.poll()
        self._requests.close()
        self._replies.close()
        _running.discard(self)

    def _send(self, message: object) -> None:
        left = memoryview(pickle.dumps(message))
        while left:
            left = left[self._requests.write(left) :]

    def _receive(self, count: int) -> bytes:
        received = b""
        while len(received) < count:
            if not (more := self._replies.read(count - len(received))):
                raise EOFError
            received += more
        return received


# Held across a fork, whose child would keep pipes open that it does not know of.
_starting = threading.RLock()
_running: set[_Process] = set()
_idle: list[_Process] = []  # They end by themselves after a while.


def process_count(functions: int) -> int:
    """How many processes should compile so many functions."""
    wanted = max(-(-functions // _FUNCTIONS_PER_PROCESS), len(_running))
    return min(wanted, functions, settings.thread_count(), MOST_PROCESSES)


def start_spares(count: int) -> None:
    """Have so many processes in all, without waiting for them."""
    with _starting, contextlib.suppress(OSError, RuntimeError):
        while len(_running) < count:
            _idle.insert(0, _Process())


def run_all(tasks: Sequence[Callable[[], object]]) -> None:
    """Run tasks that each `compile_object`, in as many threads as pay for their processes.

    After an error or Ctrl-C, the other threads finish the tasks that they have begun.
    """
    pending, errors = deque(tasks), list[Exception]()

    def work() -> None:
        while not errors:
            try:
                task = pending.popleft()
            except IndexError:
                return
            try:
                task()
            except Exception as error:
                errors.append(error)

    def join_in() -> None:
        """Only with a process that is ready, as the others may be done before it has started."""
        with contextlib.suppress(CannotStart):
            _idle.append(_take_process())
        others.append(threading.current_thread())
        work()

    others: list[threading.Thread] = []
    try:
        with contextlib.suppress(RuntimeError):
            for _ in range(process_count(len(tasks)) - 1):
                start_thread(join_in, "compiling")
        work()
        for thread in others:
            thread.join()
    finally:
        pending.clear()
    if errors:
        raise errors[0]


def compile_object(request: Request) -> bytes:
    for _ in range(2):  # An idle process may be just about to end.
        process = _take_process()
        try:
            reply = process.compile(request)
        except (OSError, EOFError):
            process.end()
            continue
        except BaseException:
            process.end()
            raise
        _idle.append(process)
        if isinstance(reply, str):
            raise MXNetError(f"The kernel {request.name} does not compile. {reply}")
        return reply
    raise MXNetError(f"The process that compiles {request.name} died, perhaps for lack of memory")


def compile_here(request: Request, machine: Any) -> bytes:
    """For a program that cannot start another. It compiles what symbind's files hold by now."""
    try:
        from symbind.native import jit

        return jit.compile_object(machine, *request[2:])
    except Exception as error:
        raise MXNetError(f"The kernel {request.name} does not compile. {error}") from error


def _take_process() -> _Process:
    """One that is ready for a request."""
    with contextlib.suppress(IndexError):
        while not (process := _idle.pop()).is_ready():
            pass
        return process
    with contextlib.suppress(OSError, RuntimeError):
        if (process := _Process()).is_ready():
            return process
    raise CannotStart


def _interpreter() -> str:
    """In a program that embeds Python, such as a web server, `sys.executable` is that program."""
    if os.path.basename(sys.executable or "").lower().startswith("python"):
        return sys.executable
    name = "python.exe" if sys.platform == "win32" else f"bin/python3.{sys.version_info.minor}"
    return os.path.join(sys.exec_prefix, name)


def _forget_all() -> None:
    _starting.release()
    _idle.clear()
    for process in list(_running):
        process.forget()


@atexit.register
def _end_idle() -> None:
    with contextlib.suppress(IndexError):
        while True:
            _idle.pop().end()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_forget_all
    )
