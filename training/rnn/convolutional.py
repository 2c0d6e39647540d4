"""Cells whose inputs and states are images, and whose linear functions are convolutions."""

import functools
from collections.abc import Sequence
from typing import Any

from symbind import symbol as sym
from symbind.base import MXNetError
from symbind.rnn.base import Activation, BaseRNNCell, RNNParams
from symbind.rnn.cells import GatedCell, GRUCell, LSTMCell, RNNCell
from symbind.symbol import Symbol

_LEAKY = functools.partial(sym.LeakyReLU, act_type="leaky", slope=0.2)


class BaseConvRNNCell(GatedCell):
    """A cell over inputs of `input_shape`, with states of `num_hidden` channels."""

    _mode = "rnn_tanh"
    _default_prefix = ""

    def __init__(
        self,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Sequence[int] = (3, 3),
        h2h_dilate: Sequence[int] = (1, 1),
        i2h_kernel: Sequence[int] = (3, 3),
        i2h_stride: Sequence[int] = (1, 1),
        i2h_pad: Sequence[int] = (1, 1),
        i2h_dilate: Sequence[int] = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Activation = _LEAKY,
        prefix: str | None = None,
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        if not all(extent % 2 for extent in h2h_kernel):
            raise MXNetError(f"h2h_kernel={h2h_kernel} must be odd, to keep the state's size")
        BaseRNNCell.__init__(self, self._default_prefix if prefix is None else prefix, params)
        self._add_weights(
            num_hidden,
            i2h_weight=i2h_weight_initializer,
            h2h_weight=h2h_weight_initializer,
            i2h_bias=i2h_bias_initializer,
            h2h_bias=h2h_bias_initializer,
        )
        self._activation = activation
        self._layout = conv_layout
        self._channel_axis = conv_layout.find("C")
        self._i2h = {
            "kernel": i2h_kernel,
            "stride": i2h_stride,
            "pad": i2h_pad,
            "dilate": i2h_dilate,
            "layout": conv_layout,
        }
        keep_size = tuple(k // 2 * d for k, d in zip(h2h_kernel, h2h_dilate, strict=True))
        self._h2h = {
            "kernel": h2h_kernel,
            "pad": keep_size,
            "dilate": h2h_dilate,
            "layout": conv_layout,
        }
        trial = sym.Convolution(sym.var("data"), num_filter=num_hidden, name="i2h", **self._i2h)
        _, (shape,), _ = trial.infer_shape(data=(1, *input_shape[1:]))
        self._state_shape = (0, *shape[1:])

    def _describe_state(self) -> dict[str, Any]:
        return {"shape": self._state_shape, "__layout__": self._layout}

    def _linear_parts(self, inputs: Symbol, hidden: Symbol, name: str) -> tuple[Symbol, Symbol]:
        convolve = functools.partial(
            sym.Convolution, num_filter=self._num_hidden * len(self._gate_names)
        )
        return (
            convolve(inputs, self._iW, self._iB, name=f"{name}i2h", **self._i2h),
            convolve(hidden, self._hW, self._hB, name=f"{name}h2h", **self._h2h),
        )


class ConvRNNCell(BaseConvRNNCell, RNNCell):
    """`RNNCell`, with convolutions."""

    _default_prefix = "ConvRNN_"


class ConvLSTMCell(BaseConvRNNCell, LSTMCell):
    """`LSTMCell`, with convolutions."""

    _mode = "lstm"
    _default_prefix = "ConvLSTM_"


class ConvGRUCell(BaseConvRNNCell, GRUCell):
    """`GRUCell`, with convolutions."""

    _mode = "gru"
    _default_prefix = "ConvGRU_"
