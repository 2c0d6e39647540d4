"""Keeps the cycle collector out of work that makes many objects and drops most of them."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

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


def _resume_for_lost_threads() -> None:
    """In a forked child, the thread that paused the collector may not be there to resume it."""
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_for_lost_threads)
