"""Learning rates as functions of the number of updates made."""

import itertools
import logging
import math
from collections.abc import Sequence

from symbind.base import MXNetError

__all__ = [
    "CosineScheduler",
    "FactorScheduler",
    "LRScheduler",
    "MultiFactorScheduler",
    "PolyScheduler",
]


class DefaultRate(float):
    """A rate that the script did not choose. Of a schedule's and an optimizer's, it gives way."""


DEFAULT_RATE = DefaultRate(0.01)


class LRScheduler:
    """The base of schedules. A subclass defines `__call__(num_update)`.

    For the first `warmup_steps` updates the rate rises from `warmup_begin_lr` to `base_lr`
    (`warmup_mode="linear"`) or stays at `warmup_begin_lr` (`"constant"`).
    """

    def __init__(
        self,
        base_lr: float = DEFAULT_RATE,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        if warmup_steps < 0:
            raise MXNetError(f"warmup_steps must not be negative, but is {warmup_steps}")
        if warmup_begin_lr > base_lr:
            raise MXNetError(f"warmup_begin_lr ({warmup_begin_lr}) exceeds base_lr ({base_lr})")
        if warmup_mode not in ("linear", "constant"):
            raise MXNetError(f"warmup_mode is 'linear' or 'constant', not {warmup_mode!r}")
        self.base_lr = base_lr
        self.warmup_steps = warmup_steps
        self.warmup_begin_lr = warmup_begin_lr
        self.warmup_final_lr = base_lr
        self.warmup_mode = warmup_mode

    def _start_at(self, rate: float) -> None:
        """Take an optimizer's `learning_rate` in place of the rate that was given here."""
        self.base_lr = self.warmup_final_lr = rate

    def get_warmup_lr(self, num_update: int) -> float:
        """The rate at an update that falls within the warm-up."""
        risen = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + (self.warmup_final_lr - self.warmup_begin_lr) * risen

    def __call__(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class _Staircase(LRScheduler):
    """Keeps the present rate in `base_lr`, where scripts read and set it."""

    factor: float
    stop_factor_lr = 0.0
    _stairs_taken = 0

    def _stairs_before(self, num_update: int) -> int:
        raise NotImplementedError

    def _start_at(self, rate: float) -> None:
        super()._start_at(rate)
        if self._stairs_taken:
            self._stairs_taken = 0

    def __call__(self, num_update: int) -> float:
        stairs = self._stairs_before(num_update)
        if stairs < self._stairs_taken:  # The schedule was plotted, or has served another run.
            self._start_at(self.warmup_final_lr)
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        if (due := stairs - self._stairs_taken) > 0:
            self._stairs_taken += due
            lowered = max(self.base_lr * self.factor**due, self.stop_factor_lr)
            if lowered != self.base_lr:
                logging.info("Update[%d]: Change learning rate to %0.5e", num_update, lowered)
            self.base_lr = lowered
        return self.base_lr


def _checked_factor(factor: float) -> float:
    if factor > 1:
        raise MXNetError(f"factor lowers the rate, so it must be at most 1, not {factor}")
    return factor


class FactorScheduler(_Staircase):
    """Multiplies the rate by `factor` after every `step` updates, down to `stop_factor_lr`."""

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = DEFAULT_RATE,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if step < 1:
            raise MXNetError(f"step must be at least 1, not {step}")
        self.step = step
        self.factor = _checked_factor(factor)
        self.stop_factor_lr = stop_factor_lr

    def _stairs_before(self, num_update: int) -> int:
        return max(math.ceil(num_update / self.step) - 1, 0)


class MultiFactorScheduler(_Staircase):
    """Multiplies the rate by `factor` after each of the updates that `step` lists."""

    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = DEFAULT_RATE,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.step = list(step)
        if any(a >= b for a, b in itertools.pairwise([0, *self.step])):
            raise MXNetError(f"step must list positive numbers in rising order, not {step}")
        self.factor = _checked_factor(factor)

    def _stairs_before(self, num_update: int) -> int:
        return sum(stair < num_update for stair in self.step)


class _Decay(LRScheduler):
    """Falls along a curve from the end of the warm-up to `final_lr` at `max_update`."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = DEFAULT_RATE,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if max_update <= warmup_steps:
            raise MXNetError(f"max_update ({max_update}) must exceed warmup_steps ({warmup_steps})")
        self.max_update = max_update
        self.base_lr_orig = base_lr
        self.final_lr = final_lr

    def _start_at(self, rate: float) -> None:
        super()._start_at(rate)
        self.base_lr_orig = rate

    def _height(self, progress: float) -> float:
        raise NotImplementedError

    def __call__(self, num_update: int) -> float:
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        progress = (num_update - self.warmup_steps) / (self.max_update - self.warmup_steps)
        span = self.base_lr_orig - self.final_lr
        self.base_lr = self.final_lr + span * self._height(min(progress, 1))
        return self.base_lr


class PolyScheduler(_Decay):
    """Falls from `base_lr` to `final_lr` at `max_update`, as `(1 - progress) ** pwr`."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = DEFAULT_RATE,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.power = pwr

    def _height(self, progress: float) -> float:
        return math.pow(1 - progress, self.power)


class CosineScheduler(_Decay):
    """Falls from `base_lr` to `final_lr` at `max_update`, along half a cosine wave."""

    def _height(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2
