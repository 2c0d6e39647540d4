"""Metrics that are means over samples."""

import math
import warnings
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.graph.types import Array
from symbind.metric.base import EvalMetric, Names, alias, in_list, pairs, register
from symbind.metric.pairing import NeitherChanceNorClass, aligned, choices, class_scores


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


def _chances(label: Array, pred: Array, axis: int, ignored: int | None = None) -> Array:
    """The probability of each sample's class. A negative label marks a sample that has none."""
    classes, rows = class_scores(label, pred, axis)
    (samples,) = np.nonzero((classes >= 0) & (classes != ignored))
    if ((counted := classes[samples]) >= rows.shape[1]).any():
        span = f"{counted.min()} to {counted.max()}"
        raise MXNetError(f"Labels from {span} do not fit probabilities of shape {pred.shape}")
    chances: Array = rows[samples, counted].astype(np.float64)
    return chances


@register
@alias("acc")
class Accuracy(_Mean):
    """How often the largest score along `axis` is the label's.

    Predicted classes serve too, and so does one column with the probability of class 1.
    """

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
        try:
            truth, chosen = choices(label, pred, self.axis)
        except NeitherChanceNorClass as error:  # `fit` measures accuracy unasked, and must go on.
            warnings.warn(f"{error}, so they have no accuracy", stacklevel=1)
            return math.nan, label.size
        return (truth == chosen).sum(), truth.size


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
        if pred.ndim > 2:
            raise MXNetError(f"Top-k accuracy needs scores of (samples, classes), not {pred.shape}")
        classes, rows = class_scores(label, pred, 1)
        kept = min(self.top_k, rows.shape[1])
        best = np.argpartition(rows, -kept)[:, -kept:]
        return (best == classes[:, None]).sum(), len(rows)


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
        chances = _chances(label, pred, self.axis, self.ignore_label)
        return -np.log(np.maximum(chances, 1e-10)).sum(), chances.size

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
        chances = _chances(label, pred, 1)
        return -np.log(chances + self.eps).sum(), chances.size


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
    """A measure of each sample's errors, averaged over the samples."""

    _default_name: str

    def __init__(
        self, name: str | None = None, output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name or self._default_name, output_names, label_names)

    def _of_errors(self, errors: Array) -> Any:
        raise NotImplementedError

    def _measure(self, label: Array, pred: Array) -> tuple[float, int]:
        errors = np.subtract(*aligned(label, pred), dtype=np.float64)
        return self._of_errors(errors) * len(errors), len(errors)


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
class RMSE(MSE):
    """The root of the mean squared error of all samples."""

    _default_name = "rmse"

    def _score(self, total: Any, count: int) -> float:
        return math.sqrt(super()._score(total, count))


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
