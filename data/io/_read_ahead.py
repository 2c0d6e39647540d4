"""Batches that are made in threads before they are asked for."""

import contextlib
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from symbind.base import settings

_Result = TypeVar("_Result")


class ReadAhead:
    """Runs jobs in threads, up to `depth` before their results are asked for."""

    def __init__(self, threads: int, depth: int) -> None:
        self._threads = max(1, min(threads, settings.usable_cores()))
        self._depth = max(depth, self._threads)
        self._process: int | None = None
        self._pending: deque[Future[Any]] = deque()

    def forget(self) -> None:
        """Drop what was begun."""
        while self._pending and self._process == os.getpid():
            self._pending.pop().cancel()

    def take(self, job: Callable[[int], _Result], remaining: range) -> _Result:
        """The result for the first of `remaining`, which loses that one from call to call."""
        if self._process != os.getpid():  # Threads do not survive a fork.
            self._process, self._pending = os.getpid(), deque()
            self._pool = ThreadPoolExecutor(self._threads, "symbind reader")
        with contextlib.suppress(RuntimeError):  # A pool refuses work after the main thread ends.
            for place in remaining[len(self._pending) : 1 + self._depth]:
                self._pending.append(self._pool.submit(job, place))
        result: _Result = self._pending.popleft().result() if self._pending else job(remaining[0])
        return result
