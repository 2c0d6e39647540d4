"""Losses. Unless one says otherwise, it gives the mean over each sample along `batch_axis`.

That is scaled by the number `weight`, and by a `sample_weight` that is broadcast to the losses.
"""

import math
from typing import Any

from symbind import ndarray
from symbind.gluon._errors import check_choice
from symbind.gluon.block import HybridBlock

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]

_TINY = 1e-12


def _apply_weighting(F: Any, loss: Any, weight: Any = None, sample_weight: Any = None) -> Any:
    if sample_weight is not None:
        loss = F.broadcast_mul(loss, sample_weight)
    return loss if weight is None else loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return x.reshape(y.shape) if F is ndarray else F.reshape_like(x, y)


def _softplus_of_minus(F: Any, x: Any) -> Any:
    """`log(1 + exp(-|x|))`: the part of a logistic loss that is not linear."""
    return F.Activation(-F.abs(x), act_type="softrelu")


class Loss(HybridBlock):
    """The base of losses."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def _settings(self) -> str:
        return f"batch_axis={self._batch_axis}, w={self._weight}"

    def _sample_means(self, F: Any, losses: Any, sample_weight: Any) -> Any:
        weighted = _apply_weighting(F, losses, self._weight, sample_weight)
        return F.mean(weighted, axis=self._batch_axis, exclude=True)


class _Elementwise(Loss):
    """A loss of each element of `pred`, and the element of `label` in its place."""

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        losses = self._losses(F, pred, _reshape_like(F, label, pred))
        return self._sample_means(F, losses, sample_weight)


class L2Loss(_Elementwise):
    """Half the squared error."""

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(label - pred)

    def _sample_means(self, F: Any, losses: Any, sample_weight: Any) -> Any:
        half = 0.5 if self._weight is None else self._weight / 2
        weighted = _apply_weighting(F, losses, half, sample_weight)
        return F.mean(weighted, axis=self._batch_axis, exclude=True)


class L1Loss(_Elementwise):
    """The absolute error."""

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(label - pred)


class HuberLoss(_Elementwise):
    """Quadratic in errors up to `rho`, and linear beyond."""

    def __init__(self, rho: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._rho = rho

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        error, rho = F.abs(label - pred), self._rho
        return F.where(error > rho, error - rho / 2, F.square(error) * (0.5 / rho))


class HingeLoss(_Elementwise):
    """How far `pred * label` falls short of `margin`, for labels of -1 and 1."""

    def __init__(self, margin: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._margin = margin

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class SquaredHingeLoss(HingeLoss):
    """The square of `HingeLoss`."""

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._losses(F, pred, label))


class LogisticLoss(_Elementwise):
    """`log(1 + exp(-pred * label))`, for "signed" labels of -1 and 1; "binary" ones are 0 and 1."""

    def __init__(
        self,
        weight: float | None = None,
        batch_axis: int = 0,
        label_format: str = "signed",
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        check_choice("label_format", label_format, "signed", "binary")
        self._label_format = label_format

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        chance = (label + 1) / 2 if self._label_format == "signed" else label
        return F.relu(pred) - pred * chance + _softplus_of_minus(F, pred)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """Binary cross-entropy of logits, or of probabilities. `pos_weight` scales the positives."""

    def __init__(self, from_sigmoid: bool = False, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None
    ) -> Any:
        label = _reshape_like(F, label, pred)
        if self._from_sigmoid:
            positive = _apply_weighting(F, F.log(pred + _TINY) * label, None, pos_weight)
            losses = -(positive + F.log(1 - pred + _TINY) * (1 - label))
        elif pos_weight is None:
            losses = F.relu(pred) - pred * label + _softplus_of_minus(F, pred)
        else:
            scale = 1 + F.broadcast_mul(pos_weight - 1, label)
            losses = pred - pred * label + scale * (_softplus_of_minus(F, pred) + F.relu(-pred))
        return self._sample_means(F, losses, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """Cross-entropy along `axis`, to class numbers or, without `sparse_label`, to distributions.

    With `from_logits`, `pred` holds logarithms of probabilities already.
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            expected = F.pick(logs, label, axis=self._axis, keepdims=True)
        else:
            expected = F.sum(logs * _reshape_like(F, label, logs), axis=self._axis, keepdims=True)
        return self._sample_means(F, -expected, sample_weight)


