"""If, Loop and Scan within one program. Loops are unrolled only if their steps differ in shape.

A body's variables are named by `argument` for its own inputs, and by `captured` for the values of
the graph around it, which are the last `num_captured` inputs of the layer.
"""

from collections.abc import Sequence
from typing import Any

from symbind.base import MXNetError
from symbind.graph import DType
from symbind.graph.extents import maximum, typical
from symbind.graph.types import INT64
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.calls import NeedsRun
from symbind.ops.definition import AnyType
from symbind.ops.onnx.definition import Known, KnownInt, known_value, onnx_operator
from symbind.ops.primitives import Tensor
from symbind.ops.roles import Use, argument, captured, uses_in_body
from symbind.ops.tracing import Body

MAX_ITERATIONS = 10_000
FEW_ITERATIONS = 32  # So many are unrolled in any case, which lets their work be fused.
_LARGEST_FOLDED_STATE = 64


def _run(body: Body, arguments: Sequence[Tensor], outer: Sequence[Tensor]) -> list[Tensor]:
    values = {argument(position): x for position, x in enumerate(arguments)}
    values.update((captured(position), x) for position, x in enumerate(outer))
    if missing := [name for name in body.variables if name not in values]:
        raise MXNetError(f"its body reads {missing[0]}, which it is not given")
    return body([values[name] for name in body.variables])


def _count(output_dtypes: Sequence[DType]) -> int:
    return len(output_dtypes)


def _types(output_dtypes: Sequence[DType]) -> dict[str, DType]:
    return {f"output{position}": dtype for position, dtype in enumerate(output_dtypes)}


def _unrolled(body: Body, count: int) -> Body:
    if count > MAX_ITERATIONS:
        raise NeedsRun(f"each step needs its own plan, so there may be at most {MAX_ITERATIONS}")
    return body.repeated(max(count, 1))


def _folded(x: Tensor) -> Tensor:
    """A counter as its value, lest each iteration work through all those before it."""
    value = P.constant_value(x) if x.size <= _LARGEST_FOLDED_STATE else None
    return x if value is None else P.constant(value)


