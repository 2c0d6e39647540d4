"""Block: a tree of layers and parameters, with a `forward` in plain Python."""

from __future__ import annotations

import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, Self

from symbind import ndarray
from symbind.base.errors import BadType
from symbind.formats import files
from symbind.formats.params import variable_name
from symbind.gluon._errors import Mismatch
from symbind.gluon.block.naming import NameScope
from symbind.gluon.block.summary import Summary
from symbind.gluon.parameter import Parameter, ParameterDict
from symbind.gluon.parameter.dictionary import load_values, read_named
from symbind.gluon.parameter.single import Contexts
from symbind.gluon.utils import HookHandle
from symbind.ndarray import NDArray

OpHook = Callable[[bytes, bytes, NDArray], object]


class Block:
    """The base of layers and models. A subclass defines `forward`.

    Blocks and parameters that are assigned to its attributes become parts of it. Those made under
    `name_scope()` have its `prefix` in their names. It shares the parameters of `params`.
    """

    _active = False  # whether it is compiled

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        # Libraries read and change these fields, so they have MXNet's names.
        self._scope = NameScope(self._alias(), prefix, params)
        self._prefix, self._params = self._scope.prefix, self._scope.params
        self._name = self._prefix.removesuffix("_")
        self._children: dict[str, Block] = {}
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: dict[int, Callable[..., object]] = {}
        self._forward_pre_hooks: dict[int, Callable[..., object]] = {}

    def _alias(self) -> str:
        return type(self).__name__.lower()

    @property
    def prefix(self) -> str:
        return self._prefix

    @property
    def name(self) -> str:
        return self._name

    @property
    def params(self) -> ParameterDict:
        """Its own parameters, without those of its children."""
        return self._params

    def name_scope(self) -> NameScope:
        return self._scope

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if isinstance(old, Block | Parameter) and not isinstance(value, type(old)):
            kinds = type(old).__name__, type(value).__name__
            raise BadType(f"{name} of {self.name} is a {kinds[0]}, and cannot become a {kinds[1]}")
        if isinstance(value, Block | Parameter) and "_children" not in vars(self):
            raise BadType(f"{type(self).__name__} must call super().__init__() before it has parts")
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        if (settings := self._settings()) is not None:
            return f"{type(self).__name__}({settings})"
        lines = "".join(f"({name}): {child!r}\n" for name, child in self._children.items())
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '  ')})"

    def _settings(self) -> str | None:
        """What a layer shows of itself, in place of its children."""
        return None if self._children else ""

    def register_child(self, block: Block, name: str | None = None) -> None:
        self._children[str(len(self._children)) if name is None else name] = block

    def apply(self, fn: Callable[[Block], object]) -> Self:
        """Call `fn` on every block below, and then on this one."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    # Running

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._forward_pre_hooks:
            for hook in list(self._forward_pre_hooks.values()):
                hook(self, args)
        result = self.forward(*args, **kwargs)
        if self._forward_hooks:
            for hook in list(self._forward_hooks.values()):
                hook(self, args, result)
        return result

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Compile the hybrid blocks below."""
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def register_forward_pre_hook(self, hook: Callable[..., object]) -> HookHandle:
        """Call `hook(block, inputs)` before each call."""
        return HookHandle().attach(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., object]) -> HookHandle:
        """Call `hook(block, inputs, result)` after each call."""
        return HookHandle().attach(self._forward_hooks, hook)

    def register_op_hook(self, callback: OpHook, monitor_all: bool = False) -> None:
        """Call `callback(name, operator, array)` for each output inside the compiled blocks below.

        With `monitor_all`, also for each input. It makes them slower.
        """
        for child in self._children.values():
            child.register_op_hook(callback, monitor_all)

    def summary(self, *inputs: Any) -> None:
        """Run on `inputs`, and print each layer's output shape and number of parameters."""
        blocks: list[Block] = []
        self.apply(blocks.append)
        if any(block._active for block in blocks):
            raise Mismatch(f"{self.name} has no summary once it is hybridized")
        summary = Summary(inputs)
        with ExitStack() as hooks:
            for block in dict.fromkeys(blocks):
                hooks.enter_context(block.register_forward_hook(summary.add))
            self(*inputs)
        print(summary)

    # Parameters

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """Its parameters and all below it; or those whose names match a regular expression."""
        self._warn_of_hidden_blocks()
        found = ParameterDict(self.params.prefix)
        found.update({n: x for n, x in self.params.items() if not select or re.match(select, n)})
        for child in self._children.values():
            found.update(child.collect_params(select))
        return found

    def _warn_of_hidden_blocks(self) -> None:
        children = set(self._children.values())
        for name, value in vars(self).items():
            if isinstance(value, list | tuple | dict) and not children.issuperset(
                _blocks_in(value)
            ):
                warnings.warn(
                    f"The blocks in {type(self).__name__}.{name} are no part of it, so they will "
                    "not be trained or saved. Use a Sequential, or register_child.",
                    stacklevel=3,
                )

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """The parameters by the path of attributes that leads to each."""
        prefix += "." * bool(prefix)
        found = {prefix + name: parameter for name, parameter in self._reg_params.items()}
        for name, child in self._children.items():
            found.update(child._collect_params_with_prefix(prefix + name))
        return found

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """Initialize `collect_params()`."""
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def cast(self, dtype: Any) -> None:
        """Convert the parameters to another element type."""
        for child in self._children.values():
            child.cast(dtype)
        for parameter in self.params.values():
            parameter.cast(dtype)

    def save_parameters(self, filename: files.Destination, deduplicate: bool = False) -> None:
        """Write the values by their places in the model. `deduplicate` writes shared ones once."""
        named = self._collect_params_with_prefix()
        if deduplicate:
            named = {name: x for x, name in {x: name for name, x in named.items()}.items()}
        ndarray.save(filename, {name: parameter._reduce() for name, parameter in named.items()})

    def load_parameters(
        self,
        filename: files.Source,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Read what `save_parameters`, `save_params` or `export` wrote.

        With `cast_dtype`, types may differ: `dtype_source` keeps the "current" or the "saved" one.
        After an error, nothing has changed.
        """
        stored = read_named(filename)
        bare = {variable_name(key): x for key, x in stored.items()}
        by_name = dict(self.collect_params())
        readings = [
            (self._collect_params_with_prefix(), stored),
            (by_name, {self.prefix + name: x for name, x in bare.items()}),
            (by_name, bare),
        ]
        best = max(readings, key=lambda reading: len(reading[0].keys() & reading[1].keys()))
        load_values(*best, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)

    def save_params(self, filename: files.Destination) -> None:
        """Write the values by their names, less the prefix. `save_parameters` has replaced it."""
        self.collect_params().save(filename, self.prefix)

    def load_params(self, *args: Any, **kwargs: Any) -> None:
        """The older name of `load_parameters`."""
        self.load_parameters(*args, **kwargs)

    def save(self, prefix: str) -> None:
        """Write `prefix-model.params`, for `load`."""
        self.save_parameters(f"{prefix}-model.params")

    def load(self, prefix: str) -> None:
        """Read what `save` wrote for a model of this structure, whatever its parts were called."""
        stored, named = read_named(f"{prefix}-model.params"), self._collect_params_with_prefix()
        if len(stored) != len(named):
            raise Mismatch(f"The model has {len(named)} parameters, and the file {len(stored)}")
        if stored.keys() != named.keys():
            stored = dict(zip(named, stored.values(), strict=True))
        load_values(named, stored, None, False, False, False, "current")


def _blocks_in(value: object) -> Iterator[Block]:
    if isinstance(value, Block):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _blocks_in(part)
