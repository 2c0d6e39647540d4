"""Loops and conditions. A step or a branch that is not taken is not computed."""

from collections.abc import Sequence

from symbind.base import MXNetError
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType, Feed, operator
from symbind.ops.mxnet.habits import at_least_1d, counted_outputs, is_true
from symbind.ops.primitives import Tensor
from symbind.ops.tracing import Body

Results = tuple[Sequence[Tensor], Sequence[Tensor]]


def _require_alike(first: Sequence[Tensor], second: Sequence[Tensor], what: str) -> None:
    if [x.type for x in first] != [x.type for x in second]:
        one, other = (", ".join(str(x.type) for x in tensors) for tensors in (first, second))
        raise MXNetError(f"{what} must be alike, not ({one}) and ({other})")


def _truth(body: Body, inputs: Sequence[Tensor]) -> Tensor:
    results = body(inputs)
    if [y.size for y in results] != [1]:
        raise MXNetError("a condition must be a single number")
    return is_true(results[0].reshape())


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
    sliced, carried = (
        range(len(in_data_locs)),
        range(len(in_data_locs), len(data) - len(remain_locs)),
    )

    def take_step(inputs: list[Tensor], _: Tensor) -> Results:
        inputs[: len(sliced)] = map(at_least_1d, inputs[: len(sliced)])
        results = body([inputs[feed.position] for feed in feeds])
        states = results[num_out_data:]
        _require_alike([inputs[at] for at in carried], states, "the states before and after a step")
        return states, results[:num_out_data]

    states, outputs = body.scan(take_step, data[0].shape[0], data, carried, sliced)
    return [*outputs, *states]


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
    if max_iterations < 1:
        raise MXNetError(f"max_iterations must be positive, not {max_iterations}")
    condition, body = bodies
    carried = [func_input_locs[number] for number in func_var_locs]

    def holds(inputs: Sequence[Tensor]) -> Tensor:
        return _truth(condition, [inputs[at] for at in cond_input_locs])

    def take_step(inputs: list[Tensor], _: Tensor) -> Results:
        results = body([inputs[at] for at in func_input_locs])
        before, after = [inputs[at] for at in carried], results[num_out_data:]
        _require_alike(before, after, "the loop variables before and after a step")
        for at, value in zip(carried, after, strict=True):
            inputs[at] = value
        return [holds(inputs), *after], results[:num_out_data]

    (_, *variables), outputs = body.scan(
        take_step, max_iterations, [*data, holds(data)], [len(data), *carried], stops=True
    )
    return [*outputs, *variables]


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
    if_true = then_branch.if_taken(holds, [data[at] for at in then_input_locs])
    if_false = else_branch.if_taken(~holds, [data[at] for at in else_input_locs])
    _require_alike(if_true, if_false, "the outputs of both branches")
    return [P.where(holds, a, b) for a, b in zip(if_true, if_false, strict=True)]
