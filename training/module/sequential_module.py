"""A chain of modules, each fed the outputs of the one before."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from symbind.base import MXNetError
from symbind.io import DataDesc
from symbind.metric import EvalMetric
from symbind.module.base_module import (
    DEFAULT_INITIALIZER,
    DEFAULT_OPTIMIZER_PARAMS,
    BaseModule,
    Params,
)
from symbind.module.checkpoints import Weights
from symbind.module.feeding import Relayed, Samples, names_for


class _Link(NamedTuple):
    module: BaseModule
    take_labels: bool
    auto_wiring: bool


class SequentialModule(BaseModule):
    """Modules that run one after another, and train as one."""

    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._links: list[_Link] = []

    def add(self, module: BaseModule, take_labels: bool = False, auto_wiring: bool = False) -> Self:
        """Append a module. `auto_wiring` feeds it by position where names do not match."""
        self._links.append(_Link(module, take_labels, auto_wiring))
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    @property
    def _modules(self) -> list[BaseModule]:
        if not self._links:
            raise MXNetError("The SequentialModule is empty: add a module first")
        return [link.module for link in self._links]

    @property
    def data_names(self) -> Sequence[str]:
        return self._modules[0].data_names

    @property
    def output_names(self) -> Sequence[str]:
        return self._modules[-1].output_names

    @property
    def data_shapes(self) -> list[DataDesc]:
        return self._modules[0].data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        return next((link.module.label_shapes for link in self._links if link.take_labels), None)

    @property
    def _output_axes(self) -> Sequence[int]:
        return self._modules[-1]._output_axes

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        return self._modules[-1].output_shapes

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: None = None,
        grad_req: Any = "write",
    ) -> None:
        if shared_module is not None:
            raise MXNetError("A SequentialModule cannot share another module's weights")
        first = self._modules[0]
        for module, take_labels, auto_wiring in self._links:
            if auto_wiring:
                if len(names := module.data_names) != len(data_shapes):
                    raise MXNetError(f"Cannot wire {data_shapes} to the inputs {names}")
                wired = zip(names_for(len(names), data_shapes, names), data_shapes, strict=True)
                data_shapes = [(name, x[1]) for name, x in wired]
            needs_grad = inputs_need_grad if module is first else for_training
            labels = label_shapes if take_labels else None
            module.bind(data_shapes, labels, for_training, needs_grad, force_rebind, None, grad_req)
            data_shapes = module.output_shapes
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        for module in self._modules:
            module.init_params(initializer, arg_params, aux_params, allow_missing, force_init, True)
        self.get_params()  # It refuses modules that share a name.
        self.params_initialized = True

    def get_params(self) -> Weights:
        merged: Weights = ({}, {})
        for module in self._modules:
            for whole, part in zip(merged, module.get_params(), strict=True):
                if repeated := sorted(whole.keys() & part.keys()):
                    raise MXNetError(f"More than one module of the chain has {repeated}")
                whole.update(part)
        return merged

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        for module in self._modules:
            module.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        first, *later = self._modules
        first._feed(data_batch, is_train)
        samples = Samples.of_batch(data_batch, first.data_shapes)
        for earlier, module in zip(self._modules, later, strict=False):
            module._feed(Relayed(earlier.get_outputs(), data_batch, samples), is_train)

    def backward(self, out_grads: Any = None) -> None:
        first, *later = self._modules
        for module in reversed(later):
            module.backward(out_grads)
            out_grads = module.get_input_grads()
        first.backward(out_grads)

    def update(self) -> None:
        for module in self._modules:
            module.update()

    def _pool_statistics(self) -> None:
        for module in self._modules:
            module._pool_statistics()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return self._modules[-1].get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return self._modules[0].get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: EvalMetric, labels: Any, pre_sliced: bool = False) -> None:
        for link in self._links:
            if link.take_labels:
                link.module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        for module in self._modules:
            module.install_monitor(mon)
