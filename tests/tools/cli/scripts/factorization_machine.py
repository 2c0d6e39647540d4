"""A factorization machine that learns from a LibSVM file, with sparse weights."""

import mxnet as mx
import numpy as np
from networks import Seeded, report

FEATURES, FACTORS, BATCH = 500, 4, 16

random = np.random.RandomState(0)
truth = random.randn(FEATURES)
with open("train.libsvm", "w") as file:
    for _ in range(4 * BATCH):
        columns = np.sort(random.choice(FEATURES, random.randint(1, 9), replace=False))
        fields = [f"{column}:{random.uniform(0.5, 1.5):.3f}" for column in columns]
        print(int(truth[columns].sum() > 0), *fields, file=file)

x = mx.sym.Variable("data", stype="csr")
v = mx.sym.Variable("v_weight", shape=(FEATURES, FACTORS), stype="row_sparse", wd_mult=2)
w = mx.sym.Variable("w_weight", shape=(FEATURES, 1), stype="row_sparse", lr_mult=0.5)
linear = mx.sym.broadcast_add(mx.sym.dot(x, w), mx.sym.Variable("w0_bias", shape=(1,)))
squares = mx.sym._internal._square_sum(data=v, axis=1, keepdims=True)
diagonal = mx.sym.dot(mx.sym.square(data=x), squares)
pairs = 0.5 * mx.sym.square(data=mx.sym.dot(x, v))
total = mx.sym.sum(mx.sym.Concat(linear, pairs, dim=1), axis=1, keepdims=True)
model = mx.sym.LogisticRegressionOutput(
    mx.sym.elemwise_add(total, 0.5 * mx.sym.negative(diagonal)), mx.sym.Variable("softmax_label")
)


def rows_of_batch(batch):
    return dict.fromkeys(["w_weight", "v_weight"], batch.data[0].indices)


def all_rows(batch):
    return dict.fromkeys(["w_weight", "v_weight"], mx.nd.arange(0, FEATURES, dtype="int64"))


for optimizer, options in [("adam", {}), ("sgd", {"momentum": 0.9}), ("ftrl", {"lamda1": 0.001})]:
    data = mx.io.LibSVMIter(data_libsvm="train.libsvm", data_shape=(FEATURES,), batch_size=BATCH)
    mod = mx.mod.Module(symbol=model)
    mod.bind(data_shapes=data.provide_data, label_shapes=data.provide_label)
    mod.init_params(Seeded())
    options = dict(options, learning_rate=0.05, wd=0.01)
    mod.init_optimizer(mx.kv.create("local"), optimizer, options)
    metric = mx.metric.create("mse")
    for _ in range(3):
        metric.reset()
        for batch in data:
            mod.prepare(batch, sparse_row_id_fn=rows_of_batch)
            mod.forward_backward(batch)
            mod.update()
            mod.update_metric(metric, batch.label)
        data.reset()
        report(optimizer, [metric.get()[1]])
    mod.prepare(None, sparse_row_id_fn=all_rows)
    mod.save_checkpoint("fm", 3)
    saved = mx.nd.load("fm-0003.params")["arg:v_weight"]
    report("factors", [saved.stype == "row_sparse", saved.norm().asscalar()])
