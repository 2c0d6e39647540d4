"""The table of C functions that include/symbind.h declares, and the loading of libraries."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

from symbind.base import MXNetError
from symbind.engine import engines
from symbind.engine.c_handles import Handle, find, numbers, release, retain
from symbind.engine.scheduler import Completion
from symbind.engine.shield import expect_native_handlers, exposed, shielded

OLDEST_VERSION = 1
VERSION = 1
MAX_HANDLES = 1 << 20  # in one list of an operation

_Function = CFUNCTYPE(c_char_p, c_void_p)
_AsyncFunction = CFUNCTYPE(None, c_void_p, c_void_p)


class _Operation(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("state", c_void_p),
        ("release_state", c_void_p),
        ("reads", POINTER(c_void_p)),
        ("read_count", c_size_t),
        ("writes", POINTER(c_void_p)),
        ("write_count", c_size_t),
        ("updates", POINTER(c_void_p)),
        ("update_count", c_size_t),
        ("priority", c_int32),
    )


class _ArrayInfo(ctypes.Structure):
    _fields_ = (
        ("dtype", c_char_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_int64),
        ("size", c_int64),
        ("nbytes", c_int64),
    )


class _Work:
    """One pushed C function. Only its job holds it, so it dies when the job is over or skipped."""

    def __init__(self, function: int | None, operation: Any) -> None:
        self.function = _required(function, "the function")
        given = _required(operation, "the operation").contents
        self.name = _text(given.name or b"a C function")
        self.state, self.priority = given.state, given.priority
        self.reads = _listed(given.reads, given.read_count)
        self.writes = _listed(given.writes, given.write_count)
        self.updates = _listed(given.updates, given.update_count)
        self.release_state = weakref.finalize(self, _release_state, given.release_state, self.state)
        self.release_state.atexit = False

    def push(self, push: Callable[..., None], body: Callable[..., None]) -> None:
        whole = [handle for handle in self.writes if not handle._is_part]
        parts = [handle for handle in self.writes if handle._is_part]
        lists = self.reads, whole, self.updates + parts
        try:
            push(
                body,
                *([handle._variable for handle in handles] for handles in lists),
                name=self.name,
                priority=self.priority,
                nbytes=sum(handle._values.nbytes for handle in whole if handle._values is not None),
            )
        except MXNetError:
            self.release_state.detach()  # refused, so the state is still the library's
            raise

    def run(self) -> None:
        self.begin()
        try:
            error = _Function(self.function)(self.state)
        finally:
            self.end()
            self.release_state()  # now, since an error's traceback keeps this object
        if error is not None:
            raise MXNetError(_text(error))

    def start(self, done: Completion) -> None:
        self.begin()
        number = next(numbers)
        _in_flight[number] = self, done
        _AsyncFunction(self.function)(self.state, number)

    def begin(self) -> None:
        for handle, may_write in self._uses():
            handle._uses.append(may_write)

    def end(self) -> None:
        for handle, may_write in self._uses():
            handle._uses.remove(may_write)

    def _uses(self) -> list[tuple[Handle, bool]]:
        written = [(handle, True) for handle in self.writes + self.updates]
        return written + [(handle, False) for handle in self.reads]


_in_flight: dict[int, tuple[_Work, Completion]] = {}
_errors: dict[int, Any] = {}  # by thread: a C thread has no Python state between its calls


def _release_state(function: int | None, state: int | None) -> None:
    if function:
        CFUNCTYPE(None, c_void_p)(function)(state)


def _required(pointer: Any, what: str) -> Any:
    if not pointer:
        raise MXNetError(f"{what} is NULL")
    return pointer


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _listed(handles: Any, count: int) -> list[Handle]:
    if count > MAX_HANDLES:
        raise MXNetError(f"a list holds at most {MAX_HANDLES} handles, not {count}")
    return [find(number) for number in _required(handles, "a list")[:count]] if count else []


def _array(number: int | None) -> tuple[Handle, Any]:
    handle = find(number)
    if handle._values is None:
        raise MXNetError("the handle is of a plain variable, not of an array")
    return handle, handle._values


def _new_variable(out: Any) -> None:
    handle = Handle(engines.new_variable())
    _required(out, "the result's address")[0] = handle._as_parameter_
    retain(handle)


def _push(function: int | None, operation: Any) -> None:
    work = _Work(function, operation)
    work.push(engines.get().push, work.run)


def _push_async(function: int | None, operation: Any) -> None:
    work = _Work(function, operation)
    work.push(engines.get().push_async, work.start)


def _complete(number: int | None, error: bytes | None) -> None:
    try:
        work, done = _in_flight.pop(number or 0)
    except KeyError:
        raise MXNetError(f"{number or 0:#x} is not a pending completion") from None
    work.end()
    del work
    done(None if error is None else _text(error))


def _array_info(number: int | None, out: Any) -> None:
    handle, values = _array(number)
    info = _ArrayInfo(handle._dtype, handle._shape, values.ndim, values.size, values.nbytes)
    _required(out, "the result's address")[0] = info


def _array_data(number: int | None, for_writing: int, out: Any) -> None:
    handle, values = _array(number)
    if not (True in handle._uses if for_writing else handle._uses):
        lists = "writes or updates" if for_writing else "reads, writes or updates"
        raise MXNetError(f"no running operation lists this handle among its {lists}")
    _required(out, "the result's address")[0] = values.ctypes.data


def _last_error() -> int:
    return ctypes.addressof(
        _errors.setdefault(threading.get_ident(), ctypes.create_string_buffer(b""))
    )


def _checked(function: Callable[..., object], *types: Any) -> Any:
    """`function` for C: it returns 0, or -1 for any exception."""

    def guarded(*arguments: Any) -> int:
        try:
            function(*arguments)
        except BaseException as error:
            message = str(error) or type(error).__name__
            _errors[threading.get_ident()] = ctypes.create_string_buffer(
                message.encode(errors="replace")
            )
            return -1
        return 0

    return CFUNCTYPE(c_int, *types)(guarded)


@cache
def _table() -> Any:
    functions = (
        ctypes.pythonapi["Py_IsInitialized"],
        CFUNCTYPE(c_void_p)(_last_error),
        _checked(_new_variable, POINTER(c_void_p)),
        _checked(lambda number: retain(find(number)), c_void_p),
        _checked(lambda number: release(find(number)), c_void_p),
        _checked(_push, c_void_p, POINTER(_Operation)),
        _checked(_push_async, c_void_p, POINTER(_Operation)),
        _checked(_complete, c_void_p, c_char_p),
        _checked(lambda number: engines.wait_for_var(find(number)._variable), c_void_p),
        _checked(engines.wait_for_all),
        _checked(_array_info, c_void_p, POINTER(_ArrayInfo)),
        _checked(_array_data, c_void_p, c_int, POINTER(c_void_p)),
    )
    words = VERSION, *(ctypes.cast(function, c_void_p).value or 0 for function in functions)
    table = (c_int64 * len(words))(*words)
    # A library keeps these addresses, and the memory of its work, to the end of the process.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((table, functions, _in_flight)))
    return table


def _call_library(function: Callable[..., Any], *arguments: Any) -> Any:
    expect_native_handlers()
    return exposed(function, *arguments)


class Library(ctypes.CDLL):
    """An outside library. As with any C function, Ctrl-C raises when a call into it returns."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        plain: Any = self._FuncPtr

        class Function(plain):  # type: ignore[misc]
            _flags_, _restype_ = plain._flags_, plain._restype_

            def __call__(self, *arguments: Any) -> Any:
                return shielded(_call_library, super().__call__, *arguments)

        self._FuncPtr: Any = Function


def load_library(path: str | os.PathLike[str]) -> Library:
    """Load a library that was built with symbind.h, check its version and start it."""
    path = os.path.abspath(path)
    try:
        library = Library(path)
    except OSError as error:
        raise MXNetError(f"cannot load {path}: {error}") from None
    try:
        version, start = library.symbind_plugin_version(), library.symbind_plugin_init
    except AttributeError:
        raise MXNetError(f"{path} is not a symbind library: it lacks SYMBIND_PLUGIN") from None
    if not OLDEST_VERSION <= version <= VERSION:
        raise MXNetError(
            f"{path} was built for version {version} of the C interface, and this symbind supports "
            f"{OLDEST_VERSION} to {VERSION}; rebuild it with the header in symbind.get_include()"
        )
    if status := start(_table()):
        raise MXNetError(f"{path} failed to start: its SYMBIND_PLUGIN function returned {status}")
    return library
