"""Modules without weights, whose work is done in Python. They serve as links of a chain."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from symbind import ndarray
from symbind.base import MXNetError
from symbind.io import DataDesc
from symbind.io.batches import described
from symbind.metric import EvalMetric
from symbind.module.base_module import BaseModule
from symbind.module.checkpoints import Weights
from symbind.module.feeding import Samples, arrays_of, changed, names_for
from symbind.ndarray import NDArray

NamedShapes = list[tuple[str, tuple[int, ...]]]


class PythonModule(BaseModule):
    """A subclass defines `_compute_output_shapes`, `forward`, `backward` and their getters."""

    def __init__(
        self,
        data_names: Sequence[str],
        label_names: Sequence[str] | None,
        output_names: Sequence[str],
        logger: Any = logging,
    ) -> None:
        super().__init__(logger)
        # Subclasses written for MXNet read all of these.
        self._data_names = list(data_names)
        self._label_names = list(label_names or ())
        self._output_names = list(output_names)
        self._data_shapes: list[DataDesc] = []
        self._label_shapes: list[DataDesc] | None = None
        self._output_shapes: NamedShapes = []
        self._samples = Samples()
        self._provided_labels: Sequence[Any] | None = None

    @property
    def data_names(self) -> list[str]:
        return self._data_names

    @property
    def output_names(self) -> list[str]:
        return self._output_names

    @property
    def data_shapes(self) -> list[DataDesc]:
        return self._data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        return self._label_shapes

    @property
    def output_shapes(self) -> NamedShapes:
        return self._output_shapes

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
        """Note the inputs' shapes, and work out those of the outputs."""
        if grad_req != "write":
            raise MXNetError(f"A PythonModule's grad_req must be 'write', not {grad_req!r}")
        data = described(data_shapes)
        if (given := [desc.name for desc in data]) != self._data_names:
            raise MXNetError(f"The data is named {given}, but data_names is {self._data_names}")
        self._data_shapes, self._label_shapes = data, described(label_shapes) or None
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad
        self._output_shapes = self._compute_output_shapes()

    def _compute_output_shapes(self) -> NamedShapes:
        raise NotImplementedError(f"{type(self).__name__} must define _compute_output_shapes")

    def init_params(self, *args: Any, **kwargs: Any) -> None:
        self.params_initialized = True

    def get_params(self) -> Weights:
        return {}, {}

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        self.optimizer_initialized = True

    def update(self) -> None:
        """There are no weights to change."""

    def update_metric(self, eval_metric: EvalMetric, labels: Any, pre_sliced: bool = False) -> None:
        """Score the present outputs, if the module was bound with labels."""
        if pre_sliced:
            raise MXNetError("A PythonModule takes the labels of the whole batch, not pre_sliced")
        if self._label_shapes is not None:
            unpadded = self._samples.unpadded
            own = self._own_labels(labels, self._provided_labels)
            eval_metric.update(list(map(unpadded, own)), list(map(unpadded, self.get_outputs())))

    def _feed(self, batch: Any, is_train: bool | None) -> None:
        data, provided = arrays_of(batch.data), getattr(batch, "provide_data", None)
        names = names_for(len(data), provided, self._data_names)
        if names != self._data_names and {*names} == {*self._data_names}:
            ordered = [data[names.index(name)] for name in self._data_names]
            batch = changed(batch, data=ordered, provide_data=self._data_shapes)
        self._note(batch)
        super()._feed(batch, is_train)

    def _note(self, batch: Any) -> None:
        """Keep what `update_metric` must know of a batch, whose `forward` is a subclass's."""
        self._provided_labels = getattr(batch, "provide_label", None)
        rows = DataDesc("", batch.data[0].shape, layout=self._data_shapes[0].layout)
        self._samples = Samples.of_batch(batch, [rows])

    def _own_labels(self, labels: Any, provided: Sequence[Any] | None) -> list[Any]:
        """Those of `label_names` in its order, or all if it is empty."""
        labels = arrays_of(labels)
        names = names_for(len(labels), provided, self._label_names)
        return [labels[names.index(name)] for name in self._label_names if name in names] or labels

    def install_monitor(self, mon: Any) -> None:
        """There are no executors to watch."""


class PythonLossModule(PythonModule):
    """Passes scores on unchanged, and gives `grad_func(scores, labels)` as their gradient."""

    def __init__(
        self,
        name: str = "pyloss",
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] = ("softmax_label",),
        logger: Any = logging,
        grad_func: Callable[[NDArray, NDArray], Any] | None = None,
    ) -> None:
        super().__init__(data_names, label_names, [f"{name}_output"], logger)
        if (len(self._data_names), len(self._label_names)) != (1, 1):
            raise MXNetError(f"A loss has one input and one label, not {data_names, label_names}")
        self._name = name
        self._grad_func = grad_func
        self._scores: Any = None
        self._labels: Any = None
        self._scores_grad: Any = None

    def _compute_output_shapes(self) -> NamedShapes:
        return [(self._output_names[0], self._data_shapes[0].shape)]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._note(data_batch)
        labels = self._own_labels(getattr(data_batch, "label", None), self._provided_labels)
        self._scores, self._labels = data_batch.data[0], labels[0] if labels else None

    def backward(self, out_grads: Any = None) -> None:
        if out_grads is not None:
            raise MXNetError("A loss ends its chain, so it takes no out_grads")
        if self._labels is None:
            raise MXNetError("backward needs a forward on a batch with labels")
        self._backward_impl()

    def _backward_impl(self) -> None:
        """Set `_scores_grad`. A subclass may override this instead of giving `grad_func`."""
        if self._grad_func is None:
            raise MXNetError("A PythonLossModule needs a grad_func to train")
        grad = self._grad_func(self._scores, self._labels)
        self._scores_grad = grad if isinstance(grad, NDArray) else ndarray.array(grad)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores if merge_multi_context else [self._scores]]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores_grad if merge_multi_context else [self._scores_grad]]
