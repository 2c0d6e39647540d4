"""Ways to train on shares of the same data. With one worker, each sees the whole batch."""

import numpy as np

import symbind as mx
import symbind.horovod as hvd

BATCH, STEPS, WIDTH, CLASSES = 12, 3, 192, 5
SGD = {"learning_rate": 0.1, "momentum": 0.9, "wd": 1e-3}


def network(first=lambda x: x):
    """Wide enough for its gradients to fill several buckets."""
    x = mx.sym.var("data")
    for index in range(4):
        x = mx.sym.tanh(mx.sym.FullyConnected(x, num_hidden=WIDTH, name=f"fc{index}"))
        x = first(x) if index == 0 else x
    x = mx.sym.FullyConnected(x, num_hidden=CLASSES, name="head")
    return mx.sym.SoftmaxOutput(x, name="softmax")


def batches(rank, size):
    """Ordered so that the workers' shares of a step make up the batch of a lone worker."""
    random = np.random.RandomState(0)
    data, labels = random.randn(STEPS * BATCH, 16), random.randint(CLASSES, size=STEPS * BATCH)
    order = np.arange(STEPS * BATCH).reshape(STEPS, size, -1).swapaxes(0, 1).ravel()
    shard = {"num_parts": size, "part_index": rank}
    return mx.io.NDArrayIter(data[order].astype("f4"), labels[order], BATCH // size, **shard)


def bound(symbol, rank, size, grad_req="write", **options):
    """A module whose weights differ from rank to rank, and its data."""
    np.random.seed(rank)
    mx.random.seed(rank)
    module, data = mx.mod.Module(symbol, **options), batches(rank, size)
    module.bind(data.provide_data, data.provide_label, grad_req=grad_req)
    module.init_params(mx.init.Xavier())
    return module, data


def weights_of(module):
    return {name: x.asnumpy() for params in module.get_params() for name, x in params.items()}


def fit(rank, size, kvstore, symbol=None, **options):
    module, data = bound(network() if symbol is None else symbol, rank, size, **options)
    module.fit(data, kvstore=kvstore, optimizer_params=SGD, num_epoch=2)
    return weights_of(module)


def two_contexts(rank, size, kvstore):
    contexts = [mx.cpu(0), mx.cpu(1)]
    return fit(rank, size, kvstore, context=contexts, fixed_param_names=["fc2_bias"])


def running_statistics(rank, size, kvstore):
    """The states average the data, so they are comparable although the weights' input is not."""
    normalised = mx.sym.BatchNorm(mx.sym.var("data"), name="norm")
    symbol = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(normalised, num_hidden=5), name="softmax")
    return {"mean": fit(rank, size, kvstore, symbol)["norm_moving_mean"]}


def accumulated_and_edited(rank, size, kvstore):
    """Gradients leave at `update`, as they are then."""
    module, data = bound(network(), rank, size, grad_req="add")
    module.init_optimizer(kvstore, "adam", {"epsilon": 1e-2})
    for batch in data:
        module.forward_backward(batch)
    for (grad,) in module._exec_group.grad_arrays:
        grad *= 0.5
    module.update()
    return weights_of(module)


def buckets_that_differ(rank, size, kvstore):
    """Each rank's symbol lists the same weights in another order."""

    def symbol_for(key):
        data = mx.sym.var("data")
        terms = [mx.sym.FullyConnected(data, num_hidden=CLASSES, name=name) for name in "abc"]
        total = mx.sym.add_n(*terms[key:], *terms[:key])
        return mx.sym.SoftmaxOutput(total, name="softmax"), ["data"], ["softmax_label"]

    np.random.seed(rank)
    mx.random.seed(rank)
    module, data = mx.mod.BucketingModule(symbol_for, 0), batches(rank, size)
    module.bind(data.provide_data, data.provide_label)
    module.init_params(mx.init.Xavier())
    module.init_optimizer(kvstore, optimizer_params=SGD)
    shapes = {"provide_data": data.provide_data, "provide_label": data.provide_label}
    for batch in data:
        module.forward_backward(mx.io.DataBatch(batch.data, batch.label, bucket_key=rank, **shapes))
        module.update()
    return weights_of(module)


def _horovod_start(rank, size):
    module, data = bound(network(), rank, size)
    optimizer = mx.optimizer.create("sgd", rescale_grad=size / BATCH, **SGD)
    args, auxs = module.get_params()
    if size > 1:
        optimizer = hvd.DistributedOptimizer(optimizer)
        hvd.broadcast_parameters(args, root_rank=0)
    module.set_params(args, auxs)
    return module, data, optimizer


def horovod_module(rank, size, _):
    module, data, optimizer = _horovod_start(rank, size)
    module.fit(data, kvstore=None, optimizer=optimizer, num_epoch=2)
    return weights_of(module)


def horovod_updater(rank, size, _):
    module, data, optimizer = _horovod_start(rank, size)
    update, group = mx.optimizer.get_updater(optimizer), module._exec_group
    for batch in data:
        module.forward_backward(batch)
        for index, arrays in enumerate(zip(group.grad_arrays, group.param_arrays, strict=True)):
            update(index, *(copies[0] for copies in arrays))
    return weights_of(module)


def optimizer_in_the_store(rank, size, kvstore):
    module, data = bound(network(), rank, size)
    store, group = mx.kv.create(kvstore), module._exec_group
    store.set_optimizer(mx.optimizer.create("sgd", rescale_grad=1 / BATCH, **SGD))
    store.broadcast(group.param_names, group.param_arrays, group.param_arrays)
    for batch in data:
        module.forward_backward(batch)
        store.push(group.param_names, group.grad_arrays)
        store.pull(group.param_names, group.param_arrays)
    return weights_of(module)


def _gluon(rank, size, make_trainer):
    """Shapes are deferred, so the ranks can agree on weights only in the first forward pass."""
    mx.random.seed(rank)
    net, loss = mx.gluon.nn.Dense(CLASSES, prefix="head_"), mx.gluon.loss.SoftmaxCELoss()
    net.initialize()
    trainer, share = make_trainer(net.collect_params())
    for batch in batches(rank, size):
        with mx.autograd.record():
            losses = loss(net(*batch.data), *batch.label)
        losses.backward()
        trainer.step(share)
    return {name: x.data().asnumpy() for name, x in net.collect_params().items()}


def gluon_trainer(rank, size, kvstore):
    return _gluon(rank, size, lambda xs: (mx.gluon.Trainer(xs, "sgd", SGD, kvstore), BATCH))


def gluon_with_horovod(rank, size, _):
    def make_trainer(parameters):
        if size == 1:
            return mx.gluon.Trainer(parameters, "sgd", SGD), BATCH
        hvd.broadcast_parameters(parameters)
        return hvd.DistributedTrainer(parameters, "sgd", SGD), BATCH // size

    return _gluon(rank, size, make_trainer)


TRAININGS = {
    train.__name__: train
    for train in (
        fit,
        two_contexts,
        running_statistics,
        accumulated_and_edited,
        buckets_that_differ,
        horovod_module,
        horovod_updater,
        optimizer_in_the_store,
        gluon_trainer,
        gluon_with_horovod,
    )
}
