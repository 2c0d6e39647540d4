"""Trains from a record file with a schedule and checkpoints, then fine-tunes a new last layer."""

import logging

import mxnet as mx
from networks import Seeded, report, resnet, write_records

logging.basicConfig(level=logging.DEBUG)
assert tuple(map(int, mx.__version__.split(".")[:2])) >= (1, 5)
write_records("train", count=12)
kv = mx.kvstore.create("device")


def records():
    return mx.io.ImageRecordIter(
        path_imgrec="train.rec",
        path_imgidx="",
        label_width=1,
        data_name="data",
        label_name="softmax_label",
        data_shape=(3, 8, 8),
        batch_size=4,
        mean_r=123.68,
        mean_g=116.779,
        mean_b=103.939,
        std_r=58,
        std_g=57,
        std_b=57,
        rand_crop=0,
        min_aspect_ratio=None,
        max_crop_size=-1,
        fill_value=127,
        preprocess_threads=4,
        num_parts=kv.num_workers,
        part_index=kv.rank,
    )


def fit(network, **weights):
    schedule = mx.lr_scheduler.MultiFactorScheduler(step=[2, 4], factor=0.1, base_lr=0.1)
    model = mx.mod.Module(context=[mx.cpu()], symbol=network)
    model.fit(
        records(),
        num_epoch=2,
        eval_data=records(),
        eval_metric=["accuracy", mx.metric.create("top_k_accuracy", top_k=2)],
        kvstore=kv,
        optimizer_params={
            "learning_rate": 0.1,
            "momentum": 0.9,
            "lr_scheduler": schedule,
            "multi_precision": True,
        },
        initializer=Seeded(),
        batch_end_callback=[mx.callback.Speedometer(4, 2)],
        epoch_end_callback=mx.callback.do_checkpoint("model"),
        allow_missing=True,
        **weights,
    )
    return model.predict(records()).asnumpy()[0]


report("trained", fit(resnet(3)))
symbol, args, auxs = mx.model.load_checkpoint("model", 2)
features = symbol.get_internals()["flatten0_output"]
head = mx.symbol.FullyConnected(data=features, num_hidden=4, name="fc")
args = {name: array for name, array in args.items() if "fc" not in name}
kv = mx.kvstore.create("local")
report("tuned", fit(mx.sym.SoftmaxOutput(head, name="softmax"), arg_params=args, aux_params=auxs))
