"""One weight: its copies on some contexts, their gradients, and its first values."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symbind import autograd, initializer, ndarray, symbol
from symbind.base import MXNetError, as_list
from symbind.context import Context, cpu, current_context
from symbind.formats.entries import DENSE, ROW_SPARSE, STORAGE_TYPES
from symbind.gluon._errors import Mismatch, check_choice
from symbind.graph.types import as_dtype
from symbind.ndarray import NDArray
from symbind.runtime.context import usable
from symbind.symbol import Symbol

Contexts = Context | Sequence[Context] | None
Extents = int | Sequence[int] | None


class DeferredInitializationError(MXNetError):
    """A parameter's values were asked for before the first input has shown its shape."""


class _Deferred(NamedTuple):
    """What `initialize` was given, and `set_data` since, while the shape is not known."""

    init: Any
    contexts: list[Context]
    default_init: Any
    data: NDArray | None = None


class Parameter:
    """A weight. An extent of 0 in `shape` is found from the first input, if it may be deferred.

    `grad_req` is "write", "add" or "null". Optimizers scale their rate by `lr_mult` and their decay
    by `wd_mult`. `init` comes before the initializer of the whole model. `stype` and `grad_stype`
    say how the values and the gradient are stored.
    """

    _trainer = None  # GluonNLP copies it.

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: Extents = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        check_choice("stype", stype, *STORAGE_TYPES)
        check_choice("grad_stype", grad_stype, *STORAGE_TYPES)
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        # Libraries read and copy these fields, so they have MXNet's names.
        self._shape, self._dtype = _as_shape(shape), dtype
        self._stype, self._grad_stype = stype, grad_stype
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._deferred_init: _Deferred | None = None
        self._var: Symbol | None = None
        self._data: list[NDArray] | None = None
        self._grad: list[NDArray] | None = None
        self._ctx_list: list[Context] | None = None
        self._ctx_map: dict[str, int] = {}
        self._waiting: list[Callable[[list[NDArray]], object]] = []
        self._grad_req = "null"
        self.grad_req = grad_req

    def __repr__(self) -> str:
        dtype = None if self.dtype is None else as_dtype(self.dtype).name
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={dtype})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._data is not None and self._grad is not None:
            autograd.mark_variables(self._data, self._grad, self._grad_req)

    @property
    def grad_req(self) -> str:
        return self._grad_req

    @grad_req.setter
    def grad_req(self, req: str) -> None:
        check_choice("grad_req", req, "write", "add", "null")
        if (req := req if self._differentiable else "null") != self._grad_req:
            self._grad_req = req
            if self._data is not None:
                self._init_grad()

    @property
    def dtype(self) -> Any:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Any:
        """Setting it can only fill in the extents that are not known yet."""
        return self._shape

    @shape.setter
    def shape(self, shape: Extents) -> None:
        old, new = self._shape, _as_shape(shape)
        if old is not None and new is not None:
            pairs = list(zip(old, new, strict=False))
            if len(old) != len(new) or any(a > 0 and b > 0 and a != b for a, b in pairs):
                raise Mismatch(f"The parameter {self.name} has shape {old}, not {new}")
            new = tuple(a if a > 0 else b for a, b in pairs)
        self._shape = old if new is None else new

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        default_init: Any = None,
        force_reinit: bool = False,
    ) -> None:
        """Make a copy on each context, by `init`, or else `self.init`, or else `default_init`."""
        if self._data is not None and not force_reinit:
            message = f"The parameter {self.name} is initialized already; see force_reinit"
            warnings.warn(message, stacklevel=2)
            return
        if not (self._is_shape_known() or self._allow_deferred_init):
            raise Mismatch(
                f"The parameter {self.name} cannot be initialized with shape {self.shape}"
            )
        own = self.init if init is None else init
        self._deferred_init = _Deferred(own, _contexts(ctx), default_init)
        self._data = self._grad = None
        if self._is_shape_known():
            self._finish_deferred_init()

    def when_initialized(self, function: Callable[[list[NDArray]], object]) -> None:
        """Call `function(list_data())` once: now, or as soon as there are values."""
        if self._data is None:
            self._waiting.append(function)
        else:
            function(self._data)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move the values to other contexts."""
        if self._data is None and self._deferred_init:
            self._deferred_init = self._deferred_init._replace(contexts=_contexts(ctx))
        else:
            self._init_impl(self._reduce(), _contexts(ctx))

    def set_data(self, data: Any) -> None:
        """Store these values in every copy."""
        self.shape = data.shape
        if self._data is None and self._deferred_init:
            self._deferred_init = self._deferred_init._replace(data=_detached(data).copy())
            return
        for array in self.list_data():
            array[:] = _detached(data)

    def data(self, ctx: Context | None = None) -> NDArray:
        """The copy on a context. Where there are several, by default that of the current one."""
        return self._check_and_get(self._data, ctx)  # type: ignore[no-any-return]

    def list_data(self) -> list[NDArray]:
        return self._check_and_get(self._data, list)  # type: ignore[no-any-return]

    def grad(self, ctx: Context | None = None) -> NDArray:
        """The gradient of `data(ctx)`."""
        return self._check_and_get(self._gradients(), ctx)  # type: ignore[no-any-return]

    def list_grad(self) -> list[NDArray]:
        return self._check_and_get(self._gradients(), list)  # type: ignore[no-any-return]

    def list_ctx(self) -> list[Context]:
        if self._data is None and self._deferred_init:
            return self._deferred_init.contexts
        return [array.context for array in self.list_data()]

    def row_sparse_data(self, row_id: NDArray) -> NDArray:
        """These rows of the copy on their context. Its gradient is the parameter's."""
        return self._rows(self.data(row_id.context), row_id)

    def list_row_sparse_data(self, row_id: NDArray) -> list[NDArray]:
        return [self._rows(array, row_id) for array in self.list_data()]

    def _rows(self, array: NDArray, row_id: NDArray) -> NDArray:
        if self._stype != ROW_SPARSE:
            raise MXNetError(f"The parameter {self.name} is not row_sparse: use `data`")
        rows: NDArray = array.detach().retain(row_id.detach())
        rows.handle.history = array.handle.history
        return rows

    def zero_grad(self) -> None:
        for grad in self._grad or ():
            grad[:] = 0

    def var(self) -> Symbol:
        """The variable that stands for this parameter in a graph."""
        if self._var is None:
            self._var = symbol.var(
                self.name,
                shape=self.shape and [max(extent, 0) for extent in self.shape],
                dtype=self.dtype,
                lr_mult=self.lr_mult,
                wd_mult=self.wd_mult,
                init=None if isinstance(self, Constant) else self.init,
                stype=self._stype,
            )
        return self._var

    def cast(self, dtype: Any) -> None:
        """Convert the values to another element type."""
        as_dtype(dtype)
        self._dtype, self._var = dtype, None
        if self._data is not None:
            self._data = [array.detach().astype(dtype) for array in self._data]
            self._init_grad()

    def _is_shape_known(self) -> bool:
        return self.shape is not None and all(extent > 0 for extent in self.shape)

    def _gradients(self) -> list[NDArray] | None:
        if self._data is not None and self._grad is None:
            raise MXNetError(f"The parameter {self.name} has no gradient, as its grad_req is null")
        return self._grad

    def _check_and_get(self, arrays: list[NDArray] | None, ctx: Any) -> Any:
        """The array on `ctx`; or all, if that is `list`."""
        if arrays is None:
            if self._deferred_init:
                raise DeferredInitializationError(
                    f"The parameter {self.name} gets its values when the first input shows its "
                    "shape. Run the model once, or give its layer in_units or in_channels."
                )
            raise MXNetError(
                f"The parameter {self.name} has not been initialized. "
                "Call initialize or load_parameters on its block."
            )
        if ctx is list:
            return arrays
        if ctx is None and len(arrays) == 1:
            return arrays[0]
        if (position := self._ctx_map.get(name := (ctx or current_context()).name)) is None:
            raise MXNetError(f"The parameter {self.name} is on {self._ctx_list}, and not on {name}")
        return arrays[position]

    def _finish_deferred_init(self) -> None:
        if not self._deferred_init:
            return
        if not self._is_shape_known():
            raise Mismatch(f"The shape of {self.name} does not follow from the input: {self.shape}")
        init, contexts, default_init, data = self._deferred_init
        with autograd.pause():
            if data is None:
                data = ndarray.zeros(self.shape, cpu(), self.dtype)
                _fill(self.name, data, init, default_init)
            self._init_impl(data, contexts)

    def _load_init(
        self, data: NDArray, ctx: Contexts, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        """Take values from a file, whether or not the parameter has been initialized."""
        self._check_loadable(data, cast_dtype, dtype_source)
        self.shape = data.shape
        if self.dtype is None or (cast_dtype and dtype_source == "saved"):
            self.cast(data.dtype)
        if self._data is not None and (ctx is None or set(_contexts(ctx)) == set(self.list_ctx())):
            self.set_data(data)
        elif ctx is None:
            self._init_impl(data, self.list_ctx() if self._deferred_init else [cpu()])
        else:
            self._init_impl(data, _contexts(ctx))

    def _check_loadable(self, data: NDArray, cast_dtype: bool, dtype_source: str) -> None:
        check_choice("dtype_source", dtype_source, "current", "saved")
        shape = data.shape if self.shape is None else self.shape
        pairs = zip(shape, data.shape, strict=False)
        if len(shape) != data.ndim or any(0 < own != found for own, found in pairs):
            raise Mismatch(f"The parameter {self.name} has shape {shape}, not {data.shape}")
        if not (cast_dtype or self.dtype is None or as_dtype(self.dtype) == data.dtype):
            own, found = as_dtype(self.dtype).name, as_dtype(data.dtype).name
            raise Mismatch(f"The parameter {self.name} is {own}, not {found}; see cast_dtype")

    def _init_impl(self, data: NDArray, contexts: Sequence[Context]) -> None:
        source = _detached(data)
        self._dtype = source.dtype if self.dtype is None else self.dtype
        self._data = [
            source.copyto(ndarray.empty(source.shape, ctx, self.dtype, self._stype))
            for ctx in contexts
        ]
        self._ctx_list = list(contexts)
        self._ctx_map = {ctx.name: position for position, ctx in enumerate(contexts)}
        self._deferred_init = None
        self._init_grad()
        while self._waiting:
            self._waiting.pop(0)(self._data)

    def _init_grad(self) -> None:
        arrays = self.list_data()
        if self.grad_req == "null":
            self._grad = None
            for array in arrays:
                array.handle.history = None
        else:
            self._grad = [
                ndarray.zeros(x.shape, x.context, x.dtype, self._grad_stype) for x in arrays
            ]
            autograd.mark_variables(arrays, self._grad, self.grad_req)

    def _reduce(self) -> NDArray:
        """The mean of the copies, which differ where each context keeps its own statistics."""
        values = [array.asnumpy() for array in self.list_data()]
        is_same = all(np.array_equal(values[0], other) for other in values[1:])
        mean = values[0] if is_same else np.mean(values, 0, np.float64)
        reduced = ndarray.array(mean, cpu(), values[0].dtype)
        return reduced if self._stype == DENSE else reduced.tostype(self._stype)


class Constant(Parameter):
    """A parameter that holds `value`, and never learns."""

    def __init__(self, name: str, value: Any) -> None:
        self.value = value if isinstance(value, NDArray) else ndarray.array(value)
        init = initializer.Constant(self.value)
        super().__init__(
            name, "null", self.value.shape, self.value.dtype, init=init, differentiable=False
        )


def _fill(name: str, array: NDArray, own: Any, default: Any) -> None:
    """Whatever its name ends in, a parameter is filled as its initializer fills weights."""
    default = initializer.Uniform() if default is None else default
    if own is None and callable(default) and not isinstance(default, initializer.Initializer):
        default(initializer.InitDesc(name), array)  # `Mixed` and `Load` go by the name.
        return
    general = initializer.create(default) if isinstance(default, str) else default
    chosen = general if own is None else initializer.create(own)
    caller = general if isinstance(general, initializer.Initializer) else chosen
    attrs: dict[str, Any] = {"__init__": chosen}
    caller(initializer.InitDesc(name, attrs), array)


def _as_shape(shape: Extents) -> tuple[int, ...] | None:
    if shape is None:
        return None
    return tuple(int(extent or 0) for extent in (shape if np.iterable(shape) else [shape]))


def _contexts(ctx: Contexts) -> list[Context]:
    return list(dict.fromkeys(map(usable, as_list(ctx))))


def _detached(data: Any) -> NDArray:
    return data.detach() if isinstance(data, NDArray) else ndarray.array(data, cpu(), data.dtype)
