"""The cells that have weights. Their steps serve both dense and convolutional products."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from symbind.gluon.nn.basic_layers import weight_of
from symbind.gluon.parameter import ParameterDict
from symbind.gluon.rnn.base import HybridRecurrentCell, Step

ROLES = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")


class GatedCell(HybridRecurrentCell):
    """Each step takes a product of the inputs, `i2h`, and one of the first state, `h2h`."""

    _kind: ClassVar[str]
    _gate_count: ClassVar[int]
    _state_count = 1
    _channel_axis = 1
    _activation: Any = "tanh"
    _hidden_size: int

    def _alias(self) -> str:
        return self._kind

    def _declare(self, shapes: Mapping[str, Sequence[int]], inits: Sequence[Any]) -> None:
        for (role, shape), init in zip(shapes.items(), inits, strict=True):
            setattr(self, role, weight_of(self, role, shape, init))

    def _declare_dense(self, hidden_size: int, input_size: int, *inits: Any) -> None:
        self._hidden_size, self._input_size = hidden_size, input_size
        units = self._gate_count * hidden_size
        shapes = (units, input_size), (units, hidden_size), (units,), (units,)
        self._declare(dict(zip(ROLES, shapes, strict=True)), inits)

    def _settings(self) -> str:
        units, features, *_ = self._reg_params["i2h_weight"].shape
        return f"{features or None} -> {units}"

    def state_info(self, batch_size: int = 0) -> list[Any]:
        shape = batch_size, self._hidden_size
        return [{"shape": shape, "__layout__": "NC"} for _ in range(self._state_count)]

    def _product(self, F: Any, role: str, x: Any, weight: Any, bias: Any) -> Any:
        units = self._gate_count * self._hidden_size
        return F.FullyConnected(x, weight, bias, num_hidden=units, name=self._named(role))

    def _named(self, role: str) -> str:
        return f"t{self._counter}_{role}"

    def _gates(self, F: Any, x: Any, role: str) -> Any:
        count, axis = self._gate_count, self._channel_axis
        return F.SliceChannel(x, num_outputs=count, axis=axis, name=self._named(role))

    def _apply(self, F: Any, activation: Any, x: Any, role: str) -> Any:
        return self._get_activation(F, x, activation, name=self._named(role))

    def _step(self, F: Any, i2h: Any, h2h: Any, states: Sequence[Any]) -> Step:
        raise NotImplementedError

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> Step:
        i2h = self._product(F, "i2h", inputs, i2h_weight, i2h_bias)
        return self._step(F, i2h, self._product(F, "h2h", states[0], h2h_weight, h2h_bias), states)


class ElmanStep(GatedCell):
    _kind, _gate_count = "rnn", 1

    def _step(self, F: Any, i2h: Any, h2h: Any, states: Sequence[Any]) -> Step:
        output = self._apply(F, self._activation, i2h + h2h, "out")
        return output, [output]


class LSTMStep(GatedCell):
    _kind, _gate_count, _state_count = "lstm", 4, 2
    _recurrent_activation: Any = "sigmoid"

    def _step(self, F: Any, i2h: Any, h2h: Any, states: Sequence[Any]) -> Step:
        gate, squash = self._recurrent_activation, self._activation
        parts = zip(
            (gate, gate, squash, gate), self._gates(F, i2h + h2h, "slice"), "ifco", strict=True
        )
        admit, keep, news, show = (self._apply(F, *part) for part in parts)
        cell = F.elemwise_add(keep * states[1], admit * news, name=self._named("state"))
        output = F.elemwise_mul(show, self._apply(F, squash, cell, "tanh"), name=self._named("out"))
        return output, [output, cell]


class GRUStep(GatedCell):
    _kind, _gate_count = "gru", 3

    def _step(self, F: Any, i2h: Any, h2h: Any, states: Sequence[Any]) -> Step:
        seen, known = self._gates(F, i2h, "i2h_slice"), self._gates(F, h2h, "h2h_slice")
        reset = self._apply(F, "sigmoid", seen[0] + known[0], "r_act")
        keep = self._apply(F, "sigmoid", seen[1] + known[1], "z_act")
        news = self._apply(F, self._activation, seen[2] + reset * known[2], "h_act")
        output = F.elemwise_add((1 - keep) * news, keep * states[0], name=self._named("out"))
        return output, [output]


class RNNCell(ElmanStep):
    """`activation(i2h + h2h)`, which is also the state."""

    def __init__(
        self,
        hidden_size: int,
        activation: Any = "tanh",
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._activation = activation
        weights = i2h_weight_initializer, h2h_weight_initializer
        self._declare_dense(
            hidden_size, input_size, *weights, i2h_bias_initializer, h2h_bias_initializer
        )


class GRUCell(GRUStep):
    """A gated recurrent unit, whose reset gate comes after the product with the state."""

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        weights = i2h_weight_initializer, h2h_weight_initializer
        self._declare_dense(
            hidden_size, input_size, *weights, i2h_bias_initializer, h2h_bias_initializer
        )


class LSTMCell(LSTMStep):
    """A long short-term memory. Its states are its output and its cell."""

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        super().__init__(prefix, params)
        self._activation, self._recurrent_activation = activation, recurrent_activation
        weights = i2h_weight_initializer, h2h_weight_initializer
        self._declare_dense(
            hidden_size, input_size, *weights, i2h_bias_initializer, h2h_bias_initializer
        )
