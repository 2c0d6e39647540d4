"""Which label goes with which output, and which of its elements with which of the output's."""

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symbind.base import MXNetError
from symbind.graph.types import Array


class Labels(dict[str, Any]):
    """Labels by name, from a module, which knows the one that an output is computed from."""

    def __init__(self, arrays: Mapping[str, Any], by_output: Mapping[str, str]) -> None:
        super().__init__(arrays)
        self.by_output = by_output


class NeitherChanceNorClass(MXNetError):
    """One score for each sample, of which it is unknown where the first class ends."""


def in_order_of(outputs: Sequence[str], labels: Mapping[str, Any]) -> list[Any]:
    """The labels, each at the place of its output. Those that match none keep their order."""
    known = labels.by_output if isinstance(labels, Labels) else {}
    by_stem = {name.removesuffix("_label"): name for name in labels}
    matches = [known.get(name) or by_stem.get(name.removesuffix("_output")) for name in outputs]
    matches = [name if name in labels and matches.count(name) == 1 else None for name in matches]
    others = [name for name in labels if name not in matches]
    if len(labels) == len(outputs):
        return [labels[name or others.pop(0)] for name in matches]
    return list(labels.values()) if others else [labels[name] for name in matches if name]


def classes_for(label: Array, count: int) -> Array:
    """A label's class numbers in one row, for `count` predictions."""
    if label.size != count:
        raise MXNetError(f"There are {label.size} labels {label.shape} for {count} predictions")
    return label.ravel().astype(np.int64)


def choices(label: Array, pred: Array, axis: int = 1) -> tuple[Array, Array]:
    """The true and the predicted class of each sample.

    `pred` holds a score for each class along `axis`, or else one number for each label: the class
    itself, or the probability of class 1.
    """
    if pred.size != label.size:
        chosen = pred.argmax(axis)
    elif not (pred % 1).any():
        chosen = pred
    elif label.shape == pred.shape and _are_distributions(axis, label, pred):
        label, chosen = label.argmax(axis), pred.argmax(axis)
    elif ((pred < 0) | (pred > 1)).any() and np.isin(label, (0, 1)).all():
        raise NeitherChanceNorClass(
            f"The predictions {pred.shape} are neither classes nor probabilities of class 1"
        )
    else:
        chosen = np.rint(pred)
    return classes_for(label, chosen.size), chosen.ravel()


def _are_distributions(axis: int, *arrays: Array) -> bool:
    return arrays[0].ndim > 1 and all(
        x.shape[axis] > 1 and np.allclose(x.sum(axis), 1, atol=1e-2) for x in arrays
    )


def class_scores(label: Array, pred: Array, axis: int) -> tuple[Array, Array]:
    """Each sample's class, and its row of scores. One column is the probability of class 1."""
    if pred.size == label.size and (pred.ndim < 2 or pred.shape[axis] == 1):
        rows = np.stack([1 - pred.ravel().astype(np.float64), pred.ravel()], 1)
    elif pred.ndim < 2:
        raise MXNetError(f"Labels {label.shape} do not fit predictions {pred.shape}")
    else:
        rows = np.moveaxis(pred, axis, -1).reshape(-1, pred.shape[axis])
    return classes_for(label, len(rows)), rows


def aligned(label: Array, pred: Array) -> tuple[Array, Array]:
    """Both in one shape. A value may stand for several of its own sample, but for no other's."""
    ours, theirs = ({1, *itertools.accumulate(x.shape, operator.mul)} for x in (label, pred))
    if label.size == pred.size and (ours <= theirs or theirs <= ours):  # Only axes were merged.
        return label.reshape(pred.shape), pred
    ndim = max(label.ndim, pred.ndim)
    first, second = (x.reshape(x.shape + (1,) * (ndim - x.ndim)) for x in (label, pred))
    is_per_sample = label.ndim == pred.ndim or min(label.size, pred.size) == len(first)
    if is_per_sample and len(first) == len(second):
        for small, large in ((first, second), (second, first)):
            if all(small.shape[axis] in (1, large.shape[axis]) for axis in range(ndim)):
                return np.broadcast_to(first, large.shape), np.broadcast_to(second, large.shape)
    raise MXNetError(f"Labels {label.shape} do not fit predictions {pred.shape}")
