"""Makes the checkpoint beside this file. Run it with MXNet 1.9.1 and scikit-learn, not symbind."""

from pathlib import Path

import mxnet as mx
import numpy as np
from sklearn.datasets import load_digits

PREFIX = Path(__file__).with_name("digits")

net = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=8, name="conv")
net = mx.sym.Activation(mx.sym.BatchNorm(net, name="norm"), act_type="relu", name="relu")
net = mx.sym.Pooling(net, kernel=(2, 2), stride=(2, 2), pool_type="max", name="pool")
net = mx.sym.FullyConnected(net, num_hidden=32, name="fc1")
net = mx.sym.Activation(net, act_type="relu", name="features")
net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=5, name="fc2"), name="softmax")

mx.random.seed(0)
np.random.seed(0)
digits = load_digits()
images, is_low = digits.images[:, None] / 16, digits.target < 5
batches = mx.io.NDArrayIter(images[is_low], digits.target[is_low], batch_size=32, shuffle=True)
module = mx.mod.Module(net)
adam = {"optimizer": "adam", "optimizer_params": {"learning_rate": 0.01}}
module.fit(batches, initializer=mx.init.Xavier(), num_epoch=5, **adam)
module.save_checkpoint(str(PREFIX), 5)

first = mx.io.NDArrayIter(images[:32], batch_size=32)
mx.nd.save(f"{PREFIX}-scores.nd", [module.predict(first)])
