"""Training programs that run on MXNet and on symbind alike: each takes `mx` and a folder.

Each returns arrays by name. To record MXNet's, run this file with a Python that has MXNet 1.9.1
and Pillow:

    export MXNET_SUBGRAPH_BACKEND=NONE MXNET_ENGINE_TYPE=NaiveEngine
    python tests/training/programs.py

`mended.py` first corrects MXNet where its numbers are wrong. On its other engines, MXNet's
`get_params` races with the update of running statistics.
"""

import functools
import importlib
import io
import random
import tempfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

RECORDED = Path(__file__).with_name("programs.npz")
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def noise(name, *shape):
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape).astype("f4")


def classes(name, count, *shape):
    return np.floor((noise(name, *shape) + 1) / 2 * count)


def by_name(mx):
    """An initializer whose weights depend on their names alone."""

    class ByName(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = noise(name, *array.shape) / 2

    return ByName()


def weights(module):
    args, auxs = module.get_params()
    return {name: array.asnumpy() for name, array in {**args, **auxs}.items()}


def scores(pairs):
    return {f"score {name}": np.array(value) for name, value in pairs}


def mlp(mx):
    slow = mx.sym.var("fc1_weight", lr_mult=0.5, wd_mult=2.0)
    net = mx.sym.FullyConnected(mx.sym.var("data"), slow, num_hidden=5, name="fc1")
    net = mx.sym.FullyConnected(mx.sym.tanh(net), num_hidden=3, name="fc2")
    return mx.sym.SoftmaxOutput(net, name="softmax")


def mlp_data(mx, count=22, batch_size=8, **options):
    return mx.io.NDArrayIter(noise("x", count, 4), classes("y", 3, count), batch_size, **options)


def convnet(mx):
    data = mx.sym.var("data")
    net = mx.sym.Convolution(data, kernel=(3, 3), num_filter=4, no_bias=True, name="conv")
    net = mx.sym.relu(mx.sym.BatchNorm(net, fix_gamma=False, name="bn"))
    net = mx.sym.Pooling(net, global_pool=True, kernel=(1, 1), pool_type="avg")
    net = mx.sym.FullyConnected(mx.sym.Flatten(net, name="flat"), num_hidden=3, name="fc")
    return mx.sym.SoftmaxOutput(net, name="softmax")


def images(mx, class_count=3):
    return mx.io.NDArrayIter(noise("images", 20, 2, 6, 6), classes("y", class_count, 20), 8)


def fit_with(optimizer, options, mx, folder):
    schedule = mx.lr_scheduler.FactorScheduler(step=4, factor=0.5)
    shared = {"learning_rate": 0.05, "wd": 0.02, "lr_scheduler": schedule}
    module = mx.mod.Module(mlp(mx))
    module.fit(
        mlp_data(mx),
        optimizer=optimizer,
        optimizer_params={**shared, **options},
        initializer=by_name(mx),
        num_epoch=3,
    )
    return {**weights(module), **scores(module.score(mlp_data(mx), ["acc", "ce"]))}


OPTIMIZERS = {
    "sgd": ("sgd", {}),
    "sgd_momentum": ("sgd", {"momentum": 0.9}),
    "nag": ("nag", {"momentum": 0.9}),
    "nag_plain": ("nag", {}),
    "adam": ("adam", {"beta1": 0.8}),
    "adagrad": ("adagrad", {}),
    "adadelta": ("adadelta", {"rho": 0.8}),
    "rmsprop": ("rmsprop", {"clip_weights": 0.45}),
    "rmsprop_centered": ("rmsprop", {"centered": True}),
    "adamax": ("adamax", {}),
    "nadam": ("nadam", {}),
    "ftrl": ("ftrl", {}),
    "ftml": ("ftml", {}),
    "signum": ("signum", {"wd_lh": 0.01}),
    "lamb": ("lamb", {"upper_bound": 1.0}),
    "lars": ("lars", {"momentum": 0.9, "eta": 0.5}),
    "lbsgd": ("lbsgd", {"momentum": 0.9, "batch_scale": 2, "updates_per_epoch": 1}),
    "lbsgd_lars": ("lbsgd", {"warmup_strategy": "lars"}),
    "dcasgd": ("dcasgd", {"lamda": 50}),
}
for _name, (_optimizer, _options) in OPTIMIZERS.items():
    PROGRAMS[f"fit_{_name}"] = functools.partial(fit_with, _optimizer, _options)
    _clipped = {**_options, "clip_gradient": 0.03}
    PROGRAMS[f"fit_{_name}_clipped"] = functools.partial(fit_with, _optimizer, _clipped)


@program
def own_optimizer(mx, folder):
    @mx.optimizer.register
    class Smoothed(mx.optimizer.Optimizer):
        def create_state(self, index, weight):
            return mx.nd.zeros(weight.shape, weight.context)

        def update(self, index, weight, grad, state):
            self._update_count(index)
            state[:] = 0.5 * state + grad * self.rescale_grad + self._get_wd(index) * weight
            weight[:] -= self._get_lr(index) * state / self._index_update_count[index]

    return fit_with("smoothed", {}, mx, folder)


@program
def optimizer_instance(mx, folder):
    """An instance heeds the variables' multipliers, is not rescaled, and decays biases too."""

    class Doubled(mx.optimizer.Adam):
        def update(self, index, weight, grad, state):
            super().update(index, weight, grad * 2, state)

    optimizer = Doubled(learning_rate=0.01, wd=0.1)
    optimizer.set_lr_mult({"fc2_bias": 0.0})
    module = mx.mod.Module(mlp(mx))
    module.fit(mlp_data(mx), optimizer=optimizer, initializer=by_name(mx), num_epoch=2)
    return weights(module)


@program
def group_adagrad(mx, folder):
    update = mx.optimizer.get_updater(mx.optimizer.contrib.GroupAdaGrad(clip_gradient=0.5))
    table = mx.nd.array(noise("table", 3, 4))
    for step in range(3):
        update(0, mx.nd.array(noise(f"grad {step}", 3, 4)), table)
    return {"table": table.asnumpy(), "history": update.states[0].asnumpy()}


@program
def shuffled(mx, folder):
    np.random.seed(3)
    data = mlp_data(mx, shuffle=True, last_batch_handle="roll_over")
    module = mx.mod.Module(mlp(mx))
    module.fit(data, initializer=by_name(mx), optimizer_params={"learning_rate": 0.3}, num_epoch=4)
    return {**weights(module), "predicted": module.predict(mlp_data(mx)).asnumpy()}


@program
def fine_tuning(mx, folder):
    prefix = str(folder / "base")
    mx.mod.Module(convnet(mx)).fit(
        images(mx),
        initializer=by_name(mx),
        optimizer_params={"learning_rate": 0.2, "momentum": 0.9},
        epoch_end_callback=mx.callback.do_checkpoint(prefix, 2),
        num_epoch=2,
    )
    symbol, args, auxs = mx.model.load_checkpoint(prefix, 2)
    head = mx.sym.FullyConnected(symbol.get_internals()["flat_output"], num_hidden=2, name="head")
    net = mx.sym.SoftmaxOutput(head, name="softmax")
    module = mx.mod.Module(net, fixed_param_names=["conv_weight"])
    module.fit(
        images(mx, 2),
        arg_params={name: array for name, array in args.items() if not name.startswith("fc")},
        aux_params=auxs,
        allow_missing=True,
        initializer=by_name(mx),
        optimizer="adam",
        num_epoch=2,
    )
    old = mx.model.FeedForward.load(prefix, 2, ctx=mx.cpu(), numpy_batch_size=4)
    return {
        **weights(module),
        "predicted": module.predict(images(mx, 2)).asnumpy(),
        "feed_forward": old.predict(noise("unseen", 7, 2, 6, 6)),
    }


@program
def changing_sizes(mx, folder):
    module = mx.mod.Module(convnet(mx))
    module.bind([("data", (2, 2, 6, 6))], [("softmax_label", (2,))])
    module.init_params(by_name(mx))
    module.init_optimizer(optimizer_params={"learning_rate": 0.1})
    for size, side in [(2, 6), (5, 9), (3, 5), (2, 6)]:
        data, label = noise("x", size, 2, side, side), classes("y", 3, size)
        module.forward_backward(mx.io.DataBatch([mx.nd.array(data)], [mx.nd.array(label)]))
        module.update()
    return weights(module)


@program
def several_contexts(mx, folder):
    contexts = [mx.cpu(0), mx.cpu(1), mx.cpu(2)]
    module = mx.mod.Module(convnet(mx), context=contexts, work_load_list=[2, 1, 1])
    options = {"learning_rate": 0.2, "momentum": 0.9, "wd": 0.01}
    module.fit(images(mx), initializer=by_name(mx), optimizer_params=options, num_epoch=2)
    return {
        **weights(module),
        **scores(module.score(images(mx), ["acc", "ce"])),
        "predicted": module.predict(images(mx)).asnumpy(),
    }


@program
def gan(mx, folder):
    """The discriminator's input gradients train the generator."""
    fake = mx.sym.tanh(mx.sym.FullyConnected(mx.sym.var("rand"), num_hidden=4, name="g"))
    verdict = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=6, name="d1")
    verdict = mx.sym.FullyConnected(mx.sym.LeakyReLU(verdict, slope=0.2), num_hidden=1, name="d2")
    verdict = mx.sym.LogisticRegressionOutput(verdict, mx.sym.var("label"), name="loss")
    generator = mx.mod.Module(fake, data_names=["rand"], label_names=None)
    generator.bind([("rand", (6, 3))])
    critic = mx.mod.Module(verdict, label_names=["label"])
    critic.bind([("data", (6, 4))], [("label", (6,))], inputs_need_grad=True)
    for module in (generator, critic):
        module.init_params(by_name(mx))
        module.init_optimizer(optimizer="adam", optimizer_params={"beta1": 0.5})

    label = mx.nd.zeros((6,))
    metric = mx.metric.np(lambda label, pred: np.abs(label - pred.ravel()).mean(), name="gap")
    for step in range(4):
        generator.forward(mx.io.DataBatch([mx.nd.array(noise(f"z{step}", 6, 3))]), is_train=True)
        fakes = mx.io.DataBatch(generator.get_outputs(), [label])
        label[:] = 0
        critic.forward_backward(fakes)
        critic.update_metric(metric, [label])
        from_fakes = [[g.copyto(g.context) for g in gs] for gs in critic._exec_group.grad_arrays]
        label[:] = 1
        critic.forward_backward(mx.io.DataBatch([mx.nd.array(noise(f"x{step}", 6, 4))], [label]))
        for grads, earlier in zip(critic._exec_group.grad_arrays, from_fakes, strict=True):
            grads[0] += earlier[0]
        critic.update()
        critic.forward_backward(fakes)
        generator.backward(critic.get_input_grads())
        generator.update()
    return {**weights(generator), **weights(critic), **scores(metric.get_name_value())}


