"""Loops and conditions, unrolled: all steps and branches run, and masks choose the results."""

from collections.abc import Sequence

from symbind.base import MXNetError
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType, Feed, operator
from symbind.ops.mxnet.habits import at_least_1d, counted_outputs, is_true
from symbind.ops.primitives import Tensor
from symbind.ops.tracing import Body

MAX_STEPS = 10_000


def _unrolled(body: Body, count: int) -> Body:
    if not 1 <= count <= MAX_STEPS:
        raise MXNetError(f"a loop has from 1 to {MAX_STEPS} steps, not {count}")
    return body.repeated(count)


def _require_alike(first: Sequence[Tensor], second: Sequence[Tensor], what: str) -> None:
    if [x.type for x in first] != [x.type for x in second]:
        one, other = (", ".join(str(x.type) for x in tensors) for tensors in (first, second))
        raise MXNetError(f"{what} must be alike, not ({one}) and ({other})")


def _truth(body: Body, inputs: Sequence[Tensor]) -> Tensor:
    results = body(inputs)
    if [y.size for y in results] != [1]:
        raise MXNetError("a condition must be a single number")
    return is_true(results[0].reshape())


def _guarded(inputs: Sequence[Tensor], taken: Tensor) -> list[Tensor]:
    """`inputs`, which no gradient reaches from a step that is not taken, not even a NaN."""
    return [P.custom_gradient(x, [x], lambda grad: [P.where(taken, grad, 0)]) for x in inputs]


def _chosen(taken: Tensor, first: Sequence[Tensor], second: Sequence[Tensor]) -> list[Tensor]:
    return [P.where(taken, a, b) for a, b in zip(first, second, strict=True)]


def _stacked(steps: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [P.stack(values) for values in zip(*steps, strict=True)]


def _whole(*positions: Ints) -> list[list[Feed]]:
    return [list(map(Feed, of_body)) for of_body in positions]


def _foreach_feeds(in_data_locs: Ints, in_state_locs: Ints, remain_locs: Ints) -> list[list[Feed]]:
    """The inputs are the data, the states and the rest, and each names its variable by number."""
    numbers = (*in_data_locs, *in_state_locs, *remain_locs)
    if not in_data_locs or sorted(numbers) != list(range(len(numbers))):
        raise MXNetError("it needs data to loop over, and one input for each variable of its body")
    return [[Feed(at, at < len(in_data_locs)) for at in P.inverse_permutation(numbers)]]


@operator("_foreach", outputs=counted_outputs, feeds=_foreach_feeds, count="num_args")
def foreach(
    *data: AnyType,
    num_outputs: int,
    num_out_data: int,
    in_state_locs: Ints,
    in_data_locs: Ints,
    remain_locs: Ints,
    bodies: Sequence[Body],
) -> list[Tensor]:
    """Run a body on each row of the data, carrying states: its stacked outputs, then the states."""
    (body,), (feeds,) = bodies, _foreach_feeds(in_data_locs, in_state_locs, remain_locs)
    sequences, others = data[: len(in_data_locs)], data[len(in_data_locs) :]
    states, rest = others[: len(in_state_locs)], others[len(in_state_locs) :]
    if len({x.shape[0] for x in sequences}) != 1:
        raise MXNetError("the data to loop over differ in their first extents")
    body = _unrolled(body, sequences[0].shape[0])
    steps = []
    for rows in zip(*(P.unstack(x, 0) for x in sequences), strict=True):
        inputs = [*map(at_least_1d, rows), *states, *rest]
        results = body([inputs[feed.position] for feed in feeds])
        _require_alike(states, results[num_out_data:], "the states before and after a step")
        steps.append(results[:num_out_data])
        states = tuple(results[num_out_data:])
    return [*_stacked(steps), *states]


@operator(
    "_while_loop",
    outputs=counted_outputs,
    feeds=lambda cond_input_locs, func_input_locs: _whole(cond_input_locs, func_input_locs),
    count="num_args",
)
def while_loop(
    *data: AnyType,
    num_outputs: int,
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: Ints,
    func_input_locs: Ints,
    func_var_locs: Ints,
    bodies: Sequence[Body],
) -> list[Tensor]:
    """Run a body while a condition holds: its stacked outputs, then the final loop variables.

    The outputs have `max_iterations` rows, and those of steps that were not taken are zeros.
    """
    condition, body = (_unrolled(each, max_iterations) for each in bodies)
    carried = [func_input_locs[number] for number in func_var_locs]
    inputs, running, steps = list(data), P.constant(True), []
    for _ in range(max_iterations):
        running &= _truth(condition, [inputs[at] for at in cond_input_locs])
        results = body(_guarded([inputs[at] for at in func_input_locs], running))
        before, after = [inputs[at] for at in carried], results[num_out_data:]
        _require_alike(before, after, "the loop variables before and after a step")
        steps.append([P.where(running, y, 0) for y in results[:num_out_data]])
        for at, value in zip(carried, _chosen(running, after, before), strict=True):
            inputs[at] = value
    return [*_stacked(steps), *(inputs[at] for at in carried)]


def _cond_feeds(
    cond_input_locs: Ints, then_input_locs: Ints, else_input_locs: Ints
) -> list[list[Feed]]:
    return _whole(cond_input_locs, then_input_locs, else_input_locs)


@operator("_cond", outputs=counted_outputs, feeds=_cond_feeds, count="num_args")
def cond(
    *data: AnyType,
    num_outputs: int,
    cond_input_locs: Ints,
    then_input_locs: Ints,
    else_input_locs: Ints,
    bodies: Sequence[Body],
) -> list[Tensor]:
    """The outputs of one of two bodies, which a third chooses."""
    condition, then_branch, else_branch = bodies
    holds = _truth(condition, [data[at] for at in cond_input_locs])
    if_true = then_branch(_guarded([data[at] for at in then_input_locs], holds))
    if_false = else_branch(_guarded([data[at] for at in else_input_locs], ~holds))
    _require_alike(if_true, if_false, "the outputs of both branches")
    return _chosen(holds, if_true, if_false)
