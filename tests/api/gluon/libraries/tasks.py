"""Uses GluonCV, GluonNLP and GluonTS as their users do, and prints the numbers that result.

    symbind run tasks.py TASK

With no task, it writes `recorded.json`. Run that with MXNet 1.9.1 and MXNET_SUBGRAPH_BACKEND=NONE.
"""

import json
import sys
import tempfile
import zlib
from pathlib import Path

import mxnet as mx
import numpy as np


def noise(name, *shape):
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape).astype("f4")


@mx.init.register
class ByName(mx.init.Initializer):
    def _init_weight(self, name, array):
        array[:] = mx.nd.array(noise(name, *array.shape) * (3 / np.prod(array.shape[1:])) ** 0.5)


def started(net, hybridize):
    """`net`, with weights that depend on their names alone."""
    for name, parameter in net.collect_params().items():
        if name.endswith("weight"):
            parameter.init = ByName()
        elif parameter.init is None:
            parameter.init = "ones" if name.endswith(("gamma", "var")) else "zeros"
    net.initialize(force_reinit=True)
    net.hybridize(hybridize)
    return net


def losses_of(net, loss, trainer):
    losses = []
    for _ in range(3):
        with mx.autograd.record():
            found = loss(net)
        found.backward()
        trainer.step(len(found))
        losses += found.asnumpy().tolist()
    return losses


def resnet(hybridize):
    import gluoncv

    net = started(gluoncv.model_zoo.get_model("cifar_resnet20_v1"), hybridize)
    images, labels = mx.nd.array(noise("images", 4, 3, 16, 16)), mx.nd.array([0, 3, 5, 9])
    schedule = gluoncv.utils.LRScheduler("cosine", base_lr=0.002, niters=4)
    trainer = mx.gluon.Trainer(
        net.collect_params(), "nag", {"lr_scheduler": schedule, "wd": 1e-4, "momentum": 0.9}
    )
    loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    return losses_of(net, lambda net: loss(net(images), labels), trainer)


def detections(name, side, brightness, hybridize):
    import gluoncv

    net = started(gluoncv.model_zoo.get_model(name, pretrained_base=False), hybridize)
    classes, scores, boxes = net(mx.nd.array(noise("image", 1, 3, side, side) * brightness))
    best = [x[0, :5].asnumpy().ravel() for x in (classes, scores * 100, boxes)]
    return np.concatenate(best).tolist()


def yolo(hybridize):
    return detections("yolo3_mobilenet0.25_voc", 64, 50, hybridize)


def ssd(hybridize):
    return detections("ssd_300_mobilenet0.25_voc", 128, 3000, hybridize)


def bert(hybridize):
    import gluonnlp

    sizes = {"units": 16, "hidden_size": 32, "num_layers": 2, "num_heads": 2, "max_length": 12}
    encoder = gluonnlp.model.BERTEncoder(dropout=0, **sizes)
    parts = {"use_decoder": False, "use_classifier": False}
    model = gluonnlp.model.BERTModel(encoder, 30, 2, units=16, embed_size=16, **parts)
    net = started(gluonnlp.model.BERTClassifier(model, 3), hybridize)
    words, kinds = (mx.nd.array((noise(str(n), 4, 9) + 1) * n // 2) for n in (30, 2))
    lengths, labels = mx.nd.array([9, 5, 7, 2]), mx.nd.array([0, 1, 2, 1])
    trainer = mx.gluon.Trainer(
        net.collect_params(), "bertadam", {"learning_rate": 1e-3, "wd": 0.01}
    )
    loss = mx.gluon.loss.SoftmaxCELoss()
    return losses_of(net, lambda net: loss(net(words, kinds, lengths), labels), trainer)


def deepar(hybridize):
    """Samples differ, so forecasts give their middles, which must be near MXNet's."""
    from gluonts.dataset.common import ListDataset
    from gluonts.model.predictor import Predictor
    from gluonts.mx import DeepAREstimator, Trainer
    from gluonts.mx.trainer.callback import TrainingHistory

    np.random.seed(0)
    series = [{"start": "2020-01-01", "target": noise(name, 40) + 3} for name in "ab"]
    data, history = ListDataset(series, freq="D"), TrainingHistory()
    trainer = Trainer(
        epochs=3,
        learning_rate=0.05,
        num_batches_per_epoch=2,
        init=ByName(),
        hybridize=hybridize,
        callbacks=[history],
    )
    sizes = {"num_layers": 2, "num_cells": 6, "batch_size": 4, "lags_seq": [1, 2, 7]}
    estimator = DeepAREstimator(
        "D", 3, trainer=trainer, dropout_rate=0, num_parallel_samples=500, **sizes
    )
    trained = estimator.train(data)
    middles = []
    for predictor in (trained, trained.as_symbol_block_predictor(dataset=data)):
        with tempfile.TemporaryDirectory() as folder:
            predictor.serialize(Path(folder))
            forecasts = Predictor.deserialize(Path(folder)).predict(data, num_samples=500)
            middles += [float(x) for forecast in forecasts for x in forecast.median]
    return {"exact": history.loss_history, "sampled": middles}


TASKS = {task.__name__: task for task in (resnet, yolo, ssd, bert, deepar)}


def results(name):
    found = {}
    for mode in ("imperative", "hybridized"):
        with mx.name.NameManager():
            numbers = TASKS[name](mode == "hybridized")
        found[mode] = numbers if isinstance(numbers, dict) else {"exact": numbers}
    return found


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(results(sys.argv[1])))
    else:
        lines = (f"{json.dumps(name)}: {json.dumps(results(name))}" for name in TASKS)
        Path(__file__).with_name("recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
