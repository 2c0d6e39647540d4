"""Gluon programs that run on MXNet and on symbind alike.

To record MXNet's results, run this file with a Python that has MXNet 1.9.1:

    MXNET_SUBGRAPH_BACKEND=NONE python tests/api/gluon/models.py
"""

import json
import zlib
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_name("models.npz")
EXPORTED = Path(__file__).with_name("exported")

IMAGE, ROWS, STEPS = (2, 4, 5, 6), (3, 4), (2, 3, 4)
CLASSES, SIGNS, CHANCES, LENGTHS = (
    [2, 0, 3],
    [[1, -1, 1, 1]] * 3,
    [[0.1, 0.2, 0.3, 0.4]] * 3,
    [3, 2],
)

# For each block, its source and its inputs. A tuple is the shape of noise, and a list is values.
BLOCKS = {
    "nn.Dense(3, 'tanh')": [IMAGE],
    "nn.Dense(3, use_bias=False, flatten=False)": [IMAGE],
    "nn.Embedding(4, 2)": [CLASSES],
    "nn.BatchNorm(momentum=0.5, scale=False)": [IMAGE],
    "nn.BatchNorm(axis=-1, center=False, use_global_stats=True)": [IMAGE],
    "nn.InstanceNorm(axis=2, scale=True)": [IMAGE],
    "nn.LayerNorm()": [IMAGE],
    "nn.GroupNorm(2)": [IMAGE],
    "nn.PReLU(in_channels=4)": [ROWS],
    "nn.ELU(0.5)": [ROWS],
    "nn.SELU()": [CHANCES],  # Below zero, MXNet's gradient is wrong.
    "chain(nn.GELU(), nn.Swish(2))": [ROWS],
    "chain(nn.LeakyReLU(0.1), nn.Dropout(0), nn.Flatten(), nn.HybridLambda('tanh'))": [IMAGE],
    "nn.Conv1D(2, 3, 2, 1, activation='relu')": [STEPS],
    "nn.Conv2D(6, (2, 3), dilation=(2, 1), groups=2, use_bias=False)": [IMAGE],
    "nn.Conv3D(2, 2, in_channels=2)": [(1, 2, 3, 3, 3)],
    "nn.Conv2DTranspose(2, 3, 2, 1, 1, groups=2, in_channels=4)": [IMAGE],
    "nn.MaxPool2D(2, None, 0, 'NCHW', True)": [IMAGE],
    "nn.AvgPool2D(2, 1, 1, False, 'NCHW', False)": [IMAGE],
    "chain(nn.ReflectionPad2D(2), nn.GlobalAvgPool2D())": [IMAGE],
    "chain(nn.AvgPool1D(2, 1), nn.GlobalMaxPool1D())": [STEPS],
    "contrib.nn.PixelShuffle1D(3)": [STEPS],
    "contrib.nn.PixelShuffle2D((2, 3))": [(1, 12, 2, 3)],
    "contrib.nn.PixelShuffle3D((2, 3, 2))": [(1, 24, 2, 1, 3)],
    "contrib.cnn.DeformableConvolution(2, 3, padding=1)": [IMAGE],
    "loss.L1Loss(2)": [ROWS, ROWS, (3, 1)],
    "loss.L2Loss(batch_axis=1)": [ROWS, (12,)],
    "loss.HuberLoss(0.5)": [ROWS, ROWS],
    "loss.HingeLoss(0.5)": [ROWS, SIGNS],
    "loss.SquaredHingeLoss()": [ROWS, SIGNS],
    "loss.LogisticLoss()": [ROWS, SIGNS],
    "loss.SigmoidBCELoss()": [ROWS, CHANCES],
    "loss.SigmoidBCELoss(False, 3)": [ROWS, CHANCES, (3, 1), (1, 4)],
    "loss.SigmoidBCELoss(True)": [CHANCES, CHANCES, (3, 1), (1, 4)],
    "loss.SoftmaxCELoss()": [ROWS, CLASSES, (3, 1)],
    "loss.SoftmaxCELoss(0, False)": [ROWS, CHANCES],
    "loss.KLDivLoss(False)": [ROWS, CHANCES],
    "loss.TripletLoss(2)": [ROWS, ROWS, ROWS],
    "loss.PoissonNLLLoss()": [ROWS, CHANCES],
    "loss.CosineEmbeddingLoss(margin=-0.5)": [ROWS, ROWS, [1, -1, -1]],
    "loss.CTCLoss()": [(2, 5, 4), [[0, 1], [2, -1]]],
    "rnn.RNN(3, activation='tanh')": [STEPS],
    "rnn.GRU(3, 2, 'NTC', bidirectional=True)": [STEPS],
    "rnn.LSTM(3, 2)": [STEPS],
    "Unrolled(rnn.RNNCell(3, 'relu'))": [STEPS],
    "Unrolled(rnn.GRUCell(3), layout='TNC', length=2)": [STEPS],
    "Unrolled(rnn.LSTMCell(3, activation='softsign'))": [STEPS, LENGTHS],
    "Unrolled(rnn.BidirectionalCell(rnn.GRUCell(2), rnn.LSTMCell(3)))": [STEPS, LENGTHS],
    "Unrolled(rnn.BidirectionalCell(rnn.GRUCell(2), rnn.RNNCell(3)), merge=False)": [STEPS],
    "Unrolled(layered(rnn.ResidualCell(rnn.GRUCell(4)), rnn.DropoutCell(0)))": [STEPS],
    "Unrolled(rnn.ZoneoutCell(rnn.RNNCell(3)))": [STEPS],
    "Unrolled(contrib.rnn.VariationalDropoutCell(rnn.RNNCell(3)))": [STEPS],
    "Unrolled(contrib.rnn.LSTMPCell(3, 2))": [STEPS],
    "Unrolled(contrib.rnn.Conv1DRNNCell((2, 5), 2, 2, 3))": [(2, 3, 2, 5)],
    "Unrolled(contrib.rnn.Conv1DGRUCell((2, 5), 2, 3, 3, 1, h2h_dilate=2))": [(2, 3, 2, 5)],
    "Unrolled(contrib.rnn.Conv2DLSTMCell((2, 3, 4), 2, 3, 3, 1))": [(2, 3, 2, 3, 4)],
}
ONLY_IMPERATIVE = {"loss.SDMLLoss()": [ROWS, ROWS]}
ZOO = [
    *("alexnet", "densenet121", "inceptionv3", "mobilenet0.25", "mobilenetv2_0.75"),
    *("resnet18_v1", "resnet18_v2", "resnet50_v1", "resnet50_v2"),
    *("squeezenet1.0", "squeezenet1.1", "vgg11_bn"),
]


