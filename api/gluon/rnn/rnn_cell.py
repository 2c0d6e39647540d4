"""Cells that are made of other cells."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from symbind import ndarray
from symbind.base import MXNetError
from symbind.gluon._errors import Mismatch
from symbind.gluon.nn.basic_layers import Stack
from symbind.gluon.parameter import ParameterDict, tensor_types
from symbind.gluon.rnn.base import HybridRecurrentCell, RecurrentCell, Step, first_states
from symbind.gluon.rnn.gated import GRUCell, LSTMCell, RNNCell
from symbind.gluon.rnn.sequences import (
    as_tensor,
    as_wanted,
    format_sequence,
    masked,
    namespace_of,
    reversed_steps,
)

__all__ = [
    "BidirectionalCell",
    "DropoutCell",
    "GRUCell",
    "HybridRecurrentCell",
    "HybridSequentialRNNCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RecurrentCell",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]


class _Composite(RecurrentCell):
    """Its states are those of its children, one after another."""

    def _cells(self) -> list[Any]:
        return list(self._children.values())

    def state_info(self, batch_size: int = 0) -> list[Any]:
        return [info for cell in self._cells() for info in cell.state_info(batch_size)]

    def begin_state(self, batch_size: int = 0, func: Any = None, **kwargs: Any) -> list[Any]:
        kwargs |= {} if func is None else {"func": func}  # A cell may have a default of its own.
        each = (cell.begin_state(batch_size=batch_size, **kwargs) for cell in self._cells())
        return [state for states in each for state in states]

    def _with_states(self, states: Sequence[Any]) -> Iterator[tuple[Any, list[Any]]]:
        start = 0
        for cell in self._cells():
            stop = start + len(cell.state_info())
            yield cell, list(states[start:stop])
            start = stop


class _Layered(Stack, _Composite):
    def __call__(self, inputs: Any, states: Sequence[Any]) -> Step:
        self._counter += 1
        new_states = []
        for cell, own in self._with_states(states):
            inputs, own = cell(inputs, own)
            new_states += own
        return inputs, new_states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        self.reset()
        _, axis, F, batch_size = format_sequence(length, inputs, layout, None)
        last_states = []
        for cell, own in self._with_states(first_states(self, F, begin_state, inputs, batch_size)):
            inputs, own = cell.unroll(length, inputs, own, layout, None, valid_length)
            last_states += own
        return as_wanted(inputs, length, axis, merge_outputs), last_states


class SequentialRNNCell(_Layered):
    """The cells that were added to it, each on the output of the last."""


class HybridSequentialRNNCell(_Layered, HybridRecurrentCell):
    """`SequentialRNNCell`, which can be part of a hybrid block."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        return self(inputs, states)


class BidirectionalCell(_Composite, HybridRecurrentCell):
    """One cell forwards and one backwards, with their outputs joined. It can only be unrolled."""

    def __init__(
        self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(prefix="")
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")
        self._output_prefix = output_prefix

    def __call__(self, inputs: Any, states: Any) -> Step:
        raise NotImplementedError("A BidirectionalCell needs the whole sequence: use unroll")

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        self.reset()
        steps, axis, F, batch_size = format_sequence(length, inputs, layout, False)
        left, right = self._with_states(first_states(self, F, begin_state, steps, batch_size))
        ahead, l_states = left[0].unroll(
            length, steps, left[1], layout, merge_outputs, valid_length
        )
        turned = reversed_steps(steps, valid_length)
        back, r_states = right[0].unroll(length, turned, right[1], layout, False, valid_length)
        back, name = reversed_steps(back, valid_length), self._output_prefix
        if isinstance(ahead, tensor_types):
            outputs = F.concat(ahead, as_tensor(back, axis), dim=2, name=f"{name}out")
        else:
            pairs = enumerate(zip(ahead, back, strict=True))
            outputs = [F.concat(*pair, dim=1, name=f"{name}t{at}") for at, pair in pairs]
        return outputs, [*l_states, *r_states]


class DropoutCell(HybridRecurrentCell):
    """Dropout as a cell with no states."""

    def __init__(
        self,
        rate: float,
        axes: Any = (),
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._rate, self._axes = rate, axes

    def _alias(self) -> str:
        return "dropout"

    def state_info(self, batch_size: int = 0) -> list[Any]:
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        if self._rate > 0:
            inputs = F.Dropout(inputs, p=self._rate, axes=self._axes, name=f"t{self._counter}_fwd")
        return inputs, states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        inputs, _, F, _ = format_sequence(length, inputs, layout, merge_outputs)
        if isinstance(inputs, tensor_types):
            self.reset()
            return self.hybrid_forward(F, inputs, begin_state or [])
        return super().unroll(length, inputs, begin_state, layout, merge_outputs)


class ModifierCell(HybridRecurrentCell):
    """The base of cells that wrap one other, and have its parameters and states."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        if base_cell._modified:
            raise MXNetError(f"Another cell wraps {base_cell.name} already")
        base_cell._modified = True
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell

    @property
    def params(self) -> ParameterDict:
        return self.base_cell.params

    def state_info(self, batch_size: int = 0) -> list[Any]:
        return self.base_cell.state_info(batch_size)

    def begin_state(
        self, batch_size: Any = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any
    ) -> list[Any]:
        if callable(batch_size):  # In MXNet, this class alone takes the function first.
            batch_size, func = 0, batch_size
        with self._unwrapped() as cell:
            return cell.begin_state(batch_size=batch_size, func=func, **kwargs)

    @contextmanager
    def _unwrapped(self) -> Iterator[RecurrentCell]:
        self.base_cell._modified = False
        try:
            yield self.base_cell
        finally:
            self.base_cell._modified = True


class RememberingCell(ModifierCell):
    """It keeps something from step to step, besides the states."""

    def hybridize(self, active: bool = True, *args: Any, **hints: Any) -> None:
        """By itself it is not compiled, as a graph of one step would forget that."""
        self.base_cell.hybridize(active, **hints)


class ZoneoutCell(RememberingCell):
    """In training, an element of the output or the states may keep its last value."""

    def __init__(
        self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        if isinstance(base_cell, BidirectionalCell):
            raise Mismatch(
                "Zoneout goes step by step: apply it to each cell of a BidirectionalCell"
            )
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def _alias(self) -> str:
        return "zoneout"

    def reset(self) -> None:
        super().reset()
        self._prev_output = None

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        def mixed(rate: float, new: Any, old: Any) -> Any:
            return F.where(F.Dropout(F.ones_like(new), p=rate), new, old) if rate else new

        output, new_states = self.base_cell(inputs, states)
        last = F.zeros_like(output) if self._prev_output is None else self._prev_output
        self._prev_output = output = mixed(self.zoneout_outputs, output, last)
        pairs = zip(new_states, states, strict=True)
        return output, [mixed(self.zoneout_states, new, old) for new, old in pairs]


class ResidualCell(ModifierCell):
    """Adds the inputs to a cell's output."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        output, states = self.base_cell(inputs, states)
        return F.elemwise_add(output, inputs, name=f"t{self._counter}_fwd"), states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        self.reset()
        with self._unwrapped() as cell:
            outputs, states = cell.unroll(
                length, inputs, begin_state, layout, merge_outputs, valid_length
            )
        axis, F = layout.index("T"), namespace_of(inputs)
        if valid_length is not None:
            inputs = masked(inputs, valid_length, axis)
        if isinstance(outputs, tensor_types):
            return F.elemwise_add(outputs, as_tensor(inputs, axis)), states
        return list(map(F.elemwise_add, outputs, as_wanted(inputs, length, axis, False))), states
