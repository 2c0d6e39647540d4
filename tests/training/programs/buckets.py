"""Programs that train on sequences of several lengths."""

import random

import numpy as np

from tests.training.programs.parts import by_name, classes, program, scores, weights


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
