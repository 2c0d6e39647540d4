"""What all metrics share, and the ways to make one from functions, names and other metrics."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from symbind.base import MXNetError
from symbind.base.registry import Registry
from symbind.graph.types import Array
from symbind.metric.pairing import in_order_of

Names: TypeAlias = Sequence[str] | None


def check_label_shapes(
    labels: Any, preds: Any, wrap: bool = False, shape: bool = False
) -> tuple[Any, Any]:
    """Insist on equal lengths, or equal shapes. With `wrap`, lone arrays come back in lists."""
    if wrap and not shape:
        labels, preds = in_list(labels), in_list(preds)
    ours, theirs = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if ours != theirs:
        raise MXNetError(f"The labels ({ours}) do not match the predictions ({theirs}) in size")
    return (in_list(labels), in_list(preds)) if wrap else (labels, preds)


def in_list(arrays: Any) -> Sequence[Any]:
    return [arrays] if hasattr(arrays, "shape") else arrays


def pairs(labels: Any, preds: Any) -> Iterator[tuple[Array, Array]]:
    """Each label with its prediction, in NumPy."""
    labels, preds = in_list(labels), in_list(preds)
    if len(labels) != len(preds):
        raise MXNetError(
            f"The metric got {len(labels)} labels for {len(preds)} outputs. "
            "Choose among them with its label_names and output_names."
        )
    return zip(map(np.asarray, labels), map(np.asarray, preds), strict=True)


def _chosen(arrays: Mapping[str, Any], names: Names) -> Mapping[str, Any]:
    if missing := [name for name in names or () if name not in arrays]:
        raise MXNetError(f"The metric needs {missing}, but there are only {list(arrays)}")
    return arrays if names is None else {name: arrays[name] for name in names}


def _name_value_pairs(name: Any, value: Any) -> list[tuple[str, Any]]:
    """A metric's `get` gives one name and score, or a sequence of each."""
    has_many = isinstance(name, list | tuple)
    values = value if isinstance(value, list) or (has_many and np.iterable(value)) else [value]
    return list(zip(name if has_many else [name], values, strict=False))


def score_texts(scores: Iterable[tuple[str, Any]]) -> list[str]:
    """Each as `name=value`, for a log. Users' metrics often hold an array of one element."""
    texts = []
    for name, value in scores:
        try:
            texts.append(f"{name}={np.asarray(value).item():f}")
        except (TypeError, ValueError):
            texts.append(f"{name}={value}")
    return texts


