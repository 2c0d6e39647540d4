"""If, Loop and Scan between pieces, where a body is run as often as the data says."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType, Layer, Port, Shape, TensorType, rebuild
from symbind.graph.types import BOOL, INT64, Array
from symbind.ops.attributes import Ints, to_text
from symbind.ops.calls import call_of
from symbind.ops.onnx import control
from symbind.ops.onnx.definition import PREFIX
from symbind.ops.roles import ROLES, Subroutine, Use, Value, argument, captures, uses_in_body

_RUN_GROWTH, _LONGEST_RUN = 8, 2**16  # A run that ends early has wasted the room for its outputs.


def _branch(condition: Array, *, bodies: Sequence[Subroutine], **_: object) -> list[Value]:
    otherwise, then = bodies
    return (then if condition.item() else otherwise)(())


def _loop(
    trip_count: Array | None,
    condition: Array | None,
    *states: Value,
    output_dtypes: Sequence[DType],
    bodies: Sequence[Subroutine],
    **_: object,
) -> list[Value]:
    """As in ONNX Runtime, the body's condition counts even if the layer has none.

    Once a step has left the states' shapes as they were, all will. If there is a second body, it
    then takes runs of steps natively.
    """
    (body, *runs), carried = bodies, len(states)
    verdict = np.array(True) if condition is None else condition
    most = math.inf if trip_count is None else trip_count.item()
    columns: list[list[Array]] = [[] for _ in output_dtypes[carried:]]
    number, is_steady = 0, False
    while number < most and verdict.item():
        if is_steady and number >= control.FEW_ITERATIONS:  # Fewer do not repay another plan.
            numbers = np.arange(number, min(most, number * _RUN_GROWTH, number + _LONGEST_RUN))
            verdict, *results, is_taken = runs[0]([verdict, *states, numbers.astype(INT64)])
            count = int(np.count_nonzero(is_taken))
            stacks = [y[:count] for y in results[carried:]]
        else:
            before = _shapes([verdict, *states])
            verdict, *results = body([np.array(number, INT64), verdict, *states])
            is_alike = before == _shapes([verdict, *results[:carried]])
            is_steady = bool(runs) and is_alike and None not in before and not verdict.ndim
            count, stacks = 1, [y[None] for y in results[carried:]]
        states, number = tuple(results[:carried]), number + count
        for column, stack in zip(columns, stacks, strict=False):
            column.append(stack)
    if all(columns):
        return [*states, *map(_joined, columns)]
    types = body.types([np.array(0, INT64), verdict, *states])[1 + carried :]
    return [*states, *map(_no_steps, types, output_dtypes[carried:])]


def _shapes(values: Sequence[Value]) -> list[Shape | None]:
    return [x.shape if isinstance(x, np.ndarray) else None for x in values]


def _with_runs(layer: Layer) -> tuple[tuple[Port, ...], ...]:
    """A Loop's body, and if it can be traced, a Scan of it that stops.

    That takes the condition, the states, and the numbers of some steps. It gives the condition,
    the states, the stacked outputs, and for each step whether it was taken.
    """
    (body,), call, outer = layer.subgraphs, call_of(layer), captures(layer)
    assert call is not None
    uses, carried = uses_in_body(body), 1 + len(layer.inputs) - len(call.input_names) - len(outer)
    if uses is None or any(uses.get(argument(at)) is Use.KNOWN for at in range(1 + carried)):
        return (body,)

    def variables() -> list[Port]:
        return [Port(Layer(None, name)) for name in (*map(argument, range(1 + carried)), *outer)]

    inner = variables()
    moved = {argument(at): inner[(at - 1) % (1 + carried)] for at in range(1 + carried)}
    step = (*rebuild(body, lambda x: moved.get(x.name)), inner[0])
    dtypes = (BOOL, *call.values["output_dtypes"], BOOL)
    attrs = {"num_scan_inputs": 1, "num_captured": len(outer), "output_dtypes": dtypes}
    texts = {name: to_text(value) for name, value in {**attrs, "stops": True}.items()}
    scan = Layer(PREFIX + "Scan", layer.name, tuple(variables()), texts, (step,))
    return body, tuple(Port(scan, at) for at in range(len(dtypes)))


def _scan(
    *values: Any,
    num_scan_inputs: int,
    output_dtypes: Sequence[DType],
    scan_input_axes: Ints,
    scan_input_directions: Ints,
    scan_output_axes: Ints,
    scan_output_directions: Ints,
    stops: bool,
    bodies: Sequence[Subroutine],
    **_: object,
) -> list[Value]:
    (body,), carried = bodies, len(values) - num_scan_inputs
    states, settings = list(values[:carried]), (scan_input_axes, scan_input_directions)
    sequences = [
        np.moveaxis(x, axis, 0)[:: -1 if backward else 1]
        for x, axis, backward in control.with_settings(values[carried:], *settings)
    ]
    if len(lengths := set(map(len, sequences))) != 1:
        raise MXNetError(f"its inputs must have one number of steps, not {sorted(lengths)}")
    steps = []
    for at in range(*lengths):
        if stops and not states[0]:
            break
        results = body([*states, *(x[at, ...] for x in sequences)])
        states = results[:carried]
        steps.append(results[carried:])
    if steps:
        stacks = [_joined([y[None] for y in column]) for column in zip(*steps, strict=True)]
    else:
        types = body.types([*states, *(np.empty(x.shape[1:], x.dtype) for x in sequences)])
        stacks = list(map(_no_steps, types[carried:], output_dtypes[carried:]))
    settings = scan_output_axes, scan_output_directions
    return states + [
        np.moveaxis(y[:: -1 if backward else 1], 0, axis)
        for y, axis, backward in control.with_settings(stacks, *settings)
    ]


def _joined(stacks: Sequence[Array]) -> Array:
    if len(shapes := {y.shape[1:] for y in stacks}) > 1:
        raise MXNetError(f"an output of its steps changes shape: {sorted(shapes)[:2]}")
    return np.concatenate(stacks)


def _no_steps(type_: TensorType | None, dtype: DType) -> Array:
    return np.empty((0,), dtype) if type_ is None else np.empty((0, *type_.shape), type_.dtype)


def _is_short_loop(layer: Layer, needed: Collection[str]) -> bool:
    """Whether it takes a small and fixed number of steps, none of which needs to know a state."""
    call, verdict = call_of(layer), _source(layer.subgraphs[0][0])
    assert call is not None
    given = dict(zip(call.input_names, map(_number, layer.inputs), strict=False))
    count = given.get("trip_count")
    never_stops = (
        verdict.layer.name == argument(1) if verdict.layer.is_variable else _number(verdict)
    )
    is_short = count is not None and count <= control.FEW_ITERATIONS and given.get("condition", 1)
    return bool(is_short and never_stops) and set(needed) <= {*captures(layer), argument(0)}


def _source(port: Port) -> Port:
    while port.layer.op == PREFIX + "Identity":
        (port,) = port.layer.inputs
    return port


def _number(port: Port) -> float | None:
    layer = _source(port).layer
    call = call_of(layer) if layer.op == PREFIX + "Constant" else None
    return float(call.values["value"][0]) if call and len(call.values["value"]) == 1 else None


def _needs_only_captures(layer: Layer, needed: Collection[str]) -> bool:
    return set(needed) <= captures(layer).keys()


for _name, _walk, _stays in (
    ("If", _branch, _needs_only_captures),
    ("Loop", _loop, _is_short_loop),
    ("Scan", _scan, _needs_only_captures),
):
    ROLES[PREFIX + _name] = replace(ROLES[PREFIX + _name], on_host=_walk, stays=_stays)
ROLES[PREFIX + "Loop"] = replace(ROLES[PREFIX + "Loop"], bodies_on_host=_with_runs)
