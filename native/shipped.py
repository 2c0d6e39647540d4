"""What numba made of some functions when the wheel was built.

Bitcode leaves only the machine code to make, for the very processor. The functions that would gain
nothing by that also have machine code, which runs on any x86-64 processor with AVX2.
"""

import shutil
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from pathlib import Path

from symbind.native import sources
from symbind.native.objects import CODE_OPTIONS
from symbind.native.sources import Function

Map = Callable[..., Iterable[tuple[bytes, bytes | None]]]

FOLDER = Path(__file__).with_name("prebuilt")
COMMON_PROCESSOR = "x86-64-v3"
_COMMON_FEATURES = frozenset(
    ("avx2", "bmi", "bmi2", "cx16", "f16c", "fma", "lzcnt", "movbe", "popcnt", "sahf", "xsave")
)


def bitcode(function: Function, triple: str) -> bytes | None:
    """For the system that LLVM calls `triple`, if the package has it."""
    return _read(_path(function, triple, "bc"))


def machine_code(function: Function, triple: str, features: Set[str]) -> bytes | None:
    """An object file, if the package has one that a processor with these features can run."""
    return _read(_path(function, triple, "o")) if features >= _COMMON_FEATURES else None


def build(
    functions: Sequence[Function], finished: Collection[Function], triple: str, apply: Map
) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    wants_object = [triple.startswith("x86_64") and each in finished for each in functions]
    for function, codes in zip(functions, apply(_compiled, functions, wants_object), strict=True):
        for code, suffix in zip(codes, ("bc", "o"), strict=True):
            if code:
                _path(function, triple, suffix).write_bytes(code)


def _compiled(function: Function, wants_object: bool) -> tuple[bytes, bytes | None]:
    from symbind.native import jit

    code = jit.compile_bitcode(*function)
    if not wants_object:
        return code, None
    machine = jit.target_machine({"cpu": COMMON_PROCESSOR, **CODE_OPTIONS})
    return code, jit.compile_object(machine, *function, sources.key_of(function, ""), code)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _path(function: Function, triple: str, suffix: str) -> Path:
    return FOLDER / f"{sources.key_of(function, triple)}.{suffix}"
