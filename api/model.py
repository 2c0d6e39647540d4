"""Checkpoints, and the model class that came before modules."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from symbind.base import MXNetError, as_list
from symbind.context import Context
from symbind.io import NDArrayIter, ResizeIter
from symbind.io.batches import described
from symbind.module import Module
from symbind.module.base_module import DEFAULT_INITIALIZER, BatchEndParam
from symbind.module.checkpoints import load_checkpoint, load_params, save_checkpoint
from symbind.ndarray import NDArray
from symbind.symbol import Symbol

__all__ = ["BatchEndParam", "FeedForward", "load_checkpoint", "load_params", "save_checkpoint"]


class FeedForward:
    """A symbol and its weights, run through a `Module`. Further keywords go to the optimizer.

    Data is an iterator, or an array that is cut into batches of `numpy_batch_size`.
    """

    def __init__(
        self,
        symbol: Symbol,
        ctx: Context | Sequence[Context] | None = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        numpy_batch_size: int = 128,
        arg_params: Mapping[str, NDArray] | None = None,
        aux_params: Mapping[str, NDArray] | None = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        self.symbol = symbol
        self.ctx = ctx
        self.num_epoch = num_epoch
        self.epoch_size = epoch_size
        self.optimizer = optimizer
        self.initializer = initializer
        self.numpy_batch_size = numpy_batch_size
        self.arg_params = arg_params
        self.aux_params = aux_params
        self.begin_epoch = begin_epoch
        self.kwargs = kwargs
        self._predictor: tuple[list[object], Module] | None = None

    @classmethod
    def load(cls, prefix: str, epoch: int, ctx: Any = None, **kwargs: Any) -> Self:
        """The model of a checkpoint."""
        symbol, args, auxs = load_checkpoint(prefix, epoch)
        return cls(symbol, ctx, arg_params=args, aux_params=auxs, begin_epoch=epoch, **kwargs)

    @classmethod
    def create(cls, symbol: Symbol, X: Any, y: Any = None, *args: Any, **kwargs: Any) -> Self:
        """A trained model. Further arguments go to the constructor, or by keyword to `fit`."""
        keywords = inspect.signature(cls.fit).parameters
        for_fit = {key: kwargs.pop(key) for key in keywords if key in kwargs}
        model = cls(symbol, *args, **kwargs)
        model.fit(X, y, **for_fit)
        return model

    def save(self, prefix: str, epoch: int | None = None, remove_amp_cast: bool = True) -> None:
        """Write a checkpoint, by default for `num_epoch`."""
        if (epoch := self.num_epoch if epoch is None else epoch) is None:
            raise MXNetError("save needs an epoch")
        save_checkpoint(
            prefix, epoch, self.symbol, self._weights(), self.aux_params, remove_amp_cast
        )

    def predict(
        self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True
    ) -> Any:
        """The outputs in NumPy, a lone one without a list. `return_data` adds data and labels."""
        data = self._iterator(X)
        outputs, inputs, labels = [], [], []
        for results, _, batch in self._module_for(data).iter_predict(data, num_batch, reset):
            outputs.append([y.asnumpy() for y in results])
            if return_data:
                kept = slice(-batch.pad if batch.pad else None)
                inputs.append([x.asnumpy()[kept] for x in batch.data])
                labels.append([x.asnumpy()[kept] for x in batch.label or ()])
        return tuple(map(_merged, (outputs, inputs, labels))) if return_data else _merged(outputs)

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        """The metric's value over an iterator."""
        pairs = self._module_for(X).score(
            X, eval_metric, num_batch, batch_end_callback, None, reset
        )
        return pairs[0][1] if len(pairs) == 1 else [value for _, value in pairs]

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Sequence[float] | None = None,
        monitor: Any = None,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
    ) -> None:
        """Train up to `num_epoch`. `eval_data` is an iterator, or a pair of arrays."""
        if y is None and hasattr(X, "shape"):
            raise MXNetError("fit needs the labels y for an array X")
        data = self._iterator(X, y, shuffle=True, last_batch_handle="roll_over")
        if self.epoch_size is not None:
            data = ResizeIter(data, self.epoch_size, reset_internal=False)
        if isinstance(eval_data, list | tuple):
            eval_data = self._iterator(*eval_data)
        names = _names(data.provide_data), _names(data.provide_label)
        module = Module(self.symbol, *names, logger or logging, self.ctx, work_load_list)

        def keep_weights(epoch: int, symbol: Symbol, args: Any, auxs: Any) -> None:
            """So that a later callback can call `save` or `predict`."""
            self.arg_params, self.aux_params = args, auxs

        data.reset()
        module.fit(
            data,
            eval_data,
            eval_metric,
            [keep_weights, *as_list(epoch_end_callback)],
            batch_end_callback,
            kvstore,
            self.optimizer,
            self.kwargs,
            eval_end_callback,
            eval_batch_end_callback,
            self.initializer,
            self.arg_params,
            self.aux_params,
            allow_missing=True,
            begin_epoch=self.begin_epoch,
            num_epoch=self.num_epoch,
            monitor=monitor,
        )
        self.arg_params, self.aux_params = module.get_params()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_predictor": None}

    def _iterator(self, X: Any, y: Any = None, **options: Any) -> Any:
        if not hasattr(X, "shape"):
            return X
        y = np.zeros(len(X)) if y is None else np.asarray(y)
        y = y[:, 0] if y.shape[1:] == (1,) else y
        return NDArrayIter(X, y, min(len(X), self.numpy_batch_size), **options)

    def _weights(self) -> Mapping[str, NDArray]:
        if self.arg_params is None:
            raise MXNetError("The model has no weights: load it, or fit it")
        return self.arg_params

    def _module_for(self, data: Any) -> Module:
        """The module that predicts, made anew when the inputs' names or the weights are others."""
        names, args, auxs = _names(data.provide_data), self._weights(), self.aux_params or {}
        key = [self.symbol.ports, names, *map(_edition, (*args.values(), *auxs.values()))]
        if self._predictor is None or self._predictor[0] != key:
            ctx = self.ctx[0] if isinstance(self.ctx, Sequence) else self.ctx
            labels = [name for name in self.symbol.list_arguments() if name.endswith("label")]
            module = Module(self.symbol, names, labels, context=ctx)
            module._hold((dict(args), dict(auxs)), None)
            module.bind(data.provide_data, for_training=False)
            self._predictor = key, module
        return self._predictor[1]


def _edition(array: NDArray) -> object:
    """It changes with every write. Of memory that others share, no write is seen."""
    storage = array.handle.storage
    return object() if storage.is_exposed else (array.handle, storage.variable.version)


def _names(inputs: Any) -> list[str]:
    return [desc.name for desc in described(inputs)]


def _merged(batches: Sequence[Sequence[Any]]) -> Any:
    arrays = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
    return arrays[0] if len(arrays) == 1 else arrays
