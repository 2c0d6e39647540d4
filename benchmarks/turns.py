"""A contender's side of a race: it enters a model, and then times it in turns."""

import gc
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from benchmarks.worker import find

Arrays: TypeAlias = Mapping[str, np.ndarray]

OUTPUT = "output"  # Among a step's results. Gradients go under their weights' names.
TURN_SECONDS = 0.15
_GLANCE_SECONDS, _MOST_GLANCES = 0.03, 60


class Runner(ABC):
    """One way to run one model."""

    def before_step(self) -> None:
        """Work that is not timed."""
        return

    @abstractmethod
    def step(self) -> None:
        """The timed work, which is complete when this returns."""

    @abstractmethod
    def results(self) -> Arrays:
        """What the last step computed."""


_entered: dict[str, Runner] = {}


def enter(factory: str, *arguments: object) -> dict[str, Arrays]:
    """Make the runners that `factory` names, and return the results of each."""
    withdraw()
    _entered.update(find(factory)(*arguments))
    for runner in _entered.values():
        for _ in range(2):  # The second step shows whether the first left anything behind.
            _timed_step(runner)
    results = {name: runner.results() for name, runner in _entered.items()}
    _wait_until_idle()
    return results


def entered(name: str) -> Runner:
    return _entered[name]


def last_results(name: str) -> Arrays:
    return _entered[name].results()


def withdraw() -> None:
    _entered.clear()
    gc.collect()


def take_turn(name: str) -> list[float]:
    """The seconds of each step. The first wakes the threads, and counts only if it is long."""
    runner = _entered[name]
    end = time.perf_counter() + TURN_SECONDS
    seconds = [_timed_step(runner)]
    while time.perf_counter() < end:
        seconds.append(_timed_step(runner))
    _wait_until_idle()
    return seconds[1:] or seconds


def _timed_step(runner: Runner) -> float:
    runner.before_step()
    started = time.perf_counter()
    runner.step()
    return time.perf_counter() - started


def _wait_until_idle() -> None:
    """Thread pools spin for a while after their work, which would slow the next contender."""
    for _ in range(_MOST_GLANCES):
        used = time.process_time()
        time.sleep(_GLANCE_SECONDS)
        if time.process_time() - used < _GLANCE_SECONDS / 20:
            return
