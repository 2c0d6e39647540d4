"""One row of a race: the contenders' results are compared, and then they are timed in turns."""

import statistics
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from benchmarks.contenders import Contender
from benchmarks.tables import ABSENT, duration
from benchmarks.turns import Arrays
from benchmarks.worker import Worker, WorkerError

Tolerance = Callable[[str], float]  # for the result of this name

FAILED, DIFFERS = "FAILED", "differs"


@dataclass(frozen=True)
class Outcome:
    """For each contender, the median seconds of its fastest runner, or else a word for why not."""

    ours: Contender
    seconds: Mapping[Contender, float]
    excuses: Mapping[Contender, str]

    @property
    def has_failed(self) -> bool:
        """A peer whose results differ is not our failure."""
        return FAILED in self.excuses.values()

    @property
    def speedup(self) -> float | None:
        """The fastest peer's time over ours, if there are both."""
        rivals = [seconds for each, seconds in self.seconds.items() if each != self.ours]
        return (
            min(rivals) / self.seconds[self.ours] if rivals and self.ours in self.seconds else None
        )

    def cells(self, contenders: Iterable[Contender]) -> list[str]:
        """One for each contender, and the speed-up."""
        times = [self.excuses.get(each) or duration(self.seconds[each]) for each in contenders]
        return [*times, ABSENT if self.speedup is None else f"{self.speedup:.2f}x"]


def run_heat(
    row: str,
    problem: object,
    workers: Mapping[Contender, Worker],
    factories: Mapping[str, str],
    tolerance: Tolerance,
    rounds: int,
) -> Outcome:
    """symbind is the first of `workers`. All are compared with the first peer that runs.

    `factories` names, for each package, the function that makes runners of the problem.
    """
    ours, *peers = workers
    excuses: dict[Contender, str] = {}

    def excuse(contender: Contender, word: str, reason: object) -> None:
        print(f"{contender.title} {word.lower()} on {row}: {reason}", file=sys.stderr)
        excuses[contender] = word

    reference = None
    samples: dict[tuple[Contender, str], list[float]] = {}
    for each in (*peers, ours):
        try:
            results = workers[each].call("turns.enter", factories[each.package], problem)
        except WorkerError as error:
            excuse(each, FAILED, error)
            continue
        for runner, arrays in results.items():
            reference = source, wanted = reference or (each, arrays)
            if difference := first_difference(arrays, wanted, tolerance):
                reason = f"beside {source.title}'s results, {difference} ({runner})"
                excuse(each, FAILED if each == ours else DIFFERS, reason)
            samples[each, runner] = []

    for _ in range(rounds):
        for (each, runner), seconds in samples.items():
            if each not in excuses:
                try:
                    seconds += workers[each].call("turns.take_turn", runner)
                except WorkerError as error:
                    excuse(each, FAILED, error)
    fastest = {
        each: min(statistics.median(s) for (owner, _), s in samples.items() if owner == each)
        for each in workers
        if each not in excuses
    }
    return Outcome(ours, fastest, excuses)


def first_difference(found: Arrays, wanted: Arrays, tolerance: Tolerance) -> str:
    """Words for the first array whose relative error, by Euclidean norm, is too large."""
    if found.keys() != wanted.keys():
        return f"only one has {min(found.keys() ^ wanted.keys())}"

    def norm(x: np.ndarray) -> float:
        return float(np.sqrt(np.square(x).sum(dtype=np.float64)))

    # Some gradients are zero but for rounding, as that of the bias of attention's keys.
    least_scale = 1e-3 * statistics.median(map(norm, wanted.values()))
    for name, array in wanted.items():
        if found[name].shape != array.shape:
            return f"{name} has the shapes {found[name].shape} and {array.shape}"
        error = norm(found[name] - array) / max(norm(array), least_scale)
        if not error <= tolerance(name):
            return f"{name} is off by {error:.1e}"
    return ""