class Batches:
    """The least that `fit` needs of an iterator."""

    def __init__(self, batches):
        self.batches = batches
        self.provide_data, self.provide_label = batches[0].provide_data, batches[0].provide_label

    def __iter__(self):
        return iter(self.batches)

    def reset(self):
        pass


@program
def bucketed_lstm(mx, folder):
    def unrolled(length):
        names = ("i2h_weight", "i2h_bias", "h2h_weight")
        i2h_weight, i2h_bias, h2h_weight = map(mx.sym.var, names)
        words = mx.sym.Embedding(mx.sym.var("data"), input_dim=7, output_dim=3, name="embed")
        hidden, cell, outputs = mx.sym.var("hidden"), 0, []
        for word in mx.sym.split(words, num_outputs=length, axis=1, squeeze_axis=True):
            gates = mx.sym.FullyConnected(word, i2h_weight, i2h_bias, num_hidden=16)
            gates = gates + mx.sym.FullyConnected(hidden, h2h_weight, no_bias=True, num_hidden=16)
            enter, forget, fresh, leave = mx.sym.split(gates, num_outputs=4)
            cell = mx.sym.sigmoid(forget) * cell + mx.sym.sigmoid(enter) * mx.sym.tanh(fresh)
            hidden = mx.sym.sigmoid(leave) * mx.sym.tanh(cell)
            outputs.append(hidden)
        steps = mx.sym.reshape(mx.sym.stack(*outputs, axis=1), shape=(-1, 4))
        logits = mx.sym.FullyConnected(steps, num_hidden=7, name="pred")
        label = mx.sym.reshape(mx.sym.var("softmax_label"), shape=(-1,))
        loss = mx.sym.SoftmaxOutput(logits, label, use_ignore=True, ignore_label=0, name="softmax")
        return loss, ("data", "hidden"), ("softmax_label",)

    def batch(index, length):
        text = classes(f"text{index}", 7, 4, length + 1)
        return mx.io.DataBatch(
            [mx.nd.array(text[:, :-1]), mx.nd.zeros((4, 4))],
            [mx.nd.array(text[:, 1:])],
            pad=0,
            bucket_key=length,
            provide_data=[("data", (4, length)), ("hidden", (4, 4))],
            provide_label=[("softmax_label", (4, length))],
        )

    data = Batches([batch(index, length) for index, length in enumerate([4, 2, 3, 2, 4])])
    module = mx.mod.BucketingModule(unrolled, default_bucket_key=4)
    metric = mx.metric.Perplexity(0)
    options = {"learning_rate": 0.3, "momentum": 0.9, "wd": 0.001}
    module.fit(data, None, metric, initializer=by_name(mx), optimizer_params=options, num_epoch=2)
    return {**weights(module), **scores(module.score(data, metric))}


