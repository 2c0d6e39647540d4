"""A DCGAN, which adds up the discriminator's gradients through the module's executor group."""

import mxnet as mx
import numpy as np
from networks import Seeded, report

rng = np.random.RandomState(0)


class RandIter(mx.io.DataIter):
    def __init__(self):
        self.provide_data = [("rand", (4, 3, 1, 1))]
        self.provide_label = []

    def iter_next(self):
        return True

    def getdata(self):
        return [mx.nd.array(rng.normal(0, 1, (4, 3, 1, 1)))]


halving = {"kernel": (4, 4), "stride": (2, 2), "pad": (1, 1), "no_bias": True}
g = mx.sym.Deconvolution(mx.sym.var("rand"), name="g1", kernel=(4, 4), num_filter=4, no_bias=True)
g = mx.sym.Activation(mx.sym.BatchNorm(g, name="gbn1", eps=1e-5 + 1e-12), act_type="relu")
g = mx.sym.Activation(mx.sym.Deconvolution(g, name="g2", num_filter=1, **halving), act_type="tanh")
d = mx.sym.Convolution(mx.sym.Variable("data"), name="d1", num_filter=4, **halving)
d = mx.sym.LeakyReLU(d, act_type="leaky", slope=0.2)
d = mx.sym.Flatten(mx.sym.Convolution(d, name="d2", kernel=(4, 4), num_filter=1, no_bias=True))
d = mx.sym.LogisticRegressionOutput(data=d, label=mx.sym.Variable("label"), name="dloss")

noise, real = RandIter(), mx.io.NDArrayIter(rng.uniform(-1, 1, (12, 1, 8, 8)), batch_size=4)
label = mx.nd.zeros((4,), ctx=mx.cpu())
maker = mx.mod.Module(symbol=g, data_names=("rand",), label_names=None)
maker.bind(data_shapes=noise.provide_data)
judge = mx.mod.Module(symbol=d, data_names=("data",), label_names=("label",))
judge.bind(data_shapes=real.provide_data, label_shapes=[("label", (4,))], inputs_need_grad=True)
for module in (maker, judge):
    module.init_params(initializer=Seeded())
    module.init_optimizer(optimizer="adam", optimizer_params={"learning_rate": 0.01, "beta1": 0.5})
entropy = mx.metric.CustomMetric(lambda y, p: -np.log(np.where(y, p.ravel(), 1 - p.ravel())).mean())


def judge_as(truth, images):
    label[:] = truth
    judge.forward(mx.io.DataBatch(images, [label]), is_train=True)
    judge.backward()
    judge.update_metric(entropy, [label])


for batch in real:
    maker.forward(noise.next(), is_train=True)
    fakes = maker.get_outputs()
    judge_as(0, fakes)
    saved = [
        [grad.copyto(grad.context) for grad in grads] for grads in judge._exec_group.grad_arrays
    ]
    judge_as(1, batch.data)
    for grads, earlier in zip(judge._exec_group.grad_arrays, saved, strict=True):
        for grad, other in zip(grads, earlier, strict=True):
            grad += other
    judge.update()
    judge_as(1, fakes)
    maker.backward(judge.get_input_grads())
    maker.update()
    report("step", [entropy.get()[1], fakes[0].asnumpy().mean()])
maker.save_params("generator.params")
