"""An export is right at every size of its free axes, or else it is refused with the reason."""

import operator

import numpy as np
import pytest

import symbind as mx
from symbind.base import MXNetError
from symbind.graph import extents
from symbind.ops import definition, registry
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor
from tests.formats.onnx import graphs
from tests.formats.onnx.export.support import assert_same, exported, kinds, random_params, run
from tests.formats.onnx.graphs import normal

S = mx.sym
X = S.var("x")
FREE = {"dynamic": True, "dynamic_input_shapes": [("batch", "length", 4)]}


@pytest.fixture
def layer_of():
    """Makes a layer called "odd" of a function of primitives."""

    def make(body):
        def function(data: Tensor) -> Tensor:
            return body(data, data.shape[1])

        definition.operator("_odd")(function)
        return S.load_json(S.relu(X, name="odd").tojson().replace('"relu"', '"_odd"'))

    yield make
    del registry._operators["_odd"]


@pytest.mark.parametrize(("count", "given"), [(8, 64), (500, 6)])
def test_a_slice_may_end_on_either_side_of_the_given_length(count, given):
    symbol = S.mean(S.slice(X, begin=(None, 0), end=(None, count)), axis=1)
    model = exported(symbol, {}, [(2, given, 4)], **FREE)
    for length in (1, 3, count, 2 * count):
        assert_same(model, symbol, {}, x=normal(2, length, 4))


@pytest.mark.parametrize(
    "number",
    [
        lambda n: 3 * n * n - n + 7,
        lambda n: (5 - n) // 3,
        lambda n: 40 // n + n % 4,
        lambda n: extents.minimum(n, 6) - extents.maximum(n - 9, 0),
        lambda n: extents.indicator(n, operator.ge, 5),
    ],
)
def test_extents_become_arithmetic(layer_of, number):
    symbol = layer_of(lambda x, n: x + P.constant(number(n), x.dtype))
    model = exported(symbol, {}, [(2, 3, 4)], **FREE)
    for length in (1, 4, 5, 7, 12, 90):
        assert_same(model, symbol, {}, x=normal(1, length, 4))


@pytest.mark.parametrize(
    ("body", "guard"),
    [
        (lambda x, n: x if n > 2 else -x, "length >= 3"),
        (lambda x, n: x if n < 3000 else -x, "2999 >= length"),
        (lambda x, n: x if n != 700 else -x, "length != 700"),
        (lambda x, n: x if n % 7 else -x, r"length != 7\*\(length // 7\)"),
        (lambda x, n: x if n != x.shape[0] else -x, "length != batch"),
        (lambda x, n: x[:, : min(n, 10**6)], "1000000 >= length"),
        (lambda x, n: x if n < 10**7 else -x, "9999999 >= length, and .* too large to check"),
        (lambda x, n: x * float(n) ** 0.5, r"length == \d+"),
        (lambda x, n: x + extents.deferred(int.bit_length)(n), r"bit_length\(length\) == \d"),
    ],
)
def test_a_guard_that_picks_between_two_behaviours_is_refused(layer_of, body, guard):
    with pytest.raises(MXNetError, match=f"what the layer 'odd' does changes .* needs {guard}"):
        exported(layer_of(body), {}, [(2, 5, 4)], **FREE)


def test_a_guard_that_picks_between_two_equal_ways_is_harmless(layer_of):
    symbol = layer_of(lambda x, n: 2 * x if n > 8 else x + x)
    assert_same(exported(symbol, {}, [(2, 5, 4)], **FREE), symbol, {}, x=normal(1, 2, 4))


def test_guards_that_only_refuse_bad_shapes_are_harmless():
    """The sides must be multiples of 4, and at least 8."""
    small = S.Pooling(S.var("data"), kernel=(4, 4), stride=(4, 4))
    small = S.Convolution(small, kernel=(2, 2), num_filter=2)
    large = S.Deconvolution(small, kernel=(8, 8), stride=(4, 4), num_filter=2)
    symbol = S.concat(large, S.var("data"))
    params, free = random_params(symbol, data=(1, 1, 8, 8)), [(None, 1, None, None)]
    model = exported(symbol, params, [(1, 1, 8, 8)], dynamic=True, dynamic_input_shapes=free)
    assert_same(model, symbol, params, data=normal(3, 1, 20, 12))


def test_axes_of_two_names_that_must_be_equal():
    symbol, free = S.var("a") + S.var("b"), [("rows", 3), ("others", 3)]
    model = exported(symbol, {}, [(2, 3), (2, 3)], dynamic=True, dynamic_input_shapes=free)
    assert_same(model, symbol, {}, a=normal(5, 3), b=normal(5, 3))


def test_a_mean_over_free_axes_and_a_reshape_that_keeps_them_need_no_arithmetic():
    symbol = S.mean(S.reshape(X, (0, 0, 2, 2)), axis=1, keepdims=True)
    assert set(kinds(exported(symbol, {}, [(2, 3, 4)], **FREE))) == {"Reshape", "ReduceMean"}


