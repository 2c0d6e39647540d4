"""What `fit` calls at the end of a batch or an epoch: progress reports and checkpoints."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from symbind.metric.base import score_texts
from symbind.model import BatchEndParam, save_checkpoint
from symbind.ndarray import NDArray
from symbind.symbol import Symbol

__all__ = [
    "LogValidationMetricsCallback",
    "ProgressBar",
    "Speedometer",
    "do_checkpoint",
    "log_train_metric",
    "module_checkpoint",
]


def _ends_period(epoch: int, period: int) -> bool:
    return (epoch + 1) % max(1, int(period)) == 0


def do_checkpoint(prefix: str, period: int = 1) -> Callable[..., None]:
    """An `epoch_end_callback` that saves the symbol and the weights every `period` epochs."""

    def save(
        epoch: int, symbol: Symbol, arg: Mapping[str, NDArray], aux: Mapping[str, NDArray]
    ) -> None:
        if _ends_period(epoch, period):
            save_checkpoint(prefix, epoch + 1, symbol, arg, aux)

    return save


def module_checkpoint(
    mod: Any, prefix: str, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """Like `do_checkpoint`, through a module, which can also save what resuming needs."""

    def save(epoch: int, sym: object = None, arg: object = None, aux: object = None) -> None:
        if _ends_period(epoch, period):
            mod.save_checkpoint(prefix, epoch + 1, save_optimizer_states=save_optimizer_states)

    return save


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    """A `batch_end_callback` that logs the metric every `period` batches."""

    def log(param: BatchEndParam) -> None:
        if param.eval_metric is None or param.nbatch % period:
            return
        for score in score_texts(param.eval_metric.get_name_value()):
            logging.info("Iter[%d] Batch[%d] Train-%s", param.epoch, param.nbatch, score)
        if auto_reset:
            param.eval_metric.reset_local()

    return log


class Speedometer:
    """A `batch_end_callback` that logs speed and metric every `frequent` batches.

    With `auto_reset`, each report covers the batches since the one before.
    """

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size = batch_size
        self.frequent = frequent
        self.auto_reset = auto_reset
        self._last_batch = math.inf
        self._timed_from = (0, 0.0)

    def __call__(self, param: BatchEndParam) -> None:
        batch, now = param.nbatch, time.perf_counter()
        is_new_epoch, self._last_batch = batch <= self._last_batch, batch
        if is_new_epoch:
            self._timed_from = (batch, now)
        elif batch % self.frequent == 0:
            (first, then), self._timed_from = self._timed_from, (batch, now)
            self._report(param, (batch - first) * self.batch_size / max(now - then, 1e-9))

    def _report(self, param: BatchEndParam, speed: float) -> None:
        rate = f"Speed: {speed:.2f} samples/sec"
        if param.eval_metric is None:
            logging.info("Iter[%d] Batch [%d]\t%s", param.epoch, param.nbatch, rate)
            return
        scores = "".join(f"\t{score}" for score in score_texts(param.eval_metric.get_name_value()))
        first = param.nbatch - self.frequent if self.auto_reset else 0
        logging.info(
            "Epoch[%d] Batch [%d-%d]\t%s%s", param.epoch, first, param.nbatch, rate, scores
        )
        if self.auto_reset:
            param.eval_metric.reset_local()


class ProgressBar:
    """A `batch_end_callback` that logs a bar, `length` characters wide, for `total` batches."""

    def __init__(self, total: int, length: int = 80) -> None:
        self.total = total
        self.bar_len = length

    def __call__(self, param: BatchEndParam) -> None:
        bar = ("=" * round(self.bar_len * param.nbatch / self.total)).ljust(self.bar_len, "-")
        logging.info("[%s] %d%%\r", bar, math.ceil(100 * param.nbatch / self.total))


class LogValidationMetricsCallback:
    """An `eval_end_callback` that logs the validation metric."""

    def __call__(self, param: BatchEndParam) -> None:
        for score in score_texts(param.eval_metric.get_name_value() if param.eval_metric else ()):
            logging.info("Epoch[%d] Validation-%s", param.epoch, score)
