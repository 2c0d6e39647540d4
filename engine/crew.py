"""The threads that compute: one crew for the process, shared by all engines and graphs."""

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from symbind import native
from symbind.base import settings
from symbind.base.threads import start_thread
from symbind.engine.kernels import layout as at
from symbind.native.sources import Function

# With their modules.
ENTRIES = {"set_work": "work", "drive": "scheduler", "serve": "scheduler", "run_alone": "instant"}


def aligned_words(count: int) -> NDArray[np.int64]:
    """Zeros that start on a cache line."""
    memory = np.zeros(count + at.LINE, np.int64)
    start = -memory.ctypes.data // 8 % at.LINE
    return memory[start : start + count]


def function(name: str) -> Function:
    return f"from symbind.engine.kernels.{ENTRIES[name]} import {name}", name, 2


native.expect(lambda: [function(x) for x in ENTRIES if x != "serve" or settings.thread_count() > 1])


@cache
def entry(name: str, keeps_gil: bool = False) -> Callable[[int, int], int]:
    """A function of the native scheduler."""
    kind = ctypes.PYFUNCTYPE if keeps_gil else ctypes.CFUNCTYPE
    return kind(*[ctypes.c_int64] * 3)(native.load(*function(name)))


class Crew:
    """The memory of `kernels.seats`, and the helper threads that are parked in it."""

    def __init__(self) -> None:
        self.threads = settings.thread_count()
        memory = aligned_words(at.SEATS + self.threads * at.SEAT_SIZE)
        self.address = memory.ctypes.data
        self.words = words = memory.data
        words[at.THREADS] = self.threads
        # CPython's own clock and locks need no GIL, and tie us to no one system.
        words[at.CLOCK_WRITES] = writes = int(sys.version_info >= (3, 13))
        words[at.CLOCK] = _address("PyTime_PerfCounterRaw" if writes else "_PyTime_GetPerfCounter")
        words[at.ACQUIRE] = _address("PyThread_acquire_lock_timed")
        words[at.RELEASE] = _address("PyThread_release_lock")
        words[at.SEAT_BELL + at.LOCK] = _new_held_lock()
        for seat in range(at.SEATS, len(words), at.SEAT_SIZE):
            words[seat + at.HELPER_BELL + at.LOCK] = _new_held_lock()
            words[seat + at.DRIVER_BELL + at.LOCK] = _new_held_lock()
        self.unfilled = list(range(self.threads)) if self.threads > 1 else []

    def start_helpers(self) -> None:
        """Graphs run without them too, so it does no harm if they cannot start."""
        with suppress(IndexError, RuntimeError):
            while not sys.is_finalizing():
                seat = self.unfilled.pop()
                start_thread(partial(self._serve, seat), f"core {seat} helper")

    def _serve(self, seat: int) -> None:
        entry("serve")(self.address, seat)  # never returns, so this frame keeps the memory alive


_current: dict[None, Crew] = {}


def current() -> Crew:
    return _current.get(None) or _current.setdefault(None, Crew())


def forget() -> None:
    """In a forked child the helpers are gone, and may have left their seats taken."""
    _current.clear()


def _address(name: str) -> int:
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def _new_held_lock() -> int:
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(_address("PyThread_allocate_lock"))
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    if not (lock := allocate()):
        raise MemoryError("cannot allocate a lock")
    acquire(_address("PyThread_acquire_lock"))(lock, 0)
    return int(lock)
