"""Standard operators, in corners that ONNX's node tests do not reach."""

import ml_dtypes
import numpy as np
import pytest

import symbind as mx
from symbind.compiler.inference import infer_and_trace
from symbind.formats.onnx import reader
from symbind.ops import primitives as P
from tests.formats.onnx.graphs import assert_close, bind, model, run
from tests.ops.onnx.nodes import Node, floats, whole

F = np.float32
IMAGES, SHORT = floats(2, 4, 9, 8), floats(1, 2, 2, 4)
BOXES = F([[0, 0, 7, 8], [1.3, 2.2, 1.6, 2.4], [-3, -2, 4, 12]]), np.int64([1, 0, 1])
GRAMS = {"ngram_counts": [0, 2, 8], "pool_int64s": [2, 0, 2, 1, 0, 0, 1, 2, 1, 1, 2, 0, 2, 1]}


@pytest.mark.parametrize(
    "case",
    [
        *(
            Node("RoiAlign", IMAGES, *BOXES, version=n, mode=mode, output_height=2, output_width=3)
            for mode in ("avg", "max")
            for n in (10, 16)
        ),
        Node(
            *("DeformConv", IMAGES, floats(6, 2, 3, 2), floats(2, 24, 5, 7), floats(6)),
            floats(2, 12, 5, 7),
            group=2,
            offset_group=2,
            strides=[2, 1],
            pads=[1, 0, 1, 0],
        ),
        Node("AffineGrid", floats(1, 2, 3), np.int64([1, 3, 2, 5])),
        Node("AffineGrid", floats(1, 3, 4), np.int64([1, 3, 2, 4, 3]), align_corners=1),
        Node("Det", floats(3, 4, 4)),
        *(
            Node(op, SHORT, kernel_shape=[3, 2], strides=[3, 2])
            for op in ("AveragePool", "LpPool", "MaxPool")
        ),
        Node("Squeeze", floats(1, 3, 1), np.int64([])),
        Node("Shrink", np.int32([-3, 0, 3]), bias=1.5),
        Node("Pow", F([-1, -1, -2]), np.int64([2**24 + 1, 2**24 + 2, 3])),
        Node("Clip", F([-np.inf, np.inf]), version=7, min=0.0),
        Node("LayerNormalization", floats(2, 4), floats(4), floats(4), version=11),
        Node("DynamicQuantizeLinear", np.zeros(3, F), outputs=3),
        Node("MelWeightMatrix", *map(np.array, [40, 400, 16000, F(20), F(7600)])),
        *(
            Node(
                *("TfIdfVectorizer", whole(np.int64, 3, 12, low=0, high=3)),
                **{"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2, **GRAMS},
                mode=mode,
                ngram_indexes=[6, 1, 2, 3, 4, 5, 0],
                weights=floats(7),
            )
            for mode in ("TF", "IDF", "TFIDF")
        ),
    ],
    ids=lambda case: case.op,
)
def test_as_on_onnxruntime(case):
    case.assert_as_on_onnxruntime()


def test_top_k_takes_nan_for_the_largest():
    _, indices = Node("TopK", F([1, np.inf, np.nan, 3]), np.int64([3]), outputs=2).run()
    assert indices.tolist() == [2, 1, 3]


def test_the_mask_of_an_old_dropout_has_the_type_of_the_data():
    assert Node("Dropout", floats(2), version=7, outputs=2).run()[1].dtype == F


def test_the_gradient_of_a_singular_determinant():
    proto = model("(float a) => (float y) { y = Det(w) }", w=F([[1, 2], [3, 6]]))
    executor = bind(*mx.onnx.import_model(proto))
    executor.forward(is_train=True)
    executor.backward(mx.nd.ones(1).reshape(executor.outputs[0].shape))
    assert_close(executor.grad_dict["w"].asnumpy(), F([[6, -3], [-2, 1]]))


@pytest.mark.parametrize("length", [1, 12, 67, 400, 2 * 131, 10007])
def test_fourier_transforms_of_any_length(length):
    def transform(x, **attrs):
        return Node("DFT", x, np.int64(length), **attrs).run()[0]

    def parts(z):
        return np.stack([z.real, z.imag], -1).astype(F)

    x = floats(2, length + 3, 2)
    z = x.astype(float) @ [1, 1j]
    assert_close(transform(x), parts(np.fft.fft(z, length)), 1e-6)
    assert_close(transform(x, inverse=1), parts(np.fft.ifft(z, length)), 1e-6)
    assert_close(transform(x[..., :1], onesided=1), parts(np.fft.rfft(z.real, length)), 1e-6)
    signal = transform(x[:, : length // 2 + 1], inverse=1, onesided=1)
    assert_close(signal[..., 0], np.fft.irfft(z, length).astype(F), 1e-6)


@pytest.mark.parametrize(("length", "sign"), [(20, 1), (400, 1), (16, 0)])
def test_the_side_of_the_cut_that_a_negative_real_bin_is_on(length, sign):
    signal = np.resize(F([-3, 1]), (1, length, 1))
    (spectrum,) = Node("DFT", signal, np.int64(length), onesided=1).run()
    assert_close(spectrum[0, [0, -1]], F([[-1, 0], [-2, 0]]) * length)
    assert np.sign(spectrum[0, 0, 1]) == sign


@pytest.mark.parametrize("length", [2**16, 65537])
def test_a_long_transform_takes_n_log_n_work(length):
    read = reader.read(model("(float[1,N,2] x) => (float y) { y = DFT(x) }"))
    _, trace = infer_and_trace(read.outputs, {"x": (1, length, 2)}, {})
    products = [node for node in P.nodes_of(trace.outputs) if node.primitive is P.MATMUL]
    work = sum(node.outputs[0].size * node.inputs[0].shape[-1] for node in products)
    assert 0 < work < 1000 * length * np.log2(length) < length**2 / 4


def test_random_operators_follow_their_laws_and_their_seeds():
    count = 20_000
    (units,) = Node("RandomUniformLike", np.zeros(count, F), low=2.0, high=4.0).run()
    assert 2 <= units.min() < 2.01 and 3.99 < units.max() <= 4 and abs(units.mean() - 3) < 0.03
    assert abs(Node("Bernoulli", np.full(count, 0.2, F)).run()[0].mean() - 0.2) < 0.02
    logits = F([[0, -np.inf, np.log(3), -np.inf]])
    (classes,) = Node("Multinomial", logits, sample_size=count).run()
    np.testing.assert_allclose(np.bincount(classes[0]) / count, [0.25, 0, 0.75], 0.08)
    draws = [Node("RandomNormalLike", np.zeros(9, F), seed=s).run()[0] for s in (1.0, 1.0, 2.0)]
    assert (draws[0] == draws[1]).all() and (draws[0] != draws[2]).all()


@pytest.mark.parametrize("target", ["ref", "cpu"])
def test_a_cast_to_bfloat16_rounds_to_even(target):
    kept = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    x = (kept + np.uint32([0, 0x7FFF, 0x8000, 0x8001])).view(F).ravel()
    proto = model("(float[N] x) => (float[N] y) { h = Cast<to=16>(x) y = Cast<to=1>(h) }")
    with np.errstate(invalid="ignore"):
        expected = x.astype(ml_dtypes.bfloat16).astype(F)
    np.testing.assert_array_equal(run(proto, x, target=target)[0], expected)


def test_a_bfloat16_model_takes_and_gives_bfloat16():
    x, w = (floats(*shape).astype(ml_dtypes.bfloat16) for shape in [(2, 30), (30, 4)])
    (y,) = run(model("(bfloat16[2,30] x) => (bfloat16[2,4] y) { y = MatMul(x, w) }", w=w), x)
    assert y.dtype == x.dtype
    assert_close(y.astype(F), x.astype(F) @ w.astype(F), 2**-8)
