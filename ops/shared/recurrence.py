"""Recurrent layers, whatever framework packed their weights. Sequences are (steps, batch, size).

`elman`, `lstm` and `gru` multiply the inputs of all steps at once, and return the function that
takes one step. `unroll` then calls it once for each step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from symbind.base import MXNetError
from symbind.graph.types import INT64
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor

MAX_STEPS = 50_000

Activation = Callable[[Tensor], Tensor]
# From a step's number and the states before it, to the states after it. The first is the output.
Step = Callable[[int, Sequence[Tensor]], Sequence[Tensor]]


@dataclass(frozen=True)
class Weights:
    """Those of one layer in one direction. The first axis of each runs over all gates' units."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor
    hidden_bias: Tensor


class _StepProducts:
    """`offsets[t] + hidden @ weight.T` at each step t, with one product for the weight's gradient.

    The gradient of `offsets` is that of every step's result. So the weight is hidden from the
    steps, and takes its gradient from there, once all the steps' operands are known.
    """

    def __init__(self, offsets: Tensor, weight: Tensor) -> None:
        check_steps(offsets.shape[0])
        self._operands: dict[int, Tensor] = {}
        self._weight = P.stop_gradient(weight).mT
        self._offsets = P.unstack(P.custom_gradient(offsets, [offsets, weight], self._gradient), 0)

    def __call__(self, step: int, hidden: Tensor) -> Tensor:
        self._operands[step] = hidden
        return hidden @ self._weight + self._offsets[step]

    def _gradient(self, grad: Tensor) -> list[Tensor]:
        operands = P.concatenate([self._operands[step] for step in range(grad.shape[0])], 0)
        return [grad, grad.reshape(operands.shape[0], grad.shape[2]).mT @ operands]


def check_steps(count: int) -> None:
    if not 1 <= count <= MAX_STEPS:
        raise MXNetError(f"a recurrent layer takes from 1 to {MAX_STEPS} steps, not {count}")


def clear_padding(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Zeros past each sequence's end, lest a NaN there reach the gradients of the weights."""
    if lengths is None:
        return x
    running = P.iota(x.shape[0])[:, None] < lengths.astype(INT64).reshape(lengths.size)
    return P.where(running[..., None], x, 0)


def _gate_inputs(x: Tensor, weights: Weights) -> Tensor:
    return x @ weights.input.mT + (weights.input_bias + weights.hidden_bias)


def _by_gate(units: Tensor, names: str) -> dict[str, Tensor]:
    parts = P.split(units, [units.shape[-1] // len(names)] * len(names), -1)
    return dict(zip(names, parts, strict=True))


def elman(x: Tensor, weights: Weights, activation: Activation) -> Step:
    """The plain recurrent cell, with one state."""
    product = _StepProducts(_gate_inputs(x, weights), weights.hidden)
    return lambda step, states: [activation(product(step, states[0]))]


def lstm(
    x: Tensor,
    weights: Weights,
    order: str = "ifco",
    activations: Sequence[Activation] = (P.sigmoid, P.tanh, P.tanh),
    *,
    peepholes: Sequence[Tensor] | None = None,
    coupled: bool = False,
    limit_cell: Activation | None = None,
    projection: Tensor | None = None,
) -> Step:
    """Long short-term memory, whose states are the output and the cell.

    `order` places the input, forget and output gates and the candidate in the weights.
    `activations` are those of the gates, the candidate and the cell. `peepholes` let the input,
    output and forget gates see the cell, and a `coupled` cell forgets as much as it takes in.
    `projection`, of shape (outputs, units), narrows the output.
    """
    gate, squash_candidate, squash_cell = activations
    product = _StepProducts(_gate_inputs(x, weights), weights.hidden)
    project = None
    if projection is not None:
        project = _StepProducts(P.full((*x.shape[:2], projection.shape[0]), 0, x.dtype), projection)

    def take_step(step: int, states: Sequence[Tensor]) -> list[Tensor]:
        hidden, cell = states
        units = _by_gate(product(step, hidden), order)

        def opening(name: str, seen: Tensor) -> Tensor:
            if peepholes is None:
                return gate(units[name])
            return gate(units[name] + peepholes["iof".index(name)] * seen)

        taken = opening("i", cell)
        kept = 1 - taken if coupled else opening("f", cell)
        cell = kept * cell + taken * squash_candidate(units["c"])
        cell = cell if limit_cell is None else limit_cell(cell)
        hidden = opening("o", cell) * squash_cell(cell)
        return [hidden if project is None else project(step, hidden), cell]

    return take_step


def gru(
    x: Tensor,
    weights: Weights,
    order: str = "rz",
    activations: Sequence[Activation] = (P.sigmoid, P.tanh),
    *,
    linear_before_reset: bool = True,
) -> Step:
    """The gated recurrent unit, with one state.

    `order` places the reset and update gates in the weights, before the candidate. `activations`
    are those of the gates and the candidate. With `linear_before_reset`, the reset gate scales the
    state's share of the candidate, and otherwise the state itself.
    """
    gate, squash = activations

    def blend(hidden: Tensor, update: Tensor, candidate: Tensor) -> list[Tensor]:
        return [candidate + update * (hidden - candidate)]

    if linear_before_reset:
        inputs = x @ weights.input.mT + weights.input_bias
        product = _StepProducts(P.broadcast_to(weights.hidden_bias, inputs.shape), weights.hidden)
        by_step = P.unstack(inputs, 0)

        def reset_after(step: int, states: Sequence[Tensor]) -> list[Tensor]:
            new = _by_gate(by_step[step], order + "c")
            old = _by_gate(product(step, states[0]), order + "c")
            reset, update = (gate(new[name] + old[name]) for name in "rz")
            return blend(states[0], update, squash(new["c"] + reset * old["c"]))

        return reset_after

    size = weights.hidden.shape[1]
    for_gates, for_candidate = map(
        _StepProducts,
        P.split(_gate_inputs(x, weights), [2 * size, size], -1),
        P.split(weights.hidden, [2 * size, size], 0),
    )

    def reset_before(step: int, states: Sequence[Tensor]) -> list[Tensor]:
        units = _by_gate(for_gates(step, states[0]), order)
        candidate = squash(for_candidate(step, gate(units["r"]) * states[0]))
        return blend(states[0], gate(units["z"]), candidate)

    return reset_before


def unroll(
    take_step: Step,
    steps: int,
    states: Sequence[Tensor],
    lengths: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, Sequence[Tensor]]:
    """The outputs of all steps, and the last states. `take_step` serves one such call.

    At steps past its entry in `lengths`, a sequence keeps its states and puts out zeros.
    """
    ends = None if lengths is None else lengths.astype(INT64).reshape(lengths.size, 1)
    outputs = []
    for step in reversed(range(steps)) if reverse else range(steps):
        following = take_step(step, states)
        if ends is None:
            outputs.append(following[0])
            states = following
        else:
            running = ends > step
            outputs.append(P.where(running, following[0], 0))
            states = [P.where(running, *pair) for pair in zip(following, states, strict=True)]
    return P.stack(outputs[::-1] if reverse else outputs), states
