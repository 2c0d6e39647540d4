"""The loops over data, written in terms of what every kind of module can do with one batch."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from symbind import metric, ndarray
from symbind.base import MXNetError, as_list
from symbind.initializer import Uniform
from symbind.io import DataBatch, DataDesc
from symbind.io.batches import described
from symbind.io.samples import reset_after_training
from symbind.metric import EvalMetric
from symbind.metric.base import score_texts
from symbind.module.checkpoints import Weights, read_params, tagged
from symbind.module.feeding import Samples, arrays_of, batch_axis, changed, named_by, names_for
from symbind.module.resuming import DataOrder
from symbind.ndarray import NDArray
from symbind.symbol import Symbol

Params: TypeAlias = Mapping[str, Any]

DEFAULT_INITIALIZER = Uniform(0.01)
DEFAULT_OPTIMIZER_PARAMS = (("learning_rate", 0.01),)

_STEPS = {
    "binded": "bind",
    "params_initialized": "init_params or set_params",
    "optimizer_initialized": "init_optimizer",
}


class BatchEndParam(NamedTuple):
    """What a batch-end callback gets. `locals` are those of the loop that calls it."""

    epoch: int
    nbatch: int
    eval_metric: EvalMetric | None
    locals: dict[str, Any] | None = None


def _call(callbacks: Any, *args: Any) -> None:
    for callback in as_list(callbacks):
        if callback is not None:
            callback(*args)


class BaseModule:
    """What modules have in common.

    A module is bound to input shapes, then given weights, then for training an optimizer. A
    subclass defines those three steps and the work on one batch, and inherits the loops. They
    pass options by keyword, since overrides written for MXNet often take `**kwargs`.
    """

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = False
        self.for_training = False
        self.inputs_need_grad = False
        self.params_initialized = False
        self.optimizer_initialized = False
        self._symbol: Symbol | None = None
        self._data_order = DataOrder()

    @property
    def symbol(self) -> Symbol | None:
        return self._symbol

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: object = None,
    ) -> None:
        """Take whichever steps of setting up remain, and train from `begin_epoch` to `num_epoch`.

        Each callback may be a list. Those for batches get a `BatchEndParam`, and those for epochs
        (epoch, symbol, arg_params, aux_params).
        """
        if num_epoch is None:
            raise MXNetError("fit needs num_epoch, the epoch at which to stop")
        if force_rebind or not self.binded:
            self.bind(
                data_shapes=train_data.provide_data,
                label_shapes=getattr(train_data, "provide_label", None),
                for_training=True,
                force_rebind=force_rebind,
            )
        if monitor is not None:
            self.install_monitor(monitor)
        if force_init or not self.params_initialized or arg_params is not None:
            self.init_params(
                initializer=initializer,
                arg_params=arg_params,
                aux_params=aux_params,
                allow_missing=allow_missing,
                force_init=force_init,
            )
        if not self.optimizer_initialized:
            self.init_optimizer(
                kvstore=kvstore, optimizer=optimizer, optimizer_params=optimizer_params
            )
        eval_metric = metric.create(eval_metric) if eval_metric else metric.CompositeEvalMetric()
        validation_metric = eval_metric if validation_metric is None else validation_metric
        self._data_order.resume(begin_epoch, train_data, eval_data)

        for epoch in range(begin_epoch, num_epoch):
            started, data_iter = time.perf_counter(), iter(train_data)
            eval_metric.reset()
            if (upcoming := next(data_iter, None)) is None:
                raise MXNetError(f"The training data has no batch for epoch {epoch}: reset() it")
            for nbatch in itertools.count():
                self._train_on(data_batch := named_by(train_data, upcoming), eval_metric, monitor)
                if (upcoming := next(data_iter, None)) is None:
                    epoch_scores = eval_metric.get_global_name_value()  # A callback may reset it.
                if batch_end_callback:
                    _call(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
                if upcoming is None:
                    break
            self._log_scores(epoch, "Train", epoch_scores)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.perf_counter() - started)

            self._pool_statistics()
            arg_params, aux_params = self.get_params()
            self.set_params(arg_params, aux_params)  # Each context kept statistics of its own.
            self._data_order.note(epoch + 1, train_data, is_reset=False)
            _call(epoch_end_callback, epoch, self.symbol, arg_params, aux_params)
            if eval_data is not None:
                scores = self.score(
                    eval_data,
                    validation_metric,
                    batch_end_callback=eval_batch_end_callback,
                    score_end_callback=eval_end_callback,
                    epoch=epoch,
                )
                self._log_scores(epoch, "Validation", scores)
            if epoch + 1 < num_epoch:
                reset_after_training(train_data)
            else:
                train_data.reset()
            self._data_order.note(epoch + 1, train_data, is_reset=True)

    def _train_on(self, data_batch: Any, eval_metric: EvalMetric, monitor: Any) -> None:
        if monitor is not None:
            monitor.tic()
        self.forward_backward(data_batch)
        self.update()
        # Last, so that the engine has the rest of the step to do while the outputs are read.
        self.update_metric(eval_metric, getattr(data_batch, "label", None))
        if monitor is not None:
            monitor.toc_print()

    def _pool_statistics(self) -> None:
        """Give all workers the mean of their auxiliary states."""

    def _log_scores(self, epoch: int, kind: str, scores: Sequence[tuple[str, Any]]) -> None:
        for score in score_texts(scores):
            self.logger.info("Epoch[%d] %s-%s", epoch, kind, score)

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: object = None,
    ) -> list[tuple[str, Any]]:
        """The metric's (name, value) pairs over `eval_data`, without the last batch's padding."""
        eval_metric = metric.create(eval_metric)
        eval_metric.reset()
        nbatch = -1
        for nbatch, (eval_batch, fed) in enumerate(self._forwarded(eval_data, num_batch, reset)):  # noqa: B007
            self.update_metric(eval_metric, getattr(fed, "label", None))
            _call(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
        _call(score_end_callback, BatchEndParam(epoch, nbatch + 1, eval_metric, locals()))
        return eval_metric.get_name_value()  # type: ignore[no-any-return]

    def iter_predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        reset: bool = True,
        sparse_row_id_fn: object = None,
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """For each batch: copies of the outputs without the padding, its number, and the batch."""
        for nbatch, (batch, fed) in enumerate(self._forwarded(eval_data, num_batch, reset)):
            outputs = self.get_outputs()
            if pad := getattr(fed, "pad", None):
                outputs = list(map(self._samples_of(pad).unpadded, outputs, self._output_axes))
            yield [y.copy() for y in outputs], nbatch, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: object = None,
    ) -> Any:
        """The outputs for an iterator, or for one array; a lone output comes without a list.

        Without `merge_batches`, a list of outputs for each batch.
        """
        if hasattr(eval_data, "shape"):
            self.forward(DataBatch([eval_data]), is_train=False)
            merged = [y.copy() for y in self.get_outputs()]
        else:
            batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset)]
            if not (merge_batches and batches):
                return batches
            axes = map(self._samples_of(0).axis_of, self.get_outputs(), self._output_axes)
            merged = [
                ndarray.concatenate(parts, max(axis, 0))
                for parts, axis in zip(zip(*batches, strict=True), axes, strict=True)
            ]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def _forwarded(
        self, eval_data: Any, num_batch: int | None, reset: bool
    ) -> Iterator[tuple[Any, Any]]:
        """Each batch, and the form of it that the present outputs are from."""
        if reset:
            eval_data.reset()
        for batch in itertools.islice(eval_data, None if num_batch is None else int(num_batch)):
            self._feed(fed := named_by(eval_data, batch), is_train=False)
            if pad := getattr(batch, "pad", None):
                samples = self._samples_of(pad)
                rows = map(samples.has_a_row_each, self.get_outputs(), self._output_axes)
                if samples.real and not all(rows):
                    fed = self._feed_unpadded(fed, samples)
            yield batch, fed

    def _feed_unpadded(self, batch: Any, samples: Samples) -> Any:
        """Run the real samples alone, since the outputs do not show which rows are theirs."""

        def cut(kind: str, descs: Sequence[Any] | None) -> list[Any]:
            axes = {desc.name: batch_axis(desc) for desc in described(descs)}
            arrays = arrays_of(getattr(batch, kind, None))
            names = names_for(len(arrays), getattr(batch, f"provide_{kind}", None), list(axes))
            return [samples.unpadded(x, axes.get(n, 0)) for n, x in zip(names, arrays, strict=True)]

        data, labels = cut("data", self.data_shapes), cut("label", self.label_shapes)
        try:
            self._feed(shorter := changed(batch, data=data, label=labels, pad=0), is_train=False)
        except MXNetError:  # The symbol fixes its batch size.
            self._feed(batch, is_train=False)
            return batch
        return shorter

    def _feed(self, batch: Any, is_train: bool | None) -> None:
        self.forward(batch, is_train=is_train)

    def _samples_of(self, pad: int) -> Samples:
        try:
            return Samples.of(described(self.data_shapes), pad)
        except NotImplementedError:  # A subclass need not define it.
            return Samples.of([DataDesc("", self.get_outputs()[0].shape)], pad)

    @property
    def _output_axes(self) -> Sequence[int]:
        """The batch axis that each output declares."""
        return [0] * len(self.get_outputs())

    def forward_backward(self, data_batch: Any) -> None:
        """Compute one batch's outputs and gradients."""
        self.forward(data_batch, is_train=True)
        self.backward()

    def set_params(
        self,
        arg_params: Params | None,
        aux_params: Params | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copy values into the weights and auxiliary states."""
        self.init_params(
            initializer=None,
            arg_params=arg_params,
            aux_params=aux_params,
            allow_missing=allow_missing,
            force_init=force_init,
            allow_extra=allow_extra,
        )

    def save_params(self, fname: str) -> None:
        """Write the weights and auxiliary states to a `.params` file."""
        ndarray.save(fname, tagged(*self.get_params()))

    def load_params(self, fname: str) -> None:
        """Read what `save_params` wrote."""
        self.set_params(*read_params(fname))

    def prepare(self, data_batch: Any, sparse_row_id_fn: object = None) -> None:
        """Nothing needs preparing: `forward` adapts to each batch, and sparse weights are whole."""

    def _require(self, last_step: str) -> None:
        """Insist that setting up has come as far as the flag `last_step`."""
        for flag, method in _STEPS.items():
            if not getattr(self, flag):
                raise MXNetError(f"The module is not ready for this: call {method} first")
            if flag == last_step:
                return

    # What a subclass defines. `Module` documents each.

    @property
    def data_names(self) -> Sequence[str]:
        raise NotImplementedError

    @property
    def output_names(self) -> Sequence[str]:
        raise NotImplementedError

    @property
    def data_shapes(self) -> list[DataDesc]:
        raise NotImplementedError

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        raise NotImplementedError

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        raise NotImplementedError

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        raise NotImplementedError

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        raise NotImplementedError

    def get_params(self) -> Weights:
        raise NotImplementedError

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        raise NotImplementedError

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        raise NotImplementedError

    def backward(self, out_grads: Any = None) -> None:
        raise NotImplementedError

    def update(self) -> None:
        raise NotImplementedError

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        raise NotImplementedError

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        raise NotImplementedError

    def update_metric(self, eval_metric: EvalMetric, labels: Any, pre_sliced: bool = False) -> None:
        raise NotImplementedError

    def install_monitor(self, mon: Any) -> None:
        raise NotImplementedError
