"""Times forward + backward in float32 on the first GPU, beside PyTorch on the same GPU.

The models are the training benchmark's. Without a GPU it measures nothing. The exit status is 1 if
a contender fails, or if outputs or gradients differ; no speed is demanded.
"""

import sys

import symbind as mx
from benchmarks import contenders, symbolic, training
from benchmarks.heat import run_heat
from benchmarks.tables import Table
from benchmarks.training_problems import ROWS, Problem, problem, title
from benchmarks.training_truth import standard_for
from benchmarks.turns import Arrays, Runner
from symbind.compiler.gpu.drivers import is_simulated

FACTORIES = {contenders.OURS: "gpu.train_symbind", "torch": "gpu.train_torch"}


class Synchronized(Runner):
    """A PyTorch runner whose steps end when the GPU has finished them."""

    def __init__(self, runner: Runner) -> None:
        from torch import cuda

        self._runner, self._wait = runner, cuda.synchronize

    def before_step(self) -> None:
        self._runner.before_step()
        self._wait()

    def step(self) -> None:
        self._runner.step()
        self._wait()

    def results(self) -> Arrays:
        return self._runner.results()


def train_symbind(problem: Problem) -> dict[str, Runner]:
    with mx.gpu():
        return symbolic.train_symbind(problem)


def train_torch(problem: Problem) -> dict[str, Runner]:
    import torch

    from benchmarks import training_torch

    torch.backends.cudnn.allow_tf32 = False  # Both sides compute in full float32.
    with torch.device("cuda"):
        return {name: Synchronized(each) for name, each in training_torch.train(problem).items()}


def main() -> int:
    # It takes the options of the training benchmark, but its one peer is PyTorch.
    options = contenders.parser_for(__doc__, ROWS, training.PEERS, 7).parse_args()
    if not mx.context.num_gpus() or is_simulated():
        print("There is no GPU, so nothing is measured.")
        return 0
    options.peers = [peer for peer in options.peers if peer in FACTORIES]
    entrants = contenders.installed(options)
    titles = {row: title(row, options.odd) for row in options.only}
    table = Table(["Model", *(each.title for each in entrants), "Speed-up"], titles.values())
    has_failed = False
    with contenders.workers_for(entrants) as workers:
        for row, name in titles.items():
            task = problem(row, options.odd)
            outcome = run_heat(row, task, workers, FACTORIES, standard_for(task), options.rounds)
            table.row(name, *outcome.cells(entrants))
            has_failed |= outcome.has_failed
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
