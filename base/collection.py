"""Settings of the interpreter for a compiler's long stretches of pure Python."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SHORT_TURN = 1e-4  # seconds

_is_paused = False


@contextmanager
def collection_paused() -> Iterator[None]:
    """Otherwise a compiler's nodes survive into older generations, and each sweep of those is slow.

    Only the block that paused the collector resumes it, so blocks may nest and overlap.
    """
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _is_paused = False
        gc.enable()


def collect_if_due() -> None:
    """Bring a full collection that is near into the present pause, or a request would meet it."""
    if gc.isenabled() and gc.get_count()[2] >= gc.get_threshold()[2] - 2 > 0:
        gc.collect()


@contextmanager
def short_turns() -> Iterator[None]:
    """Otherwise each step of another thread's request would wait 5 ms for the GIL."""
    if (usual := sys.getswitchinterval()) <= 2 * _SHORT_TURN:
        yield
        return
    try:
        sys.setswitchinterval(_SHORT_TURN)
        yield
    finally:
        sys.setswitchinterval(usual)


def _resume_for_lost_threads() -> None:
    """In a forked child, the thread that paused the collector may not be there to resume it."""
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_for_lost_threads)
