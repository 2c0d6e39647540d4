"""Measures the peak memory of training ResNet-20 at batch 512, and each inference model's arena.

The exit status is 1 if symbind misses a target.
"""

import sys
from collections.abc import Sequence
from functools import partial

from benchmarks import (
    contenders,
    inference_problems,
    restarts,
    symbolic,
    training,
    training_problems,
)
from benchmarks.contenders import Contender
from benchmarks.restarts import in_new_process
from benchmarks.tables import Table, print_beside, verdict
from benchmarks.worker import Worker
from symbind.compiler.schedule.memory import MemoryPlan

TRAINING, PYTORCH = "training", contenders.TITLES["torch"]
MOST_OF_PYTORCH, MOST_OF_BOUND = 0.6, 1.1


def megabytes(nbytes: float) -> str:
    return f"{nbytes / 1e6:.{0 if nbytes >= 1e8 else 2}f} MB"


def peak_bytes(problem: object, contender: Contender, **environment: str) -> int:
    """With the contender's most frugal runner."""
    request = contender.python, "fresh.peak_after_steps", training.FACTORIES[contender.package]
    first, count = in_new_process(*request, problem, 0, **environment)
    others = (in_new_process(*request, problem, i, **environment)[0] for i in range(1, count))
    return min([first, *others])


def compare_peaks(entrants: Sequence[Contender], rounds: int, odd: bool) -> bool:
    batch = 499 if odd else 512
    problem = training_problems.problem("resnet20", odd, batch=batch)
    peaks = restarts.medians(entrants, rounds, partial(peak_bytes, problem))
    title = training_problems.title("resnet20", odd, batch=batch)
    print_beside(PYTORCH, peaks, [title, "Process's peak"], megabytes)
    if PYTORCH not in peaks:
        return True
    is_met = max(peaks[restarts.EMPTY], peaks[restarts.WARM]) <= MOST_OF_PYTORCH * peaks[PYTORCH]
    return verdict(f"at most {MOST_OF_PYTORCH}x", is_met)


def most_live_bytes(plan: MemoryPlan) -> int:
    """What no placement can get under, for this order of kernels and these in-place results."""
    live: dict[int, list[tuple[int, int]]] = {}
    for buffer, (offset, first, last) in plan.placements.items():
        for kernel in range(first, last + 1):
            live.setdefault(kernel, []).append((offset, offset + plan.sizes[buffer]))

    def covered(spans: list[tuple[int, int]]) -> int:
        total = reached = 0
        for start, end in sorted(spans):
            total += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return total

    return max(map(covered, live.values()), default=0)


def arena_and_bound(model: object) -> tuple[int, int]:
    program = symbolic.Inference(model).executor.program(is_train=False)
    return program.arena_bytes, most_live_bytes(program.plan)


def compare_arenas(rows: Sequence[str], odd: bool) -> bool:
    models = {
        inference_problems.title(row, odd): inference_problems.problem(row, odd) for row in rows
    }
    table = Table(["Inference", "Arena", "Most live", "Ratio"], models)
    ratios = []
    with Worker() as worker:
        for title, model in models.items():
            arena, bound = worker.call("memory.arena_and_bound", model)
            ratios.append(arena / bound)
            table.row(title, megabytes(arena), megabytes(bound), f"{ratios[-1]:.2f}x")
    return verdict(f"at most {MOST_OF_BOUND}x", max(ratios) <= MOST_OF_BOUND)


def main() -> int:
    rows = [TRAINING, *inference_problems.ROWS]
    parser = contenders.parser_for(__doc__, rows, ["torch", "jax", "mxnet"], 1)
    parser.set_defaults(peers=["torch"])
    options = parser.parse_args()
    verdicts = []
    if TRAINING in options.only:
        verdicts.append(compare_peaks(contenders.installed(options), options.rounds, options.odd))
    if models := [row for row in options.only if row != TRAINING]:
        verdicts.append(compare_arenas(models, options.odd))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
