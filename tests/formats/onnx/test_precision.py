"""ONNX's operators where plain formulas overflow, cancel, or let padding through."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symbind as mx
from tests.formats.onnx.graphs import assert_close, bind, model, normal, run
from tests.formats.onnx.test_operators import floats, single

ABSENT = np.array(None)


def apply(call, *inputs, outputs=1):
    proto, feeds = single(call, 21, inputs, outputs)
    return run(proto, *feeds.values())[outputs - 1]


def test_offset_data_is_normalized():
    x = 280 + 0.05 * normal(2, 3, 8, 8)
    wide, axes = x.astype(float), (0, 2, 3)
    expected = (wide - wide.mean(axes, keepdims=True)) / wide.std(axes, keepdims=True)
    assert_allclose(apply("MeanVarianceNormalization", x), expected, atol=1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_pixel_of_no_weight_is_not_sampled(mode):
    image, grid = floats([[[np.nan, 2, np.inf]]]), floats([[[-9, 0], [0, 0], [9, 0]]])
    assert_array_equal(apply(f'GridSample<mode = "{mode}">', image, grid), [[[[0, 2, 0]]]])
    resize = f'Resize<mode = "{mode}", coordinate_transformation_mode = "align_corners">'
    assert_array_equal(apply(resize, image, ABSENT, ABSENT, [1, 1, 1, 5])[..., ::2], image)


@pytest.mark.parametrize(
    "call",
    [
        "MaxPool<kernel_shape = [2], pads = [2, 0]>",
        "MaxPool<kernel_shape = [2], pads = [1, 1], dilations = [3]>",
        "AveragePool<kernel_shape = [2], pads = [0, 2]>",
    ],
)
def test_a_window_of_padding_alone_is_refused(call):
    with pytest.raises(mx.MXNetError, match="wholly in the padding"):
        apply(call, floats([[1, 2]]))


def test_the_index_of_a_pooled_nan_is_its_own():
    assert apply("MaxPool<kernel_shape = [3]>", floats([[1, np.nan, 2]]), outputs=2).item() == 1


def test_nan_is_no_class():
    assert_array_equal(apply("OneHot", floats(np.nan, 1), 2, floats(0, 1)), [[0, 0], [0, 1]])


def test_only_the_result_must_fit_float16():
    large = np.float16([[60000]])
    assert apply("Sum", large, large, -large) == large
    assert apply("Gemm<alpha = 0.25>", large, np.float16([[4]])) == large


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceL2(w)",
        "s = ReduceSumSquare(w) y = Sqrt(s)",
        "p = Mul(w, w) s = ReduceSum(p) y = Sqrt(s)",
        "p = Pow(w, two) s = ReduceSum(p) y = Pow(s, half)",
    ],
)
def test_the_length_of_zeros_has_a_gradient_of_zero(nodes):
    weights = {"w": floats(0, 0), "two": np.float32(2), "half": np.float32(0.5)}
    proto = model(f"() => (float[1] y) {{ {nodes} }}", **weights)
    executor = bind(*mx.onnx.import_model(proto))
    executor.forward(is_train=True)
    executor.backward(mx.nd.ones(1))
    assert_array_equal(executor.grad_dict["w"].asnumpy(), [0, 0])


class TestFloat16Option:
    def test_operands_and_sums_keep_their_range(self):
        weight, x = np.full((64, 4), 20, "f"), np.full((2, 64), 1e6, "f")
        proto = model("(float[2,64] x) => (float[2,4] y) { y = MatMul(x, w) }", w=weight)
        assert mx.onnx.import_model(proto, float16=True)[1]["w"].dtype == np.float16
        assert_close(run(proto, x, float16=True)[0], x @ weight)

    @pytest.mark.parametrize(
        ("nodes", "weight"),
        [
            ("y = Add(x, w)", normal(2, 2)),
            ("y = Gemm(x, x, w)", normal(2, 2)),
            ("t = Transpose(w) p = MatMul(x, t) y = Sub(p, t)", normal(2, 2)),
            ("y = MatMul(x, w)", normal(2, 2) * 1e-7),
            ("y = Gather(w, rows)", floats([4097, 4098], [4099, 4101])),
        ],
    )
    def test_a_table_that_rounding_would_spoil_stays(self, nodes, weight):
        proto = model(f"(float[2,2] x) => (float[2,2] y) {{ {nodes} }}", w=weight, rows=[1, 0])
        x = normal(2, 2, seed=1)
        assert_array_equal(run(proto, x, float16=True)[0], run(proto, x)[0])
