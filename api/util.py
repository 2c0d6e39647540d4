"""NumPy's way with shapes, and small helpers that libraries import."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from symbind.base import MXNetError
from symbind.base.numpy_shapes import is_np_shape, set_np_shape
from symbind.runtime.context import gpu_memory_info, num_gpus

__all__ = [
    "get_gpu_count",
    "get_gpu_memory",
    "getenv",
    "is_np_array",
    "is_np_shape",
    "makedirs",
    "np_array",
    "np_shape",
    "reset_np",
    "set_module",
    "set_np",
    "set_np_shape",
    "setenv",
    "use_np",
    "use_np_array",
    "use_np_shape",
]

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


@contextlib.contextmanager
def np_shape(active: bool = True) -> Iterator[None]:
    """A `with` block in which NumPy's shapes are on, or off."""
    before = set_np_shape(active)
    try:
        yield
    finally:
        set_np_shape(before)


def is_np_array() -> bool:
    """Whether arrays are those of `mx.np`, which they never are."""
    return False


@contextlib.contextmanager
def np_array(active: bool = True) -> Iterator[None]:
    """A `with` block without `mx.np`'s arrays. Asking for them is an error."""
    _refuse_np_arrays(active)
    yield


def set_np(shape: bool = True, array: bool = True) -> None:
    """`set_np_shape`, if `array` is False. Asking for `mx.np`'s arrays is an error."""
    _refuse_np_arrays(array)
    set_np_shape(shape)


def reset_np() -> None:
    """Turn NumPy's shapes off."""
    set_np_shape(False)


def use_np_shape(func: Decorated) -> Decorated:
    """Decorates a function, or the methods of a class, to run inside `np_shape()`."""
    return _inside(np_shape, func)


def use_np_array(func: Decorated) -> Decorated:
    """Decorates code that needs `mx.np`'s arrays. It can be defined, and raises when called."""
    return _inside(np_array, func)


def use_np(func: Decorated) -> Decorated:
    """Both `use_np_shape` and `use_np_array`."""
    return use_np_shape(use_np_array(func))


def _inside(scope: Callable[[], Any], target: Decorated) -> Decorated:
    if not inspect.isclass(target):
        return cast(Decorated, scope()(target))
    for name, member in inspect.getmembers_static(target):
        if name.startswith("__") and name != "__init__":
            continue
        if isinstance(member, property) and member.fget:
            setattr(target, name, member.getter(scope()(member.fget)))
        elif isinstance(member, staticmethod | classmethod):
            setattr(target, name, type(member)(scope()(member.__func__)))
        elif inspect.isfunction(member):
            setattr(target, name, scope()(member))
    return target


def _refuse_np_arrays(are_wanted: bool) -> None:
    if are_wanted:
        raise MXNetError("symbind has no mx.np arrays; use mx.nd. See docs/differences.md.")


def get_gpu_count() -> int:
    """How many GPUs can be computed on."""
    return num_gpus()


def get_gpu_memory(gpu_dev_id: int) -> tuple[int, int]:
    """The free and the total bytes of a GPU."""
    return gpu_memory_info(gpu_dev_id)


def getenv(name: str) -> str | None:
    """An environment variable, or None."""
    return os.environ.get(name)


def setenv(name: str, value: str | None) -> None:
    """Set an environment variable, or remove it with None."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def makedirs(d: str) -> None:
    """Make a folder and those above it, unless it is there."""
    os.makedirs(os.path.expanduser(d), exist_ok=True)


def set_module(module: str | None) -> Callable[[Decorated], Decorated]:
    """A decorator that sets the module under which a function or class is documented."""

    def decorate(member: Decorated) -> Decorated:
        member.__module__ = module or member.__module__
        return member

    return decorate
