"""Python source to C functions: compiled by numba in other processes, cached on disk, loaded."""

from symbind.native.loader import (
    anticipate,
    cache_key,
    compile_count,
    expect,
    host_features,
    load,
    load_all,
    load_by_keys,
    prebuild,
    toolchain,
)
from symbind.native.sources import add_library

__all__ = [
    "add_library",
    "anticipate",
    "cache_key",
    "compile_count",
    "expect",
    "host_features",
    "load",
    "load_all",
    "load_by_keys",
    "prebuild",
    "toolchain",
]
