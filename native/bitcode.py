"""What numba made of some functions when the wheel was built. Only their machine code is left."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from symbind.native import sources

FOLDER = Path(__file__).with_name("prebuilt")


def read(function: sources.Function, triple: str) -> bytes | None:
    """A function's bitcode for the system that LLVM calls `triple`, if the package has it."""
    try:
        return _path(function, triple).read_bytes()
    except OSError:
        return None


def build(functions: Iterable[sources.Function], triple: str) -> None:
    """Compile in this process."""
    from symbind.native import jit

    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for function in functions:
        _path(function, triple).write_bytes(jit.compile_bitcode(*function))


def _path(function: sources.Function, triple: str) -> Path:
    return FOLDER / f"{sources.key_of(function, triple)}.bc"
