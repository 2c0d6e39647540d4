"""A face detector's first stage: `FeedForward` on each level of an image pyramid."""

import mxnet as mx
import numpy as np
from networks import Seeded, report

net = mx.symbol.Convolution(mx.symbol.Variable("data"), kernel=(3, 3), num_filter=4, name="conv1")
net = mx.symbol.LeakyReLU(data=net, act_type="prelu", name="prelu1")
net = mx.symbol.Pooling(
    net, pool_type="max", pooling_convention="full", kernel=(2, 2), stride=(2, 2)
)
scores = mx.symbol.Convolution(data=net, kernel=(1, 1), num_filter=2, name="conv4_1")
boxes = mx.symbol.Convolution(data=net, kernel=(1, 1), num_filter=4, name="conv4_2")
group = mx.symbol.Group([boxes, mx.symbol.SoftmaxActivation(data=scores, mode="channel")])
executor = group.simple_bind(mx.cpu(), data=(1, 3, 12, 12), grad_req="null")
weights = {name: array for name, array in executor.arg_dict.items() if name != "data"}
for name, array in weights.items():
    Seeded()(mx.init.InitDesc(name), array)
mx.model.save_checkpoint("det1", 1, group, weights, {})

detector = mx.model.FeedForward.load("det1", 1, ctx=mx.cpu(0))
image = mx.nd.array(np.random.RandomState(0).uniform(0, 255, (30, 41, 3)))
for scale in (1, 0.7, 0.5):
    level = mx.img.imresize(image, int(41 * scale), int(30 * scale)).asnumpy()
    offsets, chances = detector.predict((level.transpose(2, 0, 1)[None] - 127.5) / 128)
    report("level", [*chances.shape[2:], chances[0, 1].max(), offsets.mean()])
