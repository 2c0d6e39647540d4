"""CTC, against a sum over every alignment."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symbind.base import MXNetError
from tests.ops import single_operator
from tests.ops.single_operator import assert_same, check_gradients, gradients, normal, run

SCORES = normal(4, 3, 3)
LABELS = [[1, 1, 0], [2, 1, 2], [0, 0, 0]]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def loss_by_enumeration(scores, label):
    steps, classes = scores.shape
    total = sum(
        softmax(scores)[range(steps), alignment].prod()
        for alignment in itertools.product(range(classes), repeat=steps)
        if [c for c, _ in itertools.groupby(alignment) if c] == [c for c in label if c]
    )
    return -np.log(total)


@pytest.mark.parametrize("target", ["ref", "cpu"])
def test_loss_and_gradient(target, monkeypatch):
    monkeypatch.setattr(single_operator, "TARGET", target)
    expected = [loss_by_enumeration(SCORES[:, n], label) for n, label in enumerate(LABELS)]
    assert_allclose(run("CTCLoss", SCORES, LABELS), expected)
    check_gradients("CTCLoss", SCORES, LABELS)


def test_labels_that_cannot_fit_have_an_infinite_loss_and_no_gradient():
    inputs = SCORES, [[1, 1, 1]] * 3, [4, 0, -5]
    assert_same(run("CTCLoss", *inputs, use_data_lengths=True), [np.inf] * 3)
    assert not gradients("CTCLoss", *inputs, use_data_lengths=True)[0].any()


def test_lengths_are_clipped():
    labels, both = [[1, 2]] * 3, {"use_data_lengths": True, "use_label_lengths": True}
    clipped = run("CTCLoss", SCORES, labels, [9] * 3, [1e30] * 3, **both)
    assert_same(clipped, run("CTCLoss", SCORES, labels))


@pytest.mark.parametrize("label", [3, -1, 1e30])
def test_a_label_outside_the_classes_is_an_error(label):
    with pytest.raises(MXNetError, match="not one of the classes"):
        run("CTCLoss", SCORES, [[label]] * 3)


def test_warp_ctc_skips_zeros_wherever_they_are():
    rows, sizes = SCORES.reshape(12, 3), {"input_length": 4, "label_length": 3}
    flat = np.int32([1, 0, 1, 2, 1, 2, 0, 0, 0])
    assert_allclose(run("WarpCTC", rows, flat, **sizes), softmax(rows))
    expected = gradients("CTCLoss", SCORES, LABELS)[0].reshape(12, 3)
    assert_allclose(gradients("WarpCTC", rows, flat, **sizes)[0], expected)
