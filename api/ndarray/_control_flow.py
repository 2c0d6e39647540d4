"""Loops and conditions that run at once, with the signatures of their symbolic twins."""

from collections.abc import Callable, Sequence
from typing import Any

from symbind.base import MXNetError
from symbind.ndarray._operators import functions
from symbind.ops.functions.nesting import arguments, leaves, nested_like
from symbind.runtime.eager.ndarray import NDArray


def _stacked(steps: Sequence[Any], length: int) -> Any:
    """The outputs of all steps along a new first axis, padded with zeros to `length`."""
    rows = [leaves(outputs, NDArray) for outputs in steps]
    if len(set(map(len, rows))) > 1:
        raise MXNetError("Each step of a loop must give the same number of outputs")
    stacks = (
        functions["stack"](*column, *[functions["zeros_like"](column[0])] * (length - len(rows)))
        for column in zip(*rows, strict=True)
    )
    return nested_like(steps[0], stacks) if steps else []


def foreach(
    body: Callable[[Any, Any], tuple[Any, Any]], data: Any, init_states: Any
) -> tuple[Any, Any]:
    """Run `outputs, states = body(rows, states)` for each index along the first axis of `data`.

    Returns the stacked outputs and the last states. Each of these may be an array or nested lists.
    """
    sequences = leaves(data, NDArray)
    if len({x.shape[0] for x in sequences}) != 1:
        raise MXNetError("foreach needs data to loop over, all of the same first extent")
    states, steps = init_states, []
    for index in range(sequences[0].shape[0]):
        outputs, states = body(nested_like(data, (x[index] for x in sequences)), states)
        steps.append(outputs)
    return _stacked(steps, len(steps)), states


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., tuple[Any, Any]],
    loop_vars: Any,
    max_iterations: int | None = None,
) -> tuple[Any, Any]:
    """Run `outputs, loop_vars = func(*loop_vars)` while `cond(*loop_vars)` is not zero.

    Returns the outputs, stacked and padded with zeros to `max_iterations`, and the last variables.
    """
    values = arguments(loop_vars)
    if max_iterations is None or not values:
        raise MXNetError("A while loop needs max_iterations, and at least one loop variable")
    length, steps = int(max_iterations), list[Any]()
    while len(steps) < length and cond(*values):
        outputs, new_values = func(*values)
        if len(arguments(new_values)) != len(values):
            raise MXNetError("The body of a loop must return as many states as it is given")
        values = arguments(new_values)
        steps.append(outputs)
    return _stacked(steps, length), values[0] if isinstance(loop_vars, NDArray) else values


def cond(pred: NDArray, then_func: Callable[[], Any], else_func: Callable[[], Any]) -> Any:
    """`then_func()` if the single number `pred` is not zero, or else `else_func()`."""
    return then_func() if pred else else_func()
