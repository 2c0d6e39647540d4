"""Threads whose stacks hold a kernel, whatever `threading.stack_size` and the C library prefer."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from symbind.base.settings import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

ROOMY_BYTES = 1536 << 10  # Kernels take up to 1 MB, on top of their callers' frames.
_OWN_STACK_BYTES = 8 << 20
_MOST_THREADS = 8  # for work that goes through memory, which gives no more
_FIRST_PROCESS = os.getpid()  # A forked child's first thread has the stack of the one that forked.

_starting = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_starting._at_fork_reinit)  # type: ignore[attr-defined]


def start_thread(function: Callable[[], object], name: str) -> threading.Thread:
    """Run `function` in a new daemon thread. Raises RuntimeError if none can start."""
    thread = threading.Thread(target=function, name=name, daemon=True)
    with _starting:  # The size is a setting of the whole process.
        chosen = threading.stack_size(_OWN_STACK_BYTES)
        try:
            if chosen > _OWN_STACK_BYTES:
                threading.stack_size(chosen)
            thread.start()
        finally:
            threading.stack_size(chosen)
    return thread


def call_with_room(function: Callable[..., Result], *arguments: object) -> Result:
    """Call a function on the stack of a thread of ours. Ctrl-C ends the wait, but not the call."""
    results: list[Result] = []
    errors: list[BaseException] = []

    def call() -> None:
        try:
            results.append(function(*arguments))
        except BaseException as error:
            errors.append(error)

    start_thread(call, "large stack").join()
    if errors:
        raise errors.pop()
    return results[0]


def on_all_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, with the help of other threads. Unlike a pool, it also works while Python exits."""
    results: dict[int, Result] = {}
    pending = enumerate(items)

    def work() -> None:
        with contextlib.suppress(Exception):  # The caller's thread meets it again, below.
            for at, item in pending:
                results[at] = function(item)

    helpers = []
    with contextlib.suppress(RuntimeError):
        for _ in range(min(thread_count(), _MOST_THREADS, len(items)) - 1):
            (helper := threading.Thread(target=work, name="helping", daemon=True)).start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    return [results[at] if at in results else function(item) for at, item in enumerate(items)]


def stack_bytes() -> int:
    """The size of this thread's stack, or 0 where the system does not tell."""
    size = ctypes.c_size_t()
    if sys.platform == "win32":
        low = ctypes.c_size_t()
        ctypes.windll.kernel32.GetCurrentThreadStackLimits(ctypes.byref(low), ctypes.byref(size))
        return size.value - low.value
    if threading.get_native_id() == os.getpid() == _FIRST_PROCESS:
        import resource  # This stack grows on demand, so only its limit counts.

        return resource.getrlimit(resource.RLIMIT_STACK)[0] % 2**63
    libc, thread = ctypes.CDLL(None), ctypes.c_void_p(threading.get_ident())
    if sys.platform == "darwin":
        libc.pthread_get_stacksize_np.restype = ctypes.c_size_t
        return int(libc.pthread_get_stacksize_np(thread))
    attributes = ctypes.create_string_buffer(256)  # pthread_attr_t
    if hasattr(libc, "pthread_getattr_np") and not libc.pthread_getattr_np(thread, attributes):
        libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        libc.pthread_attr_destroy(attributes)
    return size.value
