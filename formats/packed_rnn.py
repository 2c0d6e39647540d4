"""The one vector of an `RNN` layer's parameters, as the named gates that checkpoints hold."""

import math
from dataclasses import dataclass

import numpy as np

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.graph.types import Array
from symbind.ops.mxnet.recurrent import packed_shapes

GATE_NAMES = {
    "rnn_relu": ("",),
    "rnn_tanh": ("",),
    "lstm": ("_i", "_f", "_c", "_o"),
    "gru": ("_r", "_z", "_o"),
}


@dataclass(frozen=True)
class PackedRnn:
    mode: str
    num_hidden: int
    num_layers: int
    bidirectional: bool
    prefix: str = ""

    def __post_init__(self) -> None:
        if self.mode not in GATE_NAMES:
            raise MXNetError(f"mode must be one of {', '.join(GATE_NAMES)}, not {self.mode!r}")

    @property
    def directions(self) -> str:
        return "lr" if self.bidirectional else "l"

    def gate_shapes(self, input_size: int) -> dict[str, Shape]:
        """The weights of each gate, in the order in which they are packed."""
        sizes = (input_size, self.num_hidden, self.num_layers, len(self.directions))
        shapes = {}
        for (layer, direction, part), shape in packed_shapes(self.mode, *sizes).items():
            cell = f"{self.prefix}{self.directions[direction]}{layer}_"
            for gate in GATE_NAMES[self.mode]:
                shapes[cell + part.replace("_", f"{gate}_")] = (self.num_hidden, *shape[1:])
        return shapes

    def unpack(self, packed: Array) -> dict[str, Array]:
        fixed = sum(map(math.prod, self.gate_shapes(0).values()))
        per_feature = len(self.directions) * len(GATE_NAMES[self.mode]) * self.num_hidden
        input_size, spare = divmod(packed.size - fixed, per_feature)
        if input_size < 1 or spare:
            raise MXNetError(f"{packed.size} parameters fit this cell for no size of input")
        gates, rest = {}, packed.ravel()
        for name, shape in self.gate_shapes(input_size).items():
            own, rest = np.split(rest, [math.prod(shape)])
            gates[name] = own.reshape(shape)
        return gates
