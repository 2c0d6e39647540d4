"""Ratings as the products of sparse embeddings: with a module, and with Gluon."""

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon
from networks import Seeded, report

USERS, ITEMS, FACTORS, BATCH = 300, 40, 6, 20

random = np.random.RandomState(0)
users, items = random.randint(USERS, size=4 * BATCH), random.randint(ITEMS, size=4 * BATCH)
scores = (users % 3 + items % 2).astype("float32")
data = mx.io.NDArrayIter({"user": users, "item": items}, {"score": scores}, BATCH)


def embed(name, count):
    weight = mx.sym.Variable(name + "_weight", stype="row_sparse")
    return mx.sym.Embedding(mx.sym.Variable(name), weight, count, FACTORS, sparse_grad=True)


hidden = mx.sym.FullyConnected(mx.sym.relu(embed("user", USERS)), num_hidden=FACTORS, name="fc")
net = mx.sym.Flatten(mx.sym.sum(hidden * embed("item", ITEMS), axis=1))
net = mx.sym.LinearRegressionOutput(net, mx.sym.Variable("score"))
for contexts in ([mx.cpu()], [mx.cpu(0), mx.cpu(1)]):
    mod = mx.mod.Module(net, ["item", "user"], ["score"], context=contexts)
    mod.bind(data.provide_data, data.provide_label)
    mod.init_params(Seeded())
    mod.init_optimizer(mx.kv.create("local"), "adam", {"learning_rate": 0.05, "wd": 0.01})
    metric = mx.metric.MSE()
    for _ in range(3):
        data.reset()
        metric.reset()
        for batch in data:
            mod.prepare(batch, lambda b: {"item_weight": b.data[0], "user_weight": b.data[1]})
            mod.forward_backward(batch)
            mod.update()
            mod.update_metric(metric, batch.label)
        report("module", [metric.get()[1]])


class Factorization(gluon.HybridBlock):
    def __init__(self):
        super().__init__(prefix="mf_")
        with self.name_scope():
            self.users = gluon.nn.Embedding(USERS, FACTORS, sparse_grad=True)
            self.items = gluon.nn.Embedding(ITEMS, FACTORS, sparse_grad=True)

    def hybrid_forward(self, F, item, user):
        return F.sum(self.users(user) * (self.items(item) + self.users(item)), axis=1)


for is_hybridized in (False, True):
    block = Factorization()
    block.initialize(Seeded())
    block.hybridize(is_hybridized)
    options = {"learning_rate": 0.5, "momentum": 0.9, "wd": 0.01}
    trainer = gluon.Trainer(block.collect_params(), "sgd", options)
    for _ in range(2):
        data.reset()
        for batch in data:
            with autograd.record():
                loss = gluon.loss.L2Loss()(block(*batch.data), batch.label[0])
            loss.backward()
            trainer.step(BATCH)
        report("gluon", [loss.mean().asscalar(), len(block.users.weight.grad().indices)])
