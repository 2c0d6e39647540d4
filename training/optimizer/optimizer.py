"""What every optimizer keeps: step counts, and the learning rate and decay of each weight."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from symbind import ndarray
from symbind.base import MXNetError, as_list
from symbind.base.registry import Class, Registry
from symbind.lr_scheduler import DEFAULT_RATE, DefaultRate, LRScheduler
from symbind.ndarray import NDArray
from symbind.symbol import Symbol

Index = int | str

_LR_MULT, _WD_MULT = "__lr_mult__", "__wd_mult__"


class RateIsScheduled(MXNetError, UserWarning):
    """An attempt to set a rate that a schedule decides. MXNet raises a `UserWarning` for it."""


class Optimizer:
    """The base of optimizers. A subclass defines `update`, and `create_state` if it needs any.

    Gradients are multiplied by `rescale_grad`, and then clipped to `clip_gradient`. A weight's
    rate and decay are scaled by the `lr_mult` and `wd_mult` of its variable in `sym`. Of the names
    in `param_idx2name`, only those that end in `_weight` or `_gamma` decay by default.
    The multipliers of Gluon's parameters, which `param_dict` holds by index, come before all these.
    `multi_precision` keeps a float32 copy of each float16 weight.
    """

    opt_registry: ClassVar[dict[str, type[Optimizer]]]
    aggregate_num = 0  # Subclasses written for MXNet read it. `update` gets one weight at a time.
    _decaying_names: tuple[str, ...] = ("_weight", "_gamma")
    _master_comes_last = False  # in the pair of a float32 copy and its state

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: LRScheduler | None = None,
        sym: Symbol | None = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Any, Any] | None = None,
    ) -> None:
        self.rescale_grad = rescale_grad
        self.idx2name = dict(param_idx2name or {})
        self.param_dict = param_dict or {}
        self.wd = wd
        self.clip_gradient = clip_gradient
        self.lr: float = DEFAULT_RATE if learning_rate is None else learning_rate
        self.lr_scheduler = lr_scheduler
        if lr_scheduler is not None and learning_rate is not None:
            _offer_rate(lr_scheduler, learning_rate)
        self.begin_num_update = self.num_update = begin_num_update
        self.multi_precision = multi_precision
        self._index_update_count: dict[Index, int] = {}
        self._all_index_update_counts = {0: self._index_update_count}  # by device
        self.sym_info = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self._declared = _declared_multipliers(sym)
        self._spared: set[str] = set()  # from decay, for their names alone
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: Class) -> Class:
        """A class decorator that lets `create` find an optimizer by its name, in any case."""
        return _registry.register(klass)

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> Optimizer:
        """The optimizer of this name, made with `kwargs`."""
        return _registry.create(name, **kwargs)

    @property
    def learning_rate(self) -> float:
        """The rate at the present step."""
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            raise RateIsScheduled("This optimizer's lr_scheduler decides its learning rate")
        self.lr = lr

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Scale the rate of weights, by name or index, in place of what an earlier call gave."""
        self.lr_mult = {**self._declared[_LR_MULT], **args_lr_mult}

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Scale the decay of weights, by name or index, in place of what an earlier call gave."""
        chosen = {**self._declared[_WD_MULT], **args_wd_mult}
        spared = [
            name for name in self.idx2name.values() if not name.endswith(self._decaying_names)
        ]
        self._spared = {*spared} - {*chosen}
        self.wd_mult = dict.fromkeys(spared, 0.0) | chosen

    def _heed(self, sym: Symbol) -> None:
        """Take up the multipliers of a symbol's variables, where the script has set no others."""
        declared = _declared_multipliers(sym)
        self._declared = {key: found | self._declared[key] for key, found in declared.items()}
        self.lr_mult = declared[_LR_MULT] | self.lr_mult
        overruled = self._spared & {*declared[_WD_MULT]}
        kept = {name: x for name, x in self.wd_mult.items() if x or name not in overruled}
        self.wd_mult = declared[_WD_MULT] | kept

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """What `update` keeps for a weight: None, numbers and arrays, in tuples, lists or dicts."""

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Change `weight` and `state` in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        """`create_state`; for a weight that needs a float32 copy, the copy paired with its own."""
        if not self._has_master(weight):
            return self.create_state(index, weight)
        master = weight.astype(np.float32)
        state = self.create_state(index, master)
        return (state, master) if self._master_comes_last else (master, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """`update`, with a state from `create_state_multi_precision`. Each may also be a list."""
        if isinstance(index, list | tuple):
            for arguments in zip(index, weight, grad, state, strict=True):
                self.update_multi_precision(*arguments)
        elif self._has_master(weight):
            master, state = self._master_and_state(state)
            # Where the script has written to the weight, the copy is out of date.
            is_current = (master.astype(np.float16) == weight).astype(np.float32)
            master[:] = ndarray.where(is_current, master, weight.astype(np.float32))
            self.update(index, master, grad.astype(np.float32), state)
            weight[:] = master
        else:
            self.update(index, weight, grad, state)

    def _has_master(self, weight: NDArray) -> bool:
        return self.multi_precision and weight.dtype is np.float16

    def _master_and_state(self, pair: Any) -> tuple[Any, Any]:
        return (pair[-1], pair[0]) if self._master_comes_last else (pair[0], pair[-1])

    def _puts_master_last(self, weight: NDArray) -> bool:
        """Whether the state of this weight is known to be a pair that ends in its float32 copy."""
        make = type(self).create_state_multi_precision
        is_known = make is Optimizer.create_state_multi_precision
        return is_known and self._master_comes_last and self._has_master(weight)

    # Subclasses written for MXNet call these six, or override them.

    def _set_current_context(self, device_id: int) -> None:
        self._index_update_count = self._all_index_update_counts.setdefault(device_id, {})

    def _update_count(self, index: Index | list[Index] | tuple[Index, ...]) -> None:
        for each in as_list(index):
            count = self._index_update_count.get(each, self.begin_num_update) + 1
            self._index_update_count[each] = count
            self.num_update = max(self.num_update, count)

    def _get_lr(self, index: Index) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Index) -> float:
        return self._get_wds([index])[0]

    def _get_lrs(self, indices: Sequence[Index]) -> list[float]:
        rate = self.learning_rate
        return [rate * self._multiplier("lr_mult", index) for index in indices]

    def _get_wds(self, indices: Sequence[Index]) -> list[float]:
        return [self.wd * self._multiplier("wd_mult", index) for index in indices]

    def _multiplier(self, kind: str, index: Index) -> float:
        if index in self.param_dict:
            return float(getattr(self.param_dict[index], kind))
        table: Mapping[Any, float] = getattr(self, kind)
        return table[index] if index in table else table.get(self.idx2name.get(index), 1.0)

    def __getstate__(self) -> Any:
        """A copy of an optimizer takes no copy of the parameters along."""
        return vars(self) | {"param_dict": {}}


def _declared_multipliers(sym: Symbol | None) -> dict[str, dict[Any, float]]:
    every, names = ({}, []) if sym is None else (sym.attr_dict(), sym.list_arguments())
    attrs = {name: every.get(name, {}) for name in names}
    return {
        key: {name: float(found[key]) for name, found in attrs.items() if key in found}
        for key in (_LR_MULT, _WD_MULT)
    }


def _offer_rate(schedule: Any, rate: float) -> None:
    """Start a schedule at the optimizer's rate, unless only the schedule's was chosen."""
    if not isinstance(schedule, LRScheduler):
        schedule.base_lr = rate
    elif not isinstance(rate, DefaultRate) or isinstance(
        getattr(schedule, "base_lr", DEFAULT_RATE), DefaultRate
    ):
        schedule._start_at(rate)


_registry = Registry(Optimizer, "optimizer")
Optimizer.opt_registry = _registry.classes
register = Optimizer.register
create = Optimizer.create_optimizer
