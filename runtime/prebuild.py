"""Run by setup.py: compiles the kernels that no model and no vector width changes, to bitcode."""

import os
import platform
import sys

from symbind import native
from symbind.compiler import make_target
from symbind.compiler.cpu.tasks import Kernel
from symbind.engine import crew
from symbind.native.sources import Function


def fixed_functions() -> list[Function]:
    """The engine's, and the constants of the `cpu` target's modules."""
    make_target("cpu")
    modules = [
        each for name, each in sys.modules.items() if name.startswith("symbind.compiler.cpu")
    ]
    kernels = {each for m in modules for each in vars(m).values() if isinstance(each, Kernel)}
    return [*map(crew.function, crew.ENTRIES), *sorted(kernels)]


def _tune_for_common_processors() -> None:
    """Bitcode runs on any, but numba chooses how to unroll and vectorise for one."""
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    os.environ |= {"NUMBA_CPU_NAME": "x86-64-v3" if is_x86 else "generic", "NUMBA_CPU_FEATURES": ""}


if __name__ == "__main__":
    _tune_for_common_processors()
    native.prebuild(fixed_functions())
