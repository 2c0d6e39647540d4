"""Indices stay whole, gradients stay finite at zero, and padding stays out of results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symbind as mx
from tests.ops.single_operator import assert_same, check_gradients, counting, gradients, normal, run


def peak(at, dtype):
    return (np.arange(at + 2) == at).astype(dtype)


class TestIndices:
    @pytest.mark.parametrize(
        ("at", "dtype", "result"),
        [(2047, "float16", "float16"), (4099, "float16", "float32"), (300, "uint8", "int32")],
    )
    def test_a_position_gets_a_type_that_holds_it(self, at, dtype, result):
        assert_same(run("argmax", peak(at, dtype), axis=0), np.array([at], result))
        assert_same(run("argmin", 1 - peak(at, dtype)), np.array([at], result))
        assert mx.nd.argmax(mx.nd.array(peak(at, dtype), dtype=dtype), axis=0).asscalar() == at

    def test_past_float32_a_position_is_float64(self):
        executor = mx.sym.argmax(mx.sym.zeros(2**24 + 2), axis=0).bind(mx.cpu(), [], target="ref")
        assert executor.outputs[0].dtype == np.float64

    @pytest.mark.parametrize("name", ["argsort", "topk"])
    @pytest.mark.parametrize("dtype", ["float16", "uint8"])
    def test_a_chosen_type_that_is_too_narrow_is_refused(self, name, dtype):
        with pytest.raises(mx.MXNetError, match="cannot number 4101 elements"):
            run(name, peak(4099, "float32"), dtype=dtype)

    @pytest.mark.parametrize(
        ("span", "dtype"),
        [((2**24, 2**24 + 3), "float32"), ((3000,), "float16"), ((257,), "uint8")],
    )
    def test_arange_refuses_to_round_whole_numbers(self, span, dtype):
        with pytest.raises(mx.MXNetError, match="give a wider dtype"):
            mx.nd.arange(*span, dtype=dtype)

    @pytest.mark.parametrize(
        ("span", "dtype"),
        [((0, 8000, 4), "float16"), ((-128, 128), "int8"), ((0, 3000, 0.5), "float16")],
    )
    def test_arange_gives_what_its_type_holds(self, span, dtype):
        assert_same(mx.nd.arange(*span, dtype=dtype).asnumpy(), np.arange(*span).astype(dtype))

    def test_arange_like_counts_past_float16(self):
        assert_same(run("_contrib_arange_like", np.zeros(3000, "float16")), counting(3000))

    def test_a_flat_index_is_not_rounded(self):
        coordinates = [[4999], [4999]]
        assert_same(
            run("ravel_multi_index", coordinates, shape=(5000, 5000)), np.array([24_999_999.0])
        )
        with pytest.raises(mx.MXNetError, match="does not fit float32"):
            run("ravel_multi_index", coordinates, shape=(-1, 5000))

    def test_a_match_is_not_rounded(self):
        by_row, _ = run("_contrib_bipartite_matching", peak(2051, "float16")[None], threshold=0.5)
        assert by_row.tolist() == [2051]

    def test_nan_is_no_index(self):
        assert_same(run("one_hot", [np.nan, 1], depth=2), [[0, 0], [0, 1]])
        with pytest.raises(mx.MXNetError, match="out of range"):
            run("take", [1, 2], [np.nan], mode="raise")
        with pytest.raises(mx.MXNetError, match="out of range"):
            run("gather_nd", [1, 2], [[np.nan]])

    def test_the_best_one_is_never_a_nan(self):
        assert_same(run("topk", [np.nan, -np.inf]), [1])


S = mx.sym
LENGTHS = {
    "norm": lambda x: S.norm(x, axis=1),
    "hypot": lambda x: S.hypot(*S.split(x, 2)),
    "square": lambda x: S.sqrt(S.sum(S.square(x), axis=1)),
    "product": lambda x: S.sqrt(S.sum(x * x, axis=1)),
    "scalar power": lambda x: S.sum(x**2, axis=1) ** 0.5,
    "power": lambda x: S.sum(x ** S.full((2, 2), 2), axis=1) ** S.full((2,), 0.5),
    "absolute": lambda x: S.sum(S.abs(x) ** 2.0000001, axis=1) ** 0.5,
    "floored": lambda x: S.maximum(S.sqrt(S.sum(x**2, axis=1)), 1e-8),
    "deviation": lambda x: 2 * S.sqrt(S.moments(S.concat(x, -x), axes=1)[1] / 2),
}


def gradient_of(function, x):
    executor = function(S.var("x")).simple_bind(mx.cpu(), x=np.shape(x), target="ref")
    (y,) = executor.forward(is_train=True, x=np.array(x))
    executor.backward(mx.nd.ones(y.shape))
    return executor.grad_dict["x"].asnumpy()


class TestAtZero:
    @pytest.mark.parametrize("name", LENGTHS)
    def test_the_length_of_zeros_has_a_gradient_of_zero(self, name):
        found = gradient_of(LENGTHS[name], [[0, 0], [3, 4]])
        assert_allclose(found, [[0, 0], [0.6, 0.8]], rtol=1e-5)

    @pytest.mark.parametrize("name", ["sqrt", "cbrt", "log", "log2", "rsqrt", "reciprocal"])
    def test_an_infinite_slope_counts_only_where_it_is_used(self, name):
        found = gradient_of(lambda x: S.where(x, getattr(S, name)(x), x * 0), [0, 1])
        assert found[0] == 0 != found[1]
        assert np.isinf(gradient_of(getattr(S, name), [0]))

    def test_zeros_normalize_to_zeros_without_an_eps(self):
        assert_same(run("L2Normalization", [[0, 0]], eps=0), [[0, 0]])
        assert np.isfinite(gradients("L2Normalization", [[0, 0]], eps=0)).all()


class TestStatistics:
    def test_of_offset_data(self):
        x = (1e6 + normal(4, 500)).astype("float32")
        wide = x.astype(float)
        expected = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
        assert_allclose(run("LayerNorm", x, [1] * 500, [0] * 500), expected, atol=1e-4)
        assert_allclose(run("moments", x, axes=1)[1], wide.var(1), rtol=1e-5)

    def test_that_are_stored(self):
        x = (1e6 + normal(50, 1)).astype("float32")
        executor = S.BatchNorm(S.var("x"), eps=0).simple_bind(mx.cpu(), x=x.shape, target="ref")
        executor.aux_arrays[0][:], executor.aux_arrays[1][:] = 1e6, 9
        assert_allclose(executor.forward(x=x)[0].asnumpy(), (x.astype(float) - 1e6) / 3, atol=1e-6)

    def test_of_huge_data(self):
        assert_same(run("moments", [np.inf, 1])[0], [np.inf])
        assert_same(run("moments", [3e30, -1e30, 1e29])[1], [np.inf])

    @pytest.mark.parametrize("name", ["LayerNorm", "GroupNorm"])
    def test_pass_their_gradient_on(self, name):
        width = 3 if name == "LayerNorm" else 1
        check_gradients(name, normal(2, 3), normal(width), normal(width), output_mean_var=True)


class TestPadding:
    def test_a_window_of_padding_alone_takes_the_nearest_element(self):
        window = {"kernel": (2,), "stride": (2,), "pad": (1,), "pooling_convention": "full"}
        assert_same(run("Pooling", [[[-5, -4, -3, -2, -1]]], **window), [[[-5, -3, -1, -1]]])
        assert_same(
            gradients("Pooling", [[[-5, -4, -3, -2, -1]]], **window)[0], [[[1, 0, 1, 0, 2]]]
        )

    def test_the_older_pooling_pads_with_zeros(self):
        window = {"kernel": (1, 1), "stride": (1, 3), "pooling_convention": "full"}
        assert_same(run("Pooling_v1", [[[[-1, -2]]]], **window), [[[[-1, 0]]]])

    @pytest.mark.parametrize("hole", [np.nan, np.inf])
    def test_a_pixel_of_no_weight_is_not_read(self, hole):
        image = np.float32([[[[hole, 1, 2], [3, 4, 5], [6, 7, hole]]]])
        grid = np.float32([[[[-9, 0, 1]], [[-9, 0, 0]]]])
        assert_same(run("BilinearSampler", image, grid), [[[[0, 4, 5]]]])
        assert np.isfinite(gradients("BilinearSampler", image, grid[..., :2])[1]).all()
        assert_same(run("_contrib_BilinearResize2D", image, height=3, width=3), image)
        for interp in range(5):
            assert_same(run("_image_resize", image[0].T, size=3, interp=interp), image[0].T)

    def test_a_sample_on_a_pixel_still_feels_the_next(self):
        by_grid = gradients("BilinearSampler", counting(1, 1, 3, 3), np.zeros((1, 2, 1, 1), "f"))[1]
        assert_same(by_grid.ravel(), [1, 3])

    def test_deformed_taps_outside_the_image_read_nothing(self):
        image, far = np.full((1, 1, 2, 2), np.nan, "f"), np.full((1, 2, 2, 2), 9, "f")
        options = {"kernel": (1, 1), "num_filter": 1, "no_bias": True}
        assert not run("_contrib_DeformableConvolution", image, far, [[[[1]]]], **options).any()
        options = {"spatial_scale": 1, "output_dim": 1, "group_size": 1, "pooled_size": 1}
        name = "_contrib_DeformablePSROIPooling"
        assert not run(name, image, [[0, 9, 9, 12, 12]], no_trans=True, **options).any()

    def test_steps_past_the_end_of_a_sequence_reach_no_gradient(self):
        steps = np.array([1, 2, np.nan]).reshape(3, 1, 1)
        options = {"mode": "gru", "state_size": 1, "num_layers": 1, "use_sequence_length": True}
        found = gradients("RNN", steps, normal(12), normal(1, 1, 1), np.array([2.0]), **options)
        assert np.isfinite(found[1]).all() and found[1].any()


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("flip_left_right", {}),
        ("flip_top_bottom", {}),
        ("lighting", {}),
        ("color_jitter", dict.fromkeys(("brightness", "contrast", "saturation", "hue"), 0.3)),
        *(
            (name, {"min_factor": 0.2, "max_factor": 0.8})
            for name in ("brightness", "contrast", "saturation", "hue")
        ),
    ],
)
def test_each_image_of_a_batch_gets_its_own_draw(name, attrs):
    mx.random.seed(0)
    batch = run(f"_image_random_{name}", np.stack([counting(2, 2, 3)] * 32), **attrs)
    assert len(np.unique(batch, axis=0)) == (2 if name.startswith("flip") else 32)


def test_detections_are_limited_without_suppression_too():
    inputs = [[[0, 0], [0.3, 0.9]]], [[0] * 8], [[[0, 0, 1, 1]] * 2]
    rows = run("_contrib_MultiBoxDetection", *inputs, nms_threshold=2, nms_topk=1)
    assert_same(rows[0, :, :2], [[0, 0.9], [-1, 0.3]])


def test_a_scalar_need_not_fit_float16():
    assert_same(run("_div_scalar", np.float16([40000]), scalar=80000), [0.5])
    assert_same(run("_mul_scalar", np.float16([2**15]), scalar=2**-26), [2**-11])


def test_only_an_lstm_has_a_cell_to_clip():
    options = {"state_size": 1, "num_layers": 1, "lstm_state_clip_min": 0, "lstm_state_clip_max": 1}
    with pytest.raises(mx.MXNetError, match="for mode='lstm' only"):
        run("RNN", normal(1, 1, 1), normal(12), normal(1, 1, 1), mode="gru", **options)


def test_a_scalar_outside_float16_in_eager_arithmetic():
    x = mx.nd.array([7000, 35000], dtype="float16")
    quotient = x / 70000
    assert quotient.dtype == np.float16
    np.testing.assert_allclose(quotient.asnumpy(), [0.1, 0.5], 1e-3)
    np.testing.assert_allclose((70000 / x).asnumpy(), [10, 2], 1e-3)
    x *= 1e-8
    np.testing.assert_allclose(x.asnumpy(), [7e-5, 35e-5], 1e-3)


def test_large_integer_scalars_are_exact():
    large = 2**60 + 1
    x = mx.nd.array(np.int64([large, large - 1]), dtype="int64")
    assert (x == large).asnumpy().tolist() == [1, 0]
    assert (x - large).asnumpy().tolist() == [0, -1]
    assert mx.nd.clip(x, large, large + 2).asnumpy().tolist() == [large, large]
    assert (mx.sym.var("x") - large).eval(x=x)[0].asnumpy().tolist() == [0, -1]


def test_float16_gradients_add_up_in_float32(reference_target):
    x = mx.sym.var("x")
    net = mx.sym.Group([x * 2048, *(x + n for n in range(8)), x * 2048])
    executor = net.simple_bind(mx.cpu(), type_dict={"x": "float16"}, x=(1,))
    executor.forward(is_train=True)
    executor.backward([mx.nd.ones(1, dtype="float16")] * 10)
    assert executor.grad_dict["x"].asscalar() == 4104


def test_infer_type_knows_of_wider_positions_along_declared_axes():
    for length, expected in (100, np.float16), (5000, np.float32):
        net = mx.sym.argmax(mx.sym.var("x", shape=(2, length)), axis=1) + 1
        assert net.infer_type(x="float16")[1] == [expected]
