"""The plain, LSTM and GRU cells."""

from collections.abc import Sequence
from typing import Any

from symbind import symbol as sym
from symbind.formats.packed_rnn import GATE_NAMES
from symbind.initializer import LSTMBias
from symbind.rnn.base import Activation, BaseRNNCell, RNNParams
from symbind.symbol import Symbol

# The suffixes of the gates' weights, in the order in which they are packed.


class GatedCell(BaseRNNCell):
    """A cell whose gates each see a linear function of the input and one of the last output."""

    _mode: str
    _activation: Activation = "tanh"
    _channel_axis = 1

    def _add_weights(self, num_hidden: int, **initializers: Any) -> None:
        self._num_hidden = num_hidden
        self._iW, self._iB, self._hW, self._hB = (
            self.params.get(name, init=initializers.get(name))
            for name in ("i2h_weight", "i2h_bias", "h2h_weight", "h2h_bias")
        )

    @property
    def _gate_names(self) -> Sequence[str]:
        return GATE_NAMES[self._mode]

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [self._describe_state() for _ in range(2 if self._mode == "lstm" else 1)]

    def _describe_state(self) -> dict[str, Any]:
        return {"shape": (0, self._num_hidden), "__layout__": "NC"}

    def _next_name(self) -> str:
        self._counter += 1
        return f"{self._prefix}t{self._counter}_"

    def _linear_parts(self, inputs: Symbol, hidden: Symbol, name: str) -> tuple[Symbol, Symbol]:
        units = self._num_hidden * len(self._gate_names)
        return (
            sym.FullyConnected(inputs, self._iW, self._iB, num_hidden=units, name=f"{name}i2h"),
            sym.FullyConnected(hidden, self._hW, self._hB, num_hidden=units, name=f"{name}h2h"),
        )

    def _by_gate(self, units: Symbol, name: str) -> list[Symbol]:
        count = len(self._gate_names)
        return list(sym.SliceChannel(units, num_outputs=count, axis=self._channel_axis, name=name))


class RNNCell(GatedCell):
    """`activation(i2h(input) + h2h(state))`, where `activation` is a name or a function."""

    _mode = "rnn_tanh"

    def __init__(
        self,
        num_hidden: int,
        activation: Activation = "tanh",
        prefix: str = "rnn_",
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._activation = activation
        self._add_weights(num_hidden)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        name = self._next_name()
        new, old = self._linear_parts(inputs, states[0], name)
        output = self._get_activation(new + old, self._activation, name=f"{name}out")
        return output, [output]


class LSTMCell(GatedCell):
    """Long short-term memory. The forget gate's bias is initialised to `forget_bias`."""

    _mode = "lstm"

    def __init__(
        self,
        num_hidden: int,
        prefix: str = "lstm_",
        params: RNNParams | None = None,
        forget_bias: float = 1.0,
    ) -> None:
        super().__init__(prefix, params)
        self._add_weights(num_hidden, i2h_bias=LSTMBias(forget_bias=forget_bias))

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        name = self._next_name()
        new, old = self._linear_parts(inputs, states[0], name)
        taken, kept, candidate, shown = (
            self._get_activation(units, self._activation if g == "c" else "sigmoid", name=name + g)
            for g, units in zip("ifco", self._by_gate(new + old, f"{name}slice"), strict=True)
        )
        cell = sym.elemwise_add(kept * states[1], taken * candidate, name=f"{name}state")
        squashed = self._get_activation(cell, self._activation)
        output = sym.elemwise_mul(shown, squashed, name=f"{name}out")
        return output, [output, cell]


class GRUCell(GatedCell):
    """The gated recurrent unit. As in the fused layer, it resets after the linear function."""

    _mode = "gru"

    def __init__(
        self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None
    ) -> None:
        super().__init__(prefix, params)
        self._add_weights(num_hidden)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        name = self._next_name()
        from_input, from_state = self._linear_parts(inputs, states[0], f"{name}_")
        new = self._by_gate(from_input, f"{name}_i2h_slice")
        old = self._by_gate(from_state, f"{name}_h2h_slice")
        reset = self._get_activation(new[0] + old[0], "sigmoid", name=f"{name}_r_act")
        update = self._get_activation(new[1] + old[1], "sigmoid", name=f"{name}_z_act")
        candidate = self._get_activation(
            new[2] + reset * old[2], self._activation, name=f"{name}_h_act"
        )
        output = sym.elemwise_add((1 - update) * candidate, update * states[0], name=f"{name}out")
        return output, [output]
