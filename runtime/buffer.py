"""Memory that the engine orders access to. It lives while any array or pending work uses it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from symbind import engine
from symbind.base import MXNetError
from symbind.base.errors import BadType, BadValue
from symbind.compiler.program import ALIGNMENT
from symbind.engine import Variable
from symbind.graph import DType, Shape, TensorType
from symbind.graph.types import INT32, UINT8, UINT64, Array
from symbind.ops.primitives import convert
from symbind.runtime import gpus
from symbind.runtime.context import Context, gpu_device
from symbind.runtime.copying import copied

Result = TypeVar("Result")

_WORTH_ALIGNING = 4096  # bytes
_WORTH_WAITING = 4096  # bytes of NumPy input, for which waiting its turn beats a second copy


class Storage:
    """One allocation. All views of it share a variable, so work on any of them is ordered.

    It is exposed once others may write to it without telling the engine.
    """

    __slots__ = ("ctx", "is_exposed", "nbytes", "variable")

    def __init__(self, nbytes: int, ctx: Context) -> None:
        self.variable = Variable()
        self.nbytes = nbytes
        self.ctx = ctx
        self.is_exposed = False


class Buffer:
    """A typed view of a storage. Touch the elements of `values` only while holding its variable."""

    __slots__ = ("history", "storage", "values")
    stype = "default"

    def __init__(self, values: Array, storage: Storage) -> None:
        self.values = values
        self.storage = storage
        self.history: Any = None  # autograd's: see `eager.tape`

    @classmethod
    def adopt(cls, values: Array, ctx: Context) -> Buffer:
        """A buffer that takes over a writable, C-contiguous array."""
        return cls(values, Storage(values.nbytes, ctx))

    @classmethod
    def allocate(cls, type_: TensorType, ctx: Context, zeroed: bool = False) -> Buffer:
        nbytes = type_.nbytes
        if ctx.device_type == "gpu" and (device := gpu_device(ctx)):
            block = device.allocate(nbytes)
            if zeroed or nbytes < _WORTH_ALIGNING:
                block.fill(0)
        elif nbytes < _WORTH_ALIGNING:
            return cls.adopt(np.zeros(type_.shape, type_.dtype), ctx)
        else:
            block = aligned_bytes(nbytes, zeroed)
        return cls.adopt(block.view(type_.dtype).reshape(type_.shape), ctx)

    @classmethod
    def like(cls, other: Buffer, zeroed: bool = False) -> Buffer:
        return cls.allocate(other.type, other.storage.ctx, zeroed)

    @classmethod
    def copy_of(cls, values: Array, dtype: DType, ctx: Context) -> Buffer:
        buffer = cls.allocate(TensorType(values.shape, dtype), ctx)
        store(values, buffer.values)
        return buffer

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def type(self) -> TensorType:
        return TensorType(self.values.shape, self.values.dtype)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its storage."""
        return self.values.nbytes == self.storage.nbytes

    def alias(self) -> Buffer:
        """The same memory, with no history."""
        return type(self)(self.values, self.storage)

    def copy_entries(self, destination: Buffer) -> bool:
        """Copy just the stored entries, if this buffer is sparse and that is all it takes."""
        return False

    def view(self, values: Array) -> Buffer:
        """`values` must be a NumPy view of this buffer's."""
        return Buffer(values, self.storage)

    def read(self, function: Callable[[Array], Result]) -> Result:
        """`function(values)`, in this thread, after all pushed writes. Raises if one has failed."""
        return engine.call(lambda: function(self.values), (self.storage.variable,), name="read")

    def update(self, function: Callable[[Array], Result]) -> Result:
        """Like `read`, after all pushed uses, for a function that changes some elements."""
        variables = (self.storage.variable,)
        return engine.call(
            lambda: function(self.values), (), (), variables, name="assign", atomic_updates=True
        )

    def wait(self) -> None:
        engine.wait_for_var(self.storage.variable, writes_only=True)

    def to_numpy(self) -> Array:
        return engine.peek(lambda: copied(self.values), self.storage.variable)

    def expose(self) -> Array:
        """The memory itself, for others to use freely. What is derived from it is never reused."""
        self.storage.is_exposed = True
        return self.update(np.ndarray.view)

    def assign(self, source: Buffer | Array) -> None:
        """Store values, broadcast and converted."""
        assign_all([(source, self)])


def assign_all(copies: Iterable[tuple[Buffer | Array, Buffer]]) -> None:
    """Store each source in its buffer. NumPy sources share one push, and may change after it."""
    sources, buffers = [], []
    for source, buffer in copies:
        if isinstance(source, Buffer):
            copy(source, buffer)
        else:
            sources.append(fitted(source, buffer.shape))
            buffers.append(buffer)

    def store_all() -> None:
        for values, buffer in zip(sources, buffers, strict=True):
            store(values, buffer.values)

    if sum([values.nbytes for values in sources]) >= _WORTH_WAITING:
        engine.call(store_all, *effects((), buffers), name="assign")
    elif sources:
        sources = [values.copy() for values in sources]
        submit(store_all, (), buffers, "assign")


