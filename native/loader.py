"""Finds the machine code of a function: in this process, on disk, or by compiling it."""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from symbind.base import MXNetError
from symbind.base.interrupts import signals_held
from symbind.native import cache, shipped, sources
from symbind.native.objects import CODE_OPTIONS, SYMBOL
from symbind.native.sources import Function, Request

_keys: dict[Function, str] = {}
_addresses: dict[Function, int] = {}
_expected: list[Callable[[], Iterable[Function]]] = []
_compiled: list[Function] = []

_compiling = threading.RLock()  # so that threads do not compile the same function
_in_llvm = threading.RLock()  # held across a fork, lest the child inherit LLVM's own locks taken
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_in_llvm.acquire, after_in_parent=_in_llvm.release, after_in_child=_in_llvm.release
    )
    os.register_at_fork(after_in_child=_compiling._at_fork_reinit)  # type: ignore[attr-defined]


def load(source: str, name: str, arity: int) -> int:
    """The address of the function `name` of `source`, as C's `int64 name(int64, ...)`.

    The function must not allocate or raise. Its code stays loaded until the process ends.
    `source` is executed only when the code is not in the cache, and in another process. The cache
    key covers it, and what it imports of symbind at its top level.
    """
    function = source, name, arity
    if function not in _addresses and not _load_cached(function):
        _compile_all([function])
    return _addresses[function]


def load_all(functions: Iterable[Function]) -> None:
    """Make `load` of each immediate. Those that the cache lacks compile side by side."""
    if missing := _not_found(functions):
        _compile_all([*missing, *_listed()])


def cache_key(function: Function) -> str:
    if function not in _keys:
        _keys[function] = sources.key_of(function, toolchain())
    return _keys[function]


def load_by_keys(keys: Mapping[Function, str]) -> None:
    """`load_all`, spared the work of keys that this very source and toolchain have given before."""
    _keys.update(keys)
    load_all(keys)


def expect(listing: Callable[[], Iterable[Function]]) -> None:
    """Have the functions of `listing()` compile along with the first that `load_all` lacks."""
    _expected.append(listing)


def anticipate(functions: Iterable[Function]) -> None:
    """If the cache is new, compile the expected functions and these, while the caller works on.

    That ends when a function is first wanted. Those that never are leave no trace.
    """
    likely = [*_listed(), *functions]
    if likely[0] not in _addresses and not cache.read(cache_key(likely[0])):
        from symbind.native import compilers, early

        early.start(list(map(_request, _not_found(likely))), compilers.process_count(len(likely)))


def prebuild(
    functions: Iterable[Function], finished: Collection[Function] = (), apply: shipped.Map = map
) -> None:
    """Add their bitcode to the package. Their source must not ask what the processor can do.

    Those to be `finished` get machine code too. numba runs wherever `apply` calls it.
    """
    shipped.build(list(functions), finished, _triple(), apply)


def compile_count() -> int:
    """How many functions this process has had compiled, rather than found in the cache."""
    return len(_compiled)


def host_features() -> frozenset[str]:
    """LLVM's names for what this processor can do, such as "avx2" or "neon"."""
    return _host()[1]


def _listed() -> list[Function]:
    return [function for listing in _expected for function in listing()]


def _not_found(functions: Iterable[Function]) -> list[Function]:
    return [
        each
        for each in dict.fromkeys(functions)
        if each not in _addresses and not _load_cached(each)
    ]


def _load_cached(function: Function) -> bool:
    key = cache_key(function)
    code = cache.read(key)
    if not code and (code := shipped.machine_code(function, _triple(), host_features())):
        cache.write(key, code)  # `anticipate` tells by this that the cache has been used.
    if code:
        _keep(function, key, code)
    return bool(code)


def _keep(function: Function, key: str, code: bytes) -> None:
    with _using_llvm():
        if function not in _addresses:
            _addresses[function] = _link(code, key)


def _compile_all(functions: list[Function]) -> None:
    from symbind.native import compilers, early

    with _compiling:
        if missing := _not_found(functions):
            begun = early.stop()
            # Whoever waits for one of those then takes over its process.
            missing.sort(key=lambda each: (cache_key(each) not in begun, _rank(each)))
            with _progress_line(f"symbind: compiling kernels ({len(missing)}), to be cached"):
                compilers.run_all([functools.partial(_compile, each) for each in missing])
            cache.trim()


