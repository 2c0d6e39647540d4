"""Metrics that are functions of counts and sums, which can be pooled over batches."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from symbind.base import MXNetError
from symbind.graph.types import Array
from symbind.metric.base import EvalMetric, Names, alias, pairs, register
from symbind.metric.pairing import aligned, choices

Tally: TypeAlias = Counter[Any]


class _Pooled(EvalMetric):
    """One score of all samples; with `average="macro"`, the mean of each batch's score."""

    _default_name: str

    def __init__(
        self,
        name: str | None = None,
        output_names: Names = None,
        label_names: Names = None,
        average: str = "micro",
    ) -> None:
        if average not in ("macro", "micro"):
            raise MXNetError(f"average is 'macro' or 'micro', not {average!r}")
        self.average = average
        name = name or self._default_name
        super().__init__(name, output_names, label_names, has_global_stats=True, average=average)

    _empty: type[Any] = Counter  # makes the tally of no samples

    def _tally(self, label: Array, pred: Array) -> Any:
        """What the score follows from. Tallies add up, and their `total()` counts samples."""
        raise NotImplementedError

    def _score_of(self, tally: Any) -> float:
        raise NotImplementedError

    def update(self, labels: Any, preds: Any) -> None:
        batch = sum(itertools.starmap(self._tally, pairs(labels, preds)), self._empty())
        if self.average == "macro":
            self._add(self._score_of(batch), 1)
            return
        self._recent += batch
        self._overall += batch
        self.sum_metric, self.num_inst = self._weighted(self._recent)
        self.global_sum_metric, self.global_num_inst = self._weighted(self._overall)

    def _weighted(self, tally: Any) -> tuple[float, int]:
        return self._score_of(tally) * tally.total(), tally.total()

    def reset(self) -> None:
        super().reset()
        self._recent, self._overall = self._empty(), self._empty()

    def reset_local(self) -> None:
        super().reset_local()
        self._recent = self._empty()


def _confusions(label: Array, pred: Array) -> Tally:
    """How often each (true class, predicted class) occurs."""
    truth, chosen = choices(label, pred)
    return Counter(zip(truth.tolist(), np.nan_to_num(chosen, nan=-1).tolist(), strict=True))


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
        super().__init__(name, output_names, label_names)
        self._has_global_stats = has_global_stats
        self._kwargs = {}

    def _tally(self, label: Array, pred: Array) -> Tally:
        return _confusions(label, pred)

    def _score_of(self, tally: Tally) -> float:
        return _class_correlation(tally)


@dataclass(frozen=True)
class _Moments:
    """The means of two series, and their sums of products about them, which an offset spares."""

    count: int = 0
    means: Any = 0.0
    products: Any = 0.0

    def __add__(self, other: "_Moments") -> "_Moments":
        if not (self.count and other.count):
            return self if self.count else other
        count, gap = self.count + other.count, other.means - self.means
        between = np.outer(gap, gap) * (self.count * other.count / count)
        means = self.means + gap * (other.count / count)
        return _Moments(count, means, self.products + other.products + between)

    def total(self) -> int:
        return self.count


@register
@alias("pearsonr")
class PearsonCorrelation(_Pooled):
    """The linear correlation of labels and predictions."""

    _default_name = "pearsonr"
    _empty = _Moments

    def _tally(self, label: Array, pred: Array) -> _Moments:
        series = np.stack([x.ravel() for x in aligned(label, pred)]).astype(np.float64)
        deviations = series - (means := series.mean(1))[:, None]
        return _Moments(series.shape[1], means, deviations @ deviations.T)

    def _score_of(self, tally: _Moments) -> float:
        (xx, xy), (_, yy) = np.broadcast_to(tally.products, (2, 2)).tolist()
        return xy / math.sqrt(xx * yy) if xx * yy > 0 else math.nan
