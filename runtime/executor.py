"""GraphExecutor: a graph bound to arrays, with the methods of MXNet's executor."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symbind.base import MXNetError, did_you_mean, whole_numbers
from symbind.base.errors import BadType, BadValue, listed
from symbind.compiler import Computation, Program, Target
from symbind.compiler.build import Buckets, gradient_array, output_array
from symbind.compiler.inference import Inferred, conflict_hint
from symbind.compiler.inference.unknowns import is_known
from symbind.engine import Engine
from symbind.graph import PartialShape, Port, Shape, TensorType
from symbind.graph.types import FLOAT32, Array
from symbind.ops.calls import output_name
from symbind.ops.tracing import variable_array
from symbind.runtime.arguments import BoundArrays, as_partial_shape, within, zeros
from symbind.runtime.buffer import Buffer, assign_all
from symbind.runtime.context import Context
from symbind.runtime.eager.ndarray import NDArray, as_source
from symbind.runtime.monitor import Monitor
from symbind.runtime.plan import Mode, Plan, plan_for
from symbind.runtime.planner import planner_for
from symbind.runtime.relay_runner import RelayRunner
from symbind.runtime.runner import Runner, Workspace
from symbind.runtime.sparse_graphs import storing_for
from symbind.runtime.sparse_runner import SparseRunner


class GraphExecutor:
    """Runs a graph forward and backward on the arrays that it is bound to.

    Make one with `Symbol.bind` or `Symbol.simple_bind`. Its methods return as soon as their work is
    pushed to the engine; reading a result waits for it.
    """

    def __init__(
        self,
        plan: Plan,
        ctx: Context,
        args: Mapping[str, NDArray],
        grads: Mapping[str, NDArray],
        aux: Mapping[str, NDArray],
        shared_exec: GraphExecutor | None = None,
        engine: Engine | str | None = None,
    ) -> None:
        graph = plan.graph
        storing = storing_for(graph.outputs, {name: x.stype for name, x in args.items()})
        self.outputs = [
            zeros(_type_before_run(graph, y), ctx, storing.of(y)) for y in graph.outputs
        ]
        arrays = {variable_array(name): x.handle for name, x in {**args, **aux}.items()}
        arrays |= {gradient_array(name): x.handle for name, x in grads.items()}
        arrays |= {output_array(index): y.handle for index, y in enumerate(self.outputs)}
        workspace = Workspace() if shared_exec is None else shared_exec._runner.workspace
        setting = plan, arrays, ctx, workspace, engine
        if storing.layers and not graph.is_cut:
            runner: Runner = SparseRunner(storing, *setting)
        else:
            runner = (RelayRunner if graph.is_cut else Runner)(*setting)
        self._runner: Runner = runner
        self._monitor: Monitor | None = None
        self._args = BoundArrays(args, lambda name, x: runner.rebind(variable_array(name), x))
        self._aux = BoundArrays(aux, lambda name, x: runner.rebind(variable_array(name), x))
        self._grads = BoundArrays(
            {name: grads.get(name) for name in args},
            lambda name, x: runner.rebind(gradient_array(name), x),
        )

    @property
    def arg_dict(self) -> dict[str, NDArray]:
        return self._args

    @property
    def grad_dict(self) -> dict[str, NDArray | None]:
        """Each argument's gradient array, or None."""
        return self._grads

    @property
    def aux_dict(self) -> dict[str, NDArray]:
        return self._aux

    @property
    def output_dict(self) -> dict[str, NDArray]:
        names = [output_name(port) for port in self._runner.plan.graph.outputs]
        if len(set(names)) < len(names):
            raise BadValue(f"Outputs share a name ({listed(names)}): use `outputs`")
        return dict(zip(names, self.outputs, strict=True))

    @property
    def arg_arrays(self) -> list[NDArray]:
        return list(self._args.bound.values())

    @property
    def grad_arrays(self) -> list[NDArray | None]:
        return list(self._grads.bound.values())

    @property
    def aux_arrays(self) -> list[NDArray]:
        return list(self._aux.bound.values())

    @property
    def target(self) -> Target:
        return self._runner.plan.target

    def forward(self, /, is_train: bool = False, **inputs: Any) -> list[NDArray]:
        """Copy `inputs` into the arguments of their names, compute the outputs, and return them."""
        if isinstance(is_train, NDArray | np.ndarray):
            raise BadType("forward takes its inputs by name, as in forward(data=batch)")
        if inputs:
            assign_all([self._input(name, value) for name, value in inputs.items()])
        self._runner.forward(bool(is_train), self._monitor)
        if isinstance(self._runner, RelayRunner):
            self.outputs = list(map(NDArray, self._runner.outputs))
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool | None = None) -> None:
        """Compute the gradients of the last `forward`: in the mode that it ran in, or `is_train`.

        `out_grads` is one array, or a list or dict of them, with a gradient for each output that is
        no loss.
        """
        if out_grads is None:
            self._runner.backward({}, is_train)
            return
        graph = self._runner.plan.graph
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads.get(output_name(port)) for port in graph.outputs]
        elif not isinstance(out_grads, list | tuple):
            out_grads = [out_grads]
        if len(out_grads) > len(graph.outputs):
            raise BadValue(f"Got {len(out_grads)} head gradients for {len(graph.outputs)} outputs")
        self._runner.backward(
            {i: as_source(grad) for i, grad in enumerate(out_grads) if grad is not None}, is_train
        )

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any] | None,
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy values into arguments and auxiliary states. After an error, none has changed."""
        arg_params = arg_params or {}

        def hint() -> str:
            given = {name: as_source(x) for name, x in arg_params.items() if name in self._args}
            shapes = {name: x.shape for name, x in (self._variables() | given).items()}
            return conflict_hint(self._runner.plan.graph.outputs, shapes, {})

        copies = []
        for params, bound, kind in (
            (arg_params, self._args.bound, "an argument"),
            (aux_params or {}, self._aux.bound, "an auxiliary state"),
        ):
            for name, value in params.items():
                if name in bound:
                    copies.append(_checked_copy(name, value, bound[name], hint))
                elif not allow_extra_params:
                    raise BadValue(f"{name!r} is not {kind}.{did_you_mean(str(name), bound)}")
        assign_all(copies)

    def reshape(
        self,
        /,
        partial_shaping: bool = False,
        allow_up_sizing: bool = False,
        **shapes: Sequence[int],
    ) -> GraphExecutor:
        """An executor for other input shapes, which shares this one's memory where it can.

        `partial_shaping` lets arrays that are not named here change shape, and `allow_up_sizing`
        lets arrays grow, which gives them new memory.
        """
        runner = self._runner
        plan = self._plan_with(
            {name: as_partial_shape(name, shape) for name, shape in shapes.items()}
        )

        def resized(name: str, array: NDArray) -> NDArray:
            type_ = plan.graph.type_of(plan.graph.variables[name])
            if type_.shape == array.shape:
                return array
            change = f"{name} would change shape from {array.shape} to {type_.shape}"
            if name not in shapes and not partial_shaping:
                raise MXNetError(f"{change}. Give its shape too, or pass partial_shaping=True.")
            if type_.size > array.size and not allow_up_sizing:
                raise MXNetError(f"{change}, which needs allow_up_sizing=True.")
            view = within(array, type_)
            return zeros(type_, array.context, array.stype) if view is None else view

        args, grads, aux = (
            {name: resized(name, array) for name, array in arrays.items() if array is not None}
            for arrays in (self._args.bound, self._grads.bound, self._aux.bound)
        )
        return GraphExecutor(plan, runner.ctx, args, grads, aux, self, runner.engine)

    def set_monitor_callback(
        self, callback: Callable[[str, NDArray], object] | None, monitor_all: bool = False
    ) -> None:
        """Have each `forward` call `callback(name, array)` with every layer's outputs.

        `monitor_all` adds their inputs. This runs the graph a second time; None ends it.
        """
        if callback is not None and not callable(callback):
            raise BadType(f"A monitor's callback must be a function, not {callback!r}")
        self._monitor = None if callback is None else Monitor(self._runner, callback, monitor_all)

    def computation(self, is_train: bool | None = None) -> Computation:
        """What the target compiles for a mode: by default training, if there are gradients."""
        return self._runner.plan.computation(self._mode(is_train))

    def program(self, is_train: bool | None = None) -> Program:
        """What the target makes of `computation(is_train)`."""
        return self._runner.program(self._mode(is_train))

    def explain(self) -> str:
        """The symbolic shapes of the programs that it shares, and the guard that caused each."""
        return self._runner.plan.explain()

    def debug_str(self) -> str:
        """The kernels and the memory plan, and then the working memory in MXNet's words."""
        program = self.program()
        # Scripts for MXNet read the megabytes from the last line but one.
        return (
            f"{program.describe().rstrip()}\n"
            f"Total {program.arena_bytes >> 20} MB allocated\n"
            f"Total {program.prepared_bytes >> 20} MB of prepared weights\n"
        )

    def _set_buckets(self, buckets: Buckets) -> None:
        """Have `backward` release the gradients of each group of arguments as soon as it can."""
        self._runner.set_buckets(buckets)

    def _variables(self) -> dict[str, NDArray]:
        return self._args.bound | self._aux.bound

    def _mode(self, is_train: bool | None) -> Mode:
        plan = self._runner.plan
        return plan.forward_mode(bool(plan.grad_req) if is_train is None else is_train)

    def _input(self, name: str, value: object) -> tuple[Buffer | Array, Buffer]:
        if name not in self._args.bound:
            raise BadType(f"{name!r} is not an argument.{did_you_mean(name, self._args.bound)}")
        source, buffer = _checked_copy(name, value, self._args.bound[name])
        _refuse_rounded_ids(name, source, buffer)
        return source, buffer

    def _plan_with(self, shapes: dict[str, PartialShape]) -> Plan:
        """The plan for these shapes. Variables that they do not decide stay as they are."""
        arrays = self._variables()
        for name in shapes.keys() - arrays.keys():
            raise BadValue(f"{name!r} is not an argument.{did_you_mean(name, arrays)}")
        old = self._runner.plan
        dtypes = {name: array.handle.type.dtype for name, array in arrays.items()}

        def plan(kept: dict[str, Shape]) -> Plan:
            outputs, grad_req = old.graph.outputs, old.grad_req
            if not (known := {n: s for n, s in shapes.items() if is_known(s)}) or known != shapes:
                return plan_for(outputs, kept | shapes, dtypes, grad_req, old.target)
            return planner_for(outputs, kept, dtypes, grad_req, old.target).plan(known)

        graph = (first := plan({})).graph
        open_ = [name for name, port in graph.variables.items() if graph.known_shape(port) is None]
        return plan({name: arrays[name].shape for name in open_}) if open_ else first


