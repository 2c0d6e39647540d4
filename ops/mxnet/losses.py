"""Loss heads. Most give a prediction forward, and the gradient of their loss backward."""

import math
from collections.abc import Callable
from typing import Any, Literal

from symbind.base import MXNetError
from symbind.graph import DType, Shape
from symbind.graph.extents import maximum
from symbind.graph.types import INT32
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType, State, Updated, operator
from symbind.ops.mxnet.habits import KEEPS_SHAPE, counts_like_data
from symbind.ops.primitives import Tensor
from symbind.ops.shared.arithmetic import as_integers, ratio
from symbind.ops.shared.axes import as_matrix, positions_along

Normalization = Literal["null", "batch", "valid"]


def _head(label_rule: Callable[..., dict[str, Shape]]) -> dict[str, Any]:
    return {"shapes": [*KEEPS_SHAPE, label_rule], "dtypes": counts_like_data("label")}


def _is_class(label: Tensor, scores: Tensor, axis: int) -> Tensor:
    """Where `scores` holds the labelled class. A label out of range matches none."""
    classes = positions_along(scores.shape, axis, INT32)
    given = P.clip(as_integers(label, for_nan=-1), -1, scores.shape[axis]).astype(INT32)
    return P.equal(classes, given.reshape(*P.with_extent(scores.shape, axis, 1)))


def _count(mask: Tensor, dtype: DType) -> Tensor:
    """How many elements hold, but at least 1."""
    return P.maximum(P.reduce_sum(mask.astype(INT32)), 1).astype(dtype)


def _class_label_shape(
    data: Shape, multi_output: bool, preserve_shape: bool, label: Shape | None = None
) -> dict[str, Shape]:
    if multi_output:
        usual: Shape = (data[0], math.prod(data[2:]))
        others = [(data[0], *data[2:]), (data[0], 1, *data[2:])]
    else:
        usual = data[:-1] or (1,)
        others = [] if preserve_shape else [data[:1]]
    alike = [shape for shape in (data, *others) if label is not None and len(shape) == len(label)]
    return {} if label in alike else {"label": usual}


def _class_targets(label: Tensor, x: Tensor, axis: int, ignored: int | None) -> list[Tensor]:
    """The distribution that each class stands for, and whether it counts."""
    places = P.with_extent(x.shape, axis, 1)
    if label.size != math.prod(places):
        raise MXNetError(
            f"labels of shape {label.shape} do not fit a softmax over {x.shape[axis]} elements of "
            "each example: choose its axis with preserve_shape or multi_output"
        )
    classes = as_integers(label, for_nan=-1).reshape(*places)
    counts = P.constant(True) if ignored is None else P.not_equal(classes, ignored)
    return [_is_class(classes, x, axis).astype(x.dtype), P.broadcast_to(counts, places)]


def _given_targets(label: Tensor, x: Tensor, axis: int, ignored: int | None) -> list[Tensor]:
    """The same for distributions. One is ignored if its likeliest class is, or if it has none."""
    targets = label.astype(x.dtype).reshape(*x.shape)
    if ignored is None:
        return [targets, P.full(P.with_extent(x.shape, axis, 1), True, bool)]
    is_empty = P.reduce_max(targets, axis, keepdims=True) <= 0
    return [targets, ~is_empty & P.not_equal(P.argmax(targets, axis, keepdims=True), ignored)]


@operator("SoftmaxOutput", "Softmax", **_head(_class_label_shape))
def softmax_output(
    data: Tensor,
    label: AnyType,
    *,
    grad_scale: float = 1,
    ignore_label: float = -1,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0,
) -> Tensor:
    """Softmax, with the gradient of cross entropy. Labels are classes, or whole distributions.

    With `out_grad`, the incoming gradient scales it, element by element.
    """
    x = P.widen(data)
    if not (multi_output or preserve_shape):
        x = as_matrix(x, 1)
    axis = 1 if multi_output else -1
    probabilities = P.softmax(x, axis)

    def gradient(incoming: Tensor) -> list[Tensor]:
        is_like_data = label.ndim == data.ndim and label.shape == data.shape
        has_classes = not is_like_data and (label.size != x.size or x.shape[axis] == 1)
        read = _class_targets if has_classes else _given_targets
        targets, counts = read(label, x, axis, int(ignore_label) if use_ignore else None)
        if smooth_alpha:
            share = ratio(smooth_alpha, maximum(x.shape[axis] - 1, 1))
            targets = targets * (1 - smooth_alpha - share).astype(x.dtype) + share.astype(x.dtype)
        error = probabilities - targets
        if use_ignore:
            error = P.where(counts, error, 0)
        if out_grad:
            error *= incoming
        if normalization == "valid":
            return [error * (grad_scale / _count(counts, x.dtype))]
        positions = math.prod(x.shape[2:]) if multi_output and has_classes else 1
        terms = counts.size if normalization == "batch" else positions
        return [error * ratio(grad_scale, maximum(terms, 1), x.dtype)]

    return P.loss(probabilities, [x], gradient).astype(data.dtype).reshape(*data.shape)


