"""Inference with one model, for many threads."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

from symbind import engine as engines
from symbind.base import did_you_mean
from symbind.base.errors import BadType, BadValue, listed
from symbind.compiler import Target
from symbind.compiler.build import output_array
from symbind.compiler.inference import infer_and_trace, infer_dtypes
from symbind.formats.checkpoints import epoch_file
from symbind.formats.params import variable_name
from symbind.graph import DType, Port, Shape, layers_of
from symbind.graph.types import Array
from symbind.ndarray import load as load_arrays
from symbind.ops.tracing import variable_array
from symbind.runtime.buffer import Buffer, assign_all
from symbind.runtime.context import Context, usable
from symbind.runtime.eager.ndarray import as_source
from symbind.runtime.plan import Plan, target_for
from symbind.runtime.runner import Runner, Workspace
from symbind.runtime.steps import arrays_read
from symbind.symbol import Symbol
from symbind.symbol import load as load_symbol

__all__ = ["Predictor"]

Shapes = tuple[tuple[str, Shape], ...]


class _Seat:
    """What one call at a time needs for itself: an arena, and inputs and outputs for each size."""

    def __init__(self) -> None:
        self.workspace = Workspace()
        self.runners: dict[Shapes, Runner] = {}  # the most recently used last


class Predictor:
    """Runs one model for inference, from any number of threads at once, on inputs of any size.

    All calls share one copy of the weights: the given NDArrays themselves, so that a change to them
    is seen. The programs for the last `max_plans` sets of input shapes are kept.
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
        self._ctx = usable(ctx)
        self._engine = None if engine is None else engines.get(engine)
        self._max_plans = max_plans
        self._idle_seats: list[_Seat] = []

        variables = {x.name: Port(x) for x in layers_of(symbol.ports) if x.is_variable}
        stored = {**(arg_params or {}), **(aux_params or {})}
        named = {variable_name(key): x for key, x in stored.items()}
        given = {name: as_source(named[name]) for name in variables if name in named}
        fixed = {name: x.values.dtype for name, x in given.items() if isinstance(x, Buffer)}
        inferred = infer_dtypes(symbol.ports, fixed, complete=True)
        self._dtypes = {name: inferred[port] for name, port in variables.items()}
        self._weights = {
            name: x if isinstance(x, Buffer) else Buffer.copy_of(x, self._dtypes[name], self._ctx)
            for name, x in given.items()
        }
        self.input_names = [n for n in variables if n not in given and not n.endswith("label")]
        self.output_names = symbol.list_outputs()
        self._plan_for = functools.lru_cache(max_plans)(
            functools.partial(
                _plan, symbol, self._weights, self._dtypes, target_for(self._ctx, target)
            )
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
        sources = self._sources(inputs, named_inputs)
        shapes = tuple(sorted((name, source.shape) for name, source in sources.items()))
        try:
            seat = self._idle_seats.pop()
        except IndexError:
            seat = _Seat()
        try:
            runner = self._runner(seat, shapes)
            assign_all((x, runner.arrays[variable_array(name)]) for name, x in sources.items())
            runner.forward(is_train=False)
            return [
                runner.arrays[output_array(i)].to_numpy() for i in range(len(self.output_names))
            ]
        finally:
            self._idle_seats.append(seat)

    __call__ = predict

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
        return {name: as_source(value) for name, value in given.items()}

    def _runner(self, seat: _Seat, shapes: Shapes) -> Runner:
        runner = seat.runners.pop(shapes) if shapes in seat.runners else self._bind(seat, shapes)
        seat.runners[shapes] = runner
        if len(seat.runners) > self._max_plans:
            del seat.runners[next(iter(seat.runners))]
        return runner

    def _bind(self, seat: _Seat, shapes: Shapes) -> Runner:
        plan, inputs = self._plan_for(shapes), dict(shapes)
        graph = plan.graph
        ports = {variable_array(name): port for name, port in graph.variables.items()}
        ports |= {output_array(index): port for index, port in enumerate(graph.outputs)}
        arrays = {variable_array(n): x for n, x in self._weights.items() if n not in inputs}
        for name in ports.keys() - arrays.keys():
            arrays[name] = Buffer.allocate(graph.type_of(ports[name]), self._ctx, zeroed=True)
        runner = Runner(plan, arrays, self._ctx, seat.workspace, self._engine)
        read = arrays_read(runner.program(plan.forward_mode(is_train=False)))
        if absent := [n for n in self.input_names if n not in inputs and variable_array(n) in read]:
            raise BadValue(f"Neither the parameters nor the inputs give {listed(absent)}")
        return runner


def _plan(
    symbol: Symbol,
    weights: Mapping[str, Buffer],
    dtypes: Mapping[str, DType],
    target: Target,
    inputs: Shapes,
) -> Plan:
    shapes = {name: weight.shape for name, weight in weights.items()} | dict(inputs)
    steady = frozenset(weights.keys() - dict(inputs).keys())
    graph, trace = infer_and_trace(symbol.ports, shapes, dtypes)
    return Plan(graph, {}, target, steady, trace=trace)
