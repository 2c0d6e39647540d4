"""Cells that are made of other cells, and dropout between them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from symbind import symbol as sym
from symbind.base import MXNetError
from symbind.ndarray import NDArray
from symbind.rnn.base import (
    BaseRNNCell,
    RNNParams,
    Steps,
    Weights,
    arrange_steps,
    merge_steps,
    split_steps,
    time_axis,
)
from symbind.symbol import Symbol


class _Container(BaseRNNCell):
    """A cell whose states and weights are those of its members, in their order."""

    def __init__(self, cells: Sequence[BaseRNNCell], params: RNNParams | None = None) -> None:
        super().__init__("", params)
        self._cells: list[BaseRNNCell] = []
        for cell in cells:
            self._adopt(cell)

    def _adopt(self, cell: BaseRNNCell) -> None:
        self._cells.append(cell)
        self.params._params.update(cell.params._params)

    def reset(self) -> None:
        super().reset()
        for cell in self._cells:
            cell.reset()

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, func: Callable[..., Symbol] = sym.zeros, **kwargs: Any) -> list[Symbol]:
        return [state for cell in self._cells for state in cell.begin_state(func, **kwargs)]

    def unpack_weights(self, args: Weights) -> dict[str, NDArray]:
        for cell in self._cells:
            args = cell.unpack_weights(args)
        return dict(args)

    def pack_weights(self, args: Weights) -> dict[str, NDArray]:
        for cell in self._cells:
            args = cell.pack_weights(args)
        return dict(args)

    def _share_out(self, states: Sequence[Symbol]) -> Iterator[tuple[BaseRNNCell, list[Symbol]]]:
        """Each member, with its own among `states`."""
        if len(states) != (count := len(self.state_info)):
            raise MXNetError(f"These cells have {count} states, not {len(states)}")
        remaining = iter(states)
        return ((cell, [next(remaining) for _ in cell.state_info]) for cell in self._cells)


class SequentialRNNCell(_Container):
    """A stack of cells, each of which takes the output of the one before."""

    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__([], params)

    def add(self, cell: BaseRNNCell) -> None:
        """Put `cell` on top."""
        self._adopt(cell)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        following = []
        for cell, own in self._share_out(states):
            inputs, own = cell(inputs, own)
            following += own
        return inputs, following

    def unroll(
        self,
        length: int,
        inputs: Steps,
        begin_state: Sequence[Symbol] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Steps, list[Any]]:
        self.reset()
        last_states = []
        for depth, (cell, own) in enumerate(self._share_out(self._first_states(begin_state)), 1):
            merge = merge_outputs if depth == len(self._cells) else None
            inputs, own = cell.unroll(length, inputs, own, layout, merge)
            last_states += own
        return inputs, last_states


class BidirectionalCell(_Container):
    """Runs `l_cell` forward and `r_cell` backward, and joins their outputs at each step.

    It can only be unrolled, and its last states are a list for each direction.
    """

    def __init__(
        self,
        l_cell: BaseRNNCell,
        r_cell: BaseRNNCell,
        params: RNNParams | None = None,
        output_prefix: str = "bi_",
    ) -> None:
        super().__init__([l_cell, r_cell], params)
        self._output_prefix = output_prefix

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        raise MXNetError("A BidirectionalCell cannot take a single step: use unroll")

    def unroll(
        self,
        length: int,
        inputs: Steps,
        begin_state: Sequence[Symbol] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Steps, list[Any]]:
        self.reset()
        steps = split_steps(length, inputs, layout)
        (l_cell, l_states), (r_cell, r_states) = self._share_out(self._first_states(begin_state))
        forward, l_states = l_cell.unroll(length, steps, l_states, layout, merge_outputs)
        backward, r_states = r_cell.unroll(length, steps[::-1], r_states, layout, merge_outputs)
        prefix = self._output_prefix
        if isinstance(forward, Symbol) and isinstance(backward, Symbol):
            backward = sym.reverse(backward, axis=time_axis(layout))
            return sym.Concat(forward, backward, dim=2, name=f"{prefix}out"), [l_states, r_states]
        forward, backward = (
            split_steps(length, outputs, layout) for outputs in (forward, backward)
        )
        joined = [
            sym.Concat(forward[t], backward[-1 - t], dim=1, name=f"{prefix}t{t}")
            for t in range(length)
        ]
        return joined, [l_states, r_states]


class DropoutCell(BaseRNNCell):
    """Drops a share `dropout` of its input. It has no state."""

    def __init__(
        self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None
    ) -> None:
        super().__init__(prefix, params)
        self.dropout = dropout

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return []

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        return sym.Dropout(inputs, p=self.dropout) if self.dropout > 0 else inputs, list(states)

    def unroll(
        self,
        length: int,
        inputs: Steps,
        begin_state: Sequence[Symbol] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Steps, list[Any]]:
        inputs = arrange_steps(length, inputs, layout, merge_outputs)
        if isinstance(inputs, Symbol):
            return self(inputs, [])
        return super().unroll(length, inputs, begin_state, layout, merge_outputs)


class ModifierCell(_Container):
    """Changes what `base_cell` computes, and keeps its states and weights."""

    def __init__(self, base_cell: BaseRNNCell) -> None:
        super().__init__([base_cell], base_cell.params)
        self.base_cell = base_cell


class ZoneoutCell(ModifierCell):
    """In training, each unit of the output and the states keeps its last value by these odds."""

    def __init__(
        self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        super().__init__(base_cell)
        self.zoneout_outputs = zoneout_outputs
        self.zoneout_states = zoneout_states
        self.prev_output: Symbol | None = None

    def reset(self) -> None:
        super().reset()
        self.prev_output = None

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        output, following = self.base_cell(inputs, states)
        previous = sym.zeros_like(output) if self.prev_output is None else self.prev_output
        self.prev_output = _zone_out(output, previous, self.zoneout_outputs)
        pairs = zip(following, states, strict=True)
        return self.prev_output, [_zone_out(new, old, self.zoneout_states) for new, old in pairs]


def _zone_out(new: Symbol, old: Symbol, rate: float) -> Symbol:
    return sym.where(sym.Dropout(sym.ones_like(new), p=rate), new, old) if rate else new


class ResidualCell(ModifierCell):
    """Adds the input to the output of `base_cell`."""

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        output, following = self.base_cell(inputs, states)
        return _add_input(output, inputs), following

    def unroll(
        self,
        length: int,
        inputs: Steps,
        begin_state: Sequence[Symbol] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Steps, list[Any]]:
        outputs, states = self.base_cell.unroll(length, inputs, begin_state, layout, merge_outputs)
        if isinstance(outputs, Symbol):
            return _add_input(outputs, merge_steps(length, inputs, layout)), states
        return list(map(_add_input, outputs, split_steps(length, inputs, layout))), states


def _add_input(output: Symbol, inputs: Symbol) -> Symbol:
    total: Symbol = sym.elemwise_add(output, inputs, name=f"{output.name}_plus_residual")
    return total
