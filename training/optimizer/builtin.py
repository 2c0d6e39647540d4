"""The built-in optimizers, with MXNet's names, defaults and arithmetic."""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from symbind.lr_scheduler import DefaultRate
from symbind.ndarray import NDArray
from symbind.ops.definition import Updated
from symbind.ops.mxnet import updates
from symbind.optimizer import rules
from symbind.optimizer.compiled import CompiledOptimizer, Rule
from symbind.optimizer.optimizer import Index, register


class WithMomentum(CompiledOptimizer):
    """Keeps a state only for weights that it first meets with a momentum other than 0."""

    momentum: float

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._zeros_like(weight) if self.momentum else None

    def _takes_states(self, count: int) -> bool:
        return count <= 1

    def _rates(self, index: Index) -> dict[str, float]:
        return super()._rates(index) | {"momentum": self.momentum}

    def _either(self, plain: Callable[..., Updated], heavy: Callable[..., Updated]) -> Rule:
        rule = rules.with_optional_momentum
        return partial(rule, plain=plain, heavy=heavy, clip_gradient=self._clip)


@register
class SGD(WithMomentum):
    """Gradient descent: `state = momentum * state - lr * (grad + wd * weight)` is the step."""

    _master_comes_last = True

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update = momentum, lazy_update

    def _rule(self) -> Rule:
        return partial(rules.descent, clip_gradient=self._clip)


@register
class ccSGD(SGD):
    """An old name of `SGD`."""


@register
class NAG(WithMomentum):
    """Gradient descent with Nesterov's momentum."""

    _master_comes_last = True

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    def _rule(self) -> Rule:
        return self._either(updates.sgd_update, updates.nag_mom_update)


