"""An optimizer together with the states of the weights that it has met."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from symbind.base import MXNetError
from symbind.context import Context
from symbind.ndarray import NDArray
from symbind.optimizer import storage
from symbind.optimizer.compiled import CompiledOptimizer, Steps
from symbind.optimizer.optimizer import Index, Optimizer


class Updater:
    """Call it with (index, grad, weight), or with a list of each, to take a step.

    Updaters may share an optimizer, for replicas or for different models. Each counts its own
    steps, and may have its own `names` for the indices.
    """

    def __init__(self, optimizer: Optimizer, names: Mapping[Index, str] | None = None) -> None:
        self.optimizer = optimizer
        self.states: dict[Index, Any] = {}
        self._names = dict(names or {})
        self._earlier_names = optimizer.idx2name
        self._earlier_counts = copy.deepcopy(optimizer._all_index_update_counts)
        self._counts: dict[Index, int] | None = None  # until the weights' device is known
        self._steps: Steps = {}
        self._unplaced: set[Index] = set()  # loaded, and not yet on their weights' contexts
        self._master_last: set[Index] = set()  # In a file, the float32 copy always comes first.
        self._at_start = [_numbers(owner) for owner in self._owners()]
        optimizer.idx2name = self._names or optimizer.idx2name

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        is_many = isinstance(index, list | tuple)
        indices, grads, weights = (x if is_many else [x] for x in (index, grad, weight))
        if not indices:
            return
        self._take_turn(weights[0].context.device_id)
        states = list(map(self._state, indices, weights))
        optimizer = self.optimizer
        if isinstance(optimizer, CompiledOptimizer) and _keeps_its_update(optimizer):
            optimizer.update_all(indices, weights, grads, states, self._steps)
            return
        for arguments in zip(indices, weights, grads, states, strict=True):
            optimizer.update_multi_precision(*arguments)

    def _take_turn(self, device_id: int) -> None:
        optimizer = self.optimizer
        if self._counts is None:
            self._counts = self._earlier_counts.get(device_id, {})
        optimizer._all_index_update_counts[device_id] = self._counts
        optimizer._set_current_context(device_id)
        optimizer.idx2name = self._names or optimizer.idx2name

    def _state(self, index: Index, weight: NDArray) -> Any:
        if index in self.states and index not in self._unplaced:
            return self.states[index]
        fresh = partial(self.optimizer.create_state_multi_precision, index, weight)
        is_turned = self.optimizer._puts_master_last(weight)
        if (loaded := self.states.get(index)) is None:
            self.states[index] = fresh()
        else:
            is_turned &= isinstance(loaded, tuple)
            self.states[index] = _placed(
                loaded[::-1] if is_turned else loaded, weight.context, fresh
            )
        self._unplaced.discard(index)
        if is_turned:
            self._master_last.add(index)
        return self.states[index]

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states and step counts, as `set_states` takes them. No code is stored."""
        return storage.encode({"updater": self.snapshot()})

    def set_states(self, states: bytes) -> None:
        """Go on from where an updater with the same kind of optimizer stood."""
        with storage.reading(states) as stored:
            self.restore(stored["updater"])

    def snapshot(self) -> dict[str, Any]:
        optimizer, turned = self.optimizer, self._master_last & self.states.keys()
        return {
            "kind": _kind(optimizer),
            "names": self._names or optimizer.idx2name,
            "states": self.states | {index: self.states[index][::-1] for index in turned},
            "counts": self._earlier_counts[0] if self._counts is None else self._counts,
            "num_update": optimizer.num_update,
            "evolved": list(map(_changes, self._at_start, map(_numbers, self._owners()))),
        }

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        optimizer = self.optimizer
        if snapshot["kind"] != _kind(optimizer):
            raise MXNetError(f"they are of {snapshot['kind']}, not of {_kind(optimizer)}")
        for index, name in snapshot["names"].items():
            present = (self._names or optimizer.idx2name).get(index, name)
            if name not in (present, self._earlier_names.get(index)):
                raise MXNetError(f"their weight {index} is {name!r}, not {present!r}")
        self.states = {index: x for index, x in snapshot["states"].items() if x is not None}
        self._unplaced, self._master_last = set(self.states), set()
        self._counts = optimizer._index_update_count = dict(snapshot["counts"])
        optimizer.num_update = snapshot["num_update"]
        # Numbers that training changed carry on, unless the script now starts them otherwise.
        owners = zip(self._owners(), self._at_start, snapshot["evolved"], strict=True)
        for owner, start, evolved in owners:
            if evolved and all(start.get(key) == first for key, (first, _) in evolved.items()):
                vars(owner).update((key, last) for key, (_, last) in evolved.items())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_steps": {}}

    def _owners(self) -> tuple[object, object]:
        return self.optimizer, self.optimizer.lr_scheduler


def get_updater(optimizer: Optimizer) -> Updater:
    """An updater with no states yet."""
    return Updater(optimizer)


def _keeps_its_update(optimizer: CompiledOptimizer) -> bool:
    methods = ("update", "update_multi_precision")
    return all(
        getattr(getattr(optimizer, name), "__func__", None) is getattr(CompiledOptimizer, name)
        for name in methods
    )


def _kind(optimizer: Optimizer) -> str:
    """The built-in class that an optimizer is, or derives from."""
    return next(c.__name__ for c in type(optimizer).__mro__ if c.__module__.startswith("symbind."))


def _numbers(owner: object) -> dict[str, float]:
    attributes = getattr(owner, "__dict__", {}).items()
    return {k: v for k, v in attributes if isinstance(v, int | float) and k != "num_update"}


def _changes(first: Mapping[str, float], last: Mapping[str, float]) -> dict[str, Any]:
    return {key: (first.get(key), value) for key, value in last.items() if first.get(key) != value}


def _placed(state: Any, ctx: Context, fresh: Callable[[], Any]) -> Any:
    """A loaded state on `ctx`. Its objects take their classes from the state that `fresh` makes."""

    def part(key: Any) -> Any:
        return _placed(state[key], ctx, lambda: fresh()[key])

    match state:
        case dict():
            return {key: part(key) for key in state}
        case list() | tuple():
            return type(state)(map(part, range(len(state))))
        case SimpleNamespace():
            return _refilled(fresh(), vars(state), ctx)
    return state.as_in_context(ctx) if isinstance(state, NDArray) else state


def _refilled(made: Any, loaded: Mapping[str, Any], ctx: Context) -> Any:
    fields = {key: _placed(x, ctx, partial(getattr, made, key, None)) for key, x in loaded.items()}
    if hasattr(made, "_replace"):
        return made._replace(**fields)
    if not hasattr(made, "__dict__"):
        raise MXNetError(
            f"The loaded state is an object with {list(fields)}, "
            f"but create_state gives a {type(made).__name__}"
        )
    vars(made).update(fields)
    return made
