"""Compiles functions before they are wanted, on the cores that the caller leaves free.

Its threads touch neither LLVM nor the disk, so Python may exit at any moment.
"""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future

from symbind.base import settings
from symbind.base.threads import start_thread
from symbind.native import compilers
from symbind.native.sources import Request

_unbegun: deque[Request] = deque()
_begun: dict[str, Future[bytes]] = {}  # by key
_lock = threading.RLock()


def start(requests: Sequence[Request], processes: int) -> None:
    """Once they are done, so many `processes` will stand by."""
    _unbegun.extend(request for request in requests if request.key not in _begun)
    with contextlib.suppress(RuntimeError):
        for _ in range(min(processes, len(requests), max(settings.thread_count() - 1, 1))):
            start_thread(lambda: _work(processes), "compiling early")


def stop() -> set[str]:
    """Begin no more, and give the keys that are under way. Each keeps a process busy."""
    with _lock:
        _unbegun.clear()
        return {key for key, result in _begun.items() if not result.done()}


def object_for(request: Request) -> bytes | None:
    """Waits for it. None, if it was not begun or has failed."""
    with _lock:
        result = _begun.pop(request.key, None)
    return result.result() if result and not result.exception() else None


def _work(processes: int) -> None:
    while True:
        with _lock:
            if not _unbegun:
                return
            request = _unbegun.popleft()
            result = _begun[request.key] = Future()
            is_last = not _unbegun
        try:
            result.set_result(compilers.compile_object(request))
        except Exception as error:
            result.set_exception(error)
        if is_last:
            compilers.start_spares(processes)  # for the caller's own core, once it has to wait


def _forget_all() -> None:
    _lock._at_fork_reinit()  # type: ignore[attr-defined]
    _unbegun.clear()
    _begun.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
