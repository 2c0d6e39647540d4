"""Parameters by name, and their files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from symbind import initializer, ndarray
from symbind.base.errors import listed
from symbind.context import Context
from symbind.formats import files
from symbind.formats.params import variable_name
from symbind.gluon._errors import Mismatch
from symbind.gluon.parameter.single import Constant, Contexts, Parameter
from symbind.graph.types import as_dtype
from symbind.ndarray import NDArray


class ParameterDict(Mapping[str, Parameter]):
    """Parameters by their full names. `get` puts `prefix` first, and looks in `shared` too."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self._prefix, self._shared = prefix, shared
        self._params: dict[str, Parameter] = {}

    @property
    def prefix(self) -> str:
        return self._prefix

    def __getitem__(self, name: str) -> Parameter:
        return self._params[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)

    def __bool__(self) -> bool:
        return True  # Libraries write `if params:` for "if there is one to share".

    def __repr__(self) -> str:
        lines = "".join(f"  {parameter}\n" for parameter in self.values())
        return f"{self.prefix}{' ' * bool(self.prefix)}(\n{lines})"

    def get(self, name: str, **kwargs: Any) -> Parameter:  # type: ignore[override]
        """The parameter `prefix + name`. If there is none, it is made with `kwargs`."""
        if (found := self._get_impl(name := self.prefix + name)) is None:
            found = self._params[name] = Parameter(name, **kwargs)
            return found
        for key, value in kwargs.items():
            own = getattr(found, key, None)
            if key == "shape" or own is None:
                setattr(found, key, value)
            elif value is not None and not _agree(key, own, value):
                raise Mismatch(f"The shared parameter {name} has {key} {own!r}, not {value!r}")
        return found

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        """The constant `prefix + name`. If there is none, it is made with `value`."""
        if (found := self._get_impl(name := self.prefix + name)) is None:
            if value is None:
                raise KeyError(f"There is no constant {name}, and no value to make it with")
            found = self._params[name] = Constant(name, value)
        elif value is not None and not (
            isinstance(found, Constant) and np.array_equal(found.value, Constant(name, value).value)
        ):
            raise Mismatch(f"The parameter {name} exists, and is no constant of this value")
        return found

    def _get_impl(self, name: str) -> Parameter | None:
        if name not in self._params and self._shared is not None and name in self._shared:
            self._params[name] = self._shared[name]
        return self._params.get(name)

    def update(self, other: Mapping[str, Parameter]) -> None:
        """Add the parameters of another."""
        for name, parameter in other.items():
            if self._params.get(name, parameter) is not parameter:
                raise Mismatch(f"Two different parameters are called {name}")
        self._params.update(other.items())

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """Initialize all: those with no `init` of their own by `init`, or else `Uniform()`."""
        if verbose:
            init = initializer.create(init or "uniform").set_verbosity(True)
        for parameter in self.values():
            parameter.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        grads = [grad for parameter in self.values() for grad in parameter._grad or ()]
        if dense := [grad for grad in grads if grad.stype == "default"]:
            ndarray.reset_arrays(*dense)
        for grad in grads:
            if grad.stype != "default":
                grad[:] = 0

    def reset_ctx(self, ctx: Contexts) -> None:
        for parameter in self.values():
            parameter.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        return list(dict.fromkeys(ctx for each in self.values() for ctx in each.list_ctx()))

    def setattr(self, name: str, value: object) -> None:
        """Set an attribute of every parameter, such as `grad_req` or `lr_mult`."""
        for parameter in self.values():
            setattr(parameter, name, value)

    def save(self, filename: files.Destination, strip_prefix: str = "") -> None:
        """Write the values under their full names, less `strip_prefix`."""
        if strays := [name for name in self if not name.startswith(strip_prefix)]:
            raise Mismatch(f"The prefix {strip_prefix!r} cannot be stripped from {listed(strays)}")
        ndarray.save(filename, {name[len(strip_prefix) :]: x._reduce() for name, x in self.items()})

    def load(
        self,
        filename: files.Source,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Read what `save`, `export` or a checkpoint wrote. After an error, nothing has changed."""
        options = allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source
        self.load_dict(read_named(filename), ctx, *options)

    def load_dict(
        self,
        param_dict: Mapping[str, NDArray],
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: files.Source | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """`load`, from arrays by name."""
        stored = {restore_prefix + variable_name(key): x for key, x in param_dict.items()}
        load_values(self, stored, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)


def read_named(source: files.Source) -> dict[str, NDArray]:
    if not isinstance(stored := ndarray.load(source) or {}, dict):
        raise Mismatch(f"The arrays in {files.describe(source)} have no names")
    return stored


def load_values(
    parameters: Mapping[str, Parameter],
    stored: Mapping[str, NDArray],
    ctx: Contexts,
    allow_missing: bool,
    ignore_extra: bool,
    cast_dtype: bool,
    dtype_source: str,
) -> None:
    """Check all, and then load all. A parameter that has several names needs only one of them."""
    values = {parameters[name]: x for name, x in stored.items() if name in parameters}
    missing = [name for name, parameter in parameters.items() if parameter not in values]
    if missing and not allow_missing:
        has = listed(list(stored), 3) or "nothing"
        raise Mismatch(f"The file lacks {listed(missing)}; it has {has}. See allow_missing.")
    if (extra := [name for name in stored if name not in parameters]) and not ignore_extra:
        raise Mismatch(f"The model has no use for {listed(extra)}; see ignore_extra")
    for parameter, value in values.items():
        parameter._check_loadable(value, cast_dtype, dtype_source)
    for parameter, value in values.items():
        parameter._load_init(value, ctx, cast_dtype, dtype_source)


def _agree(key: str, own: Any, value: Any) -> bool:
    return bool(as_dtype(own) == as_dtype(value) if key == "dtype" else own == value)
