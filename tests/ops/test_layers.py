"""Layers where MXNet is no oracle: its faults, what its CPU code lacks, chance, and bad input."""

from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symbind as mx
from symbind.base import MXNetError
from tests.ops.single_operator import assert_same, check_gradients, counting, gradients, normal, run

IMAGES = normal(2, 4, 5, 6)


def train(symbol, data):
    """The first output in training, and the gradient of its sum."""
    executor = symbol.simple_bind(mx.cpu(), data=data.shape, target="ref")
    outputs = executor.forward(is_train=True, data=data)
    executor.backward([mx.nd.ones(y.shape) for y in outputs])
    return outputs[0].asnumpy(), executor.grad_dict["data"].asnumpy()


@pytest.mark.parametrize("op", ["Convolution", "Deconvolution"])
def test_channels_last_is_channels_first_transposed(op):
    weight = normal(4, 2, 3, 2)
    attrs = {"kernel": (3, 2), "stride": (2, 1), "num_filter": 4, "num_group": 2, "no_bias": True}
    last = run(op, np.moveaxis(IMAGES, 1, -1), np.moveaxis(weight, 1, -1), layout="NHWC", **attrs)
    assert_allclose(np.moveaxis(last, -1, 1), run(op, IMAGES, weight, **attrs))


def test_dilated_deconvolution_is_the_transpose_of_convolution():
    window = {"kernel": (2, 2), "stride": (2, 1), "dilate": (2, 3), "no_bias": True}
    weight = normal(3, 4, 2, 2)
    ones = np.ones_like(run("Convolution", IMAGES, weight, num_filter=3, **window))
    expected, _ = gradients("Convolution", IMAGES, weight, num_filter=3, **window)
    assert_allclose(run("Deconvolution", ones, weight, num_filter=4, **window), expected)


def test_col2im_is_the_transpose_of_im2col():
    x, window = normal(2, 3, 7), {"kernel": (3,), "stride": (2,), "pad": (1,)}
    columns = normal(2, 9, 4)
    folded = run("col2im", columns, output_size=(7,), **window)
    assert_allclose(np.vdot(folded, x), np.vdot(columns, run("im2col", x, **window)))


def test_p_norm_of_zeros_has_a_gradient_of_zero():
    zeros = np.zeros((1, 1, 4))
    assert_same(gradients("Pooling", zeros, kernel=(2,), pool_type="lp", p_value=2)[0], zeros)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("LeakyReLU", [IMAGES], {"act_type": "selu"}),
        ("LeakyReLU", [IMAGES, normal(1, 4, 5, 1)], {"act_type": "prelu"}),
        ("SoftmaxActivation", [IMAGES], {}),
        ("LRN", [IMAGES], {"nsize": 11, "alpha": 2}),
        ("_contrib_BilinearResize2D", [IMAGES, normal(1, 1, 3, 9)], {"mode": "like"}),
        ("SequenceReverse", [IMAGES, [3, 4]], {"use_sequence_length": True, "axis": 1}),
    ],
)
def test_gradients_are_derivatives(op, inputs, attrs):
    check_gradients(op, *inputs, **attrs)


def test_a_loss_head_has_its_gradient_behind_a_block():
    head = mx.sym.BlockGrad(mx.sym.LinearRegressionOutput(mx.sym.var("data")))
    assert_same(train(head, counting(1, 2))[1], [[0, 0.5]])


@pytest.mark.parametrize("label", [3, -7, inf, 1e30])
def test_a_label_out_of_range_matches_no_class(label):
    assert_same(gradients("SoftmaxOutput", [[0, 0]], [label])[0], [[0.5, 0.5]])


def test_batch_norm_with_relu():
    data = mx.sym.var("data")
    fused, _ = train(mx.sym.contrib.BatchNormWithReLU(data), IMAGES)
    assert_same(fused, np.maximum(train(mx.sym.BatchNorm(data), IMAGES)[0], 0))


def test_a_fixed_gamma_may_be_computed():
    data = mx.sym.var("data")
    output, _ = train(mx.sym.BatchNorm(data, gamma=mx.sym.var("scale") * 2), IMAGES)
    assert_same(output, train(mx.sym.BatchNorm(data), IMAGES)[0])


def test_correlation_by_distance_has_a_gradient_at_a_tie():
    pixel = np.ones((1, 1, 1, 1))
    first, second = gradients("Correlation", pixel, pixel, max_displacement=0, is_multiply=False)
    assert (first.item(), second.item()) == (1, -1)


