"""Times `Module` beside MXNet 1.9.1: a detector on image sizes it has not seen, and `fit` on LeNet.

It also times training on lengths that it has not seen, beside the same steps repeated.

    python -m benchmarks.module --mxnet-python ENV/bin/python

Each contender runs in a fresh process, the two in turn, and the medians are compared. The exit
status is 1 if their results differ, or if symbind misses a target.
"""

import argparse
import importlib
import statistics
import sys
import time

import numpy as np

from benchmarks.tables import Table, duration, verdict
from benchmarks.training_symbols import lenet, transformer
from benchmarks.worker import Worker

UNSEEN_SIZES = 40


def proposal_network(mx):
    """The first stage of the MTCNN face detector, which is run on a pyramid of each image."""
    x = mx.sym.var("data")
    for index, width in enumerate((10, 16, 32)):
        x = mx.sym.Convolution(x, kernel=(3, 3), num_filter=width, name=f"conv{index}")
        x = mx.sym.LeakyReLU(x, act_type="prelu", name=f"prelu{index}")
        if index == 0:
            window = {"kernel": (2, 2), "stride": (2, 2), "pooling_convention": "full"}
            x = mx.sym.Pooling(x, pool_type="max", **window)
    scores = mx.sym.Convolution(x, kernel=(1, 1), num_filter=2, name="face")
    boxes = mx.sym.Convolution(x, kernel=(1, 1), num_filter=4, name="box")
    return mx.sym.Group([mx.sym.SoftmaxActivation(scores, mode="channel"), boxes])


def starting_weights(mx, symbol, data_shape):
    random = np.random.RandomState(0)
    shapes = zip(symbol.list_arguments(), symbol.infer_shape(data=data_shape)[0], strict=True)
    return {
        name: mx.nd.array(random.randn(*shape) / np.sqrt(np.prod(shape[1:]) + 10))
        for name, shape in shapes
        if name not in ("data", "softmax_label")
    }


