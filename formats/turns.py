"""Lets the threads and processes that save into one folder take turns."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

# A turn is a few renames. Whoever holds it longer has been stopped, or is another program.
_PATIENCE, _PAUSE = 10, 0.001  # seconds

_thread = threading.local()


@contextlib.contextmanager
def turn_at(paths: Iterable[Path]) -> Iterator[None]:
    """Wait for the writers beside these files, if the disk can lock a folder."""
    with contextlib.ExitStack() as turn:
        if not getattr(_thread, "has_turn", False):  # A signal's handler must not wait for itself.
            turn.callback(setattr, _thread, "has_turn", False)
            _thread.has_turn = True
            for folder in sorted({path.parent for path in paths}):
                with contextlib.suppress(OSError):
                    _lock(folder, turn)
        yield


def _lock(folder: Path, turn: contextlib.ExitStack) -> None:
    if sys.platform != "win32":
        import fcntl

        turn.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # This fails where there are no locks.
        turn.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A fork would keep it open.
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(_PAUSE)
