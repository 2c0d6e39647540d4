"""Times data-parallel training of ResNet-20: two single-thread ranks beside one.

    python -m benchmarks.distributed [--trace trace.json]

Each rank has a batch of 32. The jobs take turns, and the medians are compared. Two ranks that never
communicate show the most that the machine allows. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np

import symbind as mx
import symbind.horovod as hvd
from benchmarks.machine import description
from benchmarks.module import starting_weights
from benchmarks.tables import Table, duration, verdict
from benchmarks.training_symbols import resnet20
from benchmarks.worker import ROOT

BATCH, LEAST_SPEEDUP = 32, 1.7
ONE, TWO, APART = "1 rank", "2 ranks", "2 ranks, apart"
JOBS = {ONE: (1, "dist_sync"), TWO: (2, "dist_sync"), APART: (2, "local")}


def train(kvstore: str, steps: int, trace: str) -> None:
    """One rank's part. Rank 0 prints the seconds of a step, and writes the trace of one more."""
    symbol, shape = resnet20(mx, BATCH)
    random = np.random.RandomState(hvd.rank())
    images, labels = mx.nd.array(random.rand(*shape)), mx.nd.array(random.randint(10, size=BATCH))
    module, accuracy = mx.mod.Module(symbol), mx.metric.Accuracy()
    module.bind([("data", shape)], [("softmax_label", (BATCH,))])
    module.init_params(arg_params=starting_weights(mx, symbol, shape))
    module.init_optimizer(kvstore, "sgd", {"learning_rate": 0.01, "momentum": 0.9})

    def run(count: int) -> float:
        """The loop of `fit`, until the slowest rank is through."""
        started = time.perf_counter()
        for _ in range(count):
            module.forward_backward(mx.io.DataBatch([images], [labels]))
            module.update()
            module.update_metric(accuracy, [labels])
        mx.nd.waitall()
        hvd.allgather_object(None)
        return (time.perf_counter() - started) / count

    run(3)
    seconds = run(steps)
    mx.profiler.set_config(filename=trace)
    mx.profiler.set_state("run")
    run(1)
    mx.profiler.set_state("stop")
    weights = {name: x.asnumpy() for name, x in module.get_params()[0].items()}
    assert all(np.isfinite(x).all() for x in weights.values())
    if kvstore != "local":
        np.testing.assert_equal(weights, hvd.broadcast_object(weights))
    if hvd.rank() == 0:
        mx.profiler.dump()
        print(seconds)


def launch(ranks: int, *arguments: object) -> float:
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    mpiexec = shutil.which("mpiexec", path=folders) or sys.exit("No mpiexec: pip install mpich")
    program = f"from benchmarks.distributed import train; train(*{arguments!r})"
    command = [mpiexec, "-n", str(ranks), sys.executable, "-c", program]
    environment = os.environ | {"SYMBIND_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return float(subprocess.check_output(command, cwd=ROOT, env=environment).split()[-1])


def buckets_sent_early(trace: Path) -> int:
    """Prints when each bucket travelled, and counts those that were done before backward was."""
    spans = [event for event in json.loads(trace.read_text())["traceEvents"] if "dur" in event]
    first_layer = [s for s in spans if s["cat"] == "layer" and "stem" in s["name"]]
    backward_end = max(span["ts"] + span["dur"] for span in first_layer)
    sent = [s for s in spans if s["cat"] == "communication" and s["name"].startswith("allreduce")]
    table = Table(["Bucket", "Took", "Ends before backward by"], [span["name"] for span in sent])
    leads = [backward_end - span["ts"] - span["dur"] for span in sent]
    for span, lead in zip(sent, leads, strict=True):
        table.row(span["name"], duration(span["dur"] / 1e6), f"{lead / 1e3:.1f} ms")
    return sum(lead > 0 for lead in leads)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5, help="runs of each job")
    parser.add_argument("--steps", type=int, default=20, help="timed steps in each run")
    parser.add_argument("--trace", type=Path, help="where to keep a Chrome trace of rank 0")
    options = parser.parse_args()
    print(description())
    with tempfile.TemporaryDirectory() as folder:
        traces = {name: Path(folder, name) for name in JOBS}
        traces[TWO] = (options.trace or traces[TWO]).resolve()
        seconds = {name: [] for name in JOBS}
        for _ in range(options.rounds):
            for name, (ranks, kvstore) in JOBS.items():
                seconds[name].append(launch(ranks, kvstore, options.steps, str(traces[name])))
        step = {name: statistics.median(found) for name, found in seconds.items()}
        rate = {name: JOBS[name][0] * BATCH / step[name] for name in JOBS}
        table = Table(["Job", "Step", "Images/s", "Speed-up"], JOBS)
        for name in JOBS:
            speedup = f"{rate[name] / rate[ONE]:.2f}"
            table.row(name, duration(step[name]), f"{rate[name]:.0f}", speedup)
        early = buckets_sent_early(traces[TWO])
    verdicts = [
        verdict(f"two ranks at {LEAST_SPEEDUP}x of one", rate[TWO] >= LEAST_SPEEDUP * rate[ONE]),
        verdict("communication overlaps backward", early > 0),
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