@register
class Signum(WithMomentum):
    """Steps of one size, along the sign of the momentum. `wd_lh` decays weights directly."""

    def __init__(
        self,
        learning_rate: float = DefaultRate(0.01),
        momentum: float = 0.9,
        wd_lh: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum, self.wd_lh = momentum, wd_lh

    def _rule(self) -> Rule:
        rule = self._either(updates.signsgd_update, updates.signum_update)
        return partial(rule, wd_lh=self.wd_lh)


class _Moments(CompiledOptimizer):
    """Keeps running averages of the gradient and of its size, with decays `beta1` and `beta2`."""

    _state_count = 2
    beta1: float
    beta2: float

    def _with_betas(self, rule: Callable[..., Updated], **options: Any) -> Rule:
        return partial(rule, beta1=self.beta1, beta2=self.beta2, **options)


@register
class Adam(_Moments):
    """Adam, with bias correction. Weight decay is added to the gradient."""

    def __init__(
        self,
        learning_rate: float = DefaultRate(0.001),
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.lazy_update = lazy_update

    def _rule(self) -> Rule:
        return self._with_betas(updates.adam_update, epsilon=self.epsilon, clip_gradient=self._clip)

    def _rates(self, index: Index) -> dict[str, float]:
        rates, t = super()._rates(index), self._index_update_count[index]
        rates["lr"] *= math.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)
        return rates


@register
class Adamax(_Moments):
    """Adam with the largest recent gradient in place of the root mean square."""

    def __init__(
        self,
        learning_rate: float = DefaultRate(0.002),
        beta1: float = 0.9,
        beta2: float = 0.999,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2 = beta1, beta2

    def _rule(self) -> Rule:
        return self._with_betas(rules.adamax, clip_gradient=self._clip)

    def _rates(self, index: Index) -> dict[str, float]:
        rates = super()._rates(index)
        rates["lr"] /= 1 - self.beta1 ** self._index_update_count[index]
        return rates


@functools.lru_cache(16)
def _nadam_momenta(beta1: float, decay: float, t: int) -> tuple[float, float, float]:
    """The momentum of step `t`, that of the next step, and the product of all up to `t`."""

    def momentum(step: int) -> float:
        return beta1 * (1 - math.pow(0.96, step * decay) / 2)

    product = 1.0
    for step in range(1, t + 1):
        if 1 - (product := product * momentum(step)) == 1:  # Nothing more would show.
            break
    return momentum(t), momentum(t + 1), product


@register
class Nadam(_Moments):
    """Adam with Nesterov's momentum, which warms up at a pace set by `schedule_decay`."""

    def __init__(
        self,
        learning_rate: float = DefaultRate(0.001),
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.schedule_decay = schedule_decay
        self.m_schedule = 1.0

    def _rule(self) -> Rule:
        return self._with_betas(rules.nadam, epsilon=self.epsilon, clip_gradient=self._clip)

    def _rates(self, index: Index) -> dict[str, float]:
        t = self._index_update_count[index]
        now, ahead, self.m_schedule = _nadam_momenta(self.beta1, self.schedule_decay, t)
        return super()._rates(index) | {
            "grad_share": (1 - now) / (1 - self.m_schedule),
            "mean_share": ahead / (1 - self.m_schedule * ahead),
            "var_scale": 1 / (1 - self.beta2**t),
        }


@register
class FTML(_Moments):
    """Follow the Moving Leader."""

    _state_count = 3
    _moves_at_rate_zero = True

    def __init__(
        self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def _rule(self) -> Rule:
        return self._with_betas(updates.ftml_update, epsilon=self.epsilon, clip_grad=self._clip)

    def _rates(self, index: Index) -> dict[str, float]:
        return super()._rates(index) | {"t": self._index_update_count[index]}


@register
class LAMB(_Moments):
    """Adam's direction, scaled to the norm of each weight, which the bounds may limit."""

    def __init__(
        self,
        learning_rate: float = DefaultRate(0.001),
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.lower_bound, self.upper_bound = lower_bound, upper_bound
        self.bias_correction = bias_correction

    def _rule(self) -> Rule:
        return self._with_betas(
            updates.lamb_update,
            epsilon=self.epsilon,
            clip_gradient=self._clip,
            lower_bound=self.lower_bound or -1.0,
            upper_bound=self.upper_bound or -1.0,
            bias_correction=self.bias_correction,
        )

    def _rates(self, index: Index) -> dict[str, float]:
        return super()._rates(index) | {"t": self._index_update_count[index]}


@register
class AdaGrad(CompiledOptimizer):
    """Divides each gradient by the root of the sum of its squares so far."""

    lazy_update = True
    _state_count = 1

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def _rule(self) -> Rule:
        return partial(
            updates.adagrad_update, epsilon=self.float_stable_eps, clip_gradient=self._clip
        )


@register
class AdaDelta(CompiledOptimizer):
    """Sizes each step by the recent steps and gradients. A learning rate only stops it, if 0."""

    _state_count = 2
    _moves_at_rate_zero = True

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def _rule(self) -> Rule:
        return partial(rules.adadelta, rho=self.rho, epsilon=self.epsilon, clip_gradient=self._clip)


@register
class RMSProp(CompiledOptimizer):
    """Divides each gradient by its recent root mean square, which decays by `gamma1`.

    `centered` takes Graves's form, with momentum `gamma2`.
    """

    def __init__(
        self,
        learning_rate: float = DefaultRate(0.001),
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.epsilon = gamma1, gamma2, epsilon
        self.centered, self.clip_weights = centered, clip_weights

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return tuple(self._zeros_like(weight) for _ in range(3 if self.centered else 1))

    def _takes_states(self, count: int) -> bool:
        return count == (3 if self.centered else 1)

    def _rule(self) -> Rule:
        centered = partial(updates.rmspropalex_update, gamma2=self.gamma2)
        return partial(
            centered if self.centered else updates.rmsprop_update,
            gamma1=self.gamma1,
            epsilon=self.epsilon,
            clip_gradient=self._clip,
            clip_weights=self.clip_weights or -1.0,
        )


@register
class Ftrl(CompiledOptimizer):
    """Follow the Regularised Leader, whose L1 penalty `lamda1` makes weights exactly zero."""

    lazy_update = True
    _state_count = 2
    _moves_at_rate_zero = True

    def __init__(
        self,
        lamda1: float = 0.01,
        learning_rate: float = DefaultRate(0.1),
        beta: float = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.lamda1, self.beta = lamda1, beta

    def _rule(self) -> Rule:
        return partial(
            updates.ftrl_update, lamda1=self.lamda1, beta=self.beta, clip_gradient=self._clip
        )
