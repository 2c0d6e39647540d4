"""Times import to a first answer or training step, and binding ever deeper graphs.

The rows with an empty cache run on a wheel, which is built first.
The exit status is 1 if symbind misses a target.
"""

import gc
import statistics
import sys
import time
from collections.abc import Sequence

import symbind as mx
from benchmarks import contenders, first_answers, restarts, training, training_problems
from benchmarks.contenders import Contender
from benchmarks.tables import Table, duration, print_beside, verdict

JAX = contenders.TITLES["jax"]
MOST_OF_JAX = {restarts.EMPTY: 1.2, restarts.WARM: 0.4}
ANSWERS = {
    "bert-warm": first_answers.compare_warm_bert,
    "silero-warm": first_answers.compare_warm_silero,
    "bert-cold": first_answers.compare_cold_bert,
}
BLOCKS = (25, 50, 100, 200)
MOST_GROWTH = 1.5  # of the time for a block. If binding were quadratic, it would be 8.


def compare_first_steps(entrants: Sequence[Contender], rounds: int, odd: bool) -> bool:
    problem = training_problems.problem("resnet20", odd)

    def seconds(contender: Contender, **environment: str) -> float:
        request = "fresh.first_step_seconds", training.FACTORIES[contender.package], problem
        environment |= restarts.as_installed()
        return restarts.in_new_process(contender.python, *request, **environment)

    medians = restarts.medians(entrants, rounds, seconds)
    title = training_problems.title("resnet20", odd)
    print_beside(JAX, medians, [title, "Import to first step"], duration)
    if JAX not in medians:
        return True
    target = "at most {}x with an empty cache, and {}x with a warm one"
    is_met = all(medians[name] <= most * medians[JAX] for name, most in MOST_OF_JAX.items())
    return verdict(target.format(*MOST_OF_JAX.values()), is_met)


def bind_seconds(blocks: int, width: int) -> float:
    """To bind residual blocks for training, and to run the first step, which completes the plan."""
    x = mx.sym.var("data")
    for _ in range(blocks):
        y = mx.sym.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=width, no_bias=True)
        x = mx.sym.relu(x + mx.sym.BatchNorm(y, fix_gamma=False))
    symbol = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(x, num_hidden=10))
    gc.collect()
    started = time.perf_counter()
    executor = symbol.simple_bind(mx.cpu(), data=(2, width, 4, 4))
    executor.forward(is_train=True)
    executor.backward()
    mx.nd.waitall()
    return time.perf_counter() - started


def compare_depths(rounds: int, odd: bool) -> bool:
    width = 13 if odd else 16
    bind_seconds(BLOCKS[0], width)  # Loads the kernels, which do not depend on the depth.
    samples = [[bind_seconds(blocks, width) for blocks in BLOCKS] for _ in range(rounds)]
    table = Table(["Residual blocks", "Bind", "A block"], map(str, BLOCKS))
    each = []
    for blocks, seconds in zip(BLOCKS, zip(*samples, strict=True), strict=True):
        each.append(statistics.median(seconds) / blocks)
        table.row(str(blocks), duration(each[-1] * blocks), duration(each[-1]))
    target = f"linear, with a block's time growing at most {MOST_GROWTH}x"
    return verdict(target, each[-1] <= MOST_GROWTH * each[0])


def main() -> int:
    peers = ["onnxruntime", "jax", "torch", "mxnet"]
    parser = contenders.parser_for(__doc__, [*ANSWERS, "first-step", "bind"], peers, 3)
    parser.set_defaults(peers=peers[:2])
    options = parser.parse_args()
    entrants = contenders.installed(options)
    servers = [each for each in entrants if each.package in (contenders.OURS, "onnxruntime")]
    verdicts = [
        ANSWERS[row](servers, options.rounds, options.odd) for row in options.only if row in ANSWERS
    ]
    if "first-step" in options.only:
        trainers = [each for each in entrants if each.package in training.FACTORIES]
        verdicts.append(compare_first_steps(trainers, options.rounds, options.odd))
    if "bind" in options.only:
        verdicts.append(compare_depths(options.rounds, options.odd))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
