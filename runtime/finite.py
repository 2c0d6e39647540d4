"""A debugging switch: stop at the first layer that yields NaN or infinity."""

import os
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symbind.base import MXNetError
from symbind.compiler import Computation, Program
from symbind.compiler.build import BACKWARD, FORWARD, build_computation, trace_graph
from symbind.engine import Engine
from symbind.graph import TensorType, layers_of
from symbind.graph.types import FLOAT32
from symbind.ops import primitives as P
from symbind.ops.calls import blamed_on
from symbind.ops.primitives import Tensor
from symbind.ops.tracing import variable_array
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import Context
from symbind.runtime.plan import Mode, Plan
from symbind.runtime.steps import all_steps

_INFINITY, _NAN = 1, 2  # the grades of a value that is not finite
_GRADES = "grades"


@dataclass
class _Switch:
    """The least grade that stops a run, or 0 when nothing is checked."""

    stops_at: int


switch = _Switch(0 if os.environ.get("SYMBIND_CHECK_FINITE", "") in ("", "0") else _INFINITY)


def check_finite(
    enabled: bool = True, *, allow_infinity: bool = False
) -> AbstractContextManager[object]:
    """Make `forward` and `backward` raise at the first layer that yields NaN or infinity.

    This holds for the whole process: from now on, or in a `with` statement until its end.
    """
    restore = ExitStack()
    restore.callback(setattr, switch, "stops_at", switch.stops_at)
    switch.stops_at = (_NAN if allow_infinity else _INFINITY) if enabled else 0
    return restore


class _Probe(NamedTuple):
    """A program that grades each of `values`, which are in the order that they are computed."""

    program: Program
    values: list[Tensor]
    inputs: dict[str, TensorType]


_probes: weakref.WeakKeyDictionary[Plan, dict[Mode, _Probe | None]] = weakref.WeakKeyDictionary()


def require_finite(
    plan: Plan, mode: Mode, arrays: Mapping[str, Buffer], ctx: Context, engine: Engine
) -> None:
    """Compute again the gradients, if `mode` has them, or else the outputs, and wait for that."""
    probes = _probes.setdefault(plan, {})
    if mode not in probes:
        probes[mode] = _probe(plan, mode)
    if (probe := probes[mode]) is None:
        return
    used = {_GRADES: Buffer.allocate(TensorType((len(probe.values),), FLOAT32), ctx)}
    for name, type_ in probe.inputs.items():
        # A head gradient that the executor's own program does without was never allocated.
        used[name] = arrays[name] if name in arrays else Buffer.allocate(type_, ctx, zeroed=True)
    for step in all_steps(probe.program, used, (), ctx):
        engine.push(*step, name="check_finite", context=ctx.name)
    grades = used[_GRADES].read(np.copy)
    for at in np.flatnonzero(grades >= (switch.stops_at or np.inf))[:1]:
        _blame(plan, mode, probe.values[at], "NaN" if grades[at] == _NAN else "infinity")


def _probe(plan: Plan, mode: Mode) -> _Probe | None:
    """Only what leaves a layer is graded: inside one, an infinity may be part of the method."""
    stage = BACKWARD if mode.with_gradients else FORWARD
    computation = build_computation(
        trace_graph(plan.graph, mode.is_train), dict.fromkeys(plan.grad_req, "write")
    )
    results = computation.stages[stage].values()
    nodes = P.nodes_of(results)
    leaving = {x for node in nodes for x in node.inputs if x.node.layer != node.layer}
    leaving.update(results)
    if mode.with_gradients:
        forward = set(P.nodes_of(computation.stages[FORWARD].values()))
        nodes = [node for node in nodes if node not in forward]
    values = [
        y for n in nodes for y in n.outputs if y in leaving and y.dtype.kind == "f" and y.size
    ]
    if not values:
        return None
    grading = Computation({FORWARD: {_GRADES: P.concatenate(list(map(_grade, values)), 0)}})
    inputs = (node for node in grading.nodes() if node.primitive is P.PLACEHOLDER)
    types = {node.attrs["name"]: node.outputs[0].type for node in inputs}
    return _Probe(plan.target.compile(grading), values, types)


def _grade(x: Tensor) -> Tensor:
    is_unbounded = (~(abs(x) < np.inf)).astype(FLOAT32)
    return P.reduce_max(is_unbounded + P.is_nan(x).astype(FLOAT32)).reshape(1)


def _blame(plan: Plan, mode: Mode, value: Tensor, found: str) -> None:
    if value.node.primitive is P.PLACEHOLDER:
        variables = {
            variable_array(name): f"The variable {name!r}" for name in plan.graph.variables
        }
        holder = variables.get(value.node.attrs["name"], "A head gradient")
        raise MXNetError(f"{holder} holds {found}")
    what = "its gradient" if mode.with_gradients else "its output"
    for layer in layers_of(plan.graph.outputs):
        if layer.name == value.node.layer and not layer.is_variable:
            with blamed_on(layer):
                raise MXNetError(f"{what} is the first to hold {found}")
    raise MXNetError(f"Layer {value.node.layer!r}: {what} is the first to hold {found}")
