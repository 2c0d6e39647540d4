"""A symbol as a function of arrays."""

from collections.abc import Iterable, Sequence
from typing import Any

from symbind.base import as_list
from symbind.base.errors import BadValue, listed
from symbind.graph import layers_of
from symbind.ops.calls import variable_names
from symbind.runtime.context import usable
from symbind.runtime.eager.ndarray import NDArray, handles
from symbind.runtime.sparse_graphs import AnyStorageFunction


class CachedOp:
    """Compiles a symbol, and takes an array for each of its `list_inputs()`. Autograd records it.

    `flags` and `thread_safe` are hints that are not needed here.
    """

    def __init__(self, sym: Any, flags: Iterable[object] = (), thread_safe: bool = False) -> None:
        self._function = AnyStorageFunction(sym.ports, "CachedOp")
        self._names = list(dict.fromkeys(x.name for x in layers_of(sym.ports) if x.is_variable))
        self._states = variable_names(sym.ports)[1]

    def __call__(
        self,
        *args: NDArray,
        out: NDArray | Sequence[NDArray] | None = None,
        name: str | None = None,
    ) -> Any:
        if len(args) != len(self._names):
            raise BadValue(f"The symbol takes {listed(self._names)}, but got {len(args)} arrays")
        inputs = dict(zip(self._names, handles("An input", args), strict=True))
        states = {name: inputs.pop(name) for name in self._states}
        ctx = args[0].context if args else usable(None)
        results = list(map(NDArray, self._function(inputs, states, ctx)))
        if out is None:
            return results[0] if len(results) == 1 else results
        if len(as_list(out)) != len(results):
            raise BadValue(f"The symbol has {len(results)} outputs, not {len(as_list(out))}")
        for result, place in zip(results, as_list(out), strict=True):
            result.copyto(place)
        return out
