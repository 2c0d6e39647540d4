"""A single-shot detector that learns from a record file of boxes."""

import struct

import mxnet as mx
import numpy as np
from networks import Seeded, report

SIDE, CLASSES, ANCHORS = 16, 2, 3


def bitmap(pixels):
    """A BMP file, which needs no library."""
    header = struct.pack("<IHHIIiiHH24x", 54 + pixels.size, 0, 0, 54, 40, SIDE, SIDE, 1, 24)
    return b"BM" + header + pixels[::-1].tobytes()


random = np.random.RandomState(0)
records = mx.recordio.MXRecordIO("train.rec", "w")
for index in range(8):
    pixels, label = random.randint(40, size=(SIDE, SIDE, 3)).astype("uint8"), [2, 6]
    for _ in range(1 + index % 2):
        kind, (left, top), size = random.randint(CLASSES), random.randint(7, size=2), 6 + index % 4
        pixels[top : top + size, left : left + size, kind] = 255
        label += [kind, *(np.array([left, top, left + size, top + size]) / SIDE), 0]
    records.write(mx.recordio.pack(mx.recordio.IRHeader(0, label, index, 0), bitmap(pixels)))
records.close()


class Boxes(mx.io.DataIter):
    """Cuts each row of labels down to its objects."""

    def __init__(self, path, batch_size):
        super().__init__(batch_size)
        self.records = mx.io.ImageDetRecordIter(
            path_imgrec=path, batch_size=batch_size, data_shape=(3, SIDE, SIDE), label_width=-1
        )
        self.provide_data = self.records.provide_data
        self.provide_label = [("label", (batch_size, 2, 6))]

    def reset(self):
        self.records.reset()

    def next(self):
        batch = self.records.next()
        objects = batch.label[0][:, 6:18].reshape((self.batch_size, 2, 6))
        return mx.io.DataBatch(batch.data, [objects], batch.pad)


def per_anchor(features, width, name):
    found = mx.sym.Convolution(features, kernel=(3, 3), pad=(1, 1), num_filter=width, name=name)
    return mx.sym.Flatten(mx.sym.transpose(found, axes=(0, 2, 3, 1)))


net = mx.sym.Variable("data") / 255
net = mx.sym.Convolution(net, kernel=(4, 4), stride=(4, 4), num_filter=8, name="body")
net = mx.sym.Activation(net, act_type="relu")
anchors = mx.sym.contrib.MultiBoxPrior(net, sizes="(0.41,0.57)", ratios="(1,1.9)")
classes = mx.sym.Reshape(per_anchor(net, ANCHORS * (CLASSES + 1), "cls"), (0, -1, CLASSES + 1))
classes, offsets = mx.sym.transpose(classes, axes=(0, 2, 1)), per_anchor(net, ANCHORS * 4, "loc")
wanted, mask, kinds = mx.sym.contrib.MultiBoxTarget(
    anchors, mx.sym.Variable("label"), classes, negative_mining_ratio=3
)
chances = mx.sym.SoftmaxOutput(
    classes, kinds, ignore_label=-1, use_ignore=True, multi_output=True, normalization="valid"
)
misses = mx.sym.MakeLoss(mx.sym.smooth_l1(mask * (offsets - wanted), 1), normalization="valid")
found = mx.sym.contrib.MultiBoxDetection(chances, offsets, anchors, nms_threshold=0.45)
outputs = mx.sym.Group([chances, misses, mx.sym.MakeLoss(found, grad_scale=0)])

data = Boxes("train.rec", 4)
mod = mx.mod.Module(outputs, label_names=["label"])
mod.bind(data.provide_data, data.provide_label)
mod.init_params(Seeded())
mod.init_optimizer(optimizer_params={"learning_rate": 0.1, "momentum": 0.9, "rescale_grad": 1})
for _ in range(3):
    for batch in data:
        mod.forward_backward(batch)
        mod.update()
    data.reset()
    background, errors, detections = (y.asnumpy() for y in mod.get_outputs())
    report("epoch", [background[:, 0].mean(), errors.sum(), detections[:, 0, 1].mean()])
