"""One set of weights under a family of symbols, such as a network unrolled to several lengths."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

from symbind.base import MXNetError
from symbind.context import Context
from symbind.io import DataDesc
from symbind.metric import EvalMetric
from symbind.module import checkpoints
from symbind.module.base_module import (
    DEFAULT_INITIALIZER,
    DEFAULT_OPTIMIZER_PARAMS,
    BaseModule,
    Params,
)
from symbind.module.checkpoints import Weights
from symbind.module.module import Module
from symbind.name import NameManager
from symbind.symbol import Symbol

SymbolMaker = Callable[[Any], tuple[Symbol, Sequence[str], Sequence[str] | None]]

# Beyond the two that were used last, buckets may keep this many bytes of inputs and outputs.
MAX_IDLE_BYTES = 64 << 20


class BucketingModule(BaseModule):
    """Runs each batch on the symbol for its `bucket_key`.

    `sym_gen(key)` gives (symbol, data_names, label_names). The default bucket's symbol must have
    every weight. Other arguments are those of `Module`.
    """

    def __init__(
        self,
        sym_gen: SymbolMaker,
        default_bucket_key: Hashable = None,
        logger: Any = logging,
        context: Context | Sequence[Context] | None = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: object = None,
        compression_params: object = None,
    ) -> None:
        super().__init__(logger)
        if default_bucket_key is None:
            raise MXNetError("A BucketingModule needs a default_bucket_key")

        def module_for(key: Hashable) -> Module:
            with NameManager():  # Automatic names must agree between buckets.
                symbol, data_names, label_names = sym_gen(key)
            fixed = list(fixed_param_names or ())
            if fixed and key != default_bucket_key:
                fixed = [name for name in symbol.list_arguments() if name in fixed]
            options = work_load_list, fixed, state_names, group2ctxs, compression_params
            module = Module(symbol, data_names, label_names, logger, context, *options)
            module._data_order = self._data_order
            return module

        self._module_for = module_for
        self._default_bucket_key = default_bucket_key
        self._default = self._curr_module = module_for(default_bucket_key)
        self._buckets = {default_bucket_key: self._default}
        self._recent: list[Module] = []  # those that hold arrays, but the default; latest first
        self._grad_req: Any = "write"
        self._monitors: list[Any] = []

    @classmethod
    def load(
        cls,
        prefix: str,
        epoch: int,
        sym_gen: SymbolMaker | None = None,
        default_bucket_key: Hashable = None,
        load_optimizer_states: bool = False,
        **kwargs: Any,
    ) -> Self:
        """A module with a checkpoint's weights, and the symbols that `sym_gen` makes."""
        if sym_gen is None:
            raise MXNetError("BucketingModule.load needs sym_gen, which a checkpoint cannot hold")
        module = cls(sym_gen, default_bucket_key, **kwargs)
        weights = checkpoints.load_params(prefix, epoch)
        states = (
            checkpoints.states_file(prefix, epoch, weights[0]) if load_optimizer_states else None
        )
        module._default._hold(weights, states)
        module.params_initialized = True
        return module

    def save_checkpoint(
        self,
        prefix: str,
        epoch: int,
        remove_amp_cast: bool = False,
        save_optimizer_states: bool = False,
    ) -> None:
        """Write the default bucket's checkpoint, which holds every weight."""
        self._default.save_checkpoint(prefix, epoch, save_optimizer_states, remove_amp_cast)

    @property
    def symbol(self) -> Symbol | None:
        return self._curr_module.symbol

    @property
    def data_names(self) -> Sequence[str]:
        return self._curr_module.data_names

    @property
    def output_names(self) -> Sequence[str]:
        return self._curr_module.output_names

    @property
    def data_shapes(self) -> list[DataDesc]:
        return self._curr_module.data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        return self._curr_module.label_shapes

    @property
    def _output_axes(self) -> Sequence[int]:
        return self._curr_module._output_axes

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        return self._curr_module.output_shapes

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: BucketingModule | None = None,
        grad_req: Any = "write",
    ) -> None:
        """Bind the default bucket. Each other one is bound when its first batch arrives."""
        was_bound, default = self.binded, self._default
        shared = None if shared_module is None else shared_module._default
        modes = for_training, inputs_need_grad, force_rebind
        default.bind(data_shapes, label_shapes, *modes, shared, grad_req)
        if force_rebind or not was_bound:
            self._curr_module, self._buckets = default, {self._default_bucket_key: default}
            self.binded, self.params_initialized = True, default.params_initialized
            self.optimizer_initialized = default.optimizer_initialized
            self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
            self._grad_req, self._monitors, self._recent = grad_req, [], []

    def switch_bucket(
        self,
        bucket_key: Hashable,
        data_shapes: Sequence[Any] | None,
        label_shapes: Sequence[Any] | None = None,
    ) -> None:
        """Make a bucket the present one. The shapes are needed only the first time."""
        self._require("binded")
        if bucket_key not in self._buckets:
            if not data_shapes:
                raise MXNetError(f"The first batch of bucket {bucket_key!r} needs provide_data")
            module = self._module_for(bucket_key)
            modes = self.for_training, self.inputs_need_grad, False
            module.bind(data_shapes, label_shapes, *modes, self._default, self._grad_req)
            for monitor in self._monitors:
                module.install_monitor(monitor)
            self._buckets[bucket_key] = module
        if (module := self._buckets[bucket_key]) is not self._curr_module:
            self._curr_module = module
            self._release_idle()

    def _release_idle(self) -> None:
        if (current := self._curr_module) is not self._default:
            self._recent = [current, *(each for each in self._recent if each is not current)]
        idle_bytes = sum(module._exec_group.nbytes for module in self._recent[2:])
        while idle_bytes > MAX_IDLE_BYTES:
            oldest = self._recent.pop()._exec_group
            idle_bytes -= oldest.nbytes
            oldest.release()

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        options = allow_missing, force_init, allow_extra
        self._default.init_params(initializer, arg_params, aux_params, *options)
        for module in (self, *self._buckets.values()):
            module.params_initialized = True

    def get_params(self) -> Weights:
        return self._default.get_params()

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        self._default.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        for module in self._buckets.values():
            module.borrow_optimizer(self._default)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        key = getattr(data_batch, "bucket_key", None)
        self.switch_bucket(
            self._default_bucket_key if key is None else key,
            getattr(data_batch, "provide_data", None),
            getattr(data_batch, "provide_label", None),
        )
        self._curr_module.forward(data_batch, is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._curr_module.backward(out_grads)

    def update(self) -> None:
        self._curr_module.update()

    def _pool_statistics(self) -> None:
        self._default._pool_statistics()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_states(merge_multi_context)

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        self._curr_module.set_states(states, value)

    def update_metric(self, eval_metric: EvalMetric, labels: Any, pre_sliced: bool = False) -> None:
        self._curr_module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        for module in self._buckets.values():
            module.install_monitor(mon)
        self._monitors.append(mon)