def test_dropout_keeps_the_mean_and_masks_the_gradient_alike():
    mx.random.seed(0)
    output, grad = train(mx.sym.Dropout(mx.sym.var("data"), p=0.75), np.ones((100, 100)))
    assert set(output.flat) == {0, 4} and abs(output.mean() - 1) < 0.08
    assert_same(grad, output)


def test_dropout_modes_and_axes():
    ones = np.ones((40, 30))
    assert_same(run("Dropout", ones), ones)
    assert_same(run("Dropout", ones, mode="always", p=1), 0 * ones)
    by_column = run("Dropout", ones, mode="always", axes=(0,))
    assert (by_column == by_column[0]).all() and set(by_column.flat) == {0, 2}


def test_rrelu_draws_its_slopes_in_training_only():
    bounds = {"act_type": "rrelu", "lower_bound": 0.25, "upper_bound": 0.75}
    assert_same(run("LeakyReLU", [[-2, 2]], **bounds)[0], [[-1, 2]])
    output, _ = train(mx.sym.LeakyReLU(mx.sym.var("data"), **bounds), -np.ones((50, 50)))
    assert -0.75 <= output.min() < -0.7 and -0.3 < output.max() <= -0.25


def test_sequence_lengths_are_clipped():
    data, wild = counting(2, 4), {"use_sequence_length": True}
    lengths = [-1, 9, nan, 1e30]
    assert_same(run("SequenceLast", data, lengths, **wild), [0, 5, 2, 7])
    assert_same(run("SequenceMask", data, lengths, value=9, **wild), [[9, 1, 9, 3], [9, 5, 9, 7]])
    assert_same(run("SequenceReverse", data, lengths, **wild), [[0, 5, 2, 7], [4, 1, 6, 3]])


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("Convolution", {"kernel": (3, 3), "num_filter": 2, "stride": (0, 1)}, "stride"),
        ("Convolution", {"kernel": (3, 3), "num_filter": 2, "num_group": 0}, "num_group"),
        ("Convolution", {"kernel": (3, 3), "num_filter": 3, "num_group": 3}, "must divide"),
        ("Convolution", {"kernel": (9, 3), "num_filter": 2}, "larger than"),
        ("Convolution", {"kernel": (3,), "num_filter": 2}, "3 axes"),
        ("Convolution", {"kernel": (3, 3), "num_filter": 2, "pad": (2**30,) * 2}, "2\\*\\*48"),
        ("Deconvolution", {"kernel": (3, 3), "num_filter": 2, "adj": (1, 0)}, "adj"),
        ("Deconvolution", {"kernel": (1, 1), "num_filter": 2, "pad": (3, 3)}, "leaves nothing"),
        ("Deconvolution", {"kernel": (1, 1), "num_filter": 2, "target_shape": (9, 9)}, "reach"),
        ("Pooling", {}, "kernel"),
        ("Pooling", {"kernel": (6, 6), "pooling_convention": "full", "stride": (2, 2)}, "larger"),
        ("Pooling", {"kernel": (2, 2), "pooling_convention": "same"}, "one spatial axis"),
        ("Pooling", {"kernel": (2, 2), "pool_type": "lp"}, "p_value"),
        ("Pooling", {"kernel": (2, 2), "layout": "NCW"}, "layout"),
        ("Dropout", {"p": nan}, "from 0 to 1"),
        ("BatchNorm", {"axis": 4}, "out of range"),
        ("GroupNorm", {"num_groups": 3}, "must divide"),
        ("LRN", {"nsize": 2}, "odd"),
        ("log_softmax", {"use_length": True}, "use_length"),
        ("UpSampling", {"scale": 0, "sample_type": "nearest"}, "scale"),
        ("_contrib_BilinearResize2D", {"scale_width": 2}, "both"),
        ("_contrib_BilinearResize2D", {"height": 0}, "positive"),
        ("_contrib_AdaptiveAvgPooling2D", {"output_size": (0, 2)}, "positive"),
        ("SequenceLast", {"axis": 2}, "0 or 1"),
    ],
)
def test_bad_attributes_are_refused(op, attrs, message):
    function = getattr(mx.sym._internal if op.startswith("_") else mx.sym, op)
    with pytest.raises(MXNetError, match=message):
        function(mx.sym.var("data"), **attrs).infer_shape(data=IMAGES.shape)
