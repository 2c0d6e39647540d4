"""Contexts: the devices that arrays live on and that work runs on."""

from __future__ import annotations

import itertools
import os
import sys
import traceback
import warnings
from contextvars import ContextVar
from numbers import Integral
from typing import TYPE_CHECKING, ClassVar

from symbind.base import MXNetError
from symbind.base.errors import BadType, BadValue
from symbind.runtime import gpus

if TYPE_CHECKING:
    from symbind.compiler.gpu.devices import Device

GPU_FALLBACK = "SYMBIND_GPU_FALLBACK"


class _ContextType(type):
    @property
    def default_ctx(cls) -> Context:
        """`current_context()`. What a `with ctx:` block assigns to it ends with the block."""
        return current_context()

    @default_ctx.setter
    def default_ctx(cls, ctx: Context) -> None:
        _defaults.set((*_defaults.get()[:-1], _checked(ctx)))


class Context(metaclass=_ContextType):
    """A device, such as `cpu(0)`. In a `with` block it is the thread's default for new arrays."""

    __slots__ = ("device_id", "device_type", "name")

    devstr2type: ClassVar = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}
    devtype2str: ClassVar = {number: name for name, number in devstr2type.items()}

    def __init__(self, device_type: str | Context, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id = device_type.device_id
            device_type = device_type.device_type
        if device_type not in self.devstr2type:
            known = ", ".join(self.devstr2type)
            raise BadValue(f"{device_type!r} is not a kind of device; choose from {known}")
        if not isinstance(device_id, Integral):
            raise BadType(f"A device's number must be an integer, not {device_id!r}")
        self.device_type: str = device_type
        self.device_id: int = int(device_id)
        self.name: str = f"{device_type}({self.device_id})"

    @property
    def device_typeid(self) -> int:
        return self.devstr2type[self.device_type]

    def empty_cache(self) -> None:
        """Free the memory that a GPU keeps for reuse. The host's goes with its last user."""
        if device := gpu_device(self):
            device.empty_cache()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[type[Context], tuple[str, int]]:
        return Context, (self.device_type, self.device_id)

    def __enter__(self) -> Context:
        _defaults.set((*_defaults.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _defaults.set(_defaults.get()[:-1])


def cpu(device_id: int = 0) -> Context:
    """The CPU. Contexts of different numbers share its memory, but each has its own workers."""
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    """The CPU, for arrays that are on their way to a GPU."""
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """A GPU. Where there is none, its work runs on the CPU, with one warning."""
    return Context("gpu", device_id)


_defaults: ContextVar[tuple[Context, ...]] = ContextVar("contexts", default=(cpu(),))
_first_fallback: dict[str, object] = {}


def current_context() -> Context:
    """The context of the innermost `with ctx:` block of this thread, or else `cpu(0)`."""
    return _defaults.get()[-1]


def num_gpus() -> int:
    """How many GPUs can be computed on: none without the extra `cuda`."""
    return len(gpus.devices())


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """The free and the total bytes of a GPU. What its pool keeps for reuse is not free."""
    if (device := gpu_device(gpu(device_id))) is None:
        raise MXNetError(f"gpu({device_id}) is not available, so it has no memory to report")
    return device.memory_info()


def gpu_device(ctx: Context) -> Device | None:
    """The GPU behind a context, or None if the CPU does its work."""
    if ctx.device_type == "gpu" and 0 <= ctx.device_id < num_gpus():
        return gpus.devices()[ctx.device_id]
    return None


def usable(ctx: Context | None) -> Context:
    """The context that a caller means by `ctx`, checked before anything is placed on it."""
    ctx = current_context() if ctx is None else _checked(ctx)
    if ctx.device_type == "gpu" and gpu_device(ctx) is None:
        _fall_back(ctx)
    return ctx


def _checked(ctx: object) -> Context:
    if not isinstance(ctx, Context):
        raise BadType(f"Expected a context such as mx.cpu(), not {ctx!r}")
    return ctx


def _fall_back(ctx: Context) -> None:
    setting = os.environ.get(GPU_FALLBACK, "").strip().lower() or "warn"
    if setting == "error":
        raise MXNetError(f"{ctx} is not available, and {GPU_FALLBACK}=error forbids using the CPU")
    if setting != "warn":
        raise MXNetError(f"{GPU_FALLBACK} must be warn or error, not {setting!r}")
    claim = object()
    if _first_fallback.setdefault("claim", claim) is claim:  # Atomic, so one thread warns.
        advice = f"Set {GPU_FALLBACK}=error to make this an error."
        callers = (
            frame.f_globals.get("__name__", "")
            for frame, _ in traceback.walk_stack(sys._getframe())
        )
        ours = itertools.takewhile(lambda module: module.startswith("symbind."), callers)
        message = f"{ctx} is not available, so the CPU does its work. {advice}"
        warnings.warn(message, stacklevel=len(list(ours)) + 1)
