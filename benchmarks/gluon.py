"""Times a whole Gluon step with `Trainer` beside MXNet 1.9.1, hybridized and imperative.

    python -m benchmarks.gluon --mxnet-python ENV/bin/python

Both contenders run the same code from the same weights, in turns, and their median steps are
compared. The exit status is 1 if their losses differ, or if symbind misses a target.
"""

import argparse
import importlib
import itertools
import statistics
import sys
import zlib

import numpy as np

from benchmarks.tables import Table, duration, verdict
from benchmarks.turns import OUTPUT, Runner
from benchmarks.worker import Worker

# For each mode, the least geometric mean of the speed-ups, and the least one of any row.
TARGETS = {"hybridized": (2.5, 1.5), "imperative": (1.2, 0.8)}
WORDS = 1000


def mlp(gluon):
    nn = gluon.nn
    return [nn.Dense(512, "relu"), nn.Dense(256, "relu"), nn.Dense(10)]


def lenet(gluon):
    nn = gluon.nn
    first, second = ([nn.Conv2D(n, 5, activation="relu"), nn.MaxPool2D()] for n in (20, 50))
    return [*first, *second, nn.Dense(500, "relu"), nn.Dense(10)]


def lstm(gluon):
    layers = gluon.rnn.LSTM(256, 2, "NTC", input_size=256)
    return [gluon.nn.Embedding(WORDS, 256), layers, gluon.nn.Dense(WORDS, flatten=False)]


def resnet18(gluon):
    return [gluon.model_zoo.vision.resnet18_v1(classes=10)]


# The layers of each row, and the shapes of its data and its labels.
ROWS = {
    "mlp": (mlp, (128, 784), (128,)),
    "lenet": (lenet, (64, 1, 28, 28), (64,)),
    "lstm": (lstm, (32, 35), (32, 35)),
    "resnet18": (resnet18, (16, 3, 112, 112), (16,)),
}


class Training(Runner):
    def __init__(self, mx, row, is_hybridized):
        layers, data_shape, label_shape = ROWS[row]
        random = np.random.RandomState(0)
        data = (
            random.randint(WORDS, size=data_shape) if row == "lstm" else random.randn(*data_shape)
        )
        self.mx, self.data = mx, mx.nd.array(data)
        self.labels = mx.nd.array(random.randint(10, size=label_shape))
        self.net, self.loss = mx.gluon.nn.HybridSequential(), mx.gluon.loss.SoftmaxCELoss()
        self.net.add(*layers(mx.gluon))
        self.net.initialize()
        self.net.infer_shape(self.data)
        for name, parameter in self.net._collect_params_with_prefix().items():
            if name.endswith("weight"):
                noise = np.random.RandomState(zlib.crc32(name.encode())).randn(*parameter.shape)
                parameter.set_data(mx.nd.array(noise / np.sqrt(noise[0].size)))
        if is_hybridized:  # These options are MXNet's fastest.
            for block in (self.net, self.loss):
                block.hybridize(static_alloc=True, static_shape=True)
        options = {"learning_rate": 1e-4, "momentum": 0.9, "wd": 1e-4}
        self.trainer = mx.gluon.Trainer(self.net.collect_params(), "sgd", options)

    def step(self):
        with self.mx.autograd.record():
            self.losses = self.loss(self.net(self.data), self.labels)
        self.losses.backward()
        self.trainer.step(len(self.data))
        self.mx.nd.waitall()

    def results(self):
        return {OUTPUT: self.losses.asnumpy()}


def runners(package, row, mode):
    return {"step": Training(importlib.import_module(package), row, mode == "hybridized")}


def median_seconds(workers, row, mode, turns):
    ours, theirs = (
        worker.call("turns.enter", "gluon.runners", package, row, mode)["step"][OUTPUT]
        for package, worker in workers.items()
    )
    np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-3)
    seconds = [[], []]
    for _ in range(turns):
        for found, worker in zip(seconds, workers.values(), strict=True):
            found += worker.call("turns.take_turn", "step")
    return map(statistics.median, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mxnet-python", required=True, help="a Python that has MXNet 1.9.1")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--turns", type=int, default=5, help="for each contender")
    options = parser.parse_args()
    cases = {
        f"{row}, {mode}": (row, mode) for mode, row in itertools.product(TARGETS, options.only)
    }
    table = Table(["Case", "symbind", "MXNet", "Speed-up"], list(cases))
    gains = {mode: [] for mode in TARGETS}
    with Worker(sys.executable) as own, Worker(options.mxnet_python) as peer:
        for case, (row, mode) in cases.items():
            ours, theirs = median_seconds({"symbind": own, "mxnet": peer}, row, mode, options.turns)
            table.row(case, duration(ours), duration(theirs), f"{theirs / ours:.2f}")
            gains[mode].append(theirs / ours)
    verdicts = []
    for mode, (mean, least) in TARGETS.items():
        found = statistics.geometric_mean(gains[mode])
        verdicts.append(verdict(f"{mode}: {found:.2f} times as fast, of {mean}", found >= mean))
        verdicts.append(verdict(f"{mode}: no row under {least}", min(gains[mode]) >= least))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
