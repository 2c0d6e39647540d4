"""Arrays reach the inputs and outputs of their names, and padding reaches no result."""

from collections import namedtuple

import numpy as np
import pytest

import symbind as mx
from tests.training.programs.parts import by_name, mlp, mlp_data, noise

X = noise("x", 7, 3)


def plain(net, data_names, label_names, contexts=1):
    return mx.mod.Module(net, data_names, label_names, context=list(map(mx.cpu, range(contexts))))


def split(*args):
    return plain(*args, contexts=2)


def bucketing(*args):
    return mx.mod.BucketingModule(lambda key: args, 1)


def chained(*args):
    return mx.mod.SequentialModule().add(plain(*args), take_labels=True, auto_wiring=True)


KINDS = pytest.mark.parametrize("kind", [plain, split, bucketing, chained])


def ready(module, data, labels=None):
    module.bind(data, labels, for_training=labels is not None)
    module.init_params(by_name(mx))
    return module


@KINDS
@pytest.mark.parametrize("names", [("item", "user"), ("other", "user"), ("first", "second")])
def test_data_goes_by_name_and_else_by_position(kind, names):
    module = kind(mx.sym.var("user") * 10 + mx.sym.var("item"), ["item", "user"], None)
    ready(module, [("user", (4, 3)), ("item", (4, 3))])
    batches = mx.io.NDArrayIter(dict(zip(names, (X, -X), strict=True)), None, 4)
    expected = -9 * X if "user" in names else 9 * X
    np.testing.assert_allclose(module.predict(batches).asnumpy(), expected, 1e-6)


@KINDS
@pytest.mark.parametrize("bound", ["wh", "hw", ""])
def test_each_head_meets_its_own_label(kind, bound):
    x, head = mx.sym.var("data"), mx.sym.LinearRegressionOutput
    net = mx.sym.Group([head(x * 1, mx.sym.var("w")), head(x * 5, mx.sym.var("h"))])
    module = kind(net, ["data"], ["w", "h"])
    ready(module, [("data", (4, 3))], [(name, (4, 3)) for name in bound] or None)
    assert module.score(mx.io.NDArrayIter(X, {"w": X, "h": X * 5}, 4), "mse") == [("mse", 0)]


@pytest.mark.parametrize("labels", [None, [("b", (4, 3)), ("a", (4, 3))]])
def test_a_loss_reads_the_labels_of_its_names_even_if_they_were_not_bound(labels):
    x, a, b = map(mx.sym.var, ["data", "a", "b"])
    module = ready(
        plain(mx.sym.MakeLoss(x - a + 2 * b), ["data"], ["a", "b"]), [("data", (4, 3))], labels
    )
    batches = mx.io.NDArrayIter(X, {"a": X, "b": np.ones_like(X)}, 4)
    assert module.score(batches, "loss") == [("loss", 2)]


def test_a_module_in_python_gets_its_data_in_the_order_of_its_names():
    class Difference(mx.mod.PythonModule):
        def _compute_output_shapes(self):
            return [("output", self.data_shapes[0].shape)]

        def forward(self, batch, is_train=None):
            self.outputs = [batch.data[0] - batch.data[1]]

        def get_outputs(self):
            return self.outputs

    module = ready(Difference(["b", "a"], None, ["output"]), [("b", (4, 3)), ("a", (4, 3))])
    found = module.predict(mx.io.NDArrayIter({"a": X, "b": 2 * X}, None, 4))
    np.testing.assert_array_equal(found.asnumpy(), X)


def test_batches_of_any_class_go_by_their_iterators_names():
    class Tuples(list):
        provide_data = (("b", (7, 3)), ("a", (7, 3)))

    module = plain(mx.sym.var("a") - mx.sym.var("b"), ["a", "b"], None)
    ready(module, Tuples.provide_data[::-1])
    batches = Tuples([namedtuple("Batch", "data")([X, 2 * X])])
    np.testing.assert_array_equal(module.predict(batches, reset=False).asnumpy(), X)


@KINDS
@pytest.mark.parametrize("count", [9, 14])
def test_padding_is_in_no_metric(kind, count):
    data, whole = mlp_data(mx, count), mlp_data(mx, count, count)
    module = ready(
        kind(mlp(mx), ["data"], ["softmax_label"]), data.provide_data, data.provide_label
    )
    trained, manual = mx.metric.CrossEntropy(), mx.metric.CrossEntropy()
    module.fit(data, None, trained, optimizer_params={"learning_rate": 0}, num_epoch=1)
    for batch in data:
        module.forward(batch)
        module.update_metric(manual, batch.label)
    assert trained.num_inst == manual.num_inst == count
    found = [trained.get()[1], manual.get()[1], module.score(data, "ce")[0][1]]
    assert found == pytest.approx([module.score(whole, "ce")[0][1]] * 3)


def test_a_loss_in_python_scores_no_padding_even_of_several_rows_a_sample():
    rows = mx.mod.Module(mx.sym.var("data").reshape((-1, 1)), label_names=None)
    chain = mx.mod.SequentialModule().add(rows)
    chain.add(mx.mod.PythonLossModule(grad_func=lambda y, label: y), True, True)
    batches, metric = mx.io.NDArrayIter(X, 2 * X, 4), mx.metric.MAE()
    chain.fit(batches, None, metric, num_epoch=1)
    assert metric.get()[1] == pytest.approx(np.abs(X).mean())


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (lambda x: x.reshape((-1, 1)), X.reshape(-1, 1)),
        (lambda x: x.reshape((12, 1)), X.reshape(-1, 1)),
        (lambda x: x.sum(axis=0), np.concatenate([X[:4].sum(0), X[4:].sum(0)])),
        (lambda x: x.transpose().reshape((-1,)), np.concatenate([X[:4].T.flat, X[4:].T.flat])),
    ],
)
def test_predict_drops_padding_from_outputs_whose_rows_are_no_samples(output, expected):
    module = ready(plain(output(mx.sym.var("data")), ["data"], None), [("data", (4, 3))])
    np.testing.assert_allclose(
        module.predict(mx.io.NDArrayIter(X, None, 4)).asnumpy(), expected, 1e-6
    )


@pytest.mark.parametrize("shape", [(0, 0), (-1, 1)])
def test_padding_is_found_where_time_comes_first(shape):
    class Batches(list):
        def reset(self):
            pass

    steps = np.concatenate([X, np.full((1, 3), 99)]).T
    halves = [mx.nd.array(half) for half in np.split(steps, 2, axis=1)]
    batches = Batches(mx.io.DataBatch([x], [2 * x], pad) for pad, x in enumerate(halves))
    module = plain(mx.sym.var("data").reshape(shape), ["data"], None)
    ready(module, [mx.io.DataDesc("data", (3, 4), layout="TN")])
    manual = mx.metric.create(
        lambda label, pred: (np.abs(label.ravel() - pred.ravel()).sum(), pred.size)
    )
    for batch in batches:
        module.forward(batch)
        module.update_metric(manual, batch.label)
    assert manual.get()[1] == pytest.approx(np.abs(X).mean())
    if shape == (0, 0):
        np.testing.assert_array_equal(module.predict(batches).asnumpy(), X.T)
