"""Times forward + backward in float32, on all cores, beside PyTorch, torch.compile, JAX and MXNet.

The weights are rewritten before each step, so packing them is part of its time. The exit status is
1 if a contender fails, if symbind misses its target, or if its outputs or gradients are further
from float64's than rounding explains. That check needs PyTorch, and torch.compile a C++ compiler.
"""

import sys

from benchmarks import contenders
from benchmarks.race import Race
from benchmarks.training_problems import ROWS, problem, title
from benchmarks.training_truth import standard_for

FACTORIES = {
    contenders.OURS: "symbolic.train_symbind",
    "torch": "training_torch.train",
    "torch.compile": "training_torch.train_compiled",
    "jax": "training_jax.train",
    "mxnet": "symbolic.train_mxnet",
}
PEERS = [package for package in FACTORIES if package != contenders.OURS]


def main() -> int:
    options = contenders.parser_for(__doc__, ROWS, PEERS, 7).parse_args()
    if not contenders.version_here("torch"):
        sys.exit("The results are checked with PyTorch, which is not installed.")
    race = Race(
        titles={row: title(row, options.odd) for row in options.only},
        factories=FACTORIES,
        problem=lambda row: problem(row, options.odd),
        standard=standard_for,
        least_mean=1.8,
        least_row=1.1,
    )
    return 0 if race.run(contenders.installed(options), options.rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