def _type_before_run(graph: Inferred, port: Port) -> TensorType:
    """An extent that the data decides is 0."""
    if not graph.is_cut:
        return graph.type_of(port)
    shape = (0,) if (found := graph.shapes[port]) is None else found
    return TensorType(tuple(extent or 0 for extent in shape), graph.dtypes[port])


def _refuse_rounded_ids(name: str, source: Buffer | Array, buffer: Buffer) -> None:
    dtype = source.type.dtype if isinstance(source, Buffer) else source.dtype
    is_wide = dtype.kind in "iu" and dtype.itemsize >= FLOAT32.itemsize
    if is_wide and buffer.type.dtype == FLOAT32 and not name.endswith("label"):
        values = source.to_numpy() if isinstance(source, Buffer) else source
        if whole_numbers.type_for(values) != FLOAT32:
            raise BadValue(
                f"{name} is bound as float32, which would round its integers past 2**24. "
                f"Bind it with type_dict={{{name!r}: '{dtype}'}}, or convert the input."
            )


def _checked_copy(
    name: str, value: object, array: NDArray, hint: Callable[[], str] = str
) -> tuple[Buffer | Array, Buffer]:
    source = as_source(value)
    if source.shape != array.shape:
        raise BadValue(f"{name} is bound with shape {array.shape}, but got {source.shape}{hint()}")
    return source, array.handle
