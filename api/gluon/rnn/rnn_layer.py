"""Recurrent layers, which take a whole sequence through one fused operator."""

import itertools
from collections.abc import Callable
from typing import Any

from symbind import ndarray, symbol
from symbind.base import as_list
from symbind.gluon._errors import Mismatch, check_choice
from symbind.gluon.block import HybridBlock
from symbind.gluon.nn.basic_layers import weight_of
from symbind.gluon.parameter import Parameter
from symbind.gluon.rnn import rnn_cell as cells
from symbind.gluon.rnn.base import make_states
from symbind.gluon.rnn.gated import ROLES
from symbind.ndarray import NDArray
from symbind.ops.mxnet.recurrent import packed_shapes

__all__ = ["GRU", "LSTM", "RNN"]


class _RNNLayer(HybridBlock):
    """`layer(x)` gives the outputs, and `layer(x, states)` gives them and the last states."""

    def __init__(
        self,
        mode: str,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("layout", layout, "TNC", "NTC")
        self._mode, self._hidden_size, self._num_layers = mode, hidden_size, num_layers
        self._layout, self._dropout, self._dir = layout, dropout, 1 + bool(bidirectional)
        self._input_size, self._projection_size = input_size, projection_size or None
        self._dtype, self._use_sequence_length = dtype, use_sequence_length
        self._clipping = {
            "lstm_state_clip_min": state_clip_min,
            "lstm_state_clip_max": state_clip_max,
        }
        self._clipping["lstm_state_clip_nan"] = state_clip_nan
        inits = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )
        self._inits = dict(zip(ROLES, inits, strict=True))
        shapes = packed_shapes(
            mode, input_size, hidden_size, num_layers, self._dir, self._projection_size
        )
        self._packing = [_name(*key) for key in shapes]
        for key in itertools.product(range(num_layers), range(self._dir), (*ROLES, "h2r_weight")):
            if key in shapes:
                init = self._inits.get(key[2], h2r_weight_initializer)
                setattr(
                    self, _name(*key), weight_of(self, _name(*key), shapes[key], init, dtype=dtype)
                )

    def _settings(self) -> str:
        features = self._reg_params["l0_i2h_weight"].shape[1] or None
        shown = f"{features} -> {self._hidden_size}, {self._layout}, num_layers={self._num_layers}"
        return shown + ", bidirectional" * (self._dir == 2)

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """Files name the parameters as if the layer were a stack of cells."""
        found = {}
        for name, parameter in self._reg_params.items():
            place, _, role = name.partition("_")
            cell = f"{place[0]}_cell" if self._dir == 2 else ""
            found[".".join(filter(None, (prefix, "_unfused", place[1:], cell, role)))] = parameter
        return found

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        """The `shape`, `dtype` and `__layout__` of each state."""
        sizes = [self._projection_size or self._hidden_size]
        sizes += [self._hidden_size] * (self._mode == "lstm")
        shapes = [(self._num_layers * self._dir, batch_size, size) for size in sizes]
        return [{"shape": shape, "__layout__": "LNC", "dtype": self._dtype} for shape in shapes]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any
    ) -> list[Any]:
        """First states, each made by `func(name=, shape=, dtype=, **kwargs)`."""
        infos = self.state_info(batch_size)
        return make_states(
            infos, [f"{self.prefix}h0_{at}" for at in range(len(infos))], func, kwargs
        )

    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        if (sequence_length is not None) != self._use_sequence_length:
            raise Mismatch(
                "A layer takes a sequence_length if it was made with use_sequence_length"
            )
        lengths = [sequence_length] * self._use_sequence_length
        if not isinstance(inputs, NDArray):
            given = self.begin_state(0, symbol.zeros) if states is None else as_list(states)
        elif states is None:
            batch_size = inputs.shape[self._layout.index("N")]
            given = self.begin_state(batch_size, ctx=inputs.context, dtype=inputs.dtype)
        else:
            given = as_list(states)
            infos = self.state_info(inputs.shape[self._layout.index("N")])
            if (found := [x.shape for x in given]) != (wanted := [x["shape"] for x in infos]):
                raise Mismatch(f"{self.name} needs states of the shapes {wanted}, not {found}")
        outputs, last_states = super().__call__(inputs, list(given), *lengths)
        return outputs if states is None else (outputs, last_states)

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, sequence_length: Any = None, **weights: Any
    ) -> Any:
        def swapped(x: Any) -> Any:
            return F.swapaxes(x, dim1=0, dim2=1) if self._layout == "NTC" else x

        flat = (weights[name].reshape(-1) for name in self._packing)
        outputs, *last_states = F.RNN(
            swapped(inputs),
            F._internal._rnn_param_concat(*flat, dim=0),
            *states,
            sequence_length=sequence_length,
            use_sequence_length=self._use_sequence_length,
            mode=self._mode,
            state_size=self._hidden_size,
            projection_size=self._projection_size,
            num_layers=self._num_layers,
            bidirectional=self._dir == 2,
            p=self._dropout,
            state_outputs=True,
            **self._clipping,
        )
        return swapped(outputs), last_states

    def _unfuse(self) -> cells.HybridSequentialRNNCell:
        """A stack of cells that shares this layer's parameters."""
        if self._projection_size or self._clipping["lstm_state_clip_min"] is not None:
            raise Mismatch("A layer with a projection or clipping has no cells")
        kind, _, activation = self._mode.partition("_")
        make: Any = {"rnn": cells.RNNCell, "lstm": cells.LSTMCell, "gru": cells.GRUCell}[kind]
        options = {f"{role}_initializer": init for role, init in self._inits.items()}
        options |= {"activation": activation} if activation else {}
        stack = cells.HybridSequentialRNNCell(prefix=self.prefix, params=self.params)
        with stack.name_scope():
            for layer in range(self._num_layers):
                if layer and self._dropout:
                    stack.add(cells.DropoutCell(self._dropout))
                sides = [
                    make(self._hidden_size, prefix=f"{s}{layer}_", **options)
                    for s in "lr"[: self._dir]
                ]
                stack.add(cells.BidirectionalCell(*sides) if self._dir == 2 else sides[0])
        return stack


def _name(layer: int, direction: int, role: str) -> str:
    return f"{'lr'[direction]}{layer}_{role}"


class RNN(_RNNLayer):
    """Stacked layers of `activation(i2h + h2h)`, where that is "relu" or "tanh"."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        **kwargs: Any,
    ) -> None:
        check_choice("activation", activation, "relu", "tanh")
        sizes = hidden_size, num_layers
        super().__init__(f"rnn_{activation}", *sizes, layout, dropout, bidirectional, **kwargs)


class LSTM(_RNNLayer):
    """Stacked long short-term memories, with `dropout` between them."""

    def __init__(self, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("lstm", hidden_size, *args, **kwargs)


class GRU(_RNNLayer):
    """Stacked gated recurrent units, with `dropout` between them."""

    def __init__(self, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("gru", hidden_size, *args, **kwargs)