def noise(name, *shape):
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape).astype("f4")


def build(mx, source):
    """The block, with names that do not depend on what was built before."""
    gluon = mx.gluon

    class Unrolled(gluon.HybridBlock):
        def __init__(self, cell, layout="NTC", length=3, merge=True):
            super().__init__()
            self.cell, self.length, self.options = cell, length, (None, layout, merge)

        def hybrid_forward(self, F, x, valid_length=None):
            outputs, states = self.cell.unroll(self.length, x, *self.options, valid_length)
            return [*(outputs if isinstance(outputs, list) else [outputs]), *states]

    def stacked(stack, blocks):
        for block in blocks:
            stack.add(block)
        return stack

    names = {name: getattr(gluon, name) for name in ("nn", "rnn", "loss", "contrib")}
    names["chain"] = lambda *blocks: stacked(gluon.nn.HybridSequential(), blocks)
    names["layered"] = lambda *cells: stacked(gluon.rnn.HybridSequentialRNNCell(), cells)
    with mx.name.NameManager():
        return eval(source, {**names, "Unrolled": Unrolled})


def with_fixed_weights(mx, net, *inputs):
    net.initialize()
    net(*inputs)
    for name, parameter in net._collect_params_with_prefix().items():
        parameter.set_data(mx.nd.array(noise(name, *parameter.shape) / 2 + ("running_var" in name)))
    return net


