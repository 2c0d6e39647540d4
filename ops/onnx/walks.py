"""If, Loop and Scan between pieces, where a body is run as often as the data says."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType, Layer, Port, TensorType
from symbind.graph.types import INT64, Array
from symbind.ops.attributes import Ints
from symbind.ops.calls import call_of
from symbind.ops.onnx import control
from symbind.ops.onnx.definition import PREFIX
from symbind.ops.roles import ROLES, Subroutine, Value, argument, captures

_MOST_UNROLLED_STEPS = 32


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
    """As in ONNX Runtime, the body's condition counts even if the layer has none."""
    (body,), carried = bodies, len(states)
    verdict = np.array(True) if condition is None else condition
    columns: list[list[Array]] = [[] for _ in output_dtypes[carried:]]
    for number in itertools.count() if trip_count is None else range(trip_count.item()):
        if not verdict.item():
            break
        verdict, *results = body([np.array(number, INT64), verdict, *states])
        states = tuple(results[:carried])
        for column, y in zip(columns, results[carried:], strict=False):
            column.append(y)
    if all(columns):
        return [*states, *map(_stacked, columns)]
    types = body.types([np.array(0, INT64), verdict, *states])[1 + carried :]
    return [*states, *map(_no_steps, types, output_dtypes[carried:])]


def _scan(
    *values: Any,
    num_scan_inputs: int,
    output_dtypes: Sequence[DType],
    scan_input_axes: Ints,
    scan_input_directions: Ints,
    scan_output_axes: Ints,
    scan_output_directions: Ints,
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
        results = body([*states, *(x[at, ...] for x in sequences)])
        states = results[:carried]
        steps.append(results[carried:])
    if steps:
        stacks = list(map(_stacked, zip(*steps, strict=True)))
    else:
        types = body.types([*states, *(np.empty(x.shape[1:], x.dtype) for x in sequences)])
        stacks = list(map(_no_steps, types[carried:], output_dtypes[carried:]))
    settings = scan_output_axes, scan_output_directions
    return states + [
        np.moveaxis(y[:: -1 if backward else 1], 0, axis)
        for y, axis, backward in control.with_settings(stacks, *settings)
    ]


def _stacked(column: Sequence[Array]) -> Array:
    if len(shapes := {y.shape for y in column}) > 1:
        raise MXNetError(f"an output of its steps changes shape: {sorted(shapes)[:2]}")
    return np.stack(column)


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
    is_short = count is not None and count <= _MOST_UNROLLED_STEPS and given.get("condition", 1)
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
