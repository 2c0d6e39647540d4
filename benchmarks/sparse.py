"""Times a module's whole training step on a table of 5 million rows, beside MXNet 1.9.1.

    python -m benchmarks.sparse --mxnet-python ENV/bin/python

Both contenders run the same code from the same weights, in turns, and their median steps are
compared. symbind also runs on a table of a tenth of the rows, to show what the size costs. The exit
status is 1 if their outputs differ, or if symbind misses a target.
"""

import argparse
import importlib
import itertools
import statistics
import sys

import numpy as np

from benchmarks.tables import Table, duration, verdict
from benchmarks.turns import OUTPUT, Runner
from benchmarks.worker import Worker

# MXNet takes no batch whose dense form would have 2**31 elements.
TABLE_ROWS, WIDTH, BATCH, FIELDS, BATCHES = 5_000_000, 16, 400, 20, 8
LEAST_SPEED_UP = 1.5
MOST_GROWTH = 2  # of the step, for ten times the rows, which no longer fit in a cache


def embeddings(mx, rows, ids):
    table = mx.sym.var("table_weight")
    vectors = mx.sym.Embedding(mx.sym.var("data"), table, rows, WIDTH, sparse_grad=True)
    hidden = mx.sym.FullyConnected(mx.sym.sum(vectors, axis=1), num_hidden=32, name="fc")
    return mx.sym.sum(mx.sym.tanh(hidden), axis=1), [mx.nd.array(x) for x in ids]


def csr_product(mx, rows, ids):
    table = mx.sym.var("table_weight", shape=(rows, WIDTH))
    factors = mx.sym.dot(mx.sym.var("data", stype="csr"), table)
    values, starts = np.ones(BATCH * FIELDS, "float32"), np.arange(BATCH + 1) * FIELDS
    batches = [mx.nd.sparse.csr_matrix((values, x.ravel(), starts), (BATCH, rows)) for x in ids]
    return mx.sym.sum(mx.sym.square(factors), axis=1), batches


MODELS = {"embedding": embeddings, "csr": csr_product}
OPTIMIZERS = ("sgd", "adam")


class Training(Runner):
    def __init__(self, mx, model, optimizer, rows):
        random, span = np.random.RandomState(0), rows // FIELDS
        ids = random.randint(span, size=(BATCHES, BATCH, FIELDS)) + np.arange(FIELDS) * span
        scores, inputs = MODELS[model](mx, rows, ids)
        net = mx.sym.LinearRegressionOutput(scores, mx.sym.var("softmax_label"))
        labels = [mx.nd.array(random.rand(BATCH))]
        self.batches = itertools.cycle([mx.io.DataBatch([x], labels) for x in inputs])
        self.mx, self.module = mx, mx.mod.Module(net)
        self.module.bind([("data", inputs[0].shape)], [("softmax_label", (BATCH,))])
        self.module.init_params(mx.init.Constant(0.01))
        self.module.init_optimizer(optimizer=optimizer, optimizer_params={"learning_rate": 1e-3})

    def step(self):
        self.module.forward_backward(next(self.batches))
        self.module.update()
        self.mx.nd.waitall()

    def results(self):
        return {OUTPUT: self.module.get_outputs()[0].asnumpy()}


def runners(package, model, optimizer):
    sizes = {"large": TABLE_ROWS} | ({"small": TABLE_ROWS // 10} if package == "symbind" else {})
    mx = importlib.import_module(package)
    return {name: Training(mx, model, optimizer, rows) for name, rows in sizes.items()}


def median_seconds(own, peer, case, turns):
    ours, theirs = (
        worker.call("turns.enter", "sparse.runners", package, *case)["large"][OUTPUT]
        for package, worker in (("symbind", own), ("mxnet", peer))
    )
    np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-4)
    seconds = {(own, "small"): [], (own, "large"): [], (peer, "large"): []}
    for _, ((worker, size), found) in itertools.product(range(turns), seconds.items()):
        found += worker.call("turns.take_turn", size)
    return map(statistics.median, seconds.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mxnet-python", required=True, help="a Python that has MXNet 1.9.1")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--turns", type=int, default=5, help="for each contender")
    options = parser.parse_args()
    cases = {", ".join(case): case for case in itertools.product(options.only, OPTIMIZERS)}
    table = Table(["Case", "A tenth of the rows", "symbind", "MXNet", "Speed-up"], list(cases))
    gains, growths = [], []
    with Worker(sys.executable) as own, Worker(options.mxnet_python) as peer:
        for name, case in cases.items():
            small, ours, theirs = median_seconds(own, peer, case, options.turns)
            table.row(name, *map(duration, (small, ours, theirs)), f"{theirs / ours:.2f}")
            gains.append(theirs / ours)
            growths.append(ours / small)
    verdicts = [
        verdict(f"no row under {LEAST_SPEED_UP} times as fast", min(gains) >= LEAST_SPEED_UP),
        verdict(f"ten times the rows cost under {MOST_GROWTH} times", max(growths) < MOST_GROWTH),
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