def _target_shape(data: Shape, label: Shape | None = None) -> dict[str, Shape]:
    if label is not None and label[:1] == data[:1] and math.prod(label) == math.prod(data):
        return {}
    return {"label": data[:1] if data[1:] == (1,) else data}


def _regression(
    name: str, doc: str, predict: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor]
) -> None:
    """Define a head whose gradient is `slope(prediction - label)`, averaged within an example."""

    def body(data: Tensor, label: AnyType, *, grad_scale: float = 1) -> Tensor:
        x = P.widen(data)
        prediction = predict(x)
        error = prediction - label.astype(x.dtype).reshape(*x.shape)
        scale = ratio(grad_scale, maximum(math.prod(x.shape[1:]), 1), x.dtype)
        return P.loss(prediction, [x], lambda _: [slope(error) * scale]).astype(data.dtype)

    body.__doc__ = doc
    shapes = [*KEEPS_SHAPE, _target_shape]
    operator(name, f"_sparse_{name}", shapes=shapes, dtypes=lambda data: {"label": data})(body)


def _same(x: Tensor) -> Tensor:
    return x


_regression("LinearRegressionOutput", "`data`, with the gradient of squared error.", _same, _same)
_regression("MAERegressionOutput", "`data`, with the gradient of absolute error.", _same, P.sign)
_regression(
    "LogisticRegressionOutput", "A sigmoid, with the gradient of cross entropy.", P.sigmoid, _same
)


def _label_per_row(data: Shape) -> dict[str, Shape]:
    return {"label": data[:-1] or (1,)}


@operator("SVMOutput", **_head(_label_per_row))
def svm_output(
    data: Tensor,
    label: AnyType,
    *,
    margin: float = 1,
    regularization_coefficient: float = 1,
    use_linear: bool = False,
) -> Tensor:
    """`data`, with the gradient of a one-against-all hinge loss, squared unless `use_linear`."""

    def gradient(_: Tensor) -> list[Tensor]:
        side = P.where(_is_class(label, data, -1), P.full_like(data, 1), -1)
        shortfall = P.relu(margin - side * data)
        slope = P.sign(shortfall) if use_linear else 2 * shortfall
        return [-regularization_coefficient * side * slope]

    return P.loss(data, [data], gradient)


@operator("MakeLoss", same_shape=True)
def make_scaled_loss(
    data: Tensor,
    *,
    grad_scale: float = 1,
    valid_thresh: float = 0,
    normalization: Normalization = "null",
) -> Tensor:
    """`data` as a loss, divided by the batch size or by its elements above `valid_thresh`."""

    def gradient(_: Tensor) -> list[Tensor]:
        x = P.widen(data)
        rows = math.prod(x.shape[:1]) if normalization == "batch" else 1
        scale = P.broadcast_to(ratio(grad_scale, maximum(rows, 1), x.dtype), x.shape)
        if normalization == "valid":
            scale /= _count(x > valid_thresh, x.dtype)
        return [scale.astype(data.dtype)]

    return P.loss(data, [data], gradient)


@operator("make_loss", "_sparse_make_loss", outputs=lambda: ["loss"], same_shape=True)
def make_loss(data: Tensor) -> Tensor:
    """`data` as a loss: its gradient is 1 everywhere."""
    return make_scaled_loss(data)


@operator("softmax_cross_entropy", shapes=_label_per_row, dtypes=counts_like_data("label"))
def softmax_cross_entropy(data: Tensor, label: AnyType) -> Tensor:
    """The summed cross entropy of each row's softmax and class."""
    if data.ndim != 2:
        raise MXNetError(f"expected data of 2 axes, not {data.ndim}")
    x = P.widen(data)
    logs, chosen = P.log_softmax(x), _is_class(label, x, -1)
    total = -P.reduce_sum(P.where(chosen, logs, 0)).reshape(1)
    return P.custom_gradient(
        total, [x], lambda grad: [grad * (P.exp(logs) - chosen.astype(x.dtype))]
    ).astype(data.dtype)


@operator(
    "IdentityAttachKLSparseReg", shapes=[*KEEPS_SHAPE, lambda data: {"moving_avg": data[1:2]}]
)
def identity_with_sparseness(
    data: Tensor,
    moving_avg: State,
    *,
    sparseness_target: float = 0.1,
    penalty: float = 1e-3,
    momentum: float = 0.9,
    is_train: bool,
) -> Updated:
    """`data`, whose gradient also pulls each unit's moving average toward `sparseness_target`."""
    if data.ndim != 2:
        raise MXNetError(f"expected data of 2 axes, not {data.ndim}")
    average = momentum * moving_avg + (1 - momentum) * P.mean(data, 0)
    pull = penalty * ((1 - sparseness_target) / (1 - average) - sparseness_target / average)
    result = P.custom_gradient(data, [data], lambda grad: [grad + pull])
    return Updated(result, {"moving_avg": average} if is_train else {})