@program
def bucketed_cells(mx, folder):
    stack = mx.rnn.SequentialRNNCell()
    stack.add(mx.rnn.LSTMCell(4, prefix="lstm_"))
    stack.add(mx.rnn.GRUCell(3, prefix="gru_"))

    def unrolled(length):
        stack.reset()
        words = mx.sym.Embedding(mx.sym.var("data"), input_dim=7, output_dim=3, name="embed")
        steps, _ = stack.unroll(length, words, merge_outputs=True)
        logits = mx.sym.FullyConnected(steps.reshape((-1, 3)), num_hidden=7, name="pred")
        label = mx.sym.var("softmax_label").reshape((-1,))
        return mx.sym.SoftmaxOutput(logits, label, name="softmax"), ["data"], ["softmax_label"]

    random.seed(0)
    np.random.seed(0)
    sentences = [(1 + classes(f"s{i}", 6, 1 + i % 4)).astype(int).tolist() for i in range(16)]
    data = mx.rnn.BucketSentenceIter(sentences, 4, buckets=[2, 4], invalid_label=0)
    module = mx.mod.BucketingModule(
        unrolled, data.default_bucket_key, context=[mx.cpu(0), mx.cpu(1)]
    )
    metric = mx.metric.Perplexity(0)
    module.fit(data, None, metric, initializer=by_name(mx), optimizer="adam", num_epoch=2)
    return {**weights(module), **scores(module.score(data, metric))}


