"""Processes that compute batches. None of them can hang their parent, or outlive it.

Each has a pipe of its own, so the death of one is an end of file, and takes no shared lock along.
"""

import contextlib
import multiprocessing
import os
import pickle
import queue
import random
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from symbind import autograd
from symbind.base import MXNetError
from symbind.runtime.seeds import set_seed

_LOOK_SECONDS = 0.25  # how often a worker looks for its parent


class Workers:
    """`count` processes that call `function`. Each of as many threads may wait for one of them."""

    def __init__(self, count: int, function: Callable[[Any], Any]) -> None:
        # Forking shares the data set, and serves those that cannot be pickled.
        start: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._owner = os.getpid()
        self._processes = []
        self._idle: queue.SimpleQueue[tuple[Any, Connection]] = queue.SimpleQueue()
        for _ in range(count):
            ours, theirs = start.Pipe()
            process = start.Process(target=_serve, args=(function, theirs), daemon=True)
            process.start()
            theirs.close()
            self._processes.append(process)
            self._idle.put((process, ours))

    def __call__(self, argument: Any, seed: int) -> Any:
        """`function(argument)` in some worker, with all its random numbers from `seed`."""
        process, pipe = worker = self._idle.get()
        try:
            pipe.send((argument, seed))
            answer = pipe.recv_bytes()
        except (EOFError, OSError):
            process.join(1)
            raise MXNetError(
                f"A worker of the DataLoader has died, with exit code {process.exitcode}. "
                "It may have run out of memory; num_workers=0 shows more."
            ) from None
        finally:
            self._idle.put(worker)
        is_result, value = pickle.loads(answer)
        if not is_result:
            raise value
        return value

    def are_alive(self) -> bool:
        return os.getpid() == self._owner and all(each.is_alive() for each in self._processes)

    def stop(self) -> None:
        if os.getpid() == self._owner:
            for process in self._processes:
                process.kill()
            for process in self._processes:
                process.join()


def _serve(function: Callable[[Any], Any], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with autograd.pause(), contextlib.suppress(EOFError, OSError):
        while True:
            pipe.send_bytes(_answer(function, *pipe.recv()))


def _answer(function: Callable[[Any], Any], argument: Any, seed: int) -> bytes:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    set_seed(seed)
    try:
        return pickle.dumps((True, function(argument)), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        account = f"In a worker of the DataLoader:\n{traceback.format_exc()}"
        with contextlib.suppress(Exception):  # Not every error can be pickled, and read again.
            error.add_note(account)
            pickle.loads(answer := pickle.dumps((False, error)))
            return answer
        return pickle.dumps((False, MXNetError(account)))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    # The parent's other children keep its sentinel open, but an orphan gets a new parent.
    while parent.is_alive() and (sys.platform == "win32" or os.getppid() == parent.pid):
        parent.join(_LOOK_SECONDS)
    os._exit(0)
