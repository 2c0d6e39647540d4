"""Times the engine: its cost for each node, and what a second worker gains on two branches.

    python -m benchmarks.engine [--mxnet-python ENV/bin/python]

With MXNet 1.9.1 at hand, the chain is also timed there. The exit status is 1 if a result is wrong
or a target is missed.
"""

import argparse
import importlib
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import OURS, TITLES, Contender, installed
from benchmarks.tables import Table, duration, print_beside, verdict
from benchmarks.worker import Worker

CHAIN_LAYERS, CHAIN_WIDTH = 500, 8
BRANCH_LAYERS, BRANCH_WIDTH = 200, 64
MOST_MICROSECONDS_A_NODE = 0.5
LEAST_GAIN = 1.6
QUICKEST = "quickest 5%"


def layers(mx: Any, x: Any, count: int, width: int, prefix: str) -> Any:
    for index in range(count):
        x = mx.sym.FullyConnected(x, num_hidden=width, name=f"{prefix}{index}")
    return x


def bind(mx: Any, symbol: Any, data_shape: tuple[int, ...], **options: object) -> Any:
    """With rotations for weights, so that values neither grow nor become denormal."""
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", data=data_shape, **options)
    random = np.random.RandomState(0)
    for name in symbol.list_arguments():
        values = random.randn(*executor.arg_dict[name].shape)
        executor.arg_dict[name][:] = np.linalg.qr(values)[0] if "weight" in name else values / 10
    return executor


def check(executor: Any, prefixes: Iterable[str], count: int) -> None:
    """Compare with the sum of the named chains of layers, in NumPy."""
    arrays = {name: array.asnumpy().astype(float) for name, array in executor.arg_dict.items()}
    expected = 0
    for prefix in prefixes:
        x = arrays["data"]
        for index in range(count):
            x = x @ arrays[f"{prefix}{index}_weight"].T + arrays[f"{prefix}{index}_bias"]
        expected += x
    np.testing.assert_allclose(executor.forward()[0].asnumpy(), expected, atol=1e-3)


def call_seconds(executors: Sequence[Any], rounds: int = 15, calls: int = 40) -> list[list[float]]:
    """Of each whole `forward` and the wait for it, by executor. They take turns."""
    times = [[] for _ in executors]
    for _ in range(rounds):
        for executor, own in zip(executors, times, strict=True):
            for _ in range(calls):
                started = time.perf_counter()
                executor.forward()[0].wait_to_read()
                own.append(time.perf_counter() - started)
    return times


def chain_microseconds(package: str, **options: object) -> float:
    mx = importlib.import_module(package)
    symbol = layers(mx, mx.sym.var("data"), CHAIN_LAYERS, CHAIN_WIDTH, "fc")
    executor = bind(mx, symbol, (1, CHAIN_WIDTH), **options)
    check(executor, ["fc"], CHAIN_LAYERS)
    return statistics.median(call_seconds([executor])[0]) * 1e6 / CHAIN_LAYERS


def is_any_kernel_split(mx: Any, executor: Any) -> bool:
    """A split kernel shows in the trace once for each core that took part."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        mx.profiler.set_config(filename=path)
        mx.profiler.set_state("run")
        executor.forward()
        mx.profiler.dump()
        events = json.loads(path.read_text())["traceEvents"]
    return max(Counter(event["name"] for event in events if event["ph"] == "X").values()) > 1


def branch_seconds(mx: Any, kind: type) -> list[list[float]]:
    """With one worker, and with two."""
    data = mx.sym.var("data")
    left, right = (layers(mx, data, BRANCH_LAYERS, BRANCH_WIDTH, side) for side in "lr")
    shape = BRANCH_WIDTH, BRANCH_WIDTH
    executors = [bind(mx, left + right, shape, engine=kind(workers)) for workers in (1, 2)]
    for executor in executors:
        check(executor, "lr", BRANCH_LAYERS)
    if is_any_kernel_split(mx, executors[0]):
        sys.exit("The branches' kernels are large enough to split, so they prove nothing.")
    return call_seconds(executors, rounds=120, calls=10)


def compare_chains(mx: Any, entrants: Sequence[Contender]) -> bool:
    costs = {name: chain_microseconds(OURS, engine=name) for name in mx.engine.ENGINE_NAMES}
    dearest = max(costs.values())
    for peer in entrants[1:]:
        with Worker(peer.python) as worker:
            costs[peer.title] = worker.call("engine.chain_microseconds", peer.package)
    headings = [f"A chain of {CHAIN_LAYERS} layers", "A layer"]
    print_beside(TITLES["mxnet"], costs, headings, lambda cost: f"{cost:.3f} µs")
    target = f"at most {MOST_MICROSECONDS_A_NODE} µs a layer"
    return verdict(target, dearest <= MOST_MICROSECONDS_A_NODE)


def compare_branches(mx: Any) -> bool:
    """A branch stays on its core, so a call is as slow as the more disturbed of the two cores.

    The quickest calls are those that nothing else on the machine has disturbed.
    """
    percentiles = {}
    for kind in (mx.engine.ThreadedEngine, mx.engine.ThreadedEnginePerDevice):
        times = branch_seconds(mx, kind)
        for label, percent in (("median", 50), (QUICKEST, 5)):
            percentiles[f"{kind.__name__}, {label}"] = np.percentile(times, percent, axis=1)
    table = Table(["Two branches", "One worker", "Two", "Gain"], percentiles)
    for name, (one, two) in percentiles.items():
        table.row(name, duration(one), duration(two), f"{one / two:.2f}x")
    gains = [one / two for name, (one, two) in percentiles.items() if name.endswith(QUICKEST)]
    return verdict(f"a gain of {LEAST_GAIN}x in the {QUICKEST}", min(gains) >= LEAST_GAIN)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mxnet-python", default=sys.executable, help="a Python with MXNet 1.9.1")
    parser.set_defaults(peers=["mxnet"])
    entrants = installed(parser.parse_args())
    mx = importlib.import_module(OURS)  # MXNet's Python imports this file too
    verdicts = [compare_chains(mx, entrants), compare_branches(mx)]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