@program
def custom_operator(mx, folder):
    class Softmax(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            x = in_data[0].asnumpy()
            y = np.exp(x - x.max(axis=1, keepdims=True))
            self.assign(out_data[0], req[0], mx.nd.array(y / y.sum(axis=1, keepdims=True)))

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_data[0] - mx.nd.one_hot(in_data[1], 3))

    @mx.operator.register("program_softmax")
    class SoftmaxProp(mx.operator.CustomOpProp):
        def __init__(self):
            super().__init__(need_top_grad=False)

        def list_arguments(self):
            return ["data", "label"]

        def infer_shape(self, in_shape):
            return [in_shape[0], (in_shape[0][0],)], [in_shape[0]], []

        def create_operator(self, ctx, shapes, dtypes):
            return Softmax()

    class Gate(mx.operator.CustomOp):
        def __init__(self, slope):
            self.slope = slope

        def forward(self, is_train, req, in_data, out_data, aux):
            self.gate = mx.nd.sigmoid(in_data[1] * self.slope)
            self.assign(out_data[0], req[0], in_data[0] * self.gate)
            if is_train:
                aux[0][:] += mx.nd.mean(in_data[0], axis=0)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * self.gate)
            rise = out_grad[0] * out_data[0] * (1 - self.gate) * self.slope
            self.assign(in_grad[1], req[1], mx.nd.sum(rise, axis=0))

    @mx.operator.register("program_gate")
    class GateProp(mx.operator.CustomOpProp):
        def __init__(self, slope):
            super().__init__()
            self.slope = float(slope)

        def list_arguments(self):
            return ["data", "weight"]

        def list_auxiliary_states(self):
            return ["bias"]

        def infer_shape(self, in_shape):
            return [in_shape[0], in_shape[0][1:]], [in_shape[0]], [in_shape[0][1:]]

        def infer_type(self, in_type):
            return [in_type[0]] * 2, in_type[:1], in_type[:1]

        def create_operator(self, ctx, shapes, dtypes):
            return Gate(self.slope)

    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc")
    net = mx.sym.Custom(net, slope=1.5, op_type="program_gate", name="gate")
    module = mx.mod.Module(mx.sym.Custom(data=net, op_type="program_softmax", name="softmax"))
    options = {"learning_rate": 0.5}
    module.fit(mlp_data(mx), initializer=by_name(mx), optimizer_params=options, num_epoch=2)
    eager = mx.nd.Custom(mx.nd.array(noise("e", 2, 3)), mx.nd.zeros(2), op_type="program_softmax")
    return {**weights(module), "eager": eager.asnumpy()}


