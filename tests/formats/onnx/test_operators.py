"""Operators against ONNX Runtime, in the opsets and corners that the standard's node tests skip."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

import symbind as mx
from tests.formats.onnx.graphs import assert_close, bind, model, normal, run


def single(call, opset, inputs, outputs=1, constants=()):
    """A model of one node. Inputs are a, b, c...; those named in `constants` are initializers."""
    arrays = dict(zip("abcdefgh", map(np.asarray, inputs), strict=False))
    op, _, attributes = call.partition("<")
    names = ", ".join(f"y{at}" for at in range(outputs))
    proto = model(f"() => () {{ {names} = {op} {'<' * bool(attributes)}{attributes} () }}", opset)
    for name, x in arrays.items():
        is_absent = x.dtype == object
        proto.graph.node[0].input.append("" if is_absent else name)
        if name in constants:
            proto.graph.initializer.append(onnx.numpy_helper.from_array(x, name))
        elif not is_absent:
            code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
            proto.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names.split(", ")))
    return proto, {value.name: arrays[value.name] for value in proto.graph.input}


def compare(call, opset, *inputs, outputs=1):
    proto, feeds = single(call, opset, inputs, outputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    expected = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    for found, wanted in zip(run(proto, *feeds.values()), expected, strict=True):
        assert_close(found, wanted)


def floats(*values):
    return np.array(values, np.float32)


IMAGE, CUBE = normal(2, 4, 7, 9), normal(2, 3, 4)
CHANNELS = [normal(4, seed=seed) ** 2 for seed in range(4)]


@pytest.mark.parametrize(
    ("call", "opset", "inputs", "outputs"),
    [
        ("Softmax", 11, [CUBE], 1),
        ("LogSoftmax<axis=0>", 7, [CUBE], 1),
        ("Hardmax", 11, [CUBE], 1),
        ("Clip<min=-0.5, max=0.25>", 7, [CUBE], 1),
        ("Clip<max=0.25>", 10, [CUBE], 1),
        ("Pad<pads=[0,1,2,0,-1,1], value=1.5>", 7, [CUBE], 1),
        ('Pad<pads=[0,0,2,1,0,0,1,3], mode="reflect">', 10, [IMAGE], 1),
        ("Slice<starts=[1,-3], ends=[99,-1], axes=[2,1]>", 9, [CUBE], 1),
        ("Slice", 13, [CUBE, [-9], [-99], [2], [-1]], 1),
        ("Split<split=[1,3], axis=2>", 11, [CUBE], 2),
        ("Split<axis=-1>", 13, [CUBE], 2),
        ("Squeeze<axes=[0]>", 11, [CUBE[:1, :1]], 1),
        ("Unsqueeze<axes=[4,0]>", 7, [CUBE], 1),
        ("ReduceSum<axes=[0,2], keepdims=0>", 11, [CUBE], 1),
        ("ReduceMean<axes=[-1]>", 13, [CUBE], 1),
        ("ReduceMean", 13, [np.int32([2**30] * 4)], 1),
        ("TopK<k=2, axis=1>", 9, [CUBE], 2),
        ("Dropout<ratio=0.3>", 7, [CUBE], 1),
        ("BatchNormalization<spatial=1>", 7, [IMAGE, *CHANNELS], 1),
        ("BatchNormalization", 15, [normal(3), *(x[:1] for x in CHANNELS)], 1),
        ("Upsample<scales=[1.0,1.0,2.0,3.0]>", 7, [IMAGE], 1),
        ('Upsample<mode="linear">', 9, [IMAGE, floats(1, 1, 2, 1.5)], 1),
        ("Resize", 10, [IMAGE, floats(1, 1, 0.6, 1.7)], 1),
        ('Resize<mode="linear">', 11, [IMAGE, floats(), floats(), [2, 4, 5, 20]], 1),
        ("Resize", 13, [normal(1, 1, 10, 10), None, floats(1, 1, 0.7, 0.3)], 1),
        ('GridSample<mode="bicubic">', 16, [IMAGE, normal(2, 3, 5, 2)], 1),
        ("DFT<onesided=1>", 17, [normal(2, 12, 3, 1)], 1),
        ("Elu<alpha=0.5>", 7, [CUBE * 100], 1),
        ("Softsign", 7, [CUBE], 1),
        ("Shrink<lambd=0.3>", 9, [CUBE], 1),
        ("LRN<size=3>", 7, [IMAGE], 1),
        ("Mod", 13, [[-7, 7, -6, 0], [3, -3, 3, -2]], 1),
        ("Gather<axis=1>", 13, [CUBE, [[-1, 0], [2, -3]]], 1),
        ("GatherElements<axis=1>", 13, [CUBE, [[[2, -1]]]], 1),
        ("MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1]>", 12, [IMAGE], 2),
        ('Einsum<equation="bij,kj,bk->ib">', 12, [CUBE, normal(5, 4), normal(2, 5)], 1),
        ('Einsum<equation="...ij,...jk">', 12, [CUBE, normal(1, 4, 2)], 1),
        ('Einsum<equation="iji->j">', 12, [normal(3, 2, 3)], 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_older_forms_and_corners(call, opset, inputs, outputs):
    compare(call, opset, *inputs, outputs=outputs)


WINDOWS = [
    f"strides=[{stride},2], {padding}"
    for stride in (1, 3)
    for padding in ("pads=[0,1,2,1]", 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"')
]


@pytest.mark.parametrize("window", [*WINDOWS, "dilations=[2,3], pads=[2,0,1,1]"])
@pytest.mark.parametrize("group", [1, 2])
def test_convolutions(window, group):
    filters = normal(4, 4 // group, 4, 3)
    compare(f"Conv<group={group}, {window}>", 17, IMAGE, filters, CHANNELS[0])
    compare(f"ConvTranspose<group={group}, {window}>", 17, IMAGE, filters, CHANNELS[0])


@pytest.mark.parametrize("size", ["output_padding=[2,1], pads=[1,1,1,0]", "output_shape=[19,18]"])
def test_transposed_convolution_of_a_chosen_size(size):
    compare(f"ConvTranspose<strides=[3,2], {size}>", 17, IMAGE, normal(4, 2, 4, 3))


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,"])
def test_pooling(op, window):
    for ceil_mode in (0, 1) if "pads" in window else (0,):
        compare(f"{op} kernel_shape=[3,2], ceil_mode={ceil_mode}, {window}>", 19, IMAGE)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("way", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_resize(mode, way):
    call = f'Resize<mode="{mode}", coordinate_transformation_mode="{way}", nearest_mode="floor">'
    compare(call, 18, IMAGE, None, floats(1, 1, 2, 0.6))
    compare(call, 18, IMAGE, None, None, [2, 4, 4, 21])


@pytest.mark.parametrize(
    ("op", "gates", "settings"),
    [
        (
            "RNN",
            1,
            'activations=["LeakyRelu","Affine"], activation_alpha=[0.2,0.5], activation_beta=[0.1]',
        ),
        ("GRU", 3, "linear_before_reset=1"),
        ("GRU", 3, "clip=0.7"),
        ("LSTM", 4, "clip=0.7"),
        ("LSTM", 4, "input_forget=1"),
    ],
)
def test_bidirectional_recurrence_over_uneven_lengths(op, gates, settings):
    weights = normal(2, 3 * gates, 4), normal(2, 3 * gates, 3, seed=1), normal(2, 6 * gates, seed=2)
    states = [normal(2, 2, 3, seed=3)] * (1 + (op == "LSTM"))
    inputs = normal(5, 2, 4, seed=4), *weights, np.int32([5, 2]), *states
    call = f'{op}<hidden_size=3, direction="bidirectional", {settings}>'
    compare(call, 14, *inputs, outputs=1 + len(states))


@pytest.mark.parametrize(
    ("call", "inputs"),
    [
        ("LogSoftmax<axis=1>", [CUBE]),
        ("ReduceLogSumExp", [CUBE]),
        ("ReduceL2", [CUBE]),
        ("LpPool<kernel_shape=[2]>", [CUBE * [0, 0, 1, 1]]),
        ("LpPool<kernel_shape=[2], p=3>", [CUBE * [0, 0, 1, 1]]),
        ("GlobalLpPool<p=4>", [CUBE * [[0], [1], [1]]]),
        ("Selu", [CUBE * 200]),
        ("CumProd", [CUBE, 2]),
        ("LRN<size=2, alpha=0.5>", [CUBE]),
        ('Resize<mode="cubic">', [CUBE, None, None, [2, 3, 7]]),
        ("GridSample", [IMAGE[:1, :1, :3, :3], normal(1, 2, 2, 2) / 2]),
        ("BatchNormalization<training_mode=1>", [CUBE.mT, *CHANNELS]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_gradients_match_finite_differences(call, inputs):
    wide = [x.astype(np.float64) if isinstance(x, np.ndarray) else x for x in inputs]
    constants = [name for name, x in zip("abcde", inputs, strict=False) if x is not None]
    symbol, args, aux = mx.onnx.import_model(single(call, 26, wide, constants=constants)[0])
    executor = bind(symbol, args, aux)
    head = normal(*executor.forward(is_train=True)[0].shape, seed=5).astype(np.float64)
    executor.backward(mx.nd.array(head, dtype=np.float64))
    assert args
    for name, array in args.items():
        start, step = array.asnumpy(), 1e-6 * normal(*array.shape, seed=6)
        sides = []
        for values in (start + step, start - step, start):
            array[:] = values
            sides.append((executor.forward()[0].asnumpy() * head).sum())
        slope = (executor.grad_dict[name].asnumpy() * step).sum()
        assert (sides[0] - sides[1]) / 2 == pytest.approx(slope, rel=1e-5)


def test_the_log_of_a_sum_of_exponentials_does_not_overflow():
    proto = model("(float[2] x) => (float[1] y) { e = Exp(x) s = ReduceSum(e) y = Log(s) }")
    assert run(proto, floats(1000, 1000))[0] == pytest.approx(1000 + np.log(2))


def test_dropout_of_an_old_opset_drops_only_in_training():
    symbol, _, _ = mx.onnx.import_model(single("Dropout<ratio=0.75>", 10, [np.ones(4000, "f")])[0])
    executor = bind(symbol, {}, {}, a=np.ones(4000, "f"))
    assert (executor.forward()[0].asnumpy() == 1).all()
    dropped = executor.forward(is_train=True)[0].asnumpy()
    assert set(dropped) == {0, 4} and dropped.mean() == pytest.approx(1, abs=0.15)


def test_normal_noise_has_its_mean_and_scale():
    (noise,) = run(single("RandomNormalLike<mean=3.0, scale=2.0>", 21, [IMAGE], constants="a")[0])
    assert noise.shape == IMAGE.shape
    assert (noise.mean(), noise.std()) == pytest.approx((3, 2), abs=0.5)


@pytest.mark.parametrize(("index", "constants"), list(itertools.product([2, -3], ["", "b"])))
def test_an_index_out_of_range_is_an_error(index, constants):
    proto, feeds = single("Gather", 13, [CUBE, [0, index]], constants=constants)
    with pytest.raises(mx.MXNetError, match="outside its axis of 2"):
        run(proto, *feeds.values())


@pytest.mark.parametrize(
    ("call", "inputs"),
    [
        ("Resize", [IMAGE, None, floats(1, 1, 1e12, 1)]),
        ("Resize", [IMAGE, None, floats(1, 1, np.nan, 1)]),
        ('Pad<mode="edge">', [floats(1), [2**40, 0]]),
        ("Tile", [CUBE, [2**40, 2**40, 1]]),
        ("Range", [0, 2**62, 1]),
        ("Range", [0, 1, 0]),
        ("Slice", [CUBE, [0], [1], [0], [0]]),
        ("Conv<strides=[0,1]>", [IMAGE, normal(1, 4, 1, 1)]),
        ("Conv<group=0>", [IMAGE, normal(1, 4, 1, 1)]),
        ("MaxPool<kernel_shape=[9,9]>", [IMAGE]),
        ("DepthToSpace<blocksize=0>", [IMAGE]),
        ('Einsum<equation="ij->k">', [CUBE[0]]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nonsense_names_its_layer(call, inputs):
    proto, feeds = single(call, 21, inputs)
    with pytest.raises(mx.MXNetError, match="Layer 'y0'"):
        run(proto, *feeds.values())
