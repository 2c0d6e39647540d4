"""What every optimizer keeps: step counts, and the learning rate and decay of each weight."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from symbind.base import MXNetError, as_list
from symbind.base.registry import Class, Registry
from symbind.lr_scheduler import LRScheduler
from symbind.ndarray import NDArray
from symbind.symbol import Symbol

Index = int | str


class Optimizer:
    """The base of optimizers. A subclass defines `update`, and `create_state` if it needs any.

    Gradients are multiplied by `rescale_grad`, and then clipped to `clip_gradient`. A weight's
    rate and decay are scaled by the `lr_mult` and `wd_mult` of its variable in `sym`. Of the names
    in `param_idx2name`, only those that end in `_weight` or `_gamma` decay by default.
    `multi_precision` keeps a float32 copy of each float16 weight.
    """

    opt_registry: ClassVar[dict[str, type[Optimizer]]]
    aggregate_num = 0  # Subclasses written for MXNet read it. `update` gets one weight at a time.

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
    ) -> None:
        self.rescale_grad = rescale_grad
        self.idx2name = dict(param_idx2name or {})
        self.param_dict: dict[Index, Any] = {}  # Only Gluon fills it, but subclasses look.
        self.wd = wd
        self.clip_gradient = clip_gradient
        self.lr = 0.01 if learning_rate is None else learning_rate
        self.lr_scheduler = lr_scheduler
        if lr_scheduler is not None and learning_rate is not None:
            lr_scheduler.base_lr = learning_rate
        self.begin_num_update = self.num_update = begin_num_update
        self.multi_precision = multi_precision
        self._index_update_count: dict[Index, int] = {}
        attrs = {} if sym is None else sym.attr_dict()
        self.sym_info = () if sym is None else (attrs, sym.list_arguments())
        self._declared = {
            key: {name: float(found[key]) for name, found in attrs.items() if key in found}
            for key in ("__lr_mult__", "__wd_mult__")
        }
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
            raise MXNetError("This optimizer's lr_scheduler decides its learning rate")
        self.lr = lr

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Scale the rate of weights, by name or index, in place of what an earlier call gave."""
        self.lr_mult = {**self._declared["__lr_mult__"], **args_lr_mult}

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Scale the decay of weights, by name or index, in place of what an earlier call gave."""
        spared = {n: 0.0 for n in self.idx2name.values() if not n.endswith(("_weight", "_gamma"))}
        self.wd_mult = {**spared, **self._declared["__wd_mult__"], **args_wd_mult}

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """What `update` keeps for a weight: None, numbers and arrays, in tuples, lists or dicts."""

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Change `weight` and `state` in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        """`create_state`; for a weight that needs a float32 copy, the copy and its state."""
        if not self._has_master(weight):
            return self.create_state(index, weight)
        master = weight.astype(np.float32)
        return master, self.create_state(index, master)

    def update_multi_precision(
        self, index: Index, weight: NDArray, grad: NDArray, state: Any
    ) -> None:
        """`update`, with a state from `create_state_multi_precision`."""
        if not self._has_master(weight):
            self.update(index, weight, grad, state)
            return
        master, state = state
        self.update(index, master, grad.astype(np.float32), state)
        weight[:] = master

    def _has_master(self, weight: NDArray) -> bool:
        return self.multi_precision and weight.dtype is np.float16

    # Subclasses written for MXNet call these five, or override them.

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
        return [rate * self._multiplier(self.lr_mult, index) for index in indices]

    def _get_wds(self, indices: Sequence[Index]) -> list[float]:
        return [self.wd * self._multiplier(self.wd_mult, index) for index in indices]

    def _multiplier(self, table: Mapping[Any, float], index: Index) -> float:
        return table[index] if index in table else table.get(self.idx2name.get(index), 1.0)


_registry = Registry(Optimizer, "optimizer")
Optimizer.opt_registry = _registry.classes
register = Optimizer.register
create = Optimizer.create_optimizer
