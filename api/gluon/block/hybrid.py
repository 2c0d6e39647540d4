"""HybridBlock: a block whose code also runs on symbols, so that it can be compiled and exported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symbind import ndarray, symbol
from symbind.base import MXNetError
from symbind.base.errors import BadValue, listed
from symbind.compiler import inference
from symbind.context import Context
from symbind.formats.files import PathName
from symbind.gluon.block.base import Block, OpHook
from symbind.gluon.block.compiled import Compiled
from symbind.gluon.block.nesting import NOTHING, Form, flatten, regroup, tensors_in
from symbind.gluon.parameter import DeferredInitializationError, Parameter
from symbind.module.checkpoints import save_checkpoint
from symbind.ndarray import NDArray
from symbind.symbol import Symbol


class HybridBlock(Block):
    """A block that defines `hybrid_forward(F, x, ..., **its parameters)`.

    `F` is `mx.nd`, until `hybridize()` has it called once with `mx.sym`. From then on the graph
    that it gave runs compiled, for inputs of any shape.
    """

    _cached_graph: tuple[list[Symbol], Symbol] | None = None  # the inputs and the outputs
    _cached_op: Compiled | None = None
    _in_format: Form = NOTHING
    _out_format: Form = NOTHING
    _op_hook: tuple[OpHook, bool] | None = None

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if (ctx := self._context_of(args)) is None:
            variables = {name: parameter.var() for name, parameter in self._reg_params.items()}
            with self.name_scope():
                return self.hybrid_forward(symbol, *args, **kwargs, **variables)
        if self._active:
            if kwargs:
                raise BadValue(f"{self.name} is hybridized, so it takes its inputs by position")
            return self._call_cached_op(*args)
        try:
            values = {name: parameter.data(ctx) for name, parameter in self._reg_params.items()}
        except DeferredInitializationError:
            self._finish_parameters(args, self._reg_params)
            values = {name: parameter.data(ctx) for name, parameter in self._reg_params.items()}
        return self.hybrid_forward(ndarray, *args, **kwargs, **values)

    def _context_of(self, args: Sequence[Any]) -> Context | None:
        """That of the first array, or None for symbols."""
        if len(args) == 1 and type(args[0]) is NDArray:
            return args[0].context
        tensors = list(tensors_in(args))
        arrays = [x for x in tensors if isinstance(x, NDArray)]
        if not tensors or 0 < len(arrays) < len(tensors):
            raise BadValue(f"{self.name} takes either arrays or symbols, and at least one")
        return arrays[0].context if arrays else None

    # Compiling

    def hybridize(self, active: bool = True, backend: str | None = None, **hints: Any) -> None:
        """Run compiled from now on. MXNet's other options are hints that are not needed here."""
        self._active = active
        self._clear_cached_op()
        super().hybridize(active, **hints)

    def optimize_for(self, x: Any, *args: Any, **hints: Any) -> None:
        """`hybridize`, and trace the block for such inputs, so that it can be exported."""
        self.hybridize()
        self._finish_parameters((x, *args), self.collect_params())
        self._get_graph(x, *args)

    def _clear_cached_op(self) -> None:
        self._cached_graph = self._cached_op = None

    def _call_cached_op(self, *args: Any) -> Any:
        inputs, outputs = self._get_graph(*args)
        leaves, form = flatten(args, "input")
        if form != self._in_format and _significant(form) != _significant(self._in_format):
            raise BadValue(
                f"{self.name} was compiled for inputs that are nested as {self._in_format}, and "
                f"now they are {form}. Call hybridize() again to change that."
            )
        if (compiled := self._cached_op) is None:
            compiled = Compiled(self.name, inputs, outputs, self.collect_params(), self._op_hook)
            self._cached_op = compiled
        arrays = [x for x in leaves if x is not None]
        try:
            results = compiled(arrays)
        except DeferredInitializationError:
            self._finish_parameters(args, compiled.parameters)
            results = compiled(arrays)
        return regroup(results, self._out_format)

    def _get_graph(self, *args: Any) -> tuple[list[Symbol], Symbol]:
        if self._cached_graph is None:
            leaves, self._in_format = flatten(args, "input")
            names = [f"data{at}" for at in range(sum(x is not None for x in leaves))]
            inputs = list(map(symbol.var, ["data"] if len(names) == 1 else names))
            outputs, self._out_format = flatten(
                self._trace(regroup(inputs, self._in_format)), "output"
            )
            self._cached_graph = inputs, symbol.Group(y for y in outputs if y is not None)
        return self._cached_graph

    def _trace(self, args: Sequence[Any]) -> Any:
        # A subclass's own `forward` has led here, so it must not run a second time.
        return HybridBlock.forward(self, *args)

    # Deferred shapes

    def infer_shape(self, *args: Any) -> None:
        """Give the parameters the shapes that follow from these inputs."""
        graph, arrays = self._graph_for(args)
        parameters = self.collect_params()
        given = {name: x.shape for name, x in parameters.items() if x._is_shape_known()}
        found = inference.infer(graph.ports, given | {n: x.shape for n, x in arrays.items()}, {})
        for name, port in found.variables.items():
            if name in parameters and name not in arrays:
                parameters[name].shape = found.known_shape(port)

    def infer_type(self, *args: Any) -> None:
        """Give the parameters the element types that follow from these inputs."""
        graph, arrays = self._graph_for(args)
        parameters = self.collect_params()
        given = {name: x.handle.values.dtype for name, x in arrays.items()}
        for port, dtype in inference.infer_dtypes(graph.ports, given).items():
            if port.layer.is_variable and port.layer.name in parameters:
                parameters[port.layer.name].cast(dtype.type)

    def _graph_for(self, args: Sequence[Any]) -> tuple[Symbol, dict[str, NDArray]]:
        """A graph, and the array for each of its inputs. What is no array passes as it is."""
        if self._active:
            inputs, graph = self._get_graph(*args)
            return graph, {str(x.name): y for x, y in zip(inputs, tensors_in(args), strict=True)}  # type: ignore[misc]
        arrays: dict[str, NDArray] = {}

        def as_symbols(value: Any) -> Any:
            if isinstance(value, NDArray):
                arrays[name := f"data{len(arrays)}"] = value
                return symbol.var(name)
            return list(map(as_symbols, value)) if isinstance(value, list | tuple) else value

        return symbol.Group(tensors_in([self._trace(as_symbols(args))])), arrays  # type: ignore[arg-type]

    def _finish_parameters(self, args: Sequence[Any], needed: Mapping[str, Parameter]) -> None:
        waiting = [parameter for parameter in needed.values() if parameter._deferred_init]
        if unknown := [x.name for x in waiting if not x._is_shape_known()]:
            try:
                self.infer_shape(*args)
            except MXNetError as error:
                raise BadValue(f"Cannot infer the shapes of {listed(unknown)}: {error}") from None
        for parameter in waiting:
            parameter._finish_deferred_init()

    # What changes the graph

    def register_child(self, block: Block, name: str | None = None) -> None:
        if not isinstance(block, HybridBlock):
            raise BadValue(
                f"The parts of a HybridBlock must be hybrid too, and a {type(block).__name__} is "
                "not. For a Sequential, use HybridSequential."
            )
        super().register_child(block, name)
        self._clear_cached_op()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(value, Parameter):
            self._clear_cached_op()

    def cast(self, dtype: Any) -> None:
        self._clear_cached_op()
        super().cast(dtype)

    def register_op_hook(self, callback: OpHook, monitor_all: bool = False) -> None:
        self._op_hook, self._cached_op = (callback, monitor_all), None
        super().register_op_hook(callback, monitor_all)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached_op": None}

    def export(self, path: PathName, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Write `path-symbol.json` and `path-0000.params`, for a SymbolBlock or a Module."""
        if self._cached_graph is None:
            raise MXNetError(f"To export {self.name}, call hybridize() and run it once")
        graph, parameters = self._cached_graph[1], self.collect_params()
        arguments, states = (
            {name: x._reduce() for name, x in parameters.items() if name in names}
            for names in map(set, (graph.list_arguments(), graph.list_auxiliary_states()))
        )
        save_checkpoint(path, epoch, graph, arguments, states, remove_amp_cast)


def _significant(form: Form) -> Form:
    """Without the inputs at its end that are None, which may as well be left out."""
    while isinstance(form, list) and form and form[-1] == NOTHING:
        form = form[:-1]
    return form
