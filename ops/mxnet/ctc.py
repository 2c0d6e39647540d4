"""Connectionist temporal classification: the loss of a label sequence over all its alignments.

An alignment walks through a *path*: the labels, with a blank before, between and after them.
"""

import math
from typing import Literal

from symbind.base import MXNetError
from symbind.graph import Shape, TensorType
from symbind.graph.extents import span
from symbind.graph.types import FLOAT64, INT32, INT64, Array
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType, operator
from symbind.ops.mxnet.habits import KEEPS_SHAPE, counts_like_data
from symbind.ops.primitives import Tensor


def _log_add(a: float, b: float) -> float:
    high, low = (a, b) if a > b else (b, a)
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))


def _may_skip_to(path: Array, place: int) -> bool:
    """The blank before a label may be left out, unless it parts two of the same."""
    return bool(path[place] != path[0] and path[place] != path[place - 2])


def _walk_forward(
    logs: Array, paths: Array, steps: Array, sizes: Array, reached: Array, likelihood: Array
) -> int:
    """`reached[n, t, s]` is the log probability of all that is emitted up to place s at step t."""
    for n in range(logs.shape[0]):
        path, size, last = paths[n], sizes[n], steps[n] - 1
        for s in range(size):
            if not 0 <= path[s] < logs.shape[2]:
                return 1
        for t in range(steps[n]):
            for s in range(size):
                if t == 0:
                    total = 0.0 if s < 2 else -math.inf
                else:
                    total = reached[n, t - 1, s]
                    if s >= 1:
                        total = _log_add(total, reached[n, t - 1, s - 1])
                    if s >= 2 and _may_skip_to(path, s):
                        total = _log_add(total, reached[n, t - 1, s - 2])
                reached[n, t, s] = total + logs[n, t, path[s]]
        if last < 0:
            likelihood[n] = 0.0 if size == 1 else -math.inf
        else:
            on_label = reached[n, last, size - 2] if size > 1 else -math.inf
            likelihood[n] = _log_add(reached[n, last, size - 1], on_label)
    return 0


def _walk_backward(
    logs: Array,
    paths: Array,
    steps: Array,
    sizes: Array,
    reached: Array,
    likelihood: Array,
    slopes: Array,
    remaining: Array,
) -> None:
    """`slopes` is each class's probability, less the share of alignments that emit it there."""
    for n in range(logs.shape[0]):
        path, size, ahead = paths[n], sizes[n], remaining[n]
        count = 0 if likelihood[n] == -math.inf else steps[n]
        for t in range(logs.shape[1]):
            for c in range(logs.shape[2]):
                slopes[n, t, c] = math.exp(logs[n, t, c]) if t < count else 0.0
        for s in range(size):
            ahead[s] = 0.0 if s >= size - 2 else -math.inf
        for t in range(count - 1, -1, -1):
            for s in range(size):
                slopes[n, t, path[s]] -= math.exp(reached[n, t, s] + ahead[s] - likelihood[n])
                ahead[s] += logs[n, t, path[s]]
            for s in range(size - 1):
                ahead[s] = _log_add(ahead[s], ahead[s + 1])
                if s + 2 < size and _may_skip_to(path, s + 2):
                    ahead[s] = _log_add(ahead[s], ahead[s + 2])


def _align(
    scores: Tensor, labels: Tensor, steps: Tensor, lengths: Tensor, blank: int
) -> tuple[Tensor, Tensor]:
    """Each example's loss, and its gradient for `scores` of shape (steps, batch, classes).

    Labels that need more steps than there are have an infinite loss, and no gradient.
    """
    logs = P.move_axis(P.log_softmax(scores), 0, 1)
    batch, most_steps, _ = logs.shape
    places = 2 * labels.shape[1] + 1
    odd_places = span(0, batch), span(1, labels.shape[1], 2)
    paths = P.assemble([labels - blank], [odd_places], (batch, places)) + blank
    sizes = 2 * P.clip(lengths, 0, labels.shape[1]) + 1
    problem = [logs, paths, P.clip(steps, 0, most_steps), sizes]
    reached, likelihood = P.routine(
        _walk_forward,
        problem,
        [TensorType((batch, most_steps, places), FLOAT64), TensorType((batch,), FLOAT64)],
        batched=True,
        failure="a CTC label is not one of the classes",
    )
    slopes, _ = P.routine(
        _walk_backward,
        [*problem, reached, likelihood],
        [logs.type, TensorType(paths.shape, FLOAT64)],
        batched=True,
    )
    return (-likelihood).astype(scores.dtype), P.move_axis(slopes, 1, 0)


