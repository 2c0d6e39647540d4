"""RNN, GRU and LSTM. Their weights and states have a first axis for the direction."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Literal

from symbind.base import MXNetError
from symbind.ops import primitives as P
from symbind.ops.attributes import Floats
from symbind.ops.definition import AnyType
from symbind.ops.onnx import activations as A
from symbind.ops.onnx.definition import onnx_operator
from symbind.ops.onnx.indexing import checked
from symbind.ops.primitives import Tensor
from symbind.ops.shared import recurrence
from symbind.ops.shared.activations import softplus
from symbind.ops.shared.recurrence import Activation, Cell, Weights

Direction = Literal["forward", "reverse", "bidirectional"]
Names = tuple[str, ...]

_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "relu": P.relu,
    "tanh": P.tanh,
    "sigmoid": P.sigmoid,
    "affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "leakyrelu": A.leaky_relu,
    "thresholdedrelu": lambda x, alpha=1.0: P.where(x > alpha, x, 0),
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: alpha * P.tanh(x * beta),
    "hardsigmoid": A.hard_sigmoid,
    "elu": A.elu,
    "softsign": lambda x: x / (1 + abs(x)),
    "softplus": softplus,
}


def _activations(names: Names, alphas: Floats, betas: Floats) -> list[Activation]:
    """Each activation that has an alpha or a beta takes the next that is left."""
    unused = {"alpha": list(alphas), "beta": list(betas)}
    chosen: list[Activation] = []
    for name in names:
        if (function := _ACTIVATIONS.get(name.lower())) is None:
            raise MXNetError(f"the activation {name!r} is not supported")
        takes = inspect.signature(function).parameters
        settings = {key: left.pop(0) for key, left in unused.items() if key in takes and left}
        chosen.append(functools.partial(function, **settings))
    return chosen


def _clipped(activation: Activation, limit: float | None) -> Activation:
    return activation if limit is None else lambda x: activation(P.clip(x, -limit, limit))


def _run(
    cell: Callable[[Tensor, Weights, int], Cell],
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    states: Sequence[Tensor | None],
    direction: Direction,
    batch_first: bool,
) -> list[Tensor]:
    """The outputs of all steps, then each last state. `cell` also gets the direction's index."""
    x, input_weight, hidden_weight, bias, lengths = inputs
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    if x.ndim != 3 or input_weight.ndim != 3 or input_weight.shape[0] != len(backward):
        raise MXNetError(f"expected data of 3 axes, and weights for {len(backward)} directions")

    def time_first(y: Tensor) -> Tensor:
        return y.transpose(1, 0, 2) if batch_first else y

    dtype, x = x.dtype, time_first(P.widen(x))
    steps, batch, _ = x.shape
    _, units, size = hidden_weight.shape
    bias = P.full((len(backward), 2 * units), 0, x.dtype) if bias is None else bias
    input_weight, hidden_weight, bias = map(P.widen, (input_weight, hidden_weight, bias))
    lengths = None if lengths is None else checked(lengths, steps + 1).reshape(batch)
    x = recurrence.clear_padding(x, lengths)
    blank = P.full((len(backward), batch, size), 0, x.dtype)
    first = [blank if s is None else P.broadcast_to(time_first(s), blank.shape) for s in states]
    outputs, lasts = [], []
    for at, reverse in enumerate(backward):
        weights = Weights(input_weight[at], hidden_weight[at], *P.split(bias[at], [units] * 2, 0))
        starts = [P.widen(state[at]) for state in first]
        output, last = recurrence.run(cell(x, weights, at), starts, lengths, reverse)
        outputs.append(output)
        lasts.append(last)
    y = P.stack(outputs, 1)
    finals = (time_first(P.stack(state)) for state in zip(*lasts, strict=True))
    return [z.astype(dtype) for z in (y.transpose(2, 0, 1, 3) if batch_first else y, *finals)]


@onnx_operator("RNN", outputs=("output", "hidden"), ignored=("hidden_size",))
def rnn(
    x: Tensor,
    input_weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None = None,
    lengths: AnyType | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Names = ("Tanh",) * 2,
    clip: float | None = None,
    direction: Direction = "forward",
    layout: bool = False,
) -> list[Tensor]:
    functions = _activations(activations, activation_alpha, activation_beta)

    def cell(data: Tensor, weights: Weights, at: int) -> Cell:
        return recurrence.elman(data, weights, _clipped(functions[at], clip))

    return _run(cell, (x, input_weight, hidden_weight, bias, lengths), [hidden], direction, layout)


@onnx_operator("GRU", outputs=("output", "hidden"), ignored=("hidden_size",))
def gru(
    x: Tensor,
    input_weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None = None,
    lengths: AnyType | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Names = ("Sigmoid", "Tanh") * 2,
    clip: float | None = None,
    direction: Direction = "forward",
    layout: bool = False,
    linear_before_reset: bool = False,
) -> list[Tensor]:
    functions = _activations(activations, activation_alpha, activation_beta)

    def cell(data: Tensor, weights: Weights, at: int) -> Cell:
        own = [_clipped(function, clip) for function in functions[2 * at : 2 * at + 2]]
        return recurrence.gru(data, weights, "zr", own, linear_before_reset=linear_before_reset)

    return _run(cell, (x, input_weight, hidden_weight, bias, lengths), [hidden], direction, layout)


@onnx_operator("LSTM", outputs=("output", "hidden", "cell"), ignored=("hidden_size",))
def lstm(
    x: Tensor,
    input_weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None = None,
    lengths: AnyType | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Names = ("Sigmoid", "Tanh", "Tanh") * 2,
    clip: float | None = None,
    direction: Direction = "forward",
    input_forget: bool = False,
    layout: bool = False,
) -> list[Tensor]:
    functions = _activations(activations, activation_alpha, activation_beta)

    def cell(data: Tensor, weights: Weights, at: int) -> Cell:
        gate, candidate, squash = functions[3 * at : 3 * at + 3]
        own = [_clipped(gate, clip), _clipped(candidate, clip), squash]
        holes = None if peepholes is None else P.unstack(P.widen(peepholes[at]).reshape(3, -1), 0)
        return recurrence.lstm(data, weights, "iofc", own, peepholes=holes, coupled=input_forget)

    inputs = (x, input_weight, hidden_weight, bias, lengths)
    return _run(cell, inputs, [hidden, memory], direction, layout)
