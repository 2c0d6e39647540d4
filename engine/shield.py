"""Keeps signal handlers and finalizers, which can start anywhere, out of the engine's bookkeeping.

Python runs a signal handler in the main thread between any two instructions, and the handler may
raise (Ctrl-C) or compute (a checkpoint on SIGTERM). So while the main thread is inside the engine,
signals are only noted. Whatever takes long watches `interrupted`, leaves its work to other threads
and returns; the real handler then runs outside the engine.

A finalizer cannot be put off, but it finds `this_thread.inside` set, and its requests are queued.
"""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from symbind.base.interrupts import (
    SIGNALS,
    Handler,
    get_handler,
    is_pythons_alone,
    set_handler,
    swap_handler,
)
from symbind.engine.job import this_thread

Result = TypeVar("Result")

_FROM_HANDLER = "_raised_by_signal_handler"

_main_thread = threading.main_thread().ident
_depth = 0
_installed: list[object] = []  # what `_handlers` was made from
_handlers: dict[int, Handler] = {}
_held: dict[int, FrameType | None] = {}
_repeated = False
_swap: Callable[[int, Handler], object] = swap_handler


def shielded(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` inside the engine, and handle the signals that arrive once it returns."""
    global _depth, _swap
    was_inside = this_thread.inside
    if threading.get_ident() != _main_thread:
        try:
            this_thread.inside = True
            return function(*arguments)
        finally:
            this_thread.inside = was_inside
    outer_depth = _depth
    try:
        if not outer_depth:
            if _installed != [*map(get_handler, SIGNALS)]:
                _find_handlers()
            _swap = set_handler
            for number in _handlers:
                if not is_pythons_alone(number):
                    _swap = swap_handler
                _swap(number, _note)
        _depth, this_thread.inside = outer_depth + 1, True
        return function(*arguments)
    finally:
        _depth, this_thread.inside = outer_depth, was_inside
        if not outer_depth:
            _restore_handlers()
        if _held and not was_inside and (_repeated or not outer_depth):
            _deliver()


def exposed(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a user's function from shielded code. A second Ctrl-C breaks into it, lest it hang."""
    try:
        this_thread.inside = False
        return function(*arguments)
    finally:
        this_thread.inside = True


def expect_native_handlers() -> None:
    """Unknown code is about to run, in any thread, and may put a handler of C's over Python's."""
    global _swap
    _swap = swap_handler


def interrupted() -> bool:
    """Whether this thread should leave `shielded` soon, so that a signal can be handled."""
    return bool(_held) and (_depth == 1 or _repeated) and in_main_thread()


def is_from_handler(error: BaseException) -> bool:
    """Whether a signal's handler raised it, rather than the body that it passed through."""
    return _FROM_HANDLER in vars(error) and in_main_thread()


def in_main_thread() -> bool:
    return threading.get_ident() == _main_thread


def adopt_after_fork() -> None:
    """The thread that forks is the main thread of the child."""
    global _main_thread, _depth
    _held.clear()
    if not in_main_thread():
        _main_thread, _depth = threading.get_ident(), 0
        _restore_handlers()


def _find_handlers() -> None:
    global _installed, _handlers
    installed = [*map(get_handler, SIGNALS)]
    _handlers = {
        number: _handlers.get(number, signal.default_int_handler) if handler is _note else handler
        for number, handler in zip(SIGNALS, installed, strict=True)
        if callable(handler)
    }
    _installed = installed


def _restore_handlers() -> None:
    for number in _handlers:
        if get_handler(number) is _note:  # unless a body has installed its own
            _swap(number, _handlers[number])


def _note(number: int, frame: FrameType | None) -> None:
    global _repeated
    _repeated = _repeated or number in _held
    _held[number] = frame
    if not _depth or (_repeated and not this_thread.inside):
        _deliver()


def _deliver() -> None:
    global _repeated
    _repeated = False
    if _held:
        number, frame = _held.popitem()
        try:
            _handlers.get(number, signal.default_int_handler)(number, frame)
        except BaseException as error:
            vars(error)[_FROM_HANDLER] = True
            raise
        finally:
            _deliver()
