"""Holds Ctrl-C back where it would do harm, and sends it again where Python drops it."""

import _thread
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from types import FrameType
from typing import Any

Handler = Callable[[int, FrameType | None], Any]

# SIGINT is restored last, so that it cannot cut the restoring of the others short.
_NAMES = "SIGBREAK SIGQUIT SIGXCPU SIGHUP SIGUSR1 SIGUSR2 SIGALRM SIGTERM SIGINT"
SIGNALS = tuple(int(getattr(signal, name)) for name in _NAMES.split() if hasattr(signal, name))

_RESEND_SECONDS = 0.01

# `signal` wraps these two in enum conversions that would cost more than all the rest of a push.
get_handler = import_module("_signal").getsignal
set_handler = import_module("_signal").signal

if sys.platform == "win32":
    _get_native = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
        ("PyOS_getsig", ctypes.pythonapi)
    )
    _set_native = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
        ("PyOS_setsig", ctypes.pythonapi)
    )
    _save, _restore, _summary = _get_native, _set_native, _get_native
else:
    _sigaction = ctypes.PyDLL(None).sigaction
    _Action = ctypes.c_int32 * 64  # room for any system's struct sigaction
    _FLAGS = 3 if sys.platform == "darwin" else 34
    _latest = _Action()

    def _save(number: int) -> object:
        _sigaction(number, None, action := _Action())
        return action

    def _restore(number: int, action: object) -> None:
        _sigaction(number, action, None)

    def _summary(number: int) -> object:
        _sigaction(number, None, _latest)
        return _latest[0], _latest[1], _latest[_FLAGS]


_pythons_action: object = None  # the `_summary` of what `set_handler` leaves, once that is known


def swap_handler(number: int, handler: Handler) -> None:
    """Change Python's handler alone. `set_handler` also removes one that C code has put over it."""
    global _pythons_action
    action = _save(number)
    try:
        set_handler(number, handler)
        _pythons_action = _pythons_action or _summary(number)
    finally:
        _restore(number, action)


def is_pythons_alone(number: int) -> bool:
    """Whether the quicker `set_handler` is known to do the same as `swap_handler`."""
    return bool(_summary(number) == _pythons_action)


@contextmanager
def signals_held() -> Iterator[None]:
    """Run a short block to its end. Ctrl-C, and Python's handlers of `SIGNALS`, come after it."""
    if threading.current_thread() is not threading.main_thread():  # which alone runs handlers
        yield
        return
    handlers = {number: each for number in SIGNALS if callable(each := get_handler(number))}
    holder: int | None = os.getpid()
    held = ExitStack()

    def note(number: int, frame: FrameType | None) -> None:
        if holder == os.getpid():
            held.callback(handlers[number], number, frame)
        else:  # The block is over, or another thread has forked away from it.
            handlers[number](number, frame)

    with held:
        try:
            for number in handlers:
                swap_handler(number, note)
            yield
        finally:
            holder = None
            for number, handler in handlers.items():
                if get_handler(number) is note:
                    swap_handler(number, handler)


def resend_dropped_interrupts() -> None:
    """Python only prints what a finalizer or a fork's hook raises, also if that is Ctrl-C."""
    report = sys.unraisablehook

    def hook(dropped: Any) -> None:
        if dropped.exc_type is KeyboardInterrupt and threading.main_thread().is_alive():
            with suppress(RuntimeError):
                _thread.start_new_thread(_interrupt_soon, ())
                return
        report(dropped)

    sys.unraisablehook = hook


def _interrupt_soon() -> None:
    time.sleep(_RESEND_SECONDS)  # The main thread has yet to leave the hook.
    if sys.platform == "win32":
        _thread.interrupt_main()
    else:  # A real signal also ends a sleep.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
