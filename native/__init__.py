"""Python source to C functions: compiled by numba in other processes, cached on disk, loaded."""

from symbind.native.loader import (
    anticipate,
    compile_count,
    expect,
    host_features,
    load,
    load_all,
    prebuild,
    toolchain,
)
from symbind.native.sources import add_library

__all__ = [
    "add_library",
    "anticipate",
    "compile_count",
    "expect",
    "host_features",
    "load",
    "load_all",
    "prebuild",
    "toolchain",
]