@program
def sequential(mx, folder):
    front = mx.sym.tanh(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=5, name="fc1"))
    back = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc2")
    chain = mx.mod.SequentialModule().add(mx.mod.Module(front, label_names=None))
    back = mx.mod.Module(mx.sym.SoftmaxOutput(back, name="softmax"))
    chain.add(back, take_labels=True, auto_wiring=True)
    options = {"learning_rate": 0.3}
    chain.fit(mlp_data(mx), initializer=by_name(mx), optimizer_params=options, num_epoch=2)
    return {**weights(chain), **scores(chain.score(mlp_data(mx), "ce"))}


@program
def accumulated_gradients_and_states(mx, folder):
    state = mx.sym.var("state", shape=(0, 3))
    net = mx.sym.tanh(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc") + state)
    net = mx.sym.Group([mx.sym.SoftmaxOutput(net, name="softmax"), mx.sym.BlockGrad(net)])
    data = mlp_data(mx)
    module = mx.mod.Module(net, state_names=["state"])
    module.bind(data.provide_data, data.provide_label, grad_req="add")
    module.init_params(by_name(mx))
    module.init_optimizer(optimizer_params={"learning_rate": 0.3})
    module.set_states(value=0.25)
    for batch in data:
        module.forward_backward(batch)
        module.set_states(states=module.get_outputs(merge_multi_context=False)[1:])
    module.update()
    return {**weights(module), "state": module.get_states(False)[0][0].asnumpy()}


@program
def key_value_store(mx, folder):
    store, found = mx.kv.create("local"), {}
    parts = [mx.nd.array(noise(f"part{i}", 2, 3), mx.cpu(i)) for i in range(3)]
    out = [mx.nd.zeros((2, 3), mx.cpu(i)) for i in range(2)]
    store.init(["a", "b"], [mx.nd.ones((2, 3)), mx.nd.ones((2, 3)) * 2])
    store.push("a", parts)
    store.pull(["a", "b"], out=out)
    found["pushed"] = np.stack([array.asnumpy() for array in out])
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.1, momentum=0.9))
    store.push(["a", "b"], [parts, parts[::-1]])
    store.pushpull("b", parts, out=out)
    found["updated"] = np.stack([array.asnumpy() for array in out])
    store.broadcast("c", parts[0], out=out)
    found["broadcast"] = np.stack([array.asnumpy() for array in out])
    return found


