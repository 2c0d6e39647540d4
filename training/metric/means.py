"""Metrics that are means, over samples or over batches."""

import math
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.graph.types import Array
from symbind.metric.base import EvalMetric, Names, alias, in_list, pairs, register


class _Mean(EvalMetric):
    def __init__(self, name: str, output_names: Names, label_names: Names, **config: Any) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True, **config)

    def _measure(self, label: Array, pred: Array) -> tuple[float, int]:
        """A sum, and the number of its terms."""
        raise NotImplementedError

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            total, count = self._measure(label, pred)
            self._add(float(total), count)


def classes_for(label: Array, count: int) -> Array:
    """A label's class numbers in one row, for `count` predictions."""
    if label.size != count:
        raise MXNetError(f"There are {label.size} labels {label.shape} for {count} predictions")
    return label.ravel().astype(np.int64)


def _rows(pred: Array, axis: int = -1) -> Array:
    return np.moveaxis(pred, axis, -1).reshape(-1, pred.shape[axis])


@register
@alias("acc")
class Accuracy(_Mean):
    """How often the largest score along `axis` is the label's. Predicted classes serve too."""

    def __init__(
        self,
        axis: int = 1,
        name: str = "accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)
        self.axis = axis

    def _measure(self, label: Array, pred: Array) -> tuple[float, int]:
        chosen = pred if pred.shape == label.shape else pred.argmax(self.axis)
        hits = chosen.ravel().astype(np.int64) == classes_for(label, chosen.size)
        return hits.sum(), hits.size


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(_Mean):
    """How often the label is among the `top_k` largest scores."""

    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if top_k < 1:
            raise MXNetError(f"top_k must be at least 1, not {top_k}")
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k)
        self.top_k = top_k

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "name": self.name.removesuffix(f"_{self.top_k}")}

    def _measure(self, label: Array, pred: Array) -> tuple[float, int]:
        if pred.ndim != 2:
            raise MXNetError(f"Top-k accuracy needs scores of (samples, classes), not {pred.shape}")
        kept = min(self.top_k, pred.shape[1])
        best = np.argpartition(pred, -kept)[:, -kept:]
        return (best == classes_for(label, len(pred))[:, None]).sum(), len(pred)


@register
class Perplexity(_Mean):
    """`exp` of the mean cross-entropy, over the labels other than `ignore_label`."""

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, axis=axis)
        self.ignore_label = ignore_label
        self.axis = axis

    def _measure(self, label: Array, pred: Array) -> tuple[float, int]:
        rows = _rows(pred, self.axis)
        classes = classes_for(label, len(rows))
        chances = rows[np.arange(len(rows)), classes.clip(0, rows.shape[1] - 1)]
        counted = chances[classes != self.ignore_label].astype(np.float64)
        return -np.log(np.maximum(counted, 1e-10)).sum(), counted.size

    def _score(self, total: Any, count: int) -> float:
        return math.exp(super()._score(total, count))


@register
@alias("ce")
class CrossEntropy(_Mean):
    """The mean of `-log(p + eps)`, where `p` is the probability given to the label."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def _measure(self, label: Array, pred: Array) -> tuple[float, int]:
        classes = classes_for(label, len(pred))
        if pred.ndim < 2 or ((classes < -pred.shape[1]) | (classes >= pred.shape[1])).any():
            span = f"{classes.min()} to {classes.max()}"
            raise MXNetError(f"Labels from {span} do not fit probabilities of shape {pred.shape}")
        chances = pred[np.arange(len(pred)), classes].astype(np.float64)
        return -np.log(chances + self.eps).sum(), len(pred)


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """`CrossEntropy`, under another name."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "nll-loss",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


class _Error(_Mean):
    """A measure of each batch's errors, averaged over batches."""

    _default_name: str

    def __init__(
        self, name: str | None = None, output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name or self._default_name, output_names, label_names)

    def _of_errors(self, errors: Array) -> Any:
        raise NotImplementedError

    def _measure(self, label: Array, pred: Array) -> tuple[float, int]:
        label, pred = (x[:, None] if x.ndim == 1 else x for x in (label, pred))
        try:
            return self._of_errors(np.subtract(label, pred, dtype=np.float64)), 1
        except ValueError:
            raise MXNetError(f"Labels {label.shape} do not fit predictions {pred.shape}") from None


@register
class MAE(_Error):
    """Mean absolute error."""

    _default_name = "mae"

    def _of_errors(self, errors: Array) -> Any:
        return np.abs(errors).mean()


@register
class MSE(_Error):
    """Mean squared error."""

    _default_name = "mse"

    def _of_errors(self, errors: Array) -> Any:
        return np.square(errors).mean()


@register
class RMSE(_Error):
    """The root of each batch's mean squared error, averaged over batches."""

    _default_name = "rmse"

    def _of_errors(self, errors: Array) -> Any:
        return np.sqrt(np.square(errors).mean())


@register
class Loss(EvalMetric):
    """The mean of the outputs, for a network that outputs its loss. Labels are not read."""

    _default_name = "loss"

    def __init__(
        self, name: str | None = None, output_names: Names = None, label_names: Names = None
    ) -> None:
        name = name or self._default_name
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        for pred in map(np.asarray, in_list(preds)):
            self._add(float(pred.sum(dtype=np.float64)), pred.size)


@register
class Torch(Loss):
    """`Loss`, under another name."""

    _default_name = "torch"


@register
class Caffe(Loss):
    """`Loss`, under another name."""

    _default_name = "caffe"
