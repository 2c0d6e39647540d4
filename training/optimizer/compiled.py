"""Optimizers whose step is a function of tensors, compiled for many weights at once."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symbind import ndarray
from symbind.base import MXNetError
from symbind.formats.entries import ROW_SPARSE
from symbind.graph.types import FLOAT32, FLOAT64, Array
from symbind.ndarray import NDArray
from symbind.ops import primitives as P
from symbind.ops.definition import Updated
from symbind.ops.primitives import Tensor
from symbind.optimizer.optimizer import Index, Optimizer
from symbind.runtime.in_place import InPlaceFunction
from symbind.runtime.sparse_buffer import load_rows, rows_of, store_rows

Rule: TypeAlias = "partial[Updated]"
Steps: TypeAlias = "dict[tuple[object, ...], _Step]"

_LEAST_ROWS = 64  # The room for a lazy step is a power of two, so that few are compiled.


class Slot(NamedTuple):
    """One weight's arrays. `master` is the weight itself, or its float32 copy."""

    weight: NDArray
    master: NDArray
    states: tuple[NDArray, ...]

    def arrays(self) -> tuple[NDArray, ...]:
        return self.weight, self.master, *self.states


class CompiledOptimizer(Optimizer):
    """A subclass gives its `_rule`, the `_rates` that the rule takes, and its `_state_count`."""

    lazy_update = False  # Rows that a `row_sparse` gradient lacks stay as they are.
    _state_count = 0
    _moves_at_rate_zero = False  # The rule divides by the rate, or ignores it: skip such weights.

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._steps: Steps = {}

    def _rule(self) -> Rule:
        """`rule(weight, grad, *states, **rates)`. What is bound here is compiled in."""
        raise NotImplementedError

    def _rates(self, index: Index) -> dict[str, float]:
        """The numbers for this step of one weight, which may change at no cost."""
        lr, wd = self._get_lr(index), self._get_wd(index)
        return {"lr": lr, "wd": wd, "rescale_grad": self.rescale_grad}

    @property
    def _clip(self) -> float:
        """`clip_gradient` as the rules take it."""
        return self.clip_gradient or -1.0

    def create_state(self, index: Index, weight: NDArray) -> Any:
        states = tuple(self._zeros_like(weight) for _ in range(self._state_count))
        return states[0] if len(states) == 1 else states

    @staticmethod
    def _zeros_like(weight: NDArray) -> NDArray:
        return ndarray.zeros(weight.shape, weight.context, weight.dtype)

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """A step for one weight, or for several if each argument is a list."""
        if not isinstance(index, list | tuple):
            index, weight, grad, state = [index], [weight], [grad], [state]
        slots = [Slot(w, w, _as_tuple(own)) for w, own in zip(weight, state, strict=True)]
        self._update_slots(index, slots, grad, self._steps)

    def update_all(
        self,
        indices: Sequence[Index],
        weights: Sequence[NDArray],
        grads: Sequence[NDArray],
        states: Sequence[Any],
        steps: "Steps | None" = None,
    ) -> None:
        """`update_multi_precision` for several weights, in one push.

        Callers that take turns with one optimizer each keep their own compiled `steps`.
        """
        slots = []
        for weight, state in zip(weights, states, strict=True):
            is_mixed = self._has_master(weight)
            master, state = self._master_and_state(state) if is_mixed else (weight, state)
            slots.append(Slot(weight, master, _as_tuple(state)))
        self._update_slots(indices, slots, grads, self._steps if steps is None else steps)

    def _update_slots(
        self,
        indices: Sequence[Index],
        slots: Sequence[Slot],
        grads: Sequence[NDArray],
        steps: Steps,
    ) -> None:
        rows = []
        for index, slot, grad in zip(indices, slots, grads, strict=True):
            self._update_count(index)
            if self._moves_at_rate_zero and not self._get_lr(index):
                continue
            if getattr(grad, "stype", None) == ROW_SPARSE and self.lazy_update:
                self._update_rows(index, slot, grad, steps)
            else:
                rows.append((index, slot, grad, self._rates(index)))
        if not rows:
            return
        indices, slots, grads, rates = zip(*rows, strict=True)
        key, rule = (slots[0].weight.context, *indices), self._rule()
        step = steps.get(key)
        if step is None or not step.serves(rule, slots, grads):
            for index, slot, grad, _ in rows:
                self._check(index, slot, grad)
            # A caller that brings new gradient arrays each time must not cause a compile each time.
            copies_grads = step is not None and step.serves(rule, slots, step.grads)
            step = steps[key] = _Step(rule, slots, grads, list(rates[0]), copies_grads)
        step.push(grads, [tuple(row.values()) for row in rates])

    def _update_rows(self, index: Index, slot: Slot, grad: NDArray, steps: Steps) -> None:
        """A step for just the rows that the gradient has. They take it in small arrays."""
        self._check(index, slot, grad)
        entries, rule, rates = rows_of(grad.handle), self._rule(), self._rates(index)
        if not (count := len(entries.indices)):
            return
        room = max(1 << (count - 1).bit_length(), _LEAST_ROWS)
        wholes = list({x.handle: x for x in slot.arrays()}.values())
        key = (slot.weight.context, index, room, *(x.handle.type for x in wholes))
        if (step := steps.get(key)) is None or not step.serves(rule, step.slots, step.grads):
            parts = {x.handle: _first_rows(x, room) for x in wholes}
            weight, master, *states = (parts[x.handle] for x in slot.arrays())
            small = Slot(weight, master, tuple(states))
            step = steps[key] = _Step(rule, [small], [_first_rows(grad, room)], list(rates), False)
        own = dict.fromkeys(x.handle for x in step.slots[0].arrays())
        pairs = list(zip((x.handle for x in wholes), own, strict=True))
        load_rows(entries.indices, pairs)
        step.grads[0].handle.update(partial(_fill_first, entries.data))
        step.push(step.grads, [tuple(rates.values())])
        store_rows(entries.indices, pairs)

    def _takes_states(self, count: int) -> bool:
        return count == self._state_count

    def _state_shape(self, weight: NDArray) -> tuple[int, ...]:
        return weight.shape

    def _check(self, index: Index, slot: Slot, grad: NDArray) -> None:
        shapes = [getattr(x, "shape", None) for x in (grad, slot.master, *slot.states)]
        expected = [slot.weight.shape] * 2 + [self._state_shape(slot.weight)] * len(slot.states)
        if shapes != expected or not self._takes_states(len(slot.states)):
            raise MXNetError(
                f"{type(self).__name__} cannot update {self.idx2name.get(index, index)!r} of shape "
                f"{slot.weight.shape} with a gradient {shapes[0]} and states {shapes[2:]}"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_steps": {}}


def _first_rows(like: NDArray, count: int) -> NDArray:
    return ndarray.zeros((count, *like.shape[1:]), like.context, like.dtype)


def _fill_first(rows: Array, values: Array) -> None:
    values[: len(rows)] = rows
    values[len(rows) :] = 0


def _as_tuple(state: Any) -> tuple[NDArray, ...]:
    parts = state if isinstance(state, list | tuple) else [state]
    return tuple(part for part in parts if part is not None)


def _current(master: Tensor, weight: Tensor) -> Tensor:
    """A float32 copy, brought up to date where the script has written to its weight."""
    if master is weight:
        return weight
    return P.where(P.equal(master.astype(weight.dtype), weight), master, weight.astype(FLOAT32))


def _identity(rule: Rule, slots: Sequence[Slot]) -> list[object]:
    return [rule.func, rule.keywords, *(x.handle for slot in slots for x in slot.arrays())]


class _Step:
    """A rule, compiled for particular arrays. It reads its rates from a table, a row a weight."""

    def __init__(
        self,
        rule: Rule,
        slots: Sequence[Slot],
        grads: Sequence[NDArray],
        rate_names: list[str],
        copies_grads: bool,
    ) -> None:
        self.grads = [grad.copy() for grad in grads] if copies_grads else list(grads)
        self.slots, self._copies_grads = slots, copies_grads
        self._identity = _identity(rule, slots)
        is_wide = any(slot.weight.dtype is np.float64 for slot in slots)
        shape, ctx = (len(slots), len(rate_names)), slots[0].weight.context
        self._table = ndarray.zeros(shape, ctx, FLOAT64 if is_wide else FLOAT32)
        self._rates: object = None
        owned = (x for slot in slots for x in slot.arrays())
        arrays = {x.handle: x for x in (*owned, *self.grads, self._table)}

        def step(tensors: Sequence[Tensor]) -> dict[Tensor, Tensor]:
            by_handle = dict(zip(arrays, tensors, strict=True))
            table, stores = by_handle[self._table.handle], {}
            for row, (slot, grad) in enumerate(zip(slots, self.grads, strict=True)):
                weight, master, *states = (by_handle[x.handle] for x in slot.arrays())
                inputs = _current(master, weight), by_handle[grad.handle], *states
                dtype = FLOAT64 if master.dtype == FLOAT64 else FLOAT32
                rates = {name: table[row, at].astype(dtype) for at, name in enumerate(rate_names)}
                new = rule(*(x.astype(dtype) for x in inputs), **rates)
                assert isinstance(new.outputs, Tensor)
                stores[master] = stores[weight] = new.outputs
                stores.update(zip(states, new.states.values(), strict=True))
            return stores

        self._function = InPlaceFunction(step, list(arrays.values()), "optimizer")

    def serves(self, rule: Rule, slots: Sequence[Slot], grads: Sequence[NDArray]) -> bool:
        return self._identity == _identity(rule, slots) and (
            self._copies_grads
            or all(a.handle is b.handle for a, b in zip(grads, self.grads, strict=True))
        )

    def push(self, grads: Sequence[NDArray], rates: list[tuple[float, ...]]) -> None:
        if self._copies_grads:
            for grad, own in zip(grads, self.grads, strict=True):
                grad.copyto(own)
        if rates != self._rates:
            self._table[:] = np.array(rates)
            self._rates = rates
        self._function.push()