@program
def schedules(mx, folder):
    kinds, warm = mx.lr_scheduler, {"base_lr": 0.4, "warmup_steps": 3, "warmup_begin_lr": 0.1}
    found = {}
    for rate in (None, 0.2):
        for schedule in (
            kinds.FactorScheduler(2, 0.5, stop_factor_lr=0.02, **warm),
            kinds.MultiFactorScheduler([4, 5, 9], 0.1, warmup_mode="constant", **warm),
            kinds.PolyScheduler(10, pwr=3, final_lr=0.01, **warm),
            kinds.CosineScheduler(10, final_lr=0.01, **warm),
        ):
            mx.optimizer.SGD(learning_rate=rate, lr_scheduler=schedule)
            found[f"{type(schedule).__name__} {rate}"] = np.array([schedule(i) for i in range(14)])
    return found


@program
def metrics(mx, folder):
    def chances(name, count):
        return np.exp(noise(name, 30, count)) / np.exp(noise(name, 30, count)).sum(1)[:, None]

    kinds = {
        "many": lambda name: (classes(name, 5, 30), chances(name, 5)),
        "two": lambda name: (classes(name, 2, 30), chances(name + "!", 2)),
        "real": lambda name: (noise(name, 30, 1), noise(name, 30, 1) + noise(name + "!", 30, 1)),
    }
    cases = [
        *[("many", name, {}) for name in ("acc", "ce", "nll_loss", "pcc", "loss")],
        ("many", "top_k_accuracy", {"top_k": 3}),
        *[("many", "perplexity", {"ignore_label": label}) for label in (None, 1)],
        *[("two", name, {"average": a}) for name in ("f1", "mcc") for a in ("macro", "micro")],
        *[("real", name, {}) for name in ("mae", "mse", "rmse")],
        ("real", "pearsonr", {"average": "macro"}),
    ]
    found = {}
    for kind, name, options in cases:
        metric = mx.metric.create(name, **options)
        for index in range(4):
            if index == 2:
                metric.reset_local()
            label, pred = map(mx.nd.array, kinds[kind](f"batch{index}"))
            metric.update([label], [pred])
        key = f"{metric.get()[0]} {list(options.values())}"
        found[key] = np.array([metric.get()[1], metric.get_global()[1]])
    return found


@program
def python_loss(mx, folder):
    def hinge_grad(scores, labels):
        signs = 2 * np.eye(3)[labels.asnumpy().astype(int)] - 1
        return -signs * (signs * scores.asnumpy() < 1)

    scores = mlp(mx).get_internals()["fc2_output"]
    chain = mx.mod.SequentialModule().add(mx.mod.Module(scores, label_names=None))
    chain.add(mx.mod.PythonLossModule(grad_func=hinge_grad), take_labels=True, auto_wiring=True)
    schedule = importlib.import_module(f"{mx.__name__}.misc").FactorScheduler(3, 0.5)
    options = {"learning_rate": 0.3, "lr_scheduler": schedule}
    chain.fit(mlp_data(mx), optimizer_params=options, initializer=by_name(mx), num_epoch=3)
    return weights(chain) | {"accuracy": np.array(chain.score(mlp_data(mx), "acc")[0][1])}


@program
def executor_group(mx, folder):
    module = mx.mod.Module(mlp(mx), context=[mx.cpu(0), mx.cpu(1)], work_load_list=[1, 3])
    data = mlp_data(mx)
    module.bind(data.provide_data, data.provide_label, inputs_need_grad=True)
    module.init_params(by_name(mx))
    module.forward_backward(data.next())
    group = module._exec_group
    found = dict(zip(group.arg_names, group.execs[1].arg_arrays, strict=True))
    inputs = {
        group.data_names[0]: group.data_arrays[0],
        group.label_names[0]: group.label_arrays[0],
    }
    found |= {f"{name} {rows}": x for name, shares in inputs.items() for rows, x in shares}
    found[group.output_names[0]] = group.get_outputs()[0]
    found["input gradient"] = group.get_input_grads()[0]
    found[f"input gradient {group.slices[0]}"] = group.input_grad_arrays[0][0]
    return {name: array.asnumpy() for name, array in found.items()}


