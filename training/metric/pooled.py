"""Metrics that are functions of counts and sums, which can be pooled over batches."""

import math
from collections import Counter
from typing import Any, TypeAlias

import numpy as np

from symbind.base import MXNetError
from symbind.graph.types import Array
from symbind.metric.base import EvalMetric, Names, alias, check_label_shapes, pairs, register
from symbind.metric.means import classes_for

Tally: TypeAlias = Counter[Any]


class _Pooled(EvalMetric):
    """With `average="macro"` the mean of each batch's score; with "micro", one score of all."""

    _default_name: str

    def __init__(
        self,
        name: str | None = None,
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        if average not in ("macro", "micro"):
            raise MXNetError(f"average is 'macro' or 'micro', not {average!r}")
        self.average = average
        name = name or self._default_name
        super().__init__(name, output_names, label_names, has_global_stats=True, average=average)

    def _tally(self, label: Array, pred: Array) -> dict[Any, Any]:
        raise NotImplementedError

    def _score_of(self, tally: Tally) -> float:
        raise NotImplementedError

    def update(self, labels: Any, preds: Any) -> None:
        batch: Tally = Counter()
        for label, pred in pairs(labels, preds):
            batch.update(self._tally(label, pred))
        if self.average == "macro":
            self._add(self._score_of(batch), 1)
            return
        self._recent.update(batch)
        self._overall.update(batch)
        self.sum_metric, self.num_inst = self._score_of(self._recent), 1
        self.global_sum_metric, self.global_num_inst = self._score_of(self._overall), 1

    def reset(self) -> None:
        super().reset()
        self._recent: Tally = Counter()
        self._overall: Tally = Counter()

    def reset_local(self) -> None:
        super().reset_local()
        self._recent = Counter()


def _confusions(label: Array, pred: Array) -> Tally:
    """How often each (true class, predicted class) occurs."""
    chosen = pred.astype(np.int64) if pred.shape == label.shape else pred.argmax(1)
    truth = classes_for(label, chosen.size)
    return Counter(zip(truth.tolist(), chosen.ravel().tolist(), strict=True))


def _class_correlation(confusions: Tally) -> float:
    true: Tally = Counter()
    predicted: Tally = Counter()
    for (label, choice), count in confusions.items():
        true[label] += count
        predicted[choice] += count
    total = confusions.total()

    def beyond_chance(agreed: int, first: Tally, second: Tally) -> int:
        return agreed * total - sum(count * second[key] for key, count in first.items())

    spread = beyond_chance(total, true, true) * beyond_chance(total, predicted, predicted)
    hits = sum(confusions[key, key] for key in true)
    return beyond_chance(hits, true, predicted) / math.sqrt(spread) if spread else math.nan


class _Binary(_Pooled):
    def _tally(self, label: Array, pred: Array) -> Tally:
        if len(np.unique(label)) > 2:
            raise MXNetError(f"{type(self).__name__} is for two classes, but the labels have more")
        tally: Tally = Counter()
        for (truth, choice), count in _confusions(label, pred).items():
            tally[truth == 1, choice == 1] += count
        return tally


@register
class F1(_Binary):
    """The harmonic mean of precision and recall, where class 1 is the positive one of two."""

    _default_name = "f1"

    def _score_of(self, tally: Tally) -> float:
        found, mistaken = tally[True, True], tally[True, False] + tally[False, True]
        return 2 * found / (2 * found + mistaken) if found else 0.0


@register
class MCC(_Binary):
    """Matthews' correlation coefficient for two classes; 0 where it is undefined."""

    _default_name = "mcc"

    def _score_of(self, tally: Tally) -> float:
        return 0.0 if math.isnan(score := _class_correlation(tally)) else score


@register
class PCC(_Pooled):
    """Matthews' correlation coefficient for any number of classes, over all batches."""

    _default_name = "pcc"

    def __init__(
        self,
        name: str | None = None,
        output_names: Names = None,
        label_names: Names = None,
        has_global_stats: bool = True,
    ) -> None:
        super().__init__(name, output_names, label_names, "micro")
        self._has_global_stats = has_global_stats
        self._kwargs = {}

    def _tally(self, label: Array, pred: Array) -> Tally:
        return _confusions(label, pred)

    def _score_of(self, tally: Tally) -> float:
        return _class_correlation(tally)


@register
@alias("pearsonr")
class PearsonCorrelation(_Pooled):
    """The linear correlation of labels and predictions."""

    _default_name = "pearsonr"

    def _tally(self, label: Array, pred: Array) -> dict[str, Any]:
        check_label_shapes(label, pred, shape=True)
        x, y = (array.ravel().astype(np.float64) for array in (label, pred))
        return {"n": x.size, "x": x.sum(), "y": y.sum(), "xx": x @ x, "yy": y @ y, "xy": x @ y}

    def _score_of(self, tally: Tally) -> float:
        def covariance(a: str, b: str) -> float:
            return float(tally["n"] * tally[a + b] - tally[a] * tally[b])

        spread = covariance("x", "x") * covariance("y", "y")
        return covariance("x", "y") / math.sqrt(spread) if spread > 0 else math.nan
