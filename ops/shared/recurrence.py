"""Recurrent layers, whatever framework packed their weights. Sequences are (steps, batch, size).

`elman`, `lstm` and `gru` multiply the inputs of all steps at once, and give a cell. `run` then
loops over the steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symbind.graph.types import INT64
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor

Activation = Callable[[Tensor], Tensor]


class Cell(NamedTuple):
    """`take_step` goes from a row of `inputs` and the states to new states. The first is output."""

    inputs: Tensor
    take_step: Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]]


@dataclass(frozen=True)
class Weights:
    """Those of one layer in one direction. The first axis of each runs over all gates' units."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor
    hidden_bias: Tensor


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


def elman(x: Tensor, weights: Weights, activation: Activation) -> Cell:
    """The plain recurrent cell, with one state."""
    return Cell(
        _gate_inputs(x, weights),
        lambda inputs, states: [activation(states[0] @ weights.hidden.mT + inputs)],
    )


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
) -> Cell:
    """Long short-term memory, whose states are the output and the cell.

    `order` places the input, forget and output gates and the candidate in the weights.
    `activations` are those of the gates, the candidate and the cell. `peepholes` let the input,
    output and forget gates see the cell, and a `coupled` cell forgets as much as it takes in.
    `projection`, of shape (outputs, units), narrows the output.
    """
    gate, squash_candidate, squash_cell = activations

    def take_step(inputs: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        hidden, cell = states
        units = _by_gate(hidden @ weights.hidden.mT + inputs, order)

        def opening(name: str, seen: Tensor) -> Tensor:
            if peepholes is None:
                return gate(units[name])
            return gate(units[name] + peepholes["iof".index(name)] * seen)

        taken = opening("i", cell)
        kept = 1 - taken if coupled else opening("f", cell)
        cell = kept * cell + taken * squash_candidate(units["c"])
        cell = cell if limit_cell is None else limit_cell(cell)
        hidden = opening("o", cell) * squash_cell(cell)
        return [hidden if projection is None else hidden @ projection.mT, cell]

    return Cell(_gate_inputs(x, weights), take_step)


def gru(
    x: Tensor,
    weights: Weights,
    order: str = "rz",
    activations: Sequence[Activation] = (P.sigmoid, P.tanh),
    *,
    linear_before_reset: bool = True,
) -> Cell:
    """The gated recurrent unit, with one state.

    `order` places the reset and update gates in the weights, before the candidate. `activations`
    are those of the gates and the candidate. With `linear_before_reset`, the reset gate scales the
    state's share of the candidate, and otherwise the state itself.
    """
    gate, squash = activations

    def blend(hidden: Tensor, update: Tensor, candidate: Tensor) -> list[Tensor]:
        return [candidate + update * (hidden - candidate)]

    def reset_after(inputs: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        new = _by_gate(inputs, order + "c")
        old = _by_gate(states[0] @ weights.hidden.mT + weights.hidden_bias, order + "c")
        reset, update = (gate(new[name] + old[name]) for name in "rz")
        return blend(states[0], update, squash(new["c"] + reset * old["c"]))

    def reset_before(inputs: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        size = weights.hidden.shape[1]
        for_gates, for_candidate = P.split(weights.hidden, [2 * size, size], 0)
        to_gates, to_candidate = P.split(inputs, [2 * size, size], -1)
        units = _by_gate(states[0] @ for_gates.mT + to_gates, order)
        candidate = squash((gate(units["r"]) * states[0]) @ for_candidate.mT + to_candidate)
        return blend(states[0], gate(units["z"]), candidate)

    if linear_before_reset:
        return Cell(x @ weights.input.mT + weights.input_bias, reset_after)
    return Cell(_gate_inputs(x, weights), reset_before)


def run(
    cell: Cell, states: Sequence[Tensor], lengths: Tensor | None = None, reverse: bool = False
) -> tuple[Tensor, Sequence[Tensor]]:
    """The outputs of all steps, and the last states.

    At steps past its entry in `lengths`, a sequence keeps its states and puts out zeros.
    """

    def take_step(step: P.Step) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        following = cell.take_step(step.rows[0], step.states)
        if lengths is None:
            return following, following[:1]
        running = lengths.astype(INT64).reshape(lengths.size, 1) > step.number
        kept = [P.where(running, *pair) for pair in zip(following, step.states, strict=True)]
        return kept, [P.where(running, following[0], 0)]

    lasts, (outputs,) = P.scan(
        take_step, cell.inputs.shape[0], states, [cell.inputs], reverse=reverse
    )
    return outputs, lasts