def _stacked(steps: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [P.stack(column) for column in zip(*steps, strict=True)]


def _empty_stacks(
    body: Body, arguments: Sequence[Tensor], outer: Sequence[Tensor], first: int
) -> list[Tensor]:
    """For a loop of no steps, which has only the shapes of its results from `first` on to find."""
    try:
        results = _run(body, arguments, outer)
    except MXNetError:  # A step may well take a row of something that has none.
        results = _run(body, [*map(_not_empty, arguments)], [*map(_not_empty, outer)])
    return [P.full((0, *y.shape), 0, y.dtype) for y in results[first:]]


def _not_empty(x: Tensor) -> Tensor:
    return x if x.size else P.full(tuple(maximum(extent, 1) for extent in x.shape), 0, x.dtype)


@onnx_operator("If", outputs=_count, dtypes=_types, ignored=("num_captured",))
def if_(
    condition: Known, *outer: AnyType, output_dtypes: tuple[DType, ...], bodies: Sequence[Body]
) -> list[Tensor]:
    otherwise, then = bodies
    return _run(then if condition.item() else otherwise, (), outer)


@onnx_operator("Loop", outputs=_count, dtypes=_types)
def loop(
    trip_count: KnownInt | None = None,
    condition: Known | None = None,
    *values: AnyType,
    num_captured: int,
    output_dtypes: tuple[DType, ...],
    bodies: Sequence[Body],
) -> list[Tensor]:
    (body,) = bodies
    carried = len(values) - num_captured
    states, outer = list(values[:carried]), values[carried:]
    steps: list[list[Tensor]] = []

    def arguments() -> list[Tensor]:
        return [P.constant(len(steps), INT64), P.constant(True), *states]

    # With a condition, only the iterations so far are certain.
    most = MAX_ITERATIONS + 1 if trip_count is None else trip_count
    certain = most if condition is None else 0
    goes_on = condition is None or condition.item()
    is_long = trip_count is not None and typical(trip_count) > FEW_ITERATIONS
    if goes_on and is_long and _repeats_alike(body, states, outer, condition is not None):
        return _counted_loop(body, maximum(most, 0), states, outer)
    while goes_on and (trip_count is None or len(steps) < trip_count):
        verdict, *results = _run(_unrolled(body, max(certain, len(steps) + 1)), arguments(), outer)
        goes_on = condition is None or known_value(verdict, "condition").item()
        states = list(map(_folded, results[:carried]))
        steps.append(results[carried:])
    stacks = _stacked(steps) if steps else _empty_stacks(body, arguments(), outer, 1 + carried)
    return [*states, *stacks]


def _repeats_alike(
    body: Body, states: Sequence[Tensor], outer: Sequence[Tensor], heeds_verdict: bool
) -> bool:
    """Whether one plan serves all the steps of a Loop, and none of them ends it."""
    if _must_know_arguments(body, 2 + len(states)):
        return False
    number, *unknown = (P.parameter(x.type) for x in (P.constant(0, INT64), *states))
    verdict, *results = _run(body, [number, P.constant(True), *unknown], outer)
    is_alike = all(x.type == y.type for x, y in zip(states, results, strict=False))
    return is_alike and (not heeds_verdict or bool(P.constant_value(verdict)))


def _counted_loop(
    body: Body, count: int, states: Sequence[Tensor], outer: Sequence[Tensor]
) -> list[Tensor]:
    carried = len(states)

    def take_step(given: list[Tensor], number: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        _, *results = _run(body, [number, P.constant(True), *given[:carried]], given[carried:])
        return results[:carried], results[carried:]

    lasts, stacks = body.scan(take_step, count, [*states, *outer], range(carried))
    return [*lasts, *stacks]


@onnx_operator("Scan", outputs=_count, dtypes=_types)
def scan(
    *values: AnyType,
    num_scan_inputs: int,
    num_captured: int,
    output_dtypes: tuple[DType, ...],
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    stops: bool = False,
    bodies: Sequence[Body],
) -> list[Tensor]:
    """One that `stops` ends once its first state is false, and has zeros for the other steps."""
    (body,) = bodies
    own = len(values) - num_captured
    carried = own - num_scan_inputs
    sequences = [
        P.move_axis(x, axis, 0)[:: -1 if backward else 1]
        for x, axis, backward in with_settings(
            values[carried:own], scan_input_axes, scan_input_directions
        )
    ]

    def take_step(given: list[Tensor], number: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        results = _run(body, given[:own], given[own:])
        return results[:carried], results[carried:]

    if _must_know_arguments(body, own):
        states, stacks = _unrolled_scan(body, values[:carried], sequences, values[own:])
    else:
        inputs, steps = [*values[:carried], *sequences, *values[own:]], sequences[0].shape[0]
        course: dict[str, Any] = {"stops": True} if stops else {}
        parts = range(carried), range(carried, own)
        states, stacks = body.scan(take_step, steps, inputs, *parts, **course)
    return list(states) + [
        P.move_axis(y[:: -1 if backward else 1], 0, axis)
        for y, axis, backward in with_settings(stacks, scan_output_axes, scan_output_directions)
    ]


def _must_know_arguments(body: Body, count: int) -> bool:
    """Whether a state or a row may decide a shape or a branch."""
    uses = uses_in_body(body.outputs)
    return uses is None or any(uses.get(argument(at)) is Use.KNOWN for at in range(count))


def _unrolled_scan(
    body: Body, states: Sequence[Tensor], sequences: Sequence[Tensor], outer: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Only so can each step be planned for its own values."""
    body, carried = _unrolled(body, sequences[0].shape[0]), len(states)
    steps = []
    for rows in zip(*(P.unstack(x, 0) for x in sequences), strict=True):
        results = _run(body, [*states, *rows], outer)
        states = list(map(_folded, results[:carried]))
        steps.append(results[carried:])
    if steps:
        return states, _stacked(steps)
    blanks = [P.full(x.shape[1:], 0, x.dtype) for x in sequences]
    return states, _empty_stacks(body, [*states, *blanks], outer, carried)


def with_settings(
    tensors: Sequence[Any], axes: Ints, directions: Ints
) -> list[tuple[Any, int, int]]:
    zeros = (0,) * len(tensors)
    return list(zip(tensors, axes or zeros, directions or zeros, strict=True))
