"""What numba made of some functions when the wheel was built. Only their machine code is left."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from symbind.native import sources

Map = Callable[..., Iterable[bytes]]

FOLDER = Path(__file__).with_name("prebuilt")


def read(function: sources.Function, triple: str) -> bytes | None:
    """A function's bitcode for the system that LLVM calls `triple`, if the package has it."""
    try:
        return _path(function, triple).read_bytes()
    except OSError:
        return None


def build(functions: Sequence[sources.Function], triple: str, apply: Map) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for function, code in zip(functions, apply(_compiled, functions), strict=True):
        _path(function, triple).write_bytes(code)


def _compiled(function: sources.Function) -> bytes:
    from symbind.native import jit

    return jit.compile_bitcode(*function)


def _path(function: sources.Function, triple: str) -> Path:
    return FOLDER / f"{sources.key_of(function, triple)}.bc"