def test_a_loop_is_unrolled_under_a_free_batch():
    def step(row, state):
        return (state := S.BlockGrad(S.tanh(row + state))), state

    symbol = S.Group(list(S.contrib.foreach(step, X, S.var("h"))))
    shapes, free = {"x": (5, 2, 4), "h": (2, 4)}, {"x": (5, None, 4), "h": (None, 4)}
    model = exported(symbol, {}, shapes, dynamic=True, dynamic_input_shapes=free)
    assert_same(model, symbol, {}, x=normal(5, 7, 4), h=normal(7, 4))


def test_indices_that_would_widen_past_what_float16_counts_are_refused():
    with pytest.raises(MXNetError, match=r"'top' does changes .* needs 2049 >= length"):
        exported(S.argmax(X, axis=1, name="top"), {}, [(2, 3, 4)], "float16", **FREE)
    model = exported(symbol := S.argmax(X, axis=1), {}, [(2, 3, 4)], **FREE)
    assert_same(model, symbol, {}, x=normal(1, 3000, 4))


@pytest.mark.parametrize(
    "text",
    [
        *(f'y = Pad<mode="{mode}">(x, pads)' for mode in ("edge", "reflect", "wrap")),
        'y = Resize(x, "", scales)',
        'y = Resize<mode="cubic", exclude_outside=1>(x, "", scales)',
        *(
            f'y = Resize<mode="linear", coordinate_transformation_mode="{way}">(x, "", scales)'
            for way in ("align_corners", "pytorch_half_pixel", "half_pixel_symmetric")
        ),
        'y = MaxPool<kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_UPPER">(x)',
    ],
)
def test_what_is_tabulated_for_each_shape(text):
    weights = {"pads": [0, 0, 2, 0, 0, 0, 1, 3], "scales": np.float32([1, 1, 1.5, 0.6])}
    proto = graphs.model(f"(float[1, 2, h, w] x) => (float[1, 2, ?, ?] y) {{ {text} }}", **weights)
    symbol, params, _ = mx.onnx.import_model(proto)
    free = [(1, 2, "h", "w")]
    model = exported(symbol, params, [(1, 2, 6, 5)], dynamic=True, dynamic_input_shapes=free)
    for shape in ((1, 2), (4, 9), (13, 10)):
        assert_same(model, symbol, params, x=normal(1, 2, *shape))


def test_a_size_that_comes_by_way_of_floats():
    text = """(float[1, 1, n] x) => (float[1, 1, ?] y) {
        shape = Shape(x)  real = Cast<to=1>(shape)  scaled = Mul(real, scales)
        whole = Floor(scaled)  sizes = Cast<to=7>(whole)  y = Resize(x, "", "", sizes) }"""
    symbol, params, _ = mx.onnx.import_model(graphs.model(text, scales=np.float32([1, 1, 2.5])))
    model = exported(symbol, params, [(1, 1, 6)], dynamic=True, dynamic_input_shapes=[(1, 1, "n")])
    assert_same(model, symbol, params, x=normal(1, 1, 9))


def test_the_model_rejects_an_input_so_long_that_an_index_would_be_rounded():
    free = {"dynamic": True, "dynamic_input_shapes": [("length",)]}
    model = exported(S.argmax(X, axis=0), {}, [(5,)], **free)
    x = np.zeros(2**24 + 2, np.float32)
    x[-1] = 1
    assert run(model, x=x[2:])[0] == 2**24 - 1
    with pytest.raises(Exception, match="too large"):
        run(model, x=x)


def test_the_model_rejects_an_input_so_small_that_a_window_overhangs():
    text = """(float[1, 1, n] x) => (float[1, 1, ?] y) {
        half = MaxPool<kernel_shape=[1], strides=[2]>(x)
        y = AveragePool<kernel_shape=[2], strides=[2]>(half) }"""
    symbol = mx.onnx.import_model(graphs.model(text))[0]
    model = exported(symbol, {}, [(1, 1, 8)], dynamic=True, dynamic_input_shapes=[(1, 1, "n")])
    for length in (3, 4, 11):
        assert_same(model, symbol, {}, x=normal(1, 1, length))
    with pytest.raises(Exception, match="the input is too small"):
        run(model, x=normal(1, 1, 2))


def test_a_batch_of_one_is_not_taken_for_an_input_that_is_too_small():
    pooled = S.Pooling(S.swapaxes(X, 1, 2), kernel=(4,), stride=(4,))
    with pytest.raises(MXNetError, match=r"'thin' does changes .* needs batch != 1"):
        exported(S.squeeze(S.sum(pooled, axis=2), name="thin"), {}, [(2, 8, 4)], **FREE)


def test_the_shape_of_a_label_does_not_matter():
    symbol = S.LinearRegressionOutput(X)
    model = exported(symbol, {}, [(2, 3)], dynamic=True, dynamic_input_shapes=[(None, None)])
    assert_same(model, symbol, {}, x=normal(4, 1))
