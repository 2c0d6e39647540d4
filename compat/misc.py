"""The schedules that came before `mx.lr_scheduler`, which early scripts import."""

from symbind.base import MXNetError
from symbind.lr_scheduler import LRScheduler

__all__ = ["FactorScheduler", "LearningRateScheduler"]


class LearningRateScheduler(LRScheduler):
    """The base of these schedules. A subclass defines `__call__(iteration)`."""


class FactorScheduler(LearningRateScheduler):
    """Multiplies the rate by `factor` at every `step`-th update, one sooner than its namesake."""

    def __init__(self, step: int, factor: float = 0.1) -> None:
        super().__init__()
        if step < 1 or factor >= 1:
            raise MXNetError(f"step must be at least 1 and factor below 1, not {step} and {factor}")
        self.step, self.factor = step, factor

    def __call__(self, num_update: int) -> float:
        return self.base_lr * self.factor ** (num_update // self.step)
