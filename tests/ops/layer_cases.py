"""Layers and recurrent cells at awkward settings, for symbind and for MXNet alike.

To record layer_cases.json, run this file with MXNet 1.9.1 installed:

    export MXNET_SUBGRAPH_BACKEND=NONE MXNET_MKLDNN_ENABLED=0 MXNET_ENGINE_TYPE=NaiveEngine
    python tests/ops/layer_cases.py
"""

import itertools
import json
import multiprocessing
from pathlib import Path

import numpy as np

RECORDING = Path(__file__).with_suffix(".json")

# By name: a function from the library to a symbol, and the keywords of `observe`.
CASES = {}
# By operator: the input shapes and the attributes of each of its cases.
LAYERS = {}

IMAGES = (2, 4, 7, 6)
CLASSES = np.array([0.0, 2, 1, -1, 2, 2])
EXTREMES = np.array([[-800, -30, -1, 0], [1e-3, 2, 30, 800]])


def observe(mx, symbol, inputs, dtype="float64", is_train=True, backward=True):
    """Names, and a digest of each output, gradient and state. An input is a shape or an array."""
    rng = np.random.RandomState(0)
    given = {f"x{i}": x for i, x in enumerate(inputs) if isinstance(x, np.ndarray)}
    shapes = {f"x{i}": getattr(x, "shape", x) for i, x in enumerate(inputs)}
    types = dict.fromkeys(shapes, dtype) | {n: "int32" for n in given if given[n].dtype.kind == "i"}
    names = symbol.list_arguments()
    wanted = [name for name in names if backward and (name == "x0" or name not in given)]
    grad_req = {name: "write" if name in wanted else "null" for name in names}
    executor = symbol.simple_bind(mx.cpu(), grad_req, types, **shapes)
    for name, array in executor.arg_dict.items():
        array[:] = given[name] if name in given else rng.uniform(-1, 1, array.shape)
    for array in executor.aux_arrays:
        array[:] = rng.uniform(0.2, 0.8, array.shape)
    outputs = executor.forward(is_train=is_train)
    if backward:
        heads = [mx.nd.array(rng.uniform(-1, 1, y.shape), dtype=y.dtype) for y in outputs]
        for name, head in zip(symbol.list_outputs(), heads, strict=True):
            if name.endswith(("_mean", "_var", "_std")):
                head[:] = 0  # MXNet drops the gradients of statistics.
        executor.backward(heads)
    arrays = [
        *zip(symbol.list_outputs(), outputs, strict=True),
        *((f"gradient of {name}", executor.grad_dict[name]) for name in wanted),
        *executor.aux_dict.items(),
    ]
    return [[name, *digest(array.asnumpy())] for name, array in arrays]


def digest(array):
    """The shape, the type, and two random weighted sums, which any changed element changes."""
    values = np.arcsinh(array.astype("float64").clip(-1e30, 1e30)).ravel()
    sums = np.random.RandomState(1).uniform(-1, 1, (2, values.size)) @ values
    return [list(array.shape), array.dtype.name, sums.round(7).tolist()]


def function_of(mx, op):
    return getattr(mx.sym.contrib if op.startswith("contrib.") else mx.sym, op.split(".")[-1])


def layer(op, *inputs, options=None, **attrs):
    def build(mx):
        variables = [mx.sym.var(f"x{i}") for i in range(len(inputs))]
        return function_of(mx, op)(*variables, name="l", **attrs)

    shapes = [getattr(x, "shape", x) for x in inputs]
    LAYERS.setdefault(op, []).append((shapes, attrs))
    name = " ".join(map(str, [op, *shapes, *(attrs | (options or {})).items()])).replace("'", "")
    assert name not in CASES, name
    CASES[name] = build, {"inputs": inputs, **(options or {})}


FLOAT32 = {"dtype": "float32"}
INFERENCE = {"is_train": False, "backward": False}


def convolutions():
    for op in ("Convolution", "Convolution_v1"):
        window = {"kernel": (3, 2), "stride": (2, 1), "dilate": (1, 2), "pad": (3, 1)}
        layer(op, IMAGES, **window, num_filter=6, num_group=2)
    layer("Convolution", IMAGES, kernel=(3, 2), num_filter=6, pad=(-1, 0))
    layer("Convolution", (2, 3, 4, 5, 4), kernel=(1, 2, 3), num_filter=2, pad=(0, 1, 1))
    for sizing in [
        {"adj": (1, 2), "pad": (1, 0)},
        {"target_shape": (12, 15), "pad": (9, 9), "adj": (1, 1)},
        {"target_shape": (0, 0)},
        {"pad": (4, 4), "no_bias": False},
    ]:
        window = {"kernel": (3, 2), "stride": (2, 3)}
        layer("Deconvolution", IMAGES, **window, num_filter=6, num_group=2, **sizing)
    layer("im2col", IMAGES, kernel=(2, 3), stride=(2, 1), dilate=(2, 1), pad=(1, 1))


