"""Locks that a forked child can take, even if another thread held them at the fork."""

import os
import sys
import threading
import weakref
from collections.abc import Iterator
from functools import cached_property
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> "threading.RLock":
    """A reentrant lock. What it guards must be sound wherever its holder stops, as for Ctrl-C."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _locks_of_properties() -> Iterator[Any]:
    """Up to Python 3.11, each `cached_property` computes under a lock of its own."""
    for name, module in list(sys.modules.items()) if sys.version_info < (3, 12) else ():
        if name.startswith(("symbind.", "networkx.classes.")):
            for kind in list(vars(module).values()):
                if issubclass(type(kind), type) and kind.__module__ == name:
                    members = vars(kind).values()
                    yield from (vars(x)["lock"] for x in members if type(x) is cached_property)


def _free_locks_of_lost_threads() -> None:
    for lock in (*_locks, *_locks_of_properties()):
        if not lock._is_owned():
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_locks_of_lost_threads)
