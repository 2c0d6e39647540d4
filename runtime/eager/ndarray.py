"""NDArray: MXNet's array, whose operations are ordered by the engine."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from symbind.base import MXNetError, as_list
from symbind.base.errors import BadType, BadValue
from symbind.formats.entries import DENSE, check_storage
from symbind.graph import Shape, TensorType
from symbind.graph.types import Array, as_dtype
from symbind.ops.attributes import to_text
from symbind.ops.declaration import Operator
from symbind.runtime.buffer import Buffer, as_numbers
from symbind.runtime.context import Context, usable
from symbind.runtime.eager import indexing
from symbind.runtime.eager.arithmetic import is_number
from symbind.runtime.eager.backward import backward
from symbind.runtime.eager.imperative import fill, output_shape, reshaped
from symbind.runtime.eager.sparse import combine, run_operator
from symbind.runtime.eager.tape import Leaf
from symbind.runtime.sparse_buffer import blank

_PICKLE_VERSION = 1
_DLPACK_CPU = 1
_SPARSE_CLASSES: dict[str, type[NDArray]] = {}


def _operand(value: object) -> Any:
    if isinstance(value, NDArray):
        return value.handle
    if isinstance(value, np.ndarray):
        raise BadType("Arithmetic cannot mix NDArrays with NumPy arrays: use mx.nd.array first")
    return value if is_number(value) else None


def _forward(name: str) -> Callable[[NDArray, Any], NDArray]:
    def method(self: NDArray, other: Any) -> Any:
        rhs = _operand(other)
        return NotImplemented if rhs is None else NDArray(combine(name, self.handle, rhs))

    return method


def _reflected(name: str) -> Callable[[NDArray, Any], NDArray]:
    def method(self: NDArray, other: Any) -> Any:
        lhs = _operand(other)
        return NotImplemented if lhs is None else NDArray(combine(name, lhs, self.handle))

    return method


def _in_place(name: str) -> Callable[[NDArray, Any], NDArray]:
    def method(self: NDArray, other: Any) -> Any:
        if (rhs := _operand(other)) is None:
            return NotImplemented
        combine(name, self.handle, rhs, self.handle)
        return self

    return method


class NDArray:
    """A dense, C-contiguous array. Make one with `mx.nd.array`, `mx.nd.zeros` and the like.

    Operations return at once, and run in an order that gives the results of running them one by
    one. Reading values, as with `asnumpy`, waits for them. Most operators are also methods.
    """

    __slots__ = ("__weakref__", "handle")
    __array_priority__ = 1000.0  # Makes `numpy_scalar * array` come here.

    stype = DENSE
    writable = True

    def __init__(self, handle: Buffer) -> None:
        self.handle = handle
        if handle.stype != DENSE:
            self.__class__ = _SPARSE_CLASSES[handle.stype]

    def __init_subclass__(cls) -> None:
        if cls.stype != DENSE:
            _SPARSE_CLASSES.setdefault(cls.stype, cls)

    @property
    def shape(self) -> Shape:
        return self.handle.values.shape

    @property
    def ndim(self) -> int:
        return self.handle.values.ndim

    @property
    def size(self) -> int:
        return self.handle.values.size

    @property
    def dtype(self) -> type[Any]:
        """The element type, as a NumPy scalar type such as `numpy.float32`."""
        return self.handle.values.dtype.type

    @property
    def context(self) -> Context:
        return self.handle.storage.ctx

    ctx = context

    @property
    def T(self) -> NDArray:
        """A copy with the axes reversed; the array itself if it has fewer than two."""
        return self if self.ndim < 2 else invoke("transpose", [self], {})[0]

    def wait_to_read(self) -> None:
        """Wait for the work that writes this array, and raise its error if it failed."""
        self.handle.wait()

    def asnumpy(self) -> Array:
        """A NumPy array with a copy of the values."""
        return self.handle.to_numpy()

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar."""
        if self.size != 1:
            raise BadValue(f"An array of shape {self.shape} is not a scalar")
        return self.asnumpy().flat[0]

    def astype(self, dtype: DTypeLike, copy: bool = True) -> NDArray:
        """The values in another element type. Without `copy`, possibly the array itself."""
        type_ = TensorType(self.shape, as_dtype(dtype))
        if not copy and type_ == self.handle.type:
            return self
        return self.copyto(self._room_for(type_, self.context))

    def copy(self) -> NDArray:
        return self.copyto(self.context)

    def copyto(self, other: NDArray | Context) -> NDArray:
        """Copy into an array of the same shape, or into a new one on a context; return that."""
        if isinstance(other, Context):
            other = self._room_for(self.handle.type, usable(other))
        elif not isinstance(other, NDArray):
            raise BadType(f"Can copy to an NDArray or a context, not to {type(other).__name__}")
        elif other.shape != self.shape:
            raise BadValue(f"Cannot copy an array of shape {self.shape} to one of {other.shape}")
        fill(other.handle, self.handle)
        return other

    def as_in_context(self, context: Context) -> NDArray:
        """The array itself if it is on `context`, and otherwise a copy there."""
        return self if context == self.context else self.copyto(usable(context))

    def as_nd_ndarray(self) -> NDArray:
        return self

    def detach(self) -> NDArray:
        """A view of the whole array, through which no gradient passes."""
        return NDArray(self.handle.alias())

    def tostype(self, stype: str) -> NDArray:
        """A copy whose storage is "default" (dense), "row_sparse" or "csr"."""
        check_storage(stype, self.shape)
        return invoke("cast_storage", [self], {"stype": stype})[0]

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Have `backward` keep this array's gradient in `grad`: "write" it, "add" it, or "null"."""
        mark(self, NDArray(blank(self.handle.type, self.context, stype or self.stype)), grad_req)

    @property
    def grad(self) -> NDArray | None:
        """The gradient that `attach_grad` asked for."""
        leaf = self.handle.history
        return NDArray(leaf.grad) if isinstance(leaf, Leaf) and leaf.req != "null" else None

    @property
    def _fresh_grad(self) -> bool:
        """Whether `backward` has stored a gradient since this was cleared. Trainers use it."""
        return isinstance(self.handle.history, Leaf) and self.handle.history.is_fresh

    @_fresh_grad.setter
    def _fresh_grad(self, is_fresh: bool) -> None:
        if isinstance(self.handle.history, Leaf):
            self.handle.history.is_fresh = bool(is_fresh)

    def backward(
        self, out_grad: NDArray | None = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Compute the gradients of this array's sum, or of its product with `out_grad`."""
        (given,) = [None] if out_grad is None else handles("out_grad", [out_grad])
        backward([self.handle], [given], retain_graph, train_mode)

    def reshape(self, *extents: Any, shape: Any = None, reverse: bool = False) -> NDArray:
        """A view with another shape, which may use the codes 0, -1, -2, -3 and -4 of `Reshape`."""
        if shape is None:
            shape = extents[0] if len(extents) == 1 else extents
        codes = tuple(shape) if isinstance(shape, list | tuple | np.ndarray) else (shape,)
        try:
            if not all(isinstance(code, int) and (code > 0 or code == -1) for code in codes):
                attrs = {"shape": to_text(codes), "reverse": to_text(bool(reverse))}
                codes = output_shape("Reshape", self.handle, attrs)
            return self._viewed(codes)
        except (MXNetError, ValueError) as error:
            raise BadValue(f"Cannot reshape {self.shape} to {codes}: {error}") from None

    def flatten(self, inplace: bool = False) -> NDArray:
        """All axes but the first as one. With `inplace`, a view."""
        return self._reshaped_by("Flatten", inplace, {})

    def expand_dims(self, axis: int, inplace: bool = False) -> NDArray:
        """A new axis of extent 1. With `inplace`, a view."""
        return self._reshaped_by("expand_dims", inplace, {"axis": to_text(axis)})

    def squeeze(self, axis: int | Sequence[int] | None = None, inplace: bool = False) -> NDArray:
        """Without the given axes of extent 1, or all of them. With `inplace`, a view."""
        return self._reshaped_by("squeeze", inplace, {"axis": to_text(axis)})

    def broadcast_to(self, shape: Sequence[int]) -> NDArray:
        """A copy, repeated along new leading axes and axes of extent 1. 0 keeps an extent."""
        padded = self._viewed((1,) * (len(shape) - self.ndim) + self.shape)
        return invoke("broadcast_to", [padded], {"shape": to_text(tuple(shape))})[0]

    def split_v2(
        self, indices_or_sections: int | Sequence[int], axis: int = 0, squeeze_axis: bool = False
    ) -> NDArray | list[NDArray]:
        """Equal sections along an axis, or the pieces between some indices."""
        cuts = indexing.split_attributes(indices_or_sections)
        cuts |= {"axis": axis, "squeeze_axis": squeeze_axis}
        pieces = invoke("_split_v2", [self], {key: to_text(value) for key, value in cuts.items()})
        return pieces[0] if len(pieces) == 1 else pieces

    def _room_for(self, type_: TensorType, ctx: Context) -> NDArray:
        is_dense = self.stype == DENSE
        return NDArray(Buffer.allocate(type_, ctx) if is_dense else blank(type_, ctx, self.stype))

    def _viewed(self, shape: Shape) -> NDArray:
        return NDArray(reshaped(self.handle, shape))

    def _reshaped_by(self, operator: str, as_view: bool, attrs: Mapping[str, str]) -> NDArray:
        view = self._viewed(output_shape(operator, self.handle, attrs))
        return view if as_view else view.copy()

    def __getitem__(self, key: Any) -> NDArray:
        return NDArray(indexing.select(self.handle, _key(key)))

    def __setitem__(self, key: Any, value: Any) -> None:
        indexing.assign(self.handle, _key(key), as_source(value))

    def __len__(self) -> int:
        if not self.shape:
            raise BadType("An array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[NDArray]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        if self.size > 1:
            raise BadValue(f"An array of shape {self.shape} is neither true nor false")
        return self.size == 1 and bool(self.asscalar())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __repr__(self) -> str:
        return f"\n{self.asnumpy()}\n<NDArray {'x'.join(map(str, self.shape))} @{self.context}>"

    __add__, __radd__, __iadd__ = _forward("add"), _reflected("add"), _in_place("add")
    __sub__, __rsub__, __isub__ = _forward("sub"), _reflected("sub"), _in_place("sub")
    __mul__, __rmul__, __imul__ = _forward("mul"), _reflected("mul"), _in_place("mul")
    __truediv__, __rtruediv__, __itruediv__ = _forward("div"), _reflected("div"), _in_place("div")
    __mod__, __rmod__, __imod__ = _forward("mod"), _reflected("mod"), _in_place("mod")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __lt__, __le__ = _forward("lesser"), _forward("lesser_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __eq__, __ne__ = _forward("equal"), _forward("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> NDArray:
        return self * -1

    def __abs__(self) -> NDArray:
        return invoke("abs", [self], {})[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise BadValue("NumPy gets a copy of an NDArray; numpy.from_dlpack shares its memory")
        return np.asarray(self.asnumpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        values = self.asnumpy() if options.get("copy") else self.handle.expose()
        return values.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def to_dlpack_for_write(self) -> Any:
        """A DLPack capsule that shares this array's memory, once all work on it has finished."""
        return self.__dlpack__()

    to_dlpack_for_read = to_dlpack_for_write

    def __copy__(self) -> NDArray:
        return self.copy()

    def __deepcopy__(self, memo: object) -> NDArray:
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        device = self.context.device_type, self.context.device_id
        return {"version": _PICKLE_VERSION, "values": self.asnumpy(), "device": device}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        if state.get("version") != _PICKLE_VERSION:
            raise MXNetError("This NDArray was pickled by MXNet, or by a later release of symbind")
        values = state["values"]
        ctx = usable(Context(*state["device"]))
        self.handle = Buffer.copy_of(values, as_dtype(values.dtype), ctx)

    if TYPE_CHECKING:
        # `symbind.ndarray` makes methods of its operator functions.
        def __getattr__(self, name: str) -> Callable[..., Any]: ...

    else:

        def __getattr__(self, name):
            """An executor or a pickle can make an array before `mx.nd` has added those methods."""
            if not name.startswith("_"):
                importlib.import_module("symbind.ndarray")
            return object.__getattribute__(self, name)


def invoke(
    operator: Operator | str,
    inputs: Sequence[NDArray],
    attrs: Mapping[str, str],
    out: NDArray | Sequence[NDArray] | None = None,
    ctx: Context | None = None,
) -> list[NDArray]:
    """Run an operator, whose attributes are given as text. Its states are updated in place."""
    outs = [out] if isinstance(out, NDArray) else out
    targets = None if outs is None else handles("out", outs)
    results = run_operator(operator, handles("An operator's input", inputs), attrs, targets, ctx)
    return [NDArray(result) for result in results] if outs is None else list(outs)


def mark(array: NDArray, grad: NDArray, req: str) -> None:
    """Make `array` a variable of autograd, whose gradient goes to `grad`."""
    variable, gradient = handles("A variable or its gradient", [array, grad])
    if req not in ("write", "add", "null"):
        raise BadValue(f"grad_req is write, add or null, not {req!r}")
    if gradient.shape != variable.shape:
        raise BadValue(f"An array of shape {array.shape} has no gradient of shape {grad.shape}")
    variable.history = Leaf(gradient, req)


def as_source(value: object) -> Buffer | Array:
    """What can be assigned to a buffer: an NDArray's own, or else a NumPy array."""
    return value.handle if isinstance(value, NDArray) else as_numbers(value)


def handles(what: str, arrays: Sequence[NDArray]) -> list[Buffer]:
    for array in as_list(arrays):
        if not isinstance(array, NDArray):
            raise BadType(f"{what} must be an NDArray, not {type(array).__name__}")
    return [array.handle for array in arrays]


def _key(key: object) -> indexing.Key:
    entries = key if isinstance(key, tuple) else (key,)
    return tuple(entry.handle if isinstance(entry, NDArray) else entry for entry in entries)
