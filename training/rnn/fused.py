"""The cell that unrolls into one `RNN` layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symbind import symbol as sym
from symbind.base import MXNetError
from symbind.formats.packed_rnn import GATE_NAMES, PackedRnn
from symbind.initializer import FusedRNN
from symbind.ndarray import NDArray
from symbind.rnn.base import (
    BaseRNNCell,
    RNNParams,
    Steps,
    Weights,
    arrange_steps,
    array_like,
    merge_steps,
    take_weight,
    time_axis,
)
from symbind.rnn.cells import GRUCell, LSTMCell, RNNCell
from symbind.rnn.wrappers import BidirectionalCell, DropoutCell, SequentialRNNCell
from symbind.symbol import Symbol


class FusedRNNCell(BaseRNNCell):
    """Stacked recurrent layers with all their weights in one vector. It can only be unrolled."""

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._num_hidden = num_hidden
        self._num_layers = num_layers
        self._mode = mode
        self._packing = PackedRnn(mode, num_hidden, num_layers, bidirectional, self._prefix)
        self._directions = self._packing.directions
        self._dropout = dropout
        self._get_next_state = get_next_state
        self._forget_bias = forget_bias
        initializer = FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        self._parameter = self.params.get("parameters", init=initializer)

    @property
    def state_info(self) -> list[dict[str, Any]]:
        shape = (self._num_layers * len(self._directions), 0, self._num_hidden)
        return [{"shape": shape, "__layout__": "LNC"} for _ in range(1 + (self._mode == "lstm"))]

    @property
    def _gate_names(self) -> Sequence[str]:
        return GATE_NAMES[self._mode]

    def unpack_weights(self, args: Weights) -> dict[str, NDArray]:
        unpacked = dict(args)
        packed = take_weight(unpacked, str(self._parameter.name))
        gates = self._packing.unpack(packed.asnumpy())
        return unpacked | {name: array_like(values, packed) for name, values in gates.items()}

    def pack_weights(self, args: Weights) -> dict[str, NDArray]:
        packed = dict(args)
        pieces = {name: take_weight(packed, name) for name in self._packing.gate_shapes(0)}
        first = next(iter(pieces.values()))
        for name, shape in self._packing.gate_shapes(first.shape[-1]).items():
            if pieces[name].shape != shape:
                raise MXNetError(f"Expected {name} to have shape {shape}, not {pieces[name].shape}")
        values = np.concatenate([piece.asnumpy().ravel() for piece in pieces.values()])
        return packed | {str(self._parameter.name): array_like(values, first)}

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        raise MXNetError("A FusedRNNCell cannot take a single step: use unroll, or unfuse it")

    def unroll(
        self,
        length: int,
        inputs: Steps,
        begin_state: Sequence[Symbol] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Steps, list[Any]]:
        self.reset()
        if (axis := time_axis(layout)) > 1:
            raise MXNetError(f"A FusedRNNCell takes the layout TNC or NTC, not {layout}")

        def steps_first(sequence: Symbol) -> Symbol:
            return sym.swapaxes(sequence, dim1=0, dim2=1) if axis else sequence

        outputs, *states = sym.RNN(
            steps_first(merge_steps(length, inputs, layout)),
            self._parameter,
            *self._first_states(begin_state),
            state_size=self._num_hidden,
            num_layers=self._num_layers,
            bidirectional=len(self._directions) == 2,
            p=self._dropout,
            state_outputs=self._get_next_state,
            mode=self._mode,
            name=f"{self._prefix}rnn",
        )
        for state in states:
            state._set_attr(__layout__="LNC")
        return arrange_steps(length, steps_first(outputs), layout, merge_outputs), states

    def unfuse(self) -> SequentialRNNCell:
        """A stack of plain cells that computes the same from the same unpacked weights."""
        stack = SequentialRNNCell()
        for layer in range(self._num_layers):
            if layer and self._dropout > 0:
                stack.add(DropoutCell(self._dropout, prefix=f"{self._prefix}_dropout{layer - 1}_"))
            forward, *backward = (
                self._cell(f"{self._prefix}{d}{layer}_") for d in self._directions
            )
            joined = f"{self._prefix}bi_l{layer}_"
            stack.add(
                BidirectionalCell(forward, backward[0], None, joined) if backward else forward
            )
        return stack

    def _cell(self, prefix: str) -> BaseRNNCell:
        if self._mode == "lstm":
            return LSTMCell(self._num_hidden, prefix, forget_bias=self._forget_bias)
        if self._mode == "gru":
            return GRUCell(self._num_hidden, prefix)
        return RNNCell(self._num_hidden, self._mode.removeprefix("rnn_"), prefix)