class EvalMetric:
    """The base of metrics. A subclass defines `update`, which adds to `sum_metric` and `num_inst`.

    With `has_global_stats=True` it also adds to the `global_` totals, which `reset_local` spares.
    """

    output_names: Names = None
    label_names: Names = None
    _has_global_stats = False
    _set_aside: tuple[Any, Any] = (0.0, 0)  # what `reset_local` took from the totals

    def __init__(
        self, name: Any, output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        self.name: Any = str(name)
        self.output_names = output_names
        self.label_names = label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """What `create` needs to make this metric again."""
        names = {"output_names": self.output_names, "label_names": self.label_names}
        return {**self._kwargs, "metric": type(self).__name__, "name": self.name, **names}

    def update(self, labels: Any, preds: Any) -> None:
        """Take in one batch: a list of labels and a list of outputs."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """`update`, on those of the named arrays that this metric was told to read.

        Unless `label_names` sets their order, the labels come in that of their outputs.
        """
        labels, preds = _chosen(label, self.label_names), _chosen(pred, self.output_names)
        ordered = (
            in_order_of(list(preds), labels) if self.label_names is None else [*labels.values()]
        )
        self.update(ordered, list(preds.values()))

    def reset(self) -> None:
        """Forget everything."""
        self.sum_metric: Any = 0.0
        self.num_inst: Any = 0
        self.global_sum_metric: Any = 0.0
        self.global_num_inst: Any = 0
        self._set_aside = 0.0, 0

    def reset_local(self) -> None:
        """Start `get` afresh, and leave `get_global` running."""
        if self._is_plain_mean():
            self._set_aside = self._whole_totals()
        self.sum_metric, self.num_inst = 0.0, 0

    def get(self) -> tuple[Any, Any]:
        """The name and the score, which is NaN before any batch."""
        return self.name, self._score(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        """`get`, over everything since `reset`."""
        if self._is_plain_mean():
            return self.name, self._score(*self._whole_totals())
        if not self._has_global_stats:
            return self.get()
        return self.name, self._score(self.global_sum_metric, self.global_num_inst)

    def get_name_value(self) -> list[tuple[str, Any]]:
        """`get`, as a list of (name, score)."""
        return _name_value_pairs(*self.get())

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        """`get_global`, as a list of (name, score)."""
        if not (self._has_global_stats or self._is_plain_mean()):
            return self.get_name_value()
        return _name_value_pairs(*self.get_global())

    def _is_plain_mean(self) -> bool:
        """Whether a subclass only adds to the local totals, from which the global ones follow."""
        methods = ("get", "get_name_value", "reset", "reset_local")
        is_plain = all(getattr(type(self), name) is getattr(EvalMetric, name) for name in methods)
        return not self._has_global_stats and is_plain

    def _whole_totals(self) -> tuple[Any, Any]:
        return self._set_aside[0] + self.sum_metric, self._set_aside[1] + self.num_inst

    def _add(self, total: Any, count: int) -> None:
        self.sum_metric += total
        self.num_inst += count
        self.global_sum_metric += total
        self.global_num_inst += count

    def _score(self, total: Any, count: int) -> Any:
        return total / count if count else math.nan


_registry = Registry(EvalMetric, "metric")
register = _registry.register
alias = _registry.alias


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """A metric from a name, a function of (label, prediction), a metric, or a list of these."""
    if isinstance(metric, list | tuple):
        return CompositeEvalMetric([create(part, *args, **kwargs) for part in metric])
    if callable(metric) and not isinstance(metric, EvalMetric):
        return CustomMetric(metric, *args, **kwargs)
    return _registry.create(metric, *args, **kwargs)


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics, fed and reported together."""

    def __init__(
        self,
        metrics: Iterable[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics: list[EvalMetric] = []
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self.metrics += map(create, metrics or ())

    def add(self, metric: Any) -> None:
        """Append anything that `create` takes."""
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        return self.metrics[index]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "metrics": [part.get_config() for part in self.metrics]}

    def update(self, labels: Any, preds: Any) -> None:
        for part in self.metrics:
            part.update(labels, preds)

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        for part in self.metrics:
            part.update_dict(_chosen(label, self.label_names), _chosen(pred, self.output_names))

    def reset(self) -> None:
        for part in self.metrics:
            part.reset()

    def reset_local(self) -> None:
        for part in self.metrics:
            part.reset_local()

    def get(self) -> tuple[list[str], list[Any]]:
        return _columns(part.get_name_value() for part in self.metrics)

    def get_global(self) -> tuple[list[str], list[Any]]:
        return _columns(part.get_global_name_value() for part in self.metrics)


def _columns(tables: Iterable[list[tuple[str, Any]]]) -> tuple[list[str], list[Any]]:
    rows = [row for table in tables for row in table]
    return [name for name, _ in rows], [value for _, value in rows]


@register
class CustomMetric(EvalMetric):
    """The mean over samples of `feval(label, pred)`, which gets a batch in NumPy arrays.

    It returns the batch's mean, or (sum, count).
    """

    def __init__(
        self,
        feval: Callable[[Array, Array], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if name is None:
            name = getattr(feval, "__name__", type(feval).__name__)
            name = f"custom({name})" if "<" in name else name
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self._kwargs = {"feval": feval, "allow_extra_outputs": allow_extra_outputs}
        self._feval = feval
        self._allow_extra_outputs = allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        if self._allow_extra_outputs:
            labels, preds = in_list(labels), in_list(preds)
            labels, preds = labels[: len(preds)], preds[: len(labels)]
        for label, pred in pairs(labels, preds):
            result = self._feval(label, pred)
            self._add(*(result if isinstance(result, tuple) else (result * len(label), len(label))))


def from_numpy(
    numpy_feval: Callable[[Array, Array], Any],
    name: str | None = None,
    allow_extra_outputs: bool = False,
) -> CustomMetric:
    """A metric from a function of a label and a prediction, both NumPy arrays."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