def _rank(function: Function) -> tuple[bool, int]:
    """The slowest should start first. Those are the library's, whose source is a mere import."""
    return shipped.bitcode(function, _triple()) is not None, len(function[0])


def _request(function: Function) -> Request:
    texts, key = sources.compiled_with(function[0]), cache_key(function)
    return Request(texts, _target(), *function, key, shipped.bitcode(function, _triple()))


def _compile(function: Function) -> None:
    from symbind.native import compilers, early

    if function in _addresses or _load_cached(function):  # Another process was quicker.
        return
    key = (request := _request(function)).key
    try:
        code = early.object_for(request) or compilers.compile_object(request)
        cache.write(key, code)
    except compilers.CannotStart:
        with _using_llvm():
            code = compilers.compile_here(request, _target_machine())
        has_settings = any(name[:6] == "NUMBA_" for name in os.environ)
        if sources.are_on_disk(request.texts) and not has_settings:
            cache.write(key, code)
    _compiled.append(function)
    _keep(function, key, code)


@contextlib.contextmanager
def _progress_line(text: str) -> Iterator[None]:
    """Show `text` for a while, if a person is watching."""

    def show(line: str) -> None:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # stderr may be anything
            if sys.stderr.isatty():
                print(f"\r{line}\r", end="", file=sys.stderr, flush=True)

    show(text)
    try:
        yield
    finally:
        show(" " * len(text))


@functools.cache
def toolchain() -> str:
    """Everything besides its source that decides a function's machine code."""
    # Importing numba or its metadata to ask the version would slow every warm start.
    numba_version = hashlib.sha256(sources.path_of("numba").with_name("_version.py").read_bytes())
    with _using_llvm() as llvm:
        versions = sys.version_info[:2], numba_version.hexdigest(), llvm.llvm_version_info
        return repr((versions, _triple(), _target()))


@functools.cache
def _triple() -> str:
    with _using_llvm() as llvm:
        return str(llvm.get_process_triple())


@contextlib.contextmanager
def _using_llvm() -> Iterator[Any]:
    """Ctrl-C would leave llvmlite half imported, or its lock taken."""
    with signals_held(), _in_llvm:
        yield _llvm()


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def _host() -> tuple[str, frozenset[str], frozenset[str]]:
    """The processor's name, the features that it has, and those that it lacks."""
    with _using_llvm() as llvm:
        try:
            features = llvm.get_host_cpu_features()
        except RuntimeError:  # LLVM cannot tell on some systems
            features = {}
        present = frozenset(name for name in features if features[name])
        return llvm.get_host_cpu_name(), present, frozenset(features) - present


def _target() -> dict[str, Any]:
    """The processor's name implies features, so those that a virtual machine masks are named."""
    name, present, absent = _host()
    # LLVM takes them in turn, and removing a feature removes those that build on it.
    features = [f"+{each}" for each in sorted(present)] + [f"-{each}" for each in sorted(absent)]
    return {"cpu": name, "features": ",".join(features), **CODE_OPTIONS}


def _target_machine() -> Any:
    llvm = _llvm()
    return llvm.Target.from_triple(_triple()).create_target_machine(**_target())


def _link(code: bytes, key: str) -> int:
    builder = _llvm().JITLibraryBuilder().add_object_img(code).add_current_process()
    try:
        library = builder.export_symbol(SYMBOL).link(_linker(), key)
    except RuntimeError as error:
        raise MXNetError(f"A compiled kernel cannot be loaded: {error}") from None
    library.detach()  # Never unloaded: a worker may run it to the last moment of the process.
    return int(library[SYMBOL])


@functools.cache
def _linker() -> Any:
    # Arm's code reaches 4 GB, and only JITLink keeps an object's sections that close together.
    use_jit_link = platform.machine().lower() in ("aarch64", "arm64") and sys.platform != "win32"
    linker = _llvm().create_lljit_compiler(use_jit_link=use_jit_link, suppress_errors=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))  # It owns the code, so it must not die.
    return linker
