"""Trains a bucketed LSTM with a fused cell, and scores its checkpoint with the unfused one."""

import random

import mxnet as mx
import numpy as np
from networks import Seeded, report

rng = np.random.RandomState(0)
text = [list(rng.choice(list("abcdef"), rng.randint(2, 6))) for _ in range(24)]
sentences, vocab = mx.rnn.encode_sentences(text, invalid_label=0, start_label=1)
random.seed(0)
np.random.seed(0)
data = mx.rnn.BucketSentenceIter(sentences, 4, buckets=[3, 5], invalid_label=0, layout="TN")
fused = mx.rnn.FusedRNNCell(4, num_layers=2, mode="lstm")


def model_of(cell):
    def sym_gen(length):
        words = mx.sym.Embedding(
            mx.sym.var("data"), input_dim=len(vocab), output_dim=3, name="embed"
        )
        cell.reset()
        outputs, _ = cell.unroll(length, inputs=words, merge_outputs=True, layout="TNC")
        pred = mx.sym.Reshape(outputs, shape=(-1, 4))
        pred = mx.sym.FullyConnected(data=pred, num_hidden=len(vocab), name="pred")
        label = mx.sym.Reshape(mx.sym.Variable("softmax_label"), shape=(-1,))
        return mx.sym.SoftmaxOutput(pred, label, name="softmax"), ("data",), ("softmax_label",)

    return mx.mod.BucketingModule(sym_gen, data.default_bucket_key, context=mx.cpu(0))


model_of(fused).fit(
    train_data=data,
    eval_metric=mx.metric.Perplexity(0),
    kvstore="device",
    optimizer_params={"learning_rate": 0.1, "wd": 1e-5},
    initializer=Seeded(),
    num_epoch=2,
    batch_end_callback=mx.callback.Speedometer(4, 2, auto_reset=False),
    epoch_end_callback=mx.rnn.do_rnn_checkpoint(fused, "lm", 1),
)
stack = fused.unfuse()
model = model_of(stack)
model.bind(data.provide_data, data.provide_label, for_training=False)
model.set_params(*mx.rnn.load_rnn_checkpoint(stack, "lm", 2)[1:])
report("perplexity", model.score(data, mx.metric.Perplexity(0))[0][1])