@program
def forked_module(mx, folder):
    """Trains as a fork of `Module` does: on executors, with MXNet's private helpers."""
    net, found = mlp(mx), {}
    names = ["fc1_weight", "fc1_bias", "fc2_weight", "fc2_bias"]
    mx.mod.base_module._check_input_names(net, ["data"], "data", True)
    (data,), _ = mx.mod.base_module._parse_data_desc(["data"], [], [("data", (4, 4))], None)
    requests = dict.fromkeys(names[:-1], "write")
    for count, may_use_store in [(1, True), (2, True), (2, False)]:
        execs = [net.simple_bind(mx.cpu(i), requests, data=data.shape) for i in range(count)]
        start = {name: mx.nd.array(noise(name, *execs[0].arg_dict[name].shape)) for name in names}
        params = [[e.arg_dict[name] for e in execs] for name in names]
        grads = [[e.grad_dict[name] for e in execs] for name in names]
        store, on_store = mx.model._create_kvstore("local", count, start)
        on_store &= may_use_store
        updater = mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=0.1, momentum=0.9))
        if store:
            mx.model._initialize_kvstore(store, params, start, names, on_store)
        if on_store:
            store.set_optimizer(updater.optimizer)
        for executor in () if on_store else execs:
            executor.copy_params_from(start)
        for step in range(3):
            for i, executor in enumerate(execs):
                executor.forward(True, data=noise(f"{step} {i}", 4, 4), softmax_label=np.ones(4))
                executor.backward()
            if on_store:
                mx.model._update_params_on_kvstore(params, grads, store, names)
            else:
                mx.model._update_params(params, grads, updater, count, store, names)
        found |= {f"{count} {on_store} {n}": execs[-1].arg_dict[n].asnumpy() for n in names}
    return found


@program
def optimizer_of_many_weights(mx, folder):
    """A subclass in the style of MXNet's later optimizers, which take lists of indices."""

    @mx.optimizer.register
    class Listed(mx.optimizer.SGD):
        def update_multi_precision(self, index, weight, grad, state):
            if not isinstance(index, list | tuple):
                index, weight, grad = [index], [weight], [grad]
            self._update_count(index)
            rates, decays = self._get_lrs(index), self._get_wds(index)
            for at, array in enumerate(weight):
                options = {"lr": rates[at], "wd": decays[at], "lazy_update": self.lazy_update}
                mx.nd.sgd_update(array, grad[at], out=array, **options)

        def set_wd_mult(self, given):
            assert self.aggregate_num >= 0 and not self.param_dict
            super().set_wd_mult(dict.fromkeys(self.sym_info[1][2:], 3.0))

    module = mx.mod.Module(mlp(mx))
    options = {"wd": 0.1, "lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.1)}
    setup = {"optimizer": "listed", "optimizer_params": options, "initializer": by_name(mx)}
    module.fit(mlp_data(mx), num_epoch=2, **setup)
    return weights(module)


@program
def record_file(mx, folder):
    path = str(folder / "train.rec")
    writer = mx.recordio.MXIndexedRecordIO(str(folder / "train.idx"), path, "w")
    for index, label in enumerate(classes("y", 3, 22)):
        png = io.BytesIO()
        Image.fromarray(classes(f"image {index}", 256, 8, 9, 3).astype("u1")).save(png, "png")
        writer.write_idx(index, mx.recordio.pack((0, label, index, 0), png.getvalue()))
    writer.close()
    options = {"pad": 1, "mirror": True, "mean_r": 120, "mean_b": 100, "std_g": 2, "scale": 1 / 64}
    data = mx.io.ImageRecordIter(path_imgrec=path, data_shape=(3, 9, 7), batch_size=4, **options)
    module = mx.mod.Module(convnet(mx))
    module.fit(data, optimizer_params={"learning_rate": 0.1}, initializer=by_name(mx), num_epoch=3)
    return weights(module)


if __name__ == "__main__":
    import mxnet
    from mended import mend

    mend(mxnet)
    recorded = {}
    for name, run in PROGRAMS.items():
        with tempfile.TemporaryDirectory() as folder:
            recorded |= {f"{name}:{key}": x for key, x in run(mxnet, Path(folder)).items()}
    np.savez_compressed(RECORDED, **recorded)
