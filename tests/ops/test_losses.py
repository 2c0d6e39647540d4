"""Loss heads heed every option, whatever form the labels have."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symbind as mx
from tests.ops.single_operator import assert_same, gradients, normal, run

CLASSES = np.array([[0.0, 2, 1], [-1, 2, 1]])


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@pytest.mark.parametrize("ignore_label", [-1, 2])
@pytest.mark.parametrize("normalization", ["null", "batch", "valid"])
def test_one_hot_labels_give_the_gradient_of_their_classes(normalization, ignore_label):
    classes = CLASSES if ignore_label < 0 else abs(CLASSES)
    options = {"use_ignore": True, "ignore_label": ignore_label, "smooth_alpha": 0.3}
    options |= {"normalization": normalization, "preserve_shape": True}
    scores, one_hot = normal(2, 3, 4), 1.0 * (classes[..., None] == np.arange(4))
    counts = classes != ignore_label
    divisor = {"null": 1, "batch": 6, "valid": counts.sum()}[normalization]
    expected = (softmax(scores) - np.where(one_hot, 0.7, 0.1)) * counts[..., None] / divisor
    for label in (classes, one_hot):
        assert_allclose(gradients("SoftmaxOutput", scores, label, **options)[0], expected)


def test_labels_are_smoothed_at_each_position():
    scores, classes = normal(2, 4, 3), abs(CLASSES)
    targets = np.where(classes[:, None] == np.arange(4)[:, None], 0.7, 0.1)
    found = gradients("SoftmaxOutput", scores, classes, multi_output=True, smooth_alpha=0.3)[0]
    assert_allclose(found, (softmax(scores, 1) - targets) / 3)


def test_without_use_ignore_every_label_is_valid():
    found = gradients("SoftmaxOutput", [[0, 0]] * 2, [0, 1], normalization="valid", ignore_label=1)
    assert_same(found[0], [[-0.25, 0.25], [0.25, -0.25]])


def test_the_incoming_gradient_scales_that_of_the_softmax():
    net = mx.sym.SoftmaxOutput(mx.sym.var("x"), out_grad=True)
    executor = net.simple_bind(mx.cpu(), x=(1, 2), target="ref")
    executor.forward(is_train=True)
    executor.backward(mx.nd.array([[4, 6]]))
    assert_same(executor.grad_dict["x"].asnumpy(), [[-2, 3]])


def test_labels_that_the_softmax_has_no_rows_for_are_refused():
    with pytest.raises(mx.MXNetError, match="preserve_shape or multi_output"):
        gradients("SoftmaxOutput", normal(2, 3, 4), CLASSES)


@pytest.mark.parametrize("label", [np.nan, 2.0**32])
def test_a_label_that_is_no_class_is_not_taken_for_the_first(label):
    assert_same(gradients("SoftmaxOutput", [[0, 0]], [label])[0], [[0.5, 0.5]])


def test_float16_scores_do_not_round_their_labels():
    net = mx.sym.SoftmaxOutput(mx.sym.var("x"), mx.sym.var("label"))
    assert net.infer_type(x="float16")[0] == [np.float16, np.float32]


@pytest.mark.parametrize("shape", [(4,), (4, 3), (4, 3, 2)])
def test_a_loss_is_divided_by_the_batch_size(shape):
    assert_same(
        gradients("MakeLoss", normal(*shape), normalization="batch")[0], np.full(shape, 0.25)
    )


def test_an_exact_prediction_has_no_gradient_of_absolute_error():
    assert_same(gradients("MAERegressionOutput", [[0], [1], [2]], [1] * 3)[0], [[-1], [0], [1]])


def test_cross_entropy_has_no_ceiling():
    assert_same(run("softmax_cross_entropy", [[50, 0]], [1]), [50])
