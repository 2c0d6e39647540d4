"""Inference with one model, for many threads."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from symbind import engine as engines
from symbind.base import did_you_mean
from symbind.base.errors import BadType, BadValue, listed
from symbind.compiler import Target
from symbind.compiler.inference import infer_dtypes
from symbind.formats.checkpoints import epoch_file
from symbind.formats.params import variable_name
from symbind.graph import Port, layers_of
from symbind.graph.types import Array
from symbind.ndarray import load as load_arrays
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import Context, usable
from symbind.runtime.eager.ndarray import as_source
from symbind.runtime.session import Session
from symbind.symbol import Symbol
from symbind.symbol import load as load_symbol

__all__ = ["Predictor"]


class Predictor:
    """Runs one model for inference, from any number of threads at once, on inputs of any size.

    All calls share one copy of the weights: the given NDArrays themselves, so that a change to them
    is seen. The last `max_plans` programs are kept.
    """

    def __init__(
        self,
        symbol: Symbol,
        arg_params: Mapping[str, Any] | None = None,
        aux_params: Mapping[str, Any] | None = None,
        ctx: Context | None = None,
        *,
        target: Target | str | None = None,
        engine: engines.Engine | str | None = None,
        max_plans: int = 16,
    ) -> None:
        if not isinstance(symbol, Symbol):
            raise BadType(f"Expected a symbol, not {type(symbol).__name__}; see Predictor.load")
        if not isinstance(max_plans, int) or max_plans < 1:
            raise BadValue(f"max_plans must be a positive integer, not {max_plans!r}")
        ctx = usable(ctx)
        variables = {x.name: Port(x) for x in layers_of(symbol.ports) if x.is_variable}
        stored = {**(arg_params or {}), **(aux_params or {})}
        named = {variable_name(key): x for key, x in stored.items()}
        given = {name: as_source(named[name]) for name in variables if name in named}
        fixed = {name: x.values.dtype for name, x in given.items() if isinstance(x, Buffer)}
        inferred = infer_dtypes(symbol.ports, fixed, complete=True)
        self._dtypes = {name: inferred[port] for name, port in variables.items()}
        weights = {
            name: x if isinstance(x, Buffer) else Buffer.copy_of(x, self._dtypes[name], ctx)
            for name, x in given.items()
        }
        self.input_names = [n for n in variables if n not in given and not n.endswith("label")]
        self.output_names = symbol.list_outputs()
        self._session = Session(
            symbol.ports,
            weights,
            ctx,
            dtypes=self._dtypes,
            target=target,
            engine=engine,
            max_plans=max_plans,
        )

    @classmethod
    def load(cls, prefix: str | os.PathLike[str], epoch: int = 0, **options: Any) -> Predictor:
        """The checkpoint in `prefix-symbol.json` and, for epoch 0, `prefix-0000.params`."""
        symbol = load_symbol(f"{os.fspath(prefix)}-symbol.json")
        params = load_arrays(path := epoch_file(prefix, epoch, "params"))
        if params and not isinstance(params, dict):
            raise BadValue(f"The arrays in {path} have no names")
        return cls(symbol, params, **options)

    def predict(self, /, *inputs: Any, **named_inputs: Any) -> list[Array]:
        """The outputs as NumPy arrays, for inputs in the order of `input_names`, or by name."""
        return self._session.run(self._sources(inputs, named_inputs))

    __call__ = predict

    def explain(self) -> str:
        """The shapes that each program serves, and the guard that caused it."""
        return self._session.explain()

    def _sources(
        self, inputs: tuple[Any, ...], named_inputs: Mapping[str, Any]
    ) -> dict[str, Buffer | Array]:
        unnamed = [name for name in self.input_names if name not in named_inputs]
        if len(inputs) > len(unnamed):
            raise BadType(
                f"Got too many inputs: the model has {listed(self.input_names) or 'none'}"
            )
        for name in named_inputs.keys() - self._dtypes.keys():
            raise BadType(f"The model has no input {name!r}.{did_you_mean(name, self.input_names)}")
        given = {**dict(zip(unnamed, inputs, strict=False)), **named_inputs}
        return {name: as_source(given[name]) for name in sorted(given)}