def pooling():
    windows = [
        {"kernel": (3, 2), "stride": (2, 3), "pad": (1, 0)},
        {"kernel": (1, 2), "stride": (4, 4), "pad": (0, 1)},  # Some see padding alone.
    ]
    for kind in ("max", "avg", "sum", "lp"):
        for window, convention in itertools.product(windows, ("valid", "full")):
            if kind == "max" and convention == "full":  # MXNet's maximum of nothing is -3.4e38.
                window = window | {"stride": (2, 2), "kernel": (window["kernel"][0] + 1, 3)}
            attrs = {"pool_type": kind, "pooling_convention": convention, **window}
            layer("Pooling", IMAGES, **attrs, p_value=3)
            if kind == "avg":
                layer("Pooling", IMAGES, **attrs, count_include_pad=False)
            if kind != "lp":
                layer("Pooling_v1", IMAGES, **attrs)
        layer("Pooling", IMAGES, pool_type=kind, global_pool=True, p_value=2, layout="NHWC")
        line = {"kernel": (3,), "stride": (2,), "pad": (0, 0, 0), "pooling_convention": "same"}
        layer("Pooling", (2, 2, 7), pool_type=kind, p_value=1, **line)
        box = {"kernel": (2, 3, 2), "stride": (2, 2, 2), "pad": (1, 1, 0), "layout": "NDHWC"}
        layer("Pooling", (1, 3, 4, 5, 2), pool_type=kind, p_value=2, **box)
    for op, is_global in itertools.product(("Pooling", "Pooling_v1"), (False, True)):
        layer(op, np.ones((1, 1, 4, 4)), kernel=(2, 2), global_pool=is_global)


def activations():
    for kind in ("relu", "sigmoid", "softrelu", "softsign", "tanh"):
        layer("Activation", EXTREMES, act_type=kind)
    for kind in ("leaky", "elu", "gelu", "prelu"):
        layer("LeakyReLU", EXTREMES, act_type=kind)
    layer("LeakyReLU", IMAGES, (1,), act_type="prelu")
    for op in ("softmax", "log_softmax", "softmin"):
        layer(op, IMAGES, axis=1, temperature=2.5)
        layer(op, (3, 4), dtype="float32", options={"dtype": "float16"})
    layer("softmax", (2, 4, 3), np.array([[0, 1, 4], [2, 3, 2]]), axis=1, use_length=True)
    layer("SoftmaxActivation", IMAGES, options=FLOAT32 | INFERENCE)


def normalizations():
    for op, fixed in itertools.product(("BatchNorm", "BatchNorm_v1"), (False, True)):
        for options in (FLOAT32, FLOAT32 | INFERENCE):
            layer(op, IMAGES, fix_gamma=fixed, output_mean_var=True, options=options)
        layer(op, IMAGES, fix_gamma=fixed, use_global_stats=True, options=FLOAT32)
    layer("contrib.SyncBatchNorm", IMAGES, key="k", output_mean_var=True, options=FLOAT32)
    layer("BatchNorm", IMAGES, axis=-2, fix_gamma=False)
    layer("BatchNorm", (1, 3), fix_gamma=False)
    layer("BatchNorm", (4, 3), output_mean_var=True, options={"dtype": "float16"})
    for axis in (0, 1, -1):
        layer("LayerNorm", IMAGES, axis=axis, output_mean_var=True)
    layer("InstanceNorm", (2, 3, 4, 2, 2), options=FLOAT32)
    layer("GroupNorm", IMAGES, num_groups=2, output_mean_var=True)
    for mode in ("instance", "channel", "spatial"):
        layer("L2Normalization", IMAGES, mode=mode, eps=0.1)
    layer("LRN", IMAGES, nsize=3, alpha=0.5, options=FLOAT32)


def losses():
    grid = CLASSES.reshape(2, 3)
    for divisor in ("null", "batch", "valid"):
        for ignore in (True,) if divisor == "valid" else (False, True):
            attrs = {"normalization": divisor, "use_ignore": ignore, "ignore_label": 2}
            layer("SoftmaxOutput", (6, 3), CLASSES, smooth_alpha=0.2, grad_scale=1.5, **attrs)
            layer("SoftmaxOutput", (2, 3, 3), grid, multi_output=True, **attrs)
            layer("SoftmaxOutput", (2, 3, 3), grid, smooth_alpha=0.2, preserve_shape=True, **attrs)
        layer("MakeLoss", (4, 3), normalization=divisor, grad_scale=3, valid_thresh=0.1)
    layer("SoftmaxOutput", IMAGES, multi_output=True)
    layer("SoftmaxOutput", (3, 4, 1, 1), options=INFERENCE)
    layer("SoftmaxOutput", (2, 3), (2, 3), grad_scale=2)
    for kind, shapes in itertools.product(
        ("Linear", "MAE", "Logistic"), ([(4, 1)], [(2, 3, 2), (2, 6)], [(4,), (4, 1)])
    ):
        layer(f"{kind}RegressionOutput", *shapes, grad_scale=2)
    for linear in (False, True):
        layer("SVMOutput", (6, 3), abs(CLASSES), use_linear=linear, regularization_coefficient=2)
    layer("make_loss", (2, 3))
    layer("softmax_cross_entropy", np.array([[5.0, 0]]), np.ones(1))
    layer("IdentityAttachKLSparseReg", (4, 3), penalty=0.5, options=FLOAT32)


