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
class Standard:
    """What results are held to. Without a `truth` and its source, it is the first peer's."""

    tolerance: Tolerance
    truth: tuple[str, Arrays] | None = None
    leeway: float = 0  # the least tolerance for a peer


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
    standard: Standard,
    rounds: int,
) -> Outcome:
    """symbind is the first of `workers`. Its results are checked again after its last turn.

    `factories` names, for each package, the function that makes runners of the problem.
    """
    ours, *peers = workers
    excuses: dict[Contender, str] = {}

    def excuse(contender: Contender, word: str, reason: object) -> None:
        print(f"{contender.title} {word.lower()} on {row}: {reason}", file=sys.stderr)
        excuses[contender] = word

    def check(contender: Contender, runner: str, arrays: Arrays) -> None:
        nonlocal truth
        truth = source, wanted = truth or (contender.title, arrays)
        least = 0 if contender == ours else standard.leeway
        if difference := first_difference(
            arrays, wanted, lambda name: max(standard.tolerance(name), least)
        ):
            reason = f"beside the results of {source}, {difference} ({runner})"
            excuse(contender, FAILED if contender == ours else DIFFERS, reason)

    truth = standard.truth
    samples: dict[tuple[Contender, str], list[float]] = {}
    for each in (*peers, ours):
        try:
            results = workers[each].call("turns.enter", factories[each.package], problem)
        except WorkerError as error:
            excuse(each, FAILED, error)
            continue
        for runner, arrays in results.items():
            check(each, runner, arrays)
            samples[each, runner] = []

    for _ in range(rounds):
        for (each, runner), seconds in samples.items():
            if each not in excuses:
                try:
                    seconds += workers[each].call("turns.take_turn", runner)
                except WorkerError as error:
                    excuse(each, FAILED, error)
    for each, runner in samples:
        if each == ours and each not in excuses:
            check(ours, runner, workers[ours].call("turns.last_results", runner))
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
    scales = scales_of(wanted)
    for name, array in wanted.items():
        if found[name].shape != array.shape:
            return f"{name} has the shapes {found[name].shape} and {array.shape}"
        error = norm(found[name] - array) / scales[name]
        if not error <= tolerance(name):
            return f"{name} is off by {error:.1e}"
    return ""


def scales_of(arrays: Arrays) -> dict[str, float]:
    """What each array's error is relative to."""
    norms = {name: norm(array) for name, array in arrays.items()}
    # Some gradients are zero but for rounding, as that of the bias of attention's keys.
    least = 1e-3 * statistics.median(norms.values())
    return {name: max(found, least) for name, found in norms.items()}


def norm(x: np.ndarray) -> float:
    return float(np.sqrt(np.square(x).sum(dtype=np.float64)))
