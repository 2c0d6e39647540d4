"""What the recorded `metrics` program leaves out."""

import math

import numpy as np
import pytest

import symbind as mx

SCORES = np.array([[0.3, 0.7], [0.0, 1.0], [0.6, 0.4]])
LABELS = np.array([0, 1, 0])


def test_a_composite_reads_arrays_by_name_and_survives_its_configuration():
    parts = [
        mx.metric.TopKAccuracy(1, output_names=["class"], label_names=["kind"]),
        mx.metric.MAE(output_names=["box"], label_names=["place"]),
    ]
    metric = mx.metric.create(mx.metric.create(parts).get_config())
    assert all(map(math.isnan, metric.get()[1]))
    metric.update_dict({"kind": LABELS, "place": np.ones(3)}, {"box": LABELS, "class": SCORES})
    assert metric.get() == (["top_k_accuracy_1", "mae"], [pytest.approx(2 / 3)] * 2)


def test_accuracy_takes_classes_or_scores_on_any_axis():
    metric = mx.metric.Accuracy(axis=0)
    metric.update(mx.nd.array(LABELS), mx.nd.array(SCORES.T))
    metric.update([LABELS], [LABELS])
    assert metric.get_name_value() == [("accuracy", 5 / 6)]


def test_functions_and_subclasses_are_metrics():
    class Samples(mx.metric.EvalMetric):
        def update(self, labels, preds):
            self.sum_metric += len(labels[0])
            self.num_inst += 1

    metric = mx.metric.create([lambda label, pred: (label.sum(), 4), Samples("samples")])
    metric.update([mx.nd.array(LABELS)], [mx.nd.array(SCORES)])
    assert metric.get_global_name_value() == [("custom(<lambda>)", 0.25), ("samples", 3)]


@pytest.mark.parametrize("sequence", [list, tuple, np.array])
def test_a_part_of_a_composite_may_give_several_scores(sequence):
    class Two(mx.metric.EvalMetric):
        def get(self):
            return ("class", "box"), sequence([1, 2])

    assert mx.metric.create([Two("two")]).get_name_value() == [("class", 1), ("box", 2)]


@pytest.mark.parametrize(("labels", "preds"), [(1, 2), (2, 1)])
def test_a_function_may_pass_over_extra_arrays(labels, preds):
    metric = mx.metric.np(lambda label, pred: label.sum(), allow_extra_outputs=True)
    metric.update([LABELS] * labels, [SCORES] * preds)
    assert (metric.sum_metric, metric.num_inst) == (1, 1)


def test_pearson_over_all_batches():
    x, y = np.random.default_rng(0).normal(3, 1, (2, 3, 10))
    metric = mx.metric.PearsonCorrelation(average="micro")
    metric.update(list(x[:2]), list(y[:2]))
    metric.update(x[2], y[2])
    assert metric.get()[1] == pytest.approx(np.corrcoef(x.ravel(), y.ravel())[0, 1])


@pytest.mark.parametrize(
    ("name", "labels", "preds", "message"),
    [
        ("acc", [LABELS], [SCORES, SCORES], "1 labels for 2 outputs"),
        ("acc", [LABELS[:2]], [SCORES], "2 labels"),
        ("ce", [LABELS + 1], [SCORES], "Labels from 1 to 2"),
        ("f1", [np.arange(3)], [SCORES], "two classes"),
        ("mse", [LABELS[:2]], [SCORES], "do not fit"),
        ("accurcy", [], [], "Did you mean 'accuracy'"),
    ],
)
def test_mistakes_are_named(name, labels, preds, message):
    with pytest.raises(mx.MXNetError, match=message):
        mx.metric.create(name).update(labels, preds)