def run_block(mx, source, inputs, hybridize):
    """The outputs, all gradients and the parameters after one pass, under names that show them."""
    arrays = [
        mx.nd.array(noise(f"input {at}", *x) if isinstance(x, tuple) else x)
        for at, x in enumerate(inputs)
    ]
    net = build(mx, source)
    net.hybridize(hybridize)
    with_fixed_weights(mx, net, *arrays)
    arrays[0].attach_grad("null" if "Embedding(" in source else "write")
    with mx.autograd.record():
        outputs = net(*arrays)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    mx.autograd.backward(outputs, [mx.nd.array(noise("head", *y.shape)) for y in outputs])
    found = {f"output {at}": y for at, y in enumerate(outputs)} | {"input": arrays[0].grad}
    for path, x in net._collect_params_with_prefix().items():
        found[f"{path} {x.name}"] = x.data() if x.grad_req == "null" else x.grad()
    return {key: x.asnumpy() for key, x in found.items() if x is not None}


def outline(mx, name):
    """A checksum of a model's names, layers and their wiring, which files of weights rely on."""
    net = mx.gluon.model_zoo.vision.get_model(name, prefix="net_", classes=7)
    side = 299 if name == "inceptionv3" else 224
    scores = net(mx.sym.var("data"))
    inside = scores.get_internals()
    shapes = dict(zip(inside.list_outputs(), inside.infer_shape(data=(1, 3, side, side))[1]))  # noqa: B905
    paths = {path: x.name for path, x in net._collect_params_with_prefix().items()}
    nodes = json.loads(scores.tojson())["nodes"]
    wiring = sorted(
        (n["op"], n["name"], sorted(nodes[at]["name"] for at, *_ in n["inputs"])) for n in nodes
    )
    facts = paths, wiring, sorted((key, [*map(int, shape)]) for key, shape in shapes.items())
    return np.array([zlib.crc32(repr(part).encode()) for part in facts])


NETWORK = """chain(
    nn.Conv2D(2, 3), nn.BatchNorm(), nn.HybridLambda(lambda F, x: x.reshape((0, 0, -1))),
    rnn.LSTM(3, layout="NTC"), nn.Dense(4),
)"""


def train(mx, hybridize, optimizer, options, contexts=1):
    """The losses of a few steps, and the trained model."""
    places = [mx.cpu(number) for number in range(contexts)]
    data, labels = mx.nd.array(noise("data", 4, 1, 5, 5)), mx.nd.array([0, 1, 2, 3])
    net, loss = with_fixed_weights(mx, build(mx, NETWORK), data), mx.gluon.loss.SoftmaxCELoss()
    net.collect_params().reset_ctx(places)
    net.collect_params(".*dense.*").setattr("lr_mult", 2)
    net.hybridize(hybridize)
    trainer, losses = mx.gluon.Trainer(net.collect_params(), optimizer, dict(options)), []
    for _ in range(4):
        parts = zip(*(mx.gluon.utils.split_and_load(x, places) for x in (data, labels)))  # noqa: B905
        with mx.autograd.record():
            found = [loss(net(x), y) for x, y in parts]
        mx.autograd.backward(found)
        trainer.step(4)
        trainer.set_learning_rate(trainer.learning_rate * 0.9)
        losses.append(np.concatenate([each.asnumpy() for each in found]))
    return np.array(losses), net


TRAININGS = {
    "sgd": ("sgd", {"learning_rate": 0.5, "momentum": 0.9, "wd": 0.01}),
    "adam on two contexts": ("adam", {"learning_rate": 0.05, "wd": 0.1, "rescale_grad": 2}, 2),
}


if __name__ == "__main__":
    import mxnet

    recorded = {f"zoo:{name}": outline(mxnet, name) for name in ZOO}
    for source, given in (BLOCKS | ONLY_IMPERATIVE).items():
        results = run_block(mxnet, source, given, hybridize=False)
        recorded |= {f"{source}:{key}": x for key, x in results.items()}
    for title, training in TRAININGS.items():
        recorded[f"losses:{title}"], trained = train(mxnet, True, *training)
    trained.collect_params().reset_ctx(mxnet.cpu())
    recorded["exported:scores"] = trained(mxnet.nd.array(noise("new", 3, 1, 5, 5))).asnumpy()
    trained.export(str(EXPORTED))
    trained.save_parameters(f"{EXPORTED}.params")
    np.savez_compressed(RECORDED, **recorded)
