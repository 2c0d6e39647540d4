"""The LSTM whose weights are integers, and whose operands are quantised as they arise."""

from collections.abc import Sequence

from symbind.base import MXNetError
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType
from symbind.ops.onnx.indexing import checked
from symbind.ops.onnx.microsoft.definition import microsoft_operator, plus
from symbind.ops.onnx.microsoft.quantized import dynamic_quantize_matmul
from symbind.ops.onnx.recurrent import Direction, Names
from symbind.ops.primitives import Tensor
from symbind.ops.shared import recurrence

_USUAL = ("sigmoid", "tanh", "tanh") * 2


@microsoft_operator(
    "DynamicQuantizeLSTM",
    outputs=("output", "hidden", "cell"),
    ignored=("activation_alpha", "activation_beta"),
)
def dynamic_quantize_lstm(
    x: Tensor,
    input_weight: AnyType,
    hidden_weight: AnyType,
    bias: Tensor | None,
    lengths: AnyType | None,
    hidden: Tensor | None,
    memory: Tensor | None,
    peepholes: Tensor | None,
    input_scale: Tensor,
    input_zero: AnyType,
    hidden_scale: Tensor,
    hidden_zero: AnyType,
    *,
    hidden_size: int,
    activations: Names = (),
    clip: float | None = None,
    direction: Direction = "forward",
    input_forget: bool = False,
) -> list[Tensor]:
    """ONNX's LSTM, but that the weights are transposed."""
    if tuple(map(str.lower, activations)) != _USUAL[: len(activations)]:
        raise MXNetError(f"the activations {activations} are not supported")
    steps, batch, _ = x.shape
    lengths = None if lengths is None else checked(lengths, steps + 1).reshape(batch)
    blank = P.full((batch, hidden_size), 0, x.dtype)

    def run(at: int, reverse: bool) -> list[Tensor]:
        offsets = None if bias is None else P.reduce_sum(bias[at].reshape(2, 4 * hidden_size), 0)
        inputs = dynamic_quantize_matmul(x, input_weight[at], input_scale[at], input_zero[at])
        weights = hidden_weight[at], hidden_scale[at], hidden_zero[at]

        def bounded(units: Tensor) -> Tensor:
            return units if clip is None else P.clip(units, -clip, clip)

        def gate(units: Tensor, hole: int, cell: Tensor) -> Tensor:
            seen = None if peepholes is None else peepholes[at].reshape(3, hidden_size)[hole] * cell
            return P.sigmoid(bounded(plus(units, seen)))

        def take_step(given: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
            last, cell = states
            units = given + dynamic_quantize_matmul(last, *weights)
            entry, exit_, forget, candidate = P.split(units, [hidden_size] * 4, -1)
            taken = gate(entry, 0, cell)
            kept = 1 - taken if input_forget else gate(forget, 2, cell)
            cell = kept * cell + taken * P.tanh(bounded(candidate))
            return [gate(exit_, 1, cell) * P.tanh(cell), cell]

        starts = [blank if state is None else state[at] for state in (hidden, memory)]
        cell = recurrence.Cell(plus(inputs, offsets), take_step)
        output, states = recurrence.run(cell, starts, lengths, reverse)
        return [output, *states]

    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    outputs, *states = zip(*map(run, range(2), backward), strict=True)
    return [P.stack(outputs, 1), *map(P.stack, states)]
