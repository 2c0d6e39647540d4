"""What the scripts here share. It stands for a library that imports mxnet by itself."""

import io

import mxnet as mx
import numpy as np
from mxnet import recordio
from PIL import Image


def report(name, values):
    print("=", name, *(f"{x:.6f}" for x in np.ravel(values)))


@mx.init.register
class Seeded(mx.init.Initializer):
    def _init_weight(self, name, array):
        array[:] = np.random.RandomState(sum(name.encode())).normal(0, 0.2, array.shape)


def write_records(prefix, count=14):
    rng = np.random.RandomState(0)
    writer = recordio.MXIndexedRecordIO(prefix + ".idx", prefix + ".rec", "w")
    for index in range(count):
        stream = io.BytesIO()
        Image.fromarray(rng.randint(0, 256, (10, 12, 3)).astype("uint8")).save(stream, "png")
        header = recordio.IRHeader(0, index % 3, index, 0)
        writer.write_idx(index, recordio.pack(header, stream.getvalue()))
    writer.close()


def resnet(classes):
    data = mx.sym.identity(data=mx.sym.Variable(name="data"), name="id")
    body = mx.sym.Convolution(data, num_filter=4, kernel=(3, 3), no_bias=True, name="conv0")
    body._set_attr(mirror_stage="True")
    unit = mx.sym.BatchNorm(data=body, fix_gamma=False, eps=2e-5, momentum=0.9, name="bn1")
    unit = mx.sym.LeakyReLU(data=unit, act_type="leaky", name="relu1")
    unit = mx.sym.Convolution(unit, num_filter=4, kernel=(1, 1), workspace=256, name="conv1")
    pool = mx.symbol.Pooling(data=unit + body, global_pool=True, kernel=(7, 7), pool_type="avg")
    fc1 = mx.sym.FullyConnected(data=mx.sym.Flatten(data=pool), num_hidden=classes, name="fc1")
    return mx.sym.SoftmaxOutput(data=fc1, name="softmax")
