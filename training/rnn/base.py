"""What all cells share. Users' subclasses lean on the underscored names, so those are MXNet's."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symbind import ndarray as nd
from symbind import symbol as sym
from symbind.base import MXNetError
from symbind.ndarray import NDArray
from symbind.symbol import Symbol

# A sequence: one symbol with an axis for the steps, or a symbol for each step.
Steps = Symbol | Sequence[Symbol]
Weights = Mapping[str, NDArray]
Activation = str | Callable[..., Symbol]


def time_axis(layout: str) -> int:
    if "T" not in layout:
        raise MXNetError(f"The layout {layout!r} has no axis T; the usual ones are NTC and TNC")
    return layout.index("T")


def split_steps(length: int, steps: Steps, layout: str) -> list[Symbol]:
    if not isinstance(steps, Symbol):
        if len(steps) != length:
            raise MXNetError(f"Expected a symbol for each of {length} steps, not {len(steps)}")
        return list(steps)
    if len(steps) != 1:
        raise MXNetError("Cannot unroll over a group of symbols: pass list(group) for its steps")
    return list(sym.split(steps, axis=time_axis(layout), num_outputs=length, squeeze_axis=1))


def merge_steps(length: int, steps: Steps, layout: str) -> Symbol:
    if isinstance(steps, Symbol):
        return steps
    axis = time_axis(layout)
    slices = [sym.expand_dims(step, axis=axis) for step in split_steps(length, steps, layout)]
    merged: Symbol = sym.Concat(*slices, dim=axis)
    return merged


def arrange_steps(length: int, steps: Steps, layout: str, merge: bool | None) -> Steps:
    """`steps` as one symbol, as a list, or for None as they are."""
    if merge is None:
        return steps
    return merge_steps(length, steps, layout) if merge else split_steps(length, steps, layout)


def take_weight(weights: dict[str, NDArray], name: str) -> NDArray:
    if name not in weights:
        raise MXNetError(f"The weights lack {name}. Were they saved by the same kind of cell?")
    return weights.pop(name)


def array_like(values: np.ndarray[Any, Any], like: NDArray) -> NDArray:
    return nd.array(values, ctx=like.context, dtype=like.dtype)


class RNNParams:
    """The variables of a cell. Cells that are given the same container share them."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Symbol] = {}

    def get(self, name: str, **kwargs: Any) -> Symbol:
        """The variable `prefix + name`, made with `kwargs` when it is first asked for."""
        name = self._prefix + name
        if name not in self._params:
            self._params[name] = sym.Variable(name, **kwargs)
        return self._params[name]


class BaseRNNCell:
    """One step of a recurrent network. A subclass defines `__call__` and `state_info`."""

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix = prefix
        self._params = RNNParams(prefix) if params is None else params
        self._counter = self._init_counter = -1

    def reset(self) -> None:
        """Start numbering steps and states anew, before building another graph."""
        self._counter = self._init_counter = -1

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        """The output of one step, and the states after it."""
        raise NotImplementedError

    @property
    def params(self) -> RNNParams:
        """The cell's variables."""
        return self._params

    @property
    def state_info(self) -> list[dict[str, Any]]:
        """The `shape`, with 0 for the batch size, and the `__layout__` of each state."""
        raise NotImplementedError

    @property
    def state_shape(self) -> list[tuple[int, ...]]:
        """The shape of each state."""
        return [info["shape"] for info in self.state_info]

    @property
    def _gate_names(self) -> Sequence[str]:
        return ()

    def begin_state(self, func: Callable[..., Symbol] = sym.zeros, **kwargs: Any) -> list[Symbol]:
        """The states before the first step, each made by `func`, such as `sym.Variable`."""
        states = []
        for info in self.state_info:
            self._init_counter += 1
            name = f"{self._prefix}begin_state_{self._init_counter}"
            states.append(func(name=name, **(kwargs | (info or {}))))
        return states

    def unpack_weights(self, args: Weights) -> dict[str, NDArray]:
        """A copy of `args` in which this cell's weights are split into an array for each gate."""
        unpacked = dict(args)
        for whole, parts in self._names_by_gate().items():
            packed = take_weight(unpacked, whole)
            pieces = np.split(packed.asnumpy(), len(parts))
            unpacked.update(zip(parts, (array_like(p, packed) for p in pieces), strict=True))
        return unpacked

    def pack_weights(self, args: Weights) -> dict[str, NDArray]:
        """The inverse of `unpack_weights`."""
        packed = dict(args)
        for whole, parts in self._names_by_gate().items():
            pieces = [take_weight(packed, name) for name in parts]
            packed[whole] = array_like(np.concatenate([p.asnumpy() for p in pieces]), pieces[0])
        return packed

    def _names_by_gate(self) -> dict[str, list[str]]:
        prefix, gates = self._prefix, self._gate_names
        return {
            f"{prefix}{source}_{kind}": [f"{prefix}{source}{gate}_{kind}" for gate in gates]
            for source, kind in itertools.product(("i2h", "h2h"), ("weight", "bias"))
            if gates
        }

    def unroll(
        self,
        length: int,
        inputs: Steps,
        begin_state: Sequence[Symbol] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Steps, list[Any]]:
        """The outputs of `length` steps, and the last states. Both sequences are in `layout`.

        `merge_outputs` asks for one symbol or a list of them; None takes whichever is at hand.
        """
        self.reset()
        steps = split_steps(length, inputs, layout)
        states = self._first_states(begin_state)
        outputs = []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
        return arrange_steps(length, outputs, layout, merge_outputs), states

    def _first_states(self, given: Sequence[Any] | None) -> list[Symbol]:
        """Zeros, or `given` as a flat list: a bidirectional cell returns its states nested."""
        if given is None:
            return self.begin_state()
        return [s for item in given for s in ([item] if isinstance(item, Symbol) else item)]

    def _get_activation(self, inputs: Symbol, activation: Activation, **kwargs: Any) -> Symbol:
        if not isinstance(activation, str):
            return activation(inputs, **kwargs)
        activated: Symbol = sym.Activation(inputs, act_type=activation, **kwargs)
        return activated
