"""Makes executors: on the caller's arrays, or on new ones."""

from collections.abc import Mapping, MutableMapping, Sequence

from numpy.typing import DTypeLike

from symbind.base.errors import BadType
from symbind.compiler import Target
from symbind.engine import Engine
from symbind.formats.entries import DENSE
from symbind.graph import Port, layers_of
from symbind.graph.types import as_dtype
from symbind.ops.calls import require_known_operators, variable_names
from symbind.runtime.arguments import (
    Arrays,
    GradReq,
    all_arrays,
    arrays_by_name,
    as_partial_shape,
    checked_array,
    gradient_requests,
    within,
    zeros,
)
from symbind.runtime.context import Context, usable
from symbind.runtime.eager.ndarray import NDArray
from symbind.runtime.executor import GraphExecutor
from symbind.runtime.plan import Plan, plan_for, target_for
from symbind.runtime.sparse_graphs import declared_stypes, storing_for


def bind(
    outputs: tuple[Port, ...],
    ctx: Context | None,
    args: Arrays,
    args_grad: Arrays | None = None,
    grad_req: GradReq = "write",
    aux_states: Arrays | None = None,
    group2ctx: Mapping[str, Context] | None = None,
    shared_exec: GraphExecutor | None = None,
    *,
    target: Target | str | None = None,
    engine: Engine | str | None = None,
) -> GraphExecutor:
    """An executor over the given arrays. An argument with no gradient array gets no gradient."""
    ctx = _checked_placement(ctx, group2ctx, shared_exec)
    require_known_operators(layers_of(outputs))
    arg_names, aux_names = variable_names(outputs)
    arguments = all_arrays("args", args, arg_names)
    states = all_arrays("aux_states", aux_states, aux_names)
    grads = arrays_by_name("args_grad", args_grad, arg_names)
    types = {name: array.handle.type for name, array in (arguments | states).items()}
    shapes = {name: type_.shape for name, type_ in types.items()}
    dtypes = {name: type_.dtype for name, type_ in types.items()}
    requests = {n: r for n, r in gradient_requests(grad_req, arg_names).items() if n in grads}
    plan = plan_for(tuple(outputs), shapes, dtypes, requests, target_for(ctx, target))
    for name in requests:
        checked_array(f"The gradient of {name}", grads[name], types[name])
    return GraphExecutor(plan, ctx, arguments, grads, states, shared_exec, engine)


def simple_bind(
    outputs: tuple[Port, ...],
    ctx: Context | None,
    shapes: Mapping[str, Sequence[int | None] | None],
    grad_req: GradReq = "write",
    type_dict: Mapping[str, DTypeLike] | None = None,
    shared_arg_names: Sequence[str] | None = None,
    shared_exec: GraphExecutor | None = None,
    shared_buffer: MutableMapping[str, NDArray] | None = None,
    stype_dict: Mapping[str, str] | None = None,
    *,
    target: Target | str | None = None,
    engine: Engine | str | None = None,
) -> GraphExecutor:
    """An executor over new arrays of zeros, whose shapes follow from `shapes`.

    The arrays of `shared_arg_names` and their gradients are `shared_exec`'s. Other arguments reuse
    the memory in `shared_buffer`, where they fit, or else are added to it. With either option the
    auxiliary states are `shared_exec`'s too; with neither it lends only its arena.
    """
    place = _checked_placement(ctx, None, shared_exec)
    dtypes = {name: as_dtype(dtype) for name, dtype in (type_dict or {}).items()}
    given = {name: as_partial_shape(name, s) for name, s in shapes.items() if s is not None}
    requests = gradient_requests(grad_req, variable_names(outputs)[0])
    plan = plan_for(tuple(outputs), given, dtypes, requests, target_for(place, target))
    return on_new_arrays(
        plan, place, shared_arg_names, shared_exec, shared_buffer, engine, stype_dict
    )


def on_new_arrays(
    plan: Plan,
    place: Context,
    shared_arg_names: Sequence[str] | None,
    shared_exec: GraphExecutor | None,
    shared_buffer: MutableMapping[str, NDArray] | None,
    engine: Engine | str | None = None,
    stype_dict: Mapping[str, str] | None = None,
) -> GraphExecutor:
    """An executor for a plan. The other arguments are those of `simple_bind`."""
    arg_names, aux_names = plan.graph.names
    types = {name: plan.graph.type_of(port) for name, port in plan.graph.variables.items()}
    shared = {*(shared_arg_names or ()), *aux_names}
    stypes = {**declared_stypes(plan.graph.outputs), **(stype_dict or {})}
    gradient_stypes = storing_for(plan.graph.outputs, stypes).gradients()
    stypes |= {f"grad of {name}": stype for name, stype in gradient_stypes.items()}

    def array_for(name: str, key: str, lent: Mapping[str, NDArray | None]) -> NDArray:
        if name in shared and lent.get(name) is not None:
            return checked_array(f"The shared {key}", lent[name], types[name])
        if name in shared or shared_buffer is None or key in stypes:
            return zeros(types[name], place, stypes.get(key, DENSE))
        if key not in shared_buffer or (array := within(shared_buffer[key], types[name])) is None:
            array = shared_buffer[key] = zeros(types[name], place)
        return array

    lender = None if shared_arg_names is None and shared_buffer is None else shared_exec
    lent_variables = {} if lender is None else lender._variables()
    lent_grads = {} if lender is None else lender._grads.bound
    args = {name: array_for(name, name, lent_variables) for name in arg_names}
    aux = {name: array_for(name, name, lent_variables) for name in aux_names}
    grads = {name: array_for(name, f"grad of {name}", lent_grads) for name in plan.grad_req}
    return GraphExecutor(plan, place, args, grads, aux, shared_exec, engine)


def _checked_placement(
    ctx: Context | None, group2ctx: Mapping[str, Context] | None, shared_exec: object
) -> Context:
    """Every context can reach all memory, so every group of layers runs on `ctx`."""
    for group_ctx in (group2ctx or {}).values():
        usable(group_ctx)
    if not isinstance(shared_exec, GraphExecutor | None):
        raise BadType(f"shared_exec must be an executor, not {type(shared_exec).__name__}")
    return usable(ctx)
