"""SymbolBlock: a block that is made from a graph, such as an exported model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Self

from symbind import ndarray, symbol
from symbind.base import as_list
from symbind.base.errors import BadValue
from symbind.compiler.inference import infer_dtypes
from symbind.context import Context
from symbind.formats.files import Source
from symbind.gluon._errors import Mismatch
from symbind.gluon.block.hybrid import HybridBlock
from symbind.gluon.block.nesting import flatten, regroup
from symbind.gluon.parameter import ParameterDict
from symbind.gluon.parameter.single import Contexts
from symbind.graph import DType, layers_of, rebuild
from symbind.graph.types import FLOAT16, FLOAT32, as_dtype
from symbind.ndarray import NDArray
from symbind.symbol import Symbol
from symbind.symbol.inference import require_variables

# As in a Module. Random values would give a variance below zero.
_STARTS = {"zeros": ("bias", "beta", "_mean"), "ones": ("gamma", "_var")}


class SymbolBlock(HybridBlock):
    """Runs and trains `outputs`, given an array for each variable of `inputs`. It is compiled.

    The other variables are its parameters, which it takes from `params` where they are there.
    Labels need not be given.
    """

    _cached_graph: tuple[list[Symbol], Symbol]

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__()
        self._prefix, self._params = "", ParameterDict("", params)
        variables, self._in_format = flatten(as_list(inputs), "input")
        is_one = isinstance(outputs, list | tuple) and len(outputs) == 1
        results, self._out_format = flatten(outputs[0] if is_one else outputs, "output")
        given, graph = list(symbol.Group(variables)), symbol.Group(results)
        if not all(x.ports[0].layer.is_variable for x in given):
            raise Mismatch("The inputs of a SymbolBlock must be variables")
        require_variables([str(x.name) for x in given if len(given) == 1], graph.list_inputs())
        self._cached_graph = given, graph
        self._input_types: dict[tuple[DType, ...], list[DType]] = {}
        self._declare_parameters()

    def _declare_parameters(self) -> None:
        given, graph = self._cached_graph
        declared = infer_dtypes([port for x in given for port in x.ports], {})
        types = {port.layer.name: dtype for port, dtype in declared.items()}
        known = _variable_types(graph, types)
        inputs, states = {x.name for x in given}, set(graph.list_auxiliary_states())
        for name in (*graph.list_arguments(), *graph.list_auxiliary_states()):
            if name in inputs or self.params._get_impl(name):
                continue
            if not name.endswith("label") or name in known:
                dtype = known[name].type if name in known else None
                req = "null" if name in states else "write"
                init = next((x for x, ends in _STARTS.items() if name.endswith(ends)), None)
                self.params.get(
                    name, grad_req=req, dtype=dtype, init=init, allow_deferred_init=True
                )
        common = os.path.commonprefix(list(self.params))  # noqa: RUF071 - these are no paths
        self._reg_params = {name[len(common) :]: x for name, x in self.params.items()}

    @classmethod
    def imports(
        cls,
        symbol_file: Source,
        input_names: str | Sequence[str],
        param_file: Source | None = None,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> Self:
        """The model in the files that `export` or a checkpoint wrote."""
        block = cls(symbol.load(symbol_file), list(map(symbol.var, as_list(input_names))))
        if param_file is not None:
            block.load_parameters(param_file, ctx, allow_missing, ignore_extra, True, "saved")
        return block

    def _settings(self) -> str:
        inputs, graph = self._cached_graph
        return f"{graph!r}: {len(inputs)} -> {len(graph)}"

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inputs, graph = self._cached_graph
        args = tuple(x if not hasattr(x, "__array_interface__") else ndarray.array(x) for x in args)
        leaves = [x for x in flatten(args, "input")[0] if x is not None]
        if len(leaves) != len(inputs) or kwargs:
            names = [x.name for x in inputs]
            raise BadValue(f"The model takes {names} by position, but got {len(leaves)} inputs")
        if (ctx := self._context_of(leaves)) is None:
            ports = {x.name: y.ports[0] for x, y in zip(inputs, leaves, strict=True)}
            applied = Symbol(rebuild(graph.ports, lambda variable: ports.get(variable.name)))
            return regroup(applied, self._out_format)
        home = self._home(ctx)
        pairs = zip(leaves, self._types_for(leaves), strict=True)
        arrays = [x.astype(dtype, copy=False).as_in_context(home) for x, dtype in pairs]
        result = self._call_cached_op(*regroup(arrays, self._in_format))
        if home == ctx:
            return result
        return regroup(
            (y.as_in_context(ctx) for y in flatten(result, "output")[0]), self._out_format
        )

    def _home(self, ctx: Context) -> Context:
        """Where the model runs for inputs on `ctx`: there, unless its parameters are elsewhere."""
        first = next((x for x in self.params.values() if x._data), None)
        return ctx if first is None or ctx in first.list_ctx() else first.list_ctx()[0]

    def _types_for(self, arrays: Sequence[NDArray]) -> list[DType]:
        """The inputs keep their types, unless the parameters need others."""
        own = [x.handle.values.dtype for x in arrays]
        if any(x.dtype is None for x in self.params.values()):
            return own
        weights = {name: as_dtype(x.dtype) for name, x in self.params.items()}
        if (key := (*own, *weights.values())) not in self._input_types:
            inputs, graph = self._cached_graph
            names = [str(x.name) for x in inputs]
            found = _variable_types(graph, dict(zip(names, own, strict=True)))
            agrees = all(found.get(name, dtype) == dtype for name, dtype in weights.items())
            needed = {} if agrees else _variable_types(graph, weights)
            unsettled = own if agrees else [FLOAT32] * len(own)
            self._input_types[key] = list(map(needed.get, names, unsettled))
        return self._input_types[key]

    def _graph_for(self, args: Sequence[Any]) -> tuple[Symbol, dict[str, NDArray]]:
        inputs, graph = self._cached_graph
        arrays = [x for x in flatten(args, "input")[0] if x is not None]
        return graph, {str(x.name): y for x, y in zip(inputs, arrays, strict=True)}

    def _clear_cached_op(self) -> None:
        self._cached_op = None

    def cast(self, dtype: Any) -> None:
        """Convert the parameters. Those of batch normalization get float32 in place of float16."""
        layers = layers_of(self._cached_graph[1].ports)
        norms = [layer for layer in layers if "BatchNorm" in (layer.op or "")]
        wide = {port.layer.name for layer in norms for port in layer.inputs[1:]}
        for name, parameter in self.params.items():
            parameter.cast("float32" if name in wide and as_dtype(dtype) == FLOAT16 else dtype)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move the parameters to other contexts."""
        self.collect_params().reset_ctx(ctx)


def _variable_types(graph: Symbol, given: dict[str, DType]) -> dict[str, DType]:
    found = infer_dtypes(graph.ports, given)
    return {port.layer.name: dtype for port, dtype in found.items() if port.layer.is_variable}