def aligned_bytes(count: int, zeroed: bool = False) -> Array:
    try:
        block = (np.zeros if zeroed else np.empty)(count + ALIGNMENT, UINT8)
    except (MemoryError, ValueError):
        raise MXNetError(f"Out of memory: cannot allocate {count:,} bytes") from None
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + count]


def effects(
    inputs: Iterable[Buffer], results: Iterable[Buffer]
) -> tuple[list[Variable], list[Variable], list[Variable]]:
    """The engine's reads, writes and updates: a result is updated if its old values matter."""
    reads = [buffer.storage.variable for buffer in inputs]
    writes: list[Variable] = []
    updates: list[Variable] = []
    read = set(reads)
    for buffer in results:
        storage = buffer.storage
        is_replaced = buffer.values.nbytes == storage.nbytes and storage.variable not in read
        (writes if is_replaced else updates).append(storage.variable)
    return reads, writes, updates


def submit(
    function: Callable[[], object], inputs: Sequence[Buffer], results: Sequence[Buffer], name: str
) -> None:
    """Push a NumPy function that takes about a nanosecond for each element of its results."""
    engine.get().push(
        function,
        *effects(inputs, results),
        name=name,
        context=results[0].storage.ctx.name,
        cost=sum([result.values.size for result in results]),
        nbytes=sum([result.values.nbytes for result in results]),
    )


def copy(source: Buffer, destination: Buffer) -> None:
    """Push a copy, broadcast and converted. The two may overlap."""
    if source.copy_entries(destination):
        return
    values, out = fitted(source.values, destination.values.shape), destination.values
    if source.storage is destination.storage and is_same_view(values, out):
        return  # The last step of `x[key] += y`.
    sender, receiver = source.storage, destination.storage
    gpu = receiver.ctx if receiver.ctx.device_type == "gpu" else sender.ctx
    is_apart = gpu.device_type == "gpu" and not np.may_share_memory(values, out)
    if is_apart and gpus.can_transfer(values, out):
        engine.get().push(
            lambda: gpus.transfer(values, out),
            *effects((source,), (destination,)),
            name="copy",
            context=gpu.name,
            queue="copy",
            nbytes=out.nbytes,
        )
    else:
        submit(lambda: store(values, out), (source,), (destination,), "copy")


def is_same_view(a: Array, b: Array) -> bool:
    return a is b or a.__array_interface__ == b.__array_interface__


def store(values: Array, out: Array) -> None:
    """`out[...] = values`, converted as the operator `Cast` does."""
    if values.dtype == out.dtype:
        np.copyto(out, values)
        return
    with np.errstate(all="ignore"):
        if values.dtype.kind == "f" and out.dtype.kind in "iu":
            # NumPy leaves floats outside an integer's range undefined, and `convert` is slow.
            low = 0 if out.dtype == UINT64 else -(2**31)
            fits = low <= float(values.min(initial=0)) and float(values.max(initial=0)) < 2**31
            values = values.astype(INT32) if fits else convert(values, out.dtype)
        np.copyto(out, values, "unsafe")


def fitted(values: Array, shape: Shape) -> Array:
    """`values`, less any spare leading axes of extent 1, if it can be broadcast to `shape`."""
    if values.shape == shape:
        return values
    spare = max(values.ndim - len(shape), 0)
    wanted = (1,) * spare + shape
    if any(n not in (1, m) for n, m in zip(values.shape[::-1], wanted[::-1], strict=False)):
        raise BadValue(f"Cannot store values of shape {values.shape} in an array of shape {shape}")
    return values[(0,) * spare + (...,)]


def as_numbers(value: object) -> Array:
    """`value` as a NumPy array of real numbers, without a copy if it is one."""
    try:
        values = np.asarray(value)
        if values.dtype.kind in "OSU":  # such as fractions, or the fields of a text file
            values = np.array(list(map(_number, values.ravel().tolist()))).reshape(values.shape)
    except (OverflowError, ValueError) as error:
        raise BadValue(f"Cannot make an array of this {type(value).__name__}: {error}") from None
    except TypeError as error:
        raise BadType(f"Cannot make an array of this {type(value).__name__}: {error}") from None
    if values.dtype.kind not in "fiub":
        raise BadType(f"An array holds real numbers, not values of type {values.dtype}")
    return values


def _number(value: Any) -> int | float:
    """Integers stay exact, as far as 64 bits."""
    number = float(value)
    if number.is_integer() and abs(number) < 2**63 and isinstance(value, str | bytes | Integral):
        with contextlib.suppress(ValueError):  # Text such as "1e3".
            return int(value)
    return number
