"""Cells that MXNet kept in `contrib`."""

from collections.abc import Sequence
from typing import Any, ClassVar

from symbind.gluon._errors import Mismatch
from symbind.gluon.nn.conv_layers import (
    Sizes,
    checked_layout,
    filter_shape,
    in_three_ranks,
    per_axis,
)
from symbind.gluon.parameter import ParameterDict
from symbind.gluon.rnn import BidirectionalCell, RecurrentCell
from symbind.gluon.rnn.base import Step, first_states
from symbind.gluon.rnn.gated import ROLES, ElmanStep, GatedCell, GRUStep, LSTMStep
from symbind.gluon.rnn.rnn_cell import RememberingCell
from symbind.gluon.rnn.sequences import as_wanted, format_sequence, masked, namespace_of

__all__ = [
    "Conv1DGRUCell",
    "Conv1DLSTMCell",
    "Conv1DRNNCell",
    "Conv2DGRUCell",
    "Conv2DLSTMCell",
    "Conv2DRNNCell",
    "Conv3DGRUCell",
    "Conv3DLSTMCell",
    "Conv3DRNNCell",
    "LSTMPCell",
    "VariationalDropoutCell",
    "dynamic_unroll",
]


class VariationalDropoutCell(RememberingCell):
    """Dropout of the inputs, the first state and the outputs, with the same masks until `reset`."""

    def __init__(
        self,
        base_cell: RecurrentCell,
        drop_inputs: float = 0.0,
        drop_states: float = 0.0,
        drop_outputs: float = 0.0,
    ) -> None:
        if drop_states and isinstance(base_cell, BidirectionalCell):
            raise Mismatch("To drop states, wrap each cell of a BidirectionalCell")
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states = drop_inputs, drop_states
        self.drop_outputs = drop_outputs

    def _alias(self) -> str:
        return "vardrop"

    def reset(self) -> None:
        super().reset()
        self._masks: dict[str, Any] = {}

    def _dropped(self, F: Any, role: str, x: Any, rate: float) -> Any:
        if rate and role not in self._masks:
            self._masks[role] = F.Dropout(F.ones_like(F.BlockGrad(x)), p=rate)
        return x * self._masks[role] if rate else x

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        states = [
            *(self._dropped(F, "state", x, self.drop_states) for x in states[:1]),
            *states[1:],
        ]
        output, states = self.base_cell(
            self._dropped(F, "inputs", inputs, self.drop_inputs), states
        )
        return self._dropped(F, "output", output, self.drop_outputs), states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        if self.drop_states:
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        self.reset()
        inputs, axis, F, batch_size = format_sequence(length, inputs, layout, True)
        states = first_states(self, F, begin_state, inputs, batch_size)
        inputs = _dropped_along(inputs, self.drop_inputs, axis)
        outputs, states = self.base_cell.unroll(length, inputs, states, layout, True, valid_length)
        outputs = _dropped_along(outputs, self.drop_outputs, axis)
        return as_wanted(outputs, length, axis, merge_outputs), states


def _dropped_along(x: Any, rate: float, axis: int) -> Any:
    return namespace_of(x).Dropout(x, p=rate, axes=(axis,)) if rate else x


def dynamic_unroll(
    cell: RecurrentCell,
    inputs: Any,
    begin_state: Sequence[Any],
    drop_inputs: float = 0,
    drop_outputs: float = 0,
    layout: str = "TNC",
    valid_length: Any = None,
) -> Step:
    """`cell.unroll` as one loop, for a tensor of any length."""
    axis, F = layout.index("T"), namespace_of(inputs)

    def time_first(x: Any) -> Any:
        return x.swapaxes(0, axis) if axis else x

    def step(row: Any, carried: list[Any]) -> Step:
        if valid_length is None:
            return cell(row, carried)  # type: ignore[no-any-return]
        *states, remaining = carried
        output, new = cell(row, states)
        kept = (F.where(remaining > 0, a, b) for a, b in zip(new, states, strict=True))
        return output, [*kept, remaining - 1]

    rows = time_first(_dropped_along(inputs, drop_inputs, axis))
    counter = [] if valid_length is None else [valid_length]
    outputs, states = F.contrib.foreach(step, rows, [*begin_state, *counter])
    outputs = _dropped_along(time_first(outputs), drop_outputs, axis)
    return (masked(outputs, valid_length, axis), states[:-1]) if counter else (outputs, states)


