"""The fused recurrent layer, and how it packs all its weights into one vector."""

import math
from typing import Literal

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType, operator
from symbind.ops.mxnet.activation import check_rate, drop
from symbind.ops.mxnet.habits import counts_like_data
from symbind.ops.primitives import Tensor
from symbind.ops.shared import recurrence

Mode = Literal["rnn_relu", "rnn_tanh", "lstm", "gru"]

MAX_LAYERS = 1000
_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}


def packed_shapes(
    mode: str,
    input_size: int,
    state_size: int,
    num_layers: int,
    directions: int,
    projection_size: int | None = None,
) -> dict[tuple[int, int, str], Shape]:
    """The parts of `parameters` in their order, by layer, direction and name."""
    if not 1 <= num_layers <= MAX_LAYERS:
        raise MXNetError(f"num_layers must be from 1 to {MAX_LAYERS}, not {num_layers}")
    if state_size < 1:
        raise MXNetError(f"state_size must be positive, not {state_size}")
    if projection_size is not None and (mode != "lstm" or projection_size < 1):
        raise MXNetError("projection_size must be positive, and is for mode='lstm' only")
    units, output_size = _GATES[mode] * state_size, projection_size or state_size
    weights: dict[tuple[int, int, str], Shape] = {}
    biases: dict[tuple[int, int, str], Shape] = {}
    for layer in range(num_layers):
        for direction in range(directions):
            features = directions * output_size if layer else input_size
            weights[layer, direction, "i2h_weight"] = (units, features)
            weights[layer, direction, "h2h_weight"] = (units, output_size)
            if projection_size is not None:
                weights[layer, direction, "h2r_weight"] = (projection_size, state_size)
            biases[layer, direction, "i2h_bias"] = biases[layer, direction, "h2h_bias"] = (units,)
    return weights | biases


def _inputs(mode: Mode, use_sequence_length: bool) -> list[str]:
    optional = ["state_cell"] * (mode == "lstm") + ["sequence_length"] * use_sequence_length
    return ["data", "parameters", "state", *optional]


def _outputs(mode: Mode, state_outputs: bool) -> list[str]:
    states = ["state_output", "statecell_output"] if mode == "lstm" else ["state_output"]
    return ["output", *states] if state_outputs else ["output"]


def _shapes(
    data: Shape,
    mode: Mode,
    state_size: int,
    num_layers: int,
    bidirectional: bool,
    projection_size: int | None,
) -> dict[str, Shape]:
    if len(data) != 3:
        raise MXNetError("expected data of shape (steps, batch, features)")
    steps, batch, features = data
    directions, output_size = 1 + bidirectional, projection_size or state_size
    parts = packed_shapes(mode, features, state_size, num_layers, directions, projection_size)
    return {
        "parameters": (sum(map(math.prod, parts.values())),),
        "state": (num_layers * directions, batch, output_size),
        "state_cell": (num_layers * directions, batch, state_size),
        "sequence_length": (batch,),
        "output": (steps, batch, directions * output_size),
    }


def _cell_limit(
    low: float | None, high: float | None, clip_nan: bool
) -> recurrence.Activation | None:
    if low is None and high is None:
        return None
    if low is None or high is None or not low <= high:
        raise MXNetError("lstm_state_clip_min and lstm_state_clip_max must be given as a range")
    return lambda cell: P.clip(P.where(P.is_nan(cell), low, cell) if clip_nan else cell, low, high)


@operator(
    "RNN",
    inputs=_inputs,
    outputs=_outputs,
    shapes=_shapes,
    dtypes=counts_like_data("sequence_length"),
)
def rnn(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor | None = None,
    sequence_length: AnyType | None = None,
    *,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    mode: Mode,
    p: float = 0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
    is_train: bool,
    random: P.Random,
) -> list[Tensor]:
    """Stacked recurrent layers over (steps, batch, features), with dropout `p` between them."""
    check_rate(p)
    x = recurrence.clear_padding(P.widen(data), sequence_length)
    directions = 1 + bidirectional
    shapes = packed_shapes(mode, x.shape[2], state_size, num_layers, directions, projection_size)
    pieces = P.split(P.widen(parameters), list(map(math.prod, shapes.values())), 0)
    parts = {key: piece.reshape(*shapes[key]) for key, piece in zip(shapes, pieces, strict=True)}
    limit = _cell_limit(lstm_state_clip_min, lstm_state_clip_max, lstm_state_clip_nan)
    if limit is not None and mode != "lstm":
        raise MXNetError("lstm_state_clip_min and lstm_state_clip_max are for mode='lstm' only")

    def make_cell(x: Tensor, layer: int, direction: int) -> recurrence.Cell:
        names = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")
        weights = recurrence.Weights(*(parts[layer, direction, name] for name in names))
        if mode == "lstm":
            projection = parts.get((layer, direction, "h2r_weight"))
            return recurrence.lstm(x, weights, limit_cell=limit, projection=projection)
        if mode == "gru":
            return recurrence.gru(x, weights)
        return recurrence.elman(x, weights, P.relu if mode == "rnn_relu" else P.tanh)

    given = [P.unstack(P.widen(s), 0) for s in (state, state_cell) if s is not None]
    first_states, last_states = zip(*given, strict=True), []
    for layer in range(num_layers):
        if layer and p and is_train:
            x = drop(x, p, random, x.shape)
        outputs = []
        for direction in range(directions):
            cell = make_cell(x, layer, direction)
            output, states = recurrence.run(
                cell, next(first_states), sequence_length, reverse=direction == 1
            )
            outputs.append(output)
            last_states.append(states)
        x = P.concatenate(outputs, 2)
    final = [P.stack(states) for states in zip(*last_states, strict=True)] if state_outputs else []
    return [y.astype(data.dtype) for y in (x, *final)]
