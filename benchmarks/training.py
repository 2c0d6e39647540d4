"""Times forward + backward in float32, on all cores, beside PyTorch, JAX and MXNet 1.9.1.

The weights are rewritten before each step, so packing them is part of its time. The exit status is
1 if a contender fails, or if symbind's outputs or gradients differ or it misses its target.
"""

import sys

from benchmarks import contenders
from benchmarks.race import Race
from benchmarks.training_problems import ROWS, problem, title
from benchmarks.turns import OUTPUT

FACTORIES = {
    contenders.OURS: "symbolic.train_symbind",
    "torch": "training_torch.train",
    "jax": "training_jax.train",
    "mxnet": "symbolic.train_mxnet",
}


def tolerance(name: str) -> float:
    """Rounding flips a few ReLUs, and each flip moves the gradients by some parts in a thousand."""
    return 1e-4 if name == OUTPUT else 2e-2


def main() -> int:
    options = contenders.parser_for(__doc__, ROWS, ["torch", "jax", "mxnet"], 7).parse_args()
    race = Race(
        titles={row: title(row, options.odd) for row in options.only},
        factories=FACTORIES,
        problem=lambda row: problem(row, options.odd),
        tolerance=tolerance,
        least_mean=1.4,
        least_row=1.0,
    )
    return 0 if race.run(contenders.installed(options), options.rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