def _inputs(use_data_lengths: bool, use_label_lengths: bool) -> list[str]:
    lengths = ["data_lengths"] * use_data_lengths + ["label_lengths"] * use_label_lengths
    return ["data", "label", *lengths]


def _shapes(data: Shape) -> dict[str, tuple[int | None, ...]]:
    if len(data) != 3 or not data[2]:
        raise MXNetError("expected data of shape (steps, batch, classes)")
    return {"label": (data[1], None), "data_lengths": data[1:2], "label_lengths": data[1:2]}


@operator(
    "CTCLoss",
    "ctc_loss",
    "_contrib_CTCLoss",
    "_contrib_ctc_loss",
    inputs=_inputs,
    outputs=lambda: ["output0"],
    shapes=_shapes,
    dtypes=counts_like_data("label", "data_lengths", "label_lengths"),
)
def ctc_loss(
    data: Tensor,
    label: AnyType,
    data_lengths: AnyType | None = None,
    label_lengths: AnyType | None = None,
    *,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Tensor:
    """Each example's CTC loss, from scores of shape (steps, batch, classes).

    Without their lengths, labels end at a 0 if the blank is the first class, and else at a -1.
    """
    scores, labels = P.widen(data), label.astype(INT64)
    most_steps, batch, classes = data.shape
    blank, padding = (0, 0) if blank_label == "first" else (classes - 1, -1)
    steps = P.full((batch,), most_steps, INT64) if data_lengths is None else data_lengths
    if label_lengths is None:
        width = labels.shape[1]
        label_lengths = P.reduce_min(P.where(P.equal(labels, padding), P.iota(width), width), 1)
    losses, slopes = _align(scores, labels, steps.astype(INT64), label_lengths.astype(INT64), blank)
    return P.custom_gradient(
        losses, [scores], lambda grad: [grad.reshape(batch, 1) * slopes]
    ).astype(data.dtype)


def _flat_label_shape(
    data: Shape, label_length: int, input_length: int, label: Shape | None = None
) -> dict[str, Shape]:
    if len(data) != 2 or not data[1] or input_length < 1 or data[0] % input_length:
        raise MXNetError(f"expected data of shape ({input_length} steps * batch, classes)")
    if label_length < 1:
        raise MXNetError(f"label_length must be positive, not {label_length}")
    batch = data[0] // input_length
    return {} if label == (batch, label_length) else {"label": (batch * label_length,)}


@operator("WarpCTC", shapes=[*KEEPS_SHAPE, _flat_label_shape], dtypes=lambda: {"label": INT32})
def warp_ctc(
    data: Tensor, label: AnyType, *, label_length: int = 0, input_length: int = 0
) -> Tensor:
    """Softmax over rows ordered step by step, with the gradient of CTC. Labels of 0 are skipped."""
    x = P.widen(data)

    def gradient(_: Tensor) -> list[Tensor]:
        scores = x.reshape(input_length, -1, x.shape[1])
        labels = label.astype(INT64).reshape(-1, label_length)
        is_blank = P.equal(labels, 0).astype(INT64)
        packed = P.take_along_axis(labels, P.argsort(is_blank), 1)
        steps = P.full(labels.shape[:1], input_length, INT64)
        _, slopes = _align(scores, packed, steps, P.reduce_sum(1 - is_blank, 1), 0)
        return [slopes.reshape(*x.shape)]

    return P.loss(P.softmax(x), [x], gradient).astype(data.dtype)
