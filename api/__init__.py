"""A graph-compiling executor with MXNet's symbolic API: `import symbind as mx`."""

import importlib.util
import os
import pkgutil
import threading
from typing import TYPE_CHECKING, Any

# The engine is loaded now, in this thread, as it has to see every fork and the exit.
from symbind import _jupyter, base
from symbind import engine as engine
from symbind._compat import finder as _finder
from symbind._mpi import ending as _ending
from symbind.base import MXNetError
from symbind.base import settings as _settings

if TYPE_CHECKING:
    from symbind import context, executor, ndarray, random, symbol
    from symbind import ndarray as nd
    from symbind import random as rnd
    from symbind import symbol as sym
    from symbind.attribute import AttrScope
    from symbind.compiler import get_targets, make_target, register_target, unregister_target
    from symbind.context import Context, cpu, cpu_pinned, current_context, gpu
    from symbind.predictor import Predictor
    from symbind.runtime.finite import check_finite
    from symbind.util import (
        is_np_array,
        is_np_shape,
        np_array,
        np_shape,
        set_np_shape,
        use_np,
        use_np_array,
        use_np_shape,
    )

# What is imported on first use, as "module" or "module:name". So is any submodule.
_LAZY = {
    "get_include": "c_api:get_include",
    "img": "image",
    "init": "initializer",
    "kv": "kvstore",
    "mod": "module",
    "mon": "monitor",
    "nd": "ndarray",
    "rnd": "random",
    "sym": "symbol",
    "viz": "visualization",
} | {
    name: f"{module}:{name}"
    for module, names in {
        "attribute": "AttrScope",
        "compiler": "get_targets make_target register_target unregister_target",
        "context": "Context cpu cpu_pinned current_context gpu",
        "predictor": "Predictor",
        "runtime.finite": "check_finite",
        "util": "is_np_array is_np_shape np_array np_shape set_np_shape "
        "use_np use_np_array use_np_shape",
    }.items()
    for name in names.split()
}

# Threads that import overlapping packages at once can get half-made modules, so they take turns.
# The wait is limited, as the thread whose turn it is may need a module that the other is running.
_turn = threading.RLock()
_LONGEST_WAIT_SECONDS = 10
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_turn._at_fork_reinit)  # type: ignore[attr-defined]

__all__ = [
    "AttrScope",
    "Context",
    "MXNetError",
    "Predictor",
    "base",
    "check_finite",
    "context",
    "cpu",
    "cpu_pinned",
    "current_context",
    "executor",
    "get_targets",
    "gpu",
    "is_np_array",
    "is_np_shape",
    "make_target",
    "nd",
    "ndarray",
    "np_array",
    "np_shape",
    "random",
    "register_target",
    "rnd",
    "set_np_shape",
    "sym",
    "symbol",
    "unregister_target",
    "use_np",
    "use_np_array",
    "use_np_shape",
]

if _settings.launched_ranks() > 1:  # A rank can fail long before it makes its store.
    _ending.end_job_on_uncaught_errors()


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    module, _, member = _LAZY.get(name, name).partition(":")
    if not (member or (name.isidentifier() and importlib.util.find_spec(f"{__name__}.{module}"))):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    has_turn = _turn.acquire(timeout=_LONGEST_WAIT_SECONDS)
    try:
        found = globals()[name] = pkgutil.resolve_name(f"{__name__}.{module}:{member}")
    finally:
        if has_turn:
            _turn.release()
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY, *(module.name for module in pkgutil.iter_modules(__path__))})


_finder.add_extension("symbind.symbol.symbol", _jupyter.extend_symbols)
_finder.add_extension("symbind.runtime.executor", _jupyter.extend_executors)
_finder.install()