def resizing():
    for scale in (1, 2, 3):
        layer("UpSampling", IMAGES, scale=scale, sample_type="bilinear", num_filter=4, num_args=1)
    for mode in ("concat", "sum"):
        pyramid = [(1, 2, 4, 6), (1, 2, 2, 3), (1, 2, 8, 12)]
        layer("UpSampling", *pyramid, scale=2, sample_type="nearest", multi_input_mode=mode)
    resize = "contrib.BilinearResize2D"
    for aligned, (height, width) in itertools.product((False, True), [(1, 1), (3, 11), (15, 2)]):
        layer(resize, IMAGES, height=height, width=width, align_corners=aligned)
    for mode in ("size", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"):
        layer(resize, IMAGES, scale_height=1.5, scale_width=0.7, mode=mode)
    layer(resize, (1, 1, 10, 10), scale_height=0.7, scale_width=0.9)
    for size in [(), (3,), (3, 4), (9, 13), (7, 1)]:
        layer("contrib.AdaptiveAvgPooling2D", IMAGES, output_size=size)


def sequences():
    lengths = np.array([1, 4, 2.7])
    for op in ("SequenceLast", "SequenceMask", "SequenceReverse"):
        layer(op, (4, 3, 2, 2), lengths, use_sequence_length=True)
        if op != "SequenceReverse":
            layer(op, (3, 4, 2), lengths, use_sequence_length=True, axis=1)
    labels = np.array([[1.0, 1, 2], [3, 0, 0], [0, 0, 0]])
    layer("CTCLoss", (5, 3, 4), labels, options=FLOAT32)
    layer("CTCLoss", (5, 3, 4), labels - 1, blank_label="last", options=FLOAT32)
    both = {"use_data_lengths": True, "use_label_lengths": True}
    counts = np.array([[4.0, 5, 3], [2, 3, 1]])
    layer("CTCLoss", (5, 3, 4), labels.clip(1), *counts, **both, options=FLOAT32)
    for both_ways in (False, True):
        stack = {"bidirectional": both_ways, "num_layers": 2, "state_size": 3}
        stack["state_outputs"] = True
        for mode in ("rnn_relu", "rnn_tanh", "lstm", "gru"):
            layer("RNN", (3, 2, 4), mode=mode, **stack)
        layer("RNN", (3, 2, 4), mode="lstm", projection_size=2, **stack, options=INFERENCE)


def unrolled(name, make, shape=(3, 3, 4), options=FLOAT32):
    for layout, merge in [("NTC", True), ("TNC", False)]:

        def build(mx, layout=layout, merge=merge):
            with mx.name.NameManager():
                outputs, states = make(mx.rnn).unroll(3, mx.sym.var("x0"), None, layout, merge)
                flat = [mx.sym.Group(list(part)) for part in (outputs, *states)]
                return mx.sym.Group([mx.sym.identity(y) for part in flat for y in part])

        CASES[f"{name} {layout}"] = build, {"inputs": [shape], **options}


def stacked(rnn):
    stack = rnn.SequentialRNNCell()
    stack.add(rnn.BidirectionalCell(rnn.GRUCell(2, "l_"), rnn.LSTMCell(2, "r_")))
    stack.add(rnn.DropoutCell(0))
    stack.add(rnn.ResidualCell(rnn.RNNCell(4, "relu")))
    return stack


def cells():
    for kind in ("RNN", "LSTM", "GRU"):
        unrolled(f"{kind}Cell", lambda rnn, kind=kind: getattr(rnn, f"{kind}Cell")(5))
        unrolled(
            f"Conv{kind}Cell",
            lambda rnn, kind=kind: getattr(rnn, f"Conv{kind}Cell")(
                (3, 2, 5, 5), 3, h2h_dilate=(2, 1), i2h_stride=(2, 1)
            ),
            (3, 3, 2, 5, 5),
        )
    unrolled("stack", stacked)
    unrolled("unfused", lambda rnn: rnn.FusedRNNCell(3, 2, "gru", True).unfuse())
    unrolled(
        "ZoneoutCell",
        lambda rnn: rnn.ZoneoutCell(rnn.LSTMCell(3), 0.5, 0.5),
        options=FLOAT32 | INFERENCE,
    )


for family in (
    convolutions,
    pooling,
    activations,
    normalizations,
    losses,
    resizing,
    sequences,
    cells,
):
    family()


def record(name):
    build, options = CASES[name]
    return f"{json.dumps(name)}: {json.dumps(observe(mxnet, build(mxnet), **options))}"


if __name__ == "__main__":
    import mxnet

    # A process for each case, since MXNet's projected LSTM corrupts the heap.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        RECORDING.write_text("{\n" + ",\n".join(pool.map(record, CASES, 1)) + "\n}\n")
