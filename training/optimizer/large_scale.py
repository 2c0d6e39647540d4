"""Forms of gradient descent for very large batches, and for gradients that arrive late."""

from functools import partial
from typing import Any

from symbind.base import MXNetError
from symbind.ndarray import NDArray
from symbind.optimizer import rules
from symbind.optimizer.builtin import SGD, WithMomentum
from symbind.optimizer.compiled import Rule
from symbind.optimizer.optimizer import Index, register

_WARMUP_POWERS = {"linear": 1, "power2": 2, "sqrt": 0.5}


@register
class LARS(SGD):
    """SGD whose rate is scaled by `eta * |weight| / (|grad| + wd * |weight| + eps)`.

    Biases, gammas and betas keep the plain rate, and by default do not decay. With
    `momentum_correction`, the momentum follows each change of the learning rate.
    """

    _decaying_names = ("_weight",)

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(momentum, lazy_update, **kwargs)
        self.eta, self.eps, self.momentum_correction = eta, eps, momentum_correction
        self.last_lr = self.cur_lr = 0.0
        self._rated_update = -1

    def _rule(self) -> Rule:
        return partial(rules.lars, eta=self.eta, eps=self.eps, clip_gradient=self._clip)

    def _rates(self, index: Index) -> dict[str, float]:
        if self._rated_update != self.num_update:
            self._rated_update = self.num_update
            self.last_lr, self.cur_lr = self.cur_lr, self.learning_rate
        rates = super()._rates(index)
        if self.momentum_correction and self.last_lr:
            rates["momentum"] *= self.cur_lr / self.last_lr
        name = getattr(self.param_dict.get(index), "name", self.idx2name.get(index, index))
        return rates | {"adapts": not str(name).endswith(("gamma", "beta", "bias"))}


@register
class LBSGD(WithMomentum):
    """SGD that takes one step for every `batch_scale` gradients, along their mean.

    Over `warmup_epochs` the rate grows to `batch_scale` times itself, on the curve "linear",
    "power2" or "sqrt". The `warmup_strategy` "lars" scales it by each weight's norms instead.
    """

    _master_comes_last = True

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: int = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        super().__init__(multi_precision=multi_precision, **kwargs)
        if warmup_strategy not in (known := [*_WARMUP_POWERS, "lars"]):
            raise MXNetError(f"warmup_strategy is one of {known}, not {warmup_strategy!r}")
        if batch_scale < 1:
            raise MXNetError(f"batch_scale must be at least 1, not {batch_scale}")
        self.momentum, self.batch_scale, self.num_epochs = momentum, batch_scale, num_epochs
        self.warmup_strategy, self.warmup_epochs = warmup_strategy, warmup_epochs
        self.updates_per_epoch, self.begin_epoch = updates_per_epoch, begin_epoch
        self._uncounted: int | None = None  # updates before `begin_epoch` that no count includes

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """The sum of the gradients since the last step, and the momentum."""
        return self._zeros_like(weight), super().create_state(index, weight)

    def _takes_states(self, count: int) -> bool:
        return count in (1, 2)

    def _rule(self) -> Rule:
        options: dict[str, Any] = {
            "batch_scale": self.batch_scale,
            "follows_norms": self.warmup_strategy == "lars",
        }
        return partial(rules.large_batch, clip_gradient=self._clip, **options)

    def _rates(self, index: Index) -> dict[str, float]:
        rates, t = super()._rates(index), self._index_update_count[index]
        if self._uncounted is None:
            self._uncounted = max(self.begin_epoch * self.updates_per_epoch - (t - 1), 0)
        t += self._uncounted
        if power := _WARMUP_POWERS.get(self.warmup_strategy):
            progress = t / max(self.warmup_epochs * self.updates_per_epoch, t)
            rates["lr"] *= 1 + (self.batch_scale - 1) * progress**power
        return rates | {"is_due": t % self.batch_scale == 0}


@register
class DCASGD(WithMomentum):
    """SGD that adds `lamda * grad**2` times the last step to a gradient, to make up for delay."""

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lamda = momentum, lamda

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """The momentum, and the weight before the last step."""
        return super().create_state(index, weight), weight.copy()

    def _takes_states(self, count: int) -> bool:
        return count in (1, 2)

    def _rule(self) -> Rule:
        return partial(rules.delay_compensated, lamda=self.lamda, clip_gradient=self._clip)
