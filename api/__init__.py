"""A graph-compiling executor with MXNet's symbolic API: `import symbind as mx`."""

import importlib.util
import pkgutil
from typing import Any

from symbind import _jupyter, base, context, executor, ndarray, random, symbol
from symbind import ndarray as nd
from symbind import random as rnd
from symbind import symbol as sym
from symbind._compat import finder as _finder
from symbind._mpi import ending as _ending
from symbind.attribute import AttrScope
from symbind.base import MXNetError
from symbind.base import settings as _settings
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
    "viz": "visualization",
}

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
    if not (name.isidentifier() and importlib.util.find_spec(f"{__name__}.{module}")):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = pkgutil.resolve_name(f"{__name__}.{module}:{member}")
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY, *(module.name for module in pkgutil.iter_modules(__path__))})


_finder.install()
_jupyter.install()
