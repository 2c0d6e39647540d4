"""What a training step should give: PyTorch's results in float64, and how far rounding may go.

Rounding acts like a small change of the inputs. Most results then move by some parts in a million,
but one ReLU that flips moves the gradients before it by parts in a thousand. So each result's limit
is measured: it is how far it moves when the weights and data are nudged.
"""

import statistics
from dataclasses import replace

import numpy as np

from benchmarks.heat import Standard, norm, scales_of
from benchmarks.training_problems import Problem
from benchmarks.turns import Arrays
from benchmarks.worker import Worker

_EPSILON = float(np.finfo(np.float32).eps)
_NUDGE = 8 * _EPSILON  # A product rounds at each of its terms.
_TRIALS = 2
_PEERS_LEEWAY = 2e-2  # A peer that rounds badly is still one to beat.


def standard_for(problem: Problem) -> Standard:
    with Worker() as worker:

        def results(nudge: float, seed: int) -> Arrays:
            return worker.call("training_torch.results_of", nudged(problem, nudge, seed))

        truth = results(0, 0)
        pairs = [(results(_NUDGE, seed), results(-_NUDGE, seed)) for seed in range(_TRIALS)]
    return Standard(limits(truth, pairs).__getitem__, ("float64", truth), _PEERS_LEEWAY)


def nudged(problem: Problem, nudge: float, seed: int) -> Problem:
    """In float64. Of two opposite nudges, one flips each ReLU that is so near to zero."""
    random = np.random.default_rng(seed)

    def moved(x: np.ndarray) -> np.ndarray:
        return x * (1 + nudge * random.standard_normal(x.shape))

    weights = {name: moved(x) for name, x in problem.weights.items()}
    return replace(problem, weights=weights, data=moved(problem.data))


def limits(truth: Arrays, pairs: list[tuple[Arrays, Arrays]]) -> dict[str, float]:
    # A gradient whose terms cancel exactly does not move, and yet its terms are rounded.
    least = _EPSILON * statistics.median(map(norm, truth.values()))
    return {
        name: max(least, *(norm(up[name] - down[name]) for up, down in pairs)) / scale
        for name, scale in scales_of(truth).items()
    }
