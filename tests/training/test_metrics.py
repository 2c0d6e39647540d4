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
    metric.reset_local()
    metric.update([mx.nd.array(LABELS[:1])], [mx.nd.array(SCORES[:1])])
    assert (metric.get()[1][1], metric.get_global()[1][1]) == (1, 2)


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
    assert (metric.get()[1], metric.num_inst) == (1, len(LABELS))


def test_pearson_over_all_batches():
    x, y = np.random.default_rng(0).normal(3, 1, (2, 3, 10))
    metric = mx.metric.PearsonCorrelation(average="micro")
    metric.update(list(x[:2]), list(y[:2]))
    metric.update(x[2], y[2])
    assert metric.get()[1] == pytest.approx(np.corrcoef(x.ravel(), y.ravel())[0, 1])


def scored(name, batches, **options):
    metric = mx.metric.create(name, **options)
    for label, pred in batches:
        metric.update([label], [pred])
    return metric.get()[1]


@pytest.mark.parametrize(
    "name",
    [
        "acc",
        "ce",
        "f1",
        "mcc",
        "pcc",
        "mae",
        "mse",
        "rmse",
        "pearsonr",
        lambda y, p: (y * p).mean(),
    ],
)
def test_a_score_does_not_depend_on_how_the_samples_are_batched(name):
    label, pred = np.arange(11) % 2, np.random.default_rng(0).uniform(size=11)
    parts = zip(np.split(label, [1, 8]), np.split(pred, [1, 8]), strict=True)
    assert scored(name, parts) == pytest.approx(scored(name, [(label, pred)]))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in ("acc", "ce", "nll_loss", "f1", "mcc", "pcc", "top_k_acc")],
        ("perplexity", {"ignore_label": None}),
    ],
)
def test_one_sigmoid_column_scores_as_two_columns_do(name, options):
    expected = scored(name, [(LABELS, SCORES)], **options)
    for label in (LABELS, LABELS[:, None]):
        for pred in (SCORES[:, 1], SCORES[:, 1:]):
            assert scored(name, [(label, pred)], **options) == pytest.approx(expected)


def test_accuracy_takes_one_hot_labels_and_gives_logits_no_number():
    assert scored("acc", [(np.eye(3)[[0, 1]], np.array([[0.4, 0.3, 0.3]] * 2))]) == 0.5
    with pytest.warns(UserWarning, match="neither classes nor probabilities"):
        assert math.isnan(scored("acc", [(LABELS, np.array([-2.5, 3.5, 0.3]))]))


@pytest.mark.parametrize("shapes", [[(4, 3, 3), (4, 1, 3, 3)], [(4, 9), (36, 1)], [(36,), (4, 9)]])
def test_errors_pair_each_element_with_its_own(shapes):
    label, pred = (np.arange(36.0).reshape(shape) for shape in shapes)
    assert scored("mae", [(label, pred + 2)]) == 2
    assert scored("pearsonr", [(label + 1e9, pred)]) == pytest.approx(1)


def test_one_label_may_stand_for_all_predictions_of_its_sample():
    assert scored("mse", [(np.arange(3), np.arange(3)[:, None] + np.array([-1, 1, 1]))]) == 1


def test_cross_entropy_passes_over_samples_without_a_class():
    assert scored("ce", [(np.array([0, -1, -1]), SCORES)]) == pytest.approx(-math.log(0.3))


def test_labels_meet_the_outputs_of_their_names():
    labels, preds = {"b_label": LABELS, "y": LABELS + 5}, {"x": LABELS + 5, "b_output": LABELS}
    metric = mx.metric.create(["mse", mx.metric.MAE(output_names=["b_output", "x"])])
    metric.update_dict(labels, preds)
    assert metric.get()[1] == [0, 0]


@pytest.mark.parametrize(
    ("name", "labels", "preds", "message"),
    [
        ("acc", [LABELS], [SCORES, SCORES], "1 labels for 2 outputs"),
        ("acc", [LABELS[:2]], [SCORES], "2 labels"),
        ("ce", [LABELS + 1], [SCORES], "Labels from 1 to 2"),
        ("f1", [np.arange(3)], [SCORES], "two classes"),
        ("mse", [LABELS[:2]], [SCORES], "do not fit"),
        ("mse", [np.ones((2, 3))], [np.ones((3, 2))], "do not fit"),
        ("mse", [np.ones((1, 3))], [np.ones((3, 3))], "do not fit"),
        ("mae", [np.ones((3, 3))], [np.ones((3, 2, 3))], "do not fit"),
        ("f1", [LABELS], [np.array([-2.5, 3.5, 0.3])], "neither classes nor probabilities"),
        ("accurcy", [], [], "Did you mean 'accuracy'"),
    ],
)
def test_mistakes_are_named(name, labels, preds, message):
    with pytest.raises(mx.MXNetError, match=message):
        mx.metric.create(name).update(labels, preds)
