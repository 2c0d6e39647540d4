"""Trains face embeddings with an angular margin from its own iterator, then extracts them."""

import numbers
import pickle

import mxnet as mx
import mxnet.optimizer as optimizer
import numpy as np
from mxnet import io, recordio
from mxnet import ndarray as nd
from networks import Seeded, report, resnet, write_records


class FaceIter(io.DataIter):
    def __init__(self, prefix, batch_size):
        super().__init__(batch_size)
        records = recordio.MXIndexedRecordIO(prefix + ".idx", prefix + ".rec", "r")
        self.imgrec = pickle.loads(pickle.dumps(records))
        self.provide_data = [("data", (batch_size, 3, 8, 8))]
        self.provide_label = [("softmax_label", (batch_size,))]
        self.reset()

    def reset(self):
        self.seq = list(self.imgrec.keys)

    def next(self):
        if len(self.seq) < self.batch_size:
            raise StopIteration
        data, label = nd.empty(self.provide_data[0][1]), nd.empty(self.provide_label[0][1])
        for i in range(self.batch_size):
            header, content = recordio.unpack(self.imgrec.read_idx(self.seq.pop()))
            assert isinstance(header.label, numbers.Number)
            image = mx.image.center_crop(mx.image.imdecode(content), (8, 8))[0]
            image = mx.ndarray.flip(data=image, axis=1).astype("float32", copy=False)
            image[0:2, 0:2, :] = 128
            data[i][:] = nd.transpose((image - 127.5) / 128, axes=(2, 0, 1))
            label[i][:] = header.label
        return io.DataBatch([data], [label], 0)


class Hits(mx.metric.EvalMetric):
    def __init__(self):
        super().__init__("acc", axis=1, output_names=None, label_names=None)

    def update(self, labels, preds):
        guesses = mx.ndarray.argmax(preds[1], axis=1).asnumpy().astype("int32")
        self.sum_metric += (guesses.flat == labels[0].asnumpy().astype("int32").flat).sum()
        self.num_inst += len(guesses)


write_records("faces")
embedding, label = resnet(5).get_internals()["fc1_output"], mx.symbol.Variable("softmax_label")
centres = mx.symbol.Variable("fc7_weight", shape=(3, 5), lr_mult=1.0, wd_mult=1.0, init=Seeded())
fc7 = mx.sym.FullyConnected(
    data=mx.symbol.L2Normalization(embedding, mode="instance") * 4,
    weight=mx.symbol.L2Normalization(centres, mode="instance"),
    no_bias=True,
    num_hidden=3,
)
own = mx.sym.pick(fc7, label, axis=1)
margin = mx.sym.expand_dims(mx.sym.cos(mx.sym.arccos(own / 4) + 0.3) * 4 - own, 1)
fc7 = fc7 + mx.sym.broadcast_mul(mx.sym.one_hot(label, depth=3, on_value=1.0), margin)
outputs = [
    mx.symbol.BlockGrad(embedding),
    mx.symbol.SoftmaxOutput(fc7, label, normalization="valid"),
]
model = mx.mod.Module(context=[mx.cpu()], symbol=mx.symbol.Group(outputs))
sgd = optimizer.SGD(learning_rate=0.01, momentum=0.9, wd=5e-4, rescale_grad=1.0)


def after_batch(param):
    sgd.lr *= 0.9


model.fit(
    mx.io.PrefetchingIter(FaceIter("faces", 4)),
    num_epoch=2,
    eval_metric=[mx.metric.create(Hits())],
    kvstore="device",
    optimizer=sgd,
    initializer=Seeded(),
    batch_end_callback=after_batch,
)
mx.model.save_checkpoint("model", 0, model.symbol, *model.get_params())

symbol, args, auxs = mx.model.load_checkpoint("model", 0)
model = mx.mod.Module(
    symbol=symbol.get_internals()["fc1_output"], context=mx.cpu(), label_names=None
)
model.bind(data_shapes=[("data", (1, 3, 8, 8))])
model.set_params(args, auxs)
for count in (1, 2):
    model.forward(mx.io.DataBatch(data=(mx.nd.array(np.ones((count, 3, 8, 8))),)), is_train=False)
    report("embedding", model.get_outputs()[0].asnumpy()[-1])