def detect(package, lowest, tallest):
    """Seconds for one image of each new size, after a first image of another size."""
    mx = importlib.import_module(package)
    random = np.random.RandomState(1)
    heights = np.linspace(lowest, tallest, UNSEEN_SIZES).astype(int)
    shapes = [(1, 3, height, height * 4 // 3) for height in random.permutation(heights).tolist()]
    first, *images = [random.rand(*shape).astype("f4") for shape in [(1, 3, 150, 150), *shapes]]
    symbol = proposal_network(mx)
    module = mx.mod.Module(symbol, label_names=None)
    module.bind([("data", first.shape)], for_training=False)
    module.set_params(starting_weights(mx, symbol, first.shape), {})

    def outputs(image):
        module.forward(mx.io.DataBatch([mx.nd.array(image)]))
        return [y.asnumpy() for y in module.get_outputs()]

    outputs(first)
    started = time.perf_counter()
    found = [outputs(image) for image in images]
    return time.perf_counter() - started, [float(np.abs(y).mean()) for ys in found for y in ys]


def fit(package, samples):
    """Seconds for one epoch, after an epoch of a few batches, whose weights are the check."""
    mx = importlib.import_module(package)
    symbol, shape = lenet(mx)
    random = np.random.RandomState(1)
    labels = random.randint(10, size=samples)
    images = random.rand(10, *shape[1:])[labels] + random.rand(samples, *shape[1:])
    few = 4 * shape[0]
    module = mx.mod.Module(symbol)
    module.fit(
        mx.io.NDArrayIter(images[:few], labels[:few], shape[0]),
        arg_params=starting_weights(mx, symbol, shape),
        optimizer_params={"learning_rate": 0.01, "momentum": 0.9, "wd": 1e-4},
        num_epoch=1,
    )
    weights = sorted(module.get_params()[0].items())
    check = [float(np.abs(weight.asnumpy()).mean()) for _, weight in weights]
    data = mx.io.NDArrayIter(images, labels, shape[0], shuffle=True)
    started = time.perf_counter()
    module.fit(data, num_epoch=1)
    mx.nd.waitall()
    return time.perf_counter() - started, check


def word_model(mx, length, batch=32, width=256, words=1000):
    """A bucket's symbol, with the shapes of its data and labels."""
    x = mx.sym.Embedding(mx.sym.var("data"), input_dim=words, output_dim=width, name="embedding")
    cell = mx.rnn.FusedRNNCell(width, num_layers=2, mode="lstm", prefix="lstm_")
    x, _ = cell.unroll(length, x, merge_outputs=True)
    scores = mx.sym.FullyConnected(x.reshape((-1, width)), num_hidden=words, name="head")
    labels = mx.sym.var("softmax_label").reshape((-1,))
    return mx.sym.SoftmaxOutput(scores, labels, name="softmax"), (batch, length), (batch, length)


def encoder(mx, length):
    symbol, shape = transformer(mx, tokens=length)
    return symbol, shape, (shape[0] * length,)


def train_on_lengths(network, shortest, longest, is_bucketed=True, count=UNSEEN_SIZES):
    """Seconds for a step at each new length, after four others, and for those steps again."""
    mx = importlib.import_module("symbind")
    random = np.random.RandomState(1)

    def batch_of(length):
        data, labels = (random.randint(10, size=shape) for shape in network(mx, length)[1:])
        return mx.io.DataBatch(
            [mx.nd.array(data)],
            [mx.nd.array(labels)],
            bucket_key=length,
            provide_data=[("data", data.shape)],
            provide_label=[("softmax_label", labels.shape)],
        )

    def seconds_for(batches):
        started = time.perf_counter()
        for batch in batches:
            module.forward_backward(batch)
            module.update()
        mx.nd.waitall()
        return time.perf_counter() - started

    lengths = random.choice(range(shortest, longest), count + 3, replace=False).tolist()
    first, *_ = batches = list(map(batch_of, [longest, *lengths]))
    module = mx.mod.Module(network(mx, longest)[0])
    if is_bucketed:  # It also builds a symbol for each length.
        module = mx.mod.BucketingModule(
            lambda length: (network(mx, length)[0], ["data"], ["softmax_label"]), longest
        )
    module.bind(first.provide_data, first.provide_label)
    module.init_params()
    module.init_optimizer(optimizer_params={"learning_rate": 1e-3, "momentum": 0.9})
    seconds_for(batches[:4])
    seconds = seconds_for(batches[4:]), seconds_for(batches[4:])
    assert np.isfinite(module.get_outputs()[0].asnumpy()).all()
    return seconds


def train_case(case):
    return train_on_lengths(*LENGTH_CASES[case])


# The network of each case, its range of lengths, and whether each is a bucket.
LENGTH_CASES = {
    "lengths-lstm": (word_model, 5, 60, True),
    "lengths-transformer": (encoder, 16, 128, True),
    "lengths-transformer-one-symbol": (encoder, 16, 128, False),
}
MOST_OF_REPEATED = 1.1

# The function of each case, its sizes, and the most of MXNet's time that symbind may take.
CASES = {
    "detect-64px": ("module.detect", (25, 64), 0.5),
    "detect-200px": ("module.detect", (48, 200), 0.5),
    "detect-480px": ("module.detect", (48, 480), 0.5),
    "fit-lenet": ("module.fit", (20_000,), 0.5),
}


def median_seconds(function, sizes, pythons, rounds):
    seconds, checks = {package: [] for package in pythons}, {}
    for _ in range(rounds):
        for package, python in pythons.items():
            with Worker(python) as worker:
                elapsed, checks[package] = worker.call(function, package, *sizes)
            seconds[package].append(elapsed)
        np.testing.assert_allclose(checks["symbind"], checks["mxnet"], rtol=1e-3)
    return map(statistics.median, seconds.values())


def beside_mxnet(cases, mxnet_python, rounds):
    pythons = {"symbind": sys.executable, "mxnet": mxnet_python}
    table, targets = Table(["Case", "symbind", "MXNet", "Time ratio"], cases), {}
    for case in cases:
        function, sizes, allowed = CASES[case]
        ours, theirs = median_seconds(function, sizes, pythons, rounds)
        table.row(case, duration(ours), duration(theirs), f"{ours / theirs:.2f}")
        targets[f"{case} in at most {allowed} of MXNet's time"] = ours <= allowed * theirs
    return targets


def beside_repeated(cases, rounds):
    def in_new_process(case):
        with Worker() as worker:
            return worker.call("module.train_case", case)

    table, targets = Table(["Case", "Unseen", "Repeated", "Time ratio"], cases), {}
    for case in cases:
        _, *runs = (in_new_process(case) for _ in range(rounds + 1))  # The first fills the caches.
        unseen, repeated = map(statistics.median, zip(*runs, strict=True))
        table.row(case, duration(unseen), duration(repeated), f"{unseen / repeated:.2f}")
        target = f"{case} in at most {MOST_OF_REPEATED} of the repeated steps' time"
        targets[target] = unseen <= MOST_OF_REPEATED * repeated
    return targets


def main():
    known = [*CASES, *LENGTH_CASES]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mxnet-python", required=True, help="a Python that has MXNet 1.9.1")
    parser.add_argument("--only", nargs="+", choices=known, default=known)
    parser.add_argument("--rounds", type=int, default=3, help="processes for each contender")
    options, targets = parser.parse_args(), {}
    if cases := [case for case in options.only if case in CASES]:
        targets |= beside_mxnet(cases, options.mxnet_python, options.rounds)
    if cases := [case for case in options.only if case in LENGTH_CASES]:
        targets |= beside_repeated(cases, options.rounds)
    verdicts = [verdict(*target) for target in targets.items()]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