SigmoidBCELoss, SoftmaxCELoss = SigmoidBinaryCrossEntropyLoss, SoftmaxCrossEntropyLoss


class KLDivLoss(Loss):
    """Each sample's whole divergence from `label`. With `from_logits`, `pred` holds logarithms."""

    def __init__(self, from_logits: bool = True, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        terms = label * (F.log(label + _TINY) - logs)
        weighted = _apply_weighting(F, terms, self._weight, sample_weight)
        return F.sum(weighted, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    """Connectionist temporal classification. The last class is the blank, and -1 pads labels."""

    def __init__(
        self,
        layout: str = "NTC",
        label_layout: str = "NT",
        weight: float | None = None,
        **kwargs: Any,
    ) -> None:
        check_choice("layout", layout, "NTC", "TNC")
        check_choice("label_layout", label_layout, "NT", "TN")
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout, self._label_layout = layout, label_layout

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        losses = F.CTCLoss(
            F.swapaxes(pred, 0, 1) if self._layout == "NTC" else pred,
            F.swapaxes(label, 0, 1) if self._label_layout == "TN" else label,
            pred_lengths,
            label_lengths,
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _apply_weighting(F, losses, self._weight, sample_weight)


class TripletLoss(Loss):
    """By how much `positive` is not `margin` closer than `negative`, in squared distance."""

    def __init__(self, margin: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any) -> Any:
        near, far = (F.square(_reshape_like(F, x, pred) - pred) for x in (positive, negative))
        excess = F.sum(near - far, axis=self._batch_axis, exclude=True)
        return _apply_weighting(F, F.relu(excess + self._margin), self._weight)


class PoissonNLLLoss(Loss):
    """The negative log-likelihood of counts, as one mean over everything.

    With `from_logits`, `pred` holds logarithms of rates. `compute_full` adds Stirling's estimate of
    the term that depends on `target` alone.
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(
        self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8
    ) -> Any:
        target = _reshape_like(F, target, pred)
        rate, logs = (F.exp(pred), pred) if self._from_logits else (pred, F.log(pred + epsilon))
        losses = rate - target * logs
        if self._compute_full:
            count = F.maximum(target, 1)
            stirling = count * F.log(count) - count + 0.5 * F.log(2 * math.pi * count)
            losses = losses + stirling * (target > 1)
        return F.mean(_apply_weighting(F, losses, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """One less the cosine of two vectors where `label` is 1; at -1, its excess over `margin`."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(
        self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None
    ) -> Any:
        input1, label = _reshape_like(F, input1, input2), label.reshape((-1, 1))
        lengths = F.maximum(F.norm(input1, axis=-1) * F.norm(input2, axis=-1), _TINY)
        cosine = (F.sum(input1 * input2, axis=-1) / lengths).reshape((-1, 1))
        losses = (label == 1) * (1 - cosine) + (label == -1) * F.relu(cosine - self._margin)
        return _apply_weighting(F, losses, self._weight, sample_weight)


class SDMLLoss(Loss):
    """Smoothed deep metric learning: each row of `x1` is to be closest to its own row of `x2`."""

    def __init__(
        self,
        smoothing_parameter: float = 0.3,
        weight: float = 1.0,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self.kl_loss = KLDivLoss(weight=weight)
        self.smoothing_parameter = smoothing_parameter

    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        distances = F.broadcast_sub(x1.expand_dims(1), x2.expand_dims(0)).square().sum(axis=2)
        count, smoothing = x1.shape[0], self.smoothing_parameter
        own = F.eye(count, ctx=x1.context, dtype=x1.dtype)
        labels = own * (1 - smoothing) + (1 - own) * (smoothing / (count - 1))
        return self.kl_loss(F.log_softmax(-distances, axis=1), labels)
