"""What all recurrent cells share: their first states, and running them along a sequence."""

from collections.abc import Callable, Sequence
from typing import Any

from symbind import ndarray
from symbind.base import MXNetError
from symbind.gluon.block import Block, HybridBlock
from symbind.gluon.block.nesting import tensors_in
from symbind.gluon.parameter import ParameterDict
from symbind.gluon.rnn.sequences import as_wanted, format_sequence, masked
from symbind.ndarray import NDArray

Step = tuple[Any, list[Any]]  # the output or outputs, and the states


def make_states(
    infos: Sequence[dict[str, Any] | None],
    names: Sequence[str],
    func: Callable[..., Any],
    options: dict[str, Any],
) -> list[Any]:
    described = [{k: v for k, v in (info or {}).items() if k != "__layout__"} for info in infos]
    return [func(name=n, **info | options) for n, info in zip(names, described, strict=True)]


class RecurrentCell(Block):
    """The base of cells: `output, states = cell(inputs, states)` is one step in time."""

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._modified = False  # whether another cell wraps it
        self.reset()

    def reset(self) -> None:
        """Start a new sequence."""
        self._init_counter = self._counter = -1
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def state_info(self, batch_size: int = 0) -> list[Any]:
        """The `shape` and `__layout__` of each state."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any
    ) -> list[Any]:
        """First states, each made by `func(name=, shape=, **kwargs)`."""
        if self._modified:
            raise MXNetError(f"Another cell wraps {self.name}: ask that one for the states")
        infos, first = self.state_info(batch_size), self._init_counter + 1
        self._init_counter += len(infos)
        names = [f"{self._prefix}begin_state_{first + at}" for at in range(len(infos))]
        return make_states(infos, names, func, kwargs)

    def forward(self, inputs: Any, states: Any) -> Any:
        self._counter += 1
        return super().forward(inputs, states)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        """The outputs of `length` steps, which `merge_outputs` makes one tensor; and the states.

        With `valid_length`, each sample's outputs past it are zeros, and its states stop there.
        """
        self.reset()
        steps, axis, F, batch_size = format_sequence(length, inputs, layout, False)
        states = first_states(self, F, begin_state, steps, batch_size)
        outputs, history = [], []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
            history.append(states)
        if valid_length is None:
            return as_wanted(outputs, length, axis, merge_outputs), states
        stacks = (F.stack(*state, axis=0) for state in zip(*history, strict=True))
        states = [F.SequenceLast(x, valid_length, use_sequence_length=True) for x in stacks]
        return as_wanted(masked(outputs, valid_length, axis), length, axis, merge_outputs), states

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        if isinstance(activation, Block):
            return activation(inputs)
        if isinstance(activation, str):
            return F.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs, **kwargs)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell that defines `hybrid_forward(F, inputs, states, **its parameters)`."""


def first_states(cell: Any, F: Any, given: Any, inputs: Any, batch_size: int) -> Any:
    """The states that were given, or else zeros that suit the inputs."""
    if given is not None:
        return given
    first = next(tensors_in([inputs]))
    if not isinstance(first, NDArray):
        return cell.begin_state(func=F.zeros, batch_size=batch_size)
    with first.context:
        return cell.begin_state(func=F.zeros, batch_size=batch_size, dtype=first.dtype)