class LSTMPCell(LSTMStep):
    """A long short-term memory whose output is projected to `projection_size`."""

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._hidden_size, self._projection_size = hidden_size, projection_size
        self._input_size, units = input_size, 4 * hidden_size
        shapes = {
            "i2h_weight": (units, input_size),
            "h2h_weight": (units, projection_size),
            "h2r_weight": (projection_size, hidden_size),
            "i2h_bias": (units,),
            "h2h_bias": (units,),
        }
        weights = i2h_weight_initializer, h2h_weight_initializer, h2r_weight_initializer
        self._declare(shapes, (*weights, i2h_bias_initializer, h2h_bias_initializer))

    def _alias(self) -> str:
        return "lstmp"

    def state_info(self, batch_size: int = 0) -> list[Any]:
        sizes = self._projection_size, self._hidden_size
        return [{"shape": (batch_size, size), "__layout__": "NC"} for size in sizes]

    def hybrid_forward(self, F: Any, *args: Any, **weights: Any) -> Step:
        h2r_weight = weights.pop("h2r_weight")
        hidden, (_, cell) = super().hybrid_forward(F, *args, **weights)
        attrs = {"num_hidden": self._projection_size, "no_bias": True, "name": self._named("out")}
        output = F.FullyConnected(hidden, h2r_weight, **attrs)
        return output, [output, cell]


class _Convolutional(GatedCell):
    """`input_shape` is that of one sample at one step. `h2h_kernel` must be odd."""

    _rank: ClassVar[int]

    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: Sizes,
        h2h_kernel: Sizes,
        i2h_pad: Sizes = 0,
        i2h_dilate: Sizes = 1,
        h2h_dilate: Sizes = 1,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str | None = None,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._activation, self._layout = activation, checked_layout(conv_layout, self._rank)
        self._channel_axis = self._layout.index("C")
        given = {"kernel": i2h_kernel, "dilate": i2h_dilate, "pad": i2h_pad}
        i2h = {key: per_axis(f"i2h_{key}", sizes, self._rank) for key, sizes in given.items()}
        given = {"kernel": h2h_kernel, "dilate": h2h_dilate}
        h2h = {key: per_axis(f"h2h_{key}", sizes, self._rank) for key, sizes in given.items()}
        if not all(taps % 2 for taps in h2h["kernel"]):
            raise Mismatch(
                f"h2h_kernel must be odd, so that the state keeps its size, not {h2h_kernel}"
            )
        h2h["pad"] = tuple(taps // 2 * gap for taps, gap in zip(*h2h.values(), strict=True))
        self._windows = {"i2h": i2h, "h2h": h2h}

        extents = list(input_shape)
        in_channels = extents.pop(self._channel_axis - 1)
        reaches = zip(extents, *i2h.values(), strict=True)
        self._state_shape = [n + 2 * pad - (taps - 1) * gap for n, taps, gap, pad in reaches]
        self._state_shape.insert(self._channel_axis - 1, hidden_channels)
        self._units = units = self._gate_count * hidden_channels
        shapes = (
            filter_shape(units, in_channels, i2h["kernel"], self._layout),
            filter_shape(units, hidden_channels, h2h["kernel"], self._layout),
            *[(units,)] * 2,
        )
        inits = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )
        self._declare(dict(zip(ROLES, shapes, strict=True)), inits)

    def _alias(self) -> str:
        return f"conv_{self._kind}"

    def state_info(self, batch_size: int = 0) -> list[Any]:
        shape = batch_size, *self._state_shape
        return [{"shape": shape, "__layout__": self._layout} for _ in range(self._state_count)]

    def _product(self, F: Any, role: str, x: Any, weight: Any, bias: Any) -> Any:
        attrs = {"num_filter": self._units, "layout": self._layout, **self._windows[role]}
        return F.Convolution(x, weight, bias, name=self._named(role), **attrs)


def _convolutional(kind: str, step: type) -> list[Any]:
    base = type(f"_Conv{kind}Cell", (_Convolutional, step), {})
    doc = f"`{kind}Cell`, with {{}}-D convolutions for its products."
    return in_three_ranks(f"Conv{{}}D{kind}Cell", base, doc, __name__)


Conv1DRNNCell, Conv2DRNNCell, Conv3DRNNCell = _convolutional("RNN", ElmanStep)
Conv1DLSTMCell, Conv2DLSTMCell, Conv3DLSTMCell = _convolutional("LSTM", LSTMStep)
Conv1DGRUCell, Conv2DGRUCell, Conv3DGRUCell = _convolutional("GRU", GRUStep)
