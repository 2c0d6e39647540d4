"""What hybridized blocks, parameters and the trainer promise beyond their numbers."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symbind as mx
from symbind import autograd, gluon, nd
from symbind.compiler import Target
from symbind.gluon import nn
from tests.api.gluon.models import build, noise, with_fixed_weights

X = noise("x", 3, 4)
BOTH_WAYS = pytest.mark.parametrize("hybridize", [False, True])


def network(hybridize, source="chain(nn.Dense(4, 'tanh'), nn.BatchNorm())"):
    net = with_fixed_weights(mx, build(mx, source), nd.array(X))
    net.hybridize(hybridize)
    return net


def gradients(net):
    return [x.grad().asnumpy() for x in net.collect_params().values() if x.grad_req != "null"]


def values(net):
    return [x.data().asnumpy() for x in net.collect_params().values()]


def backward_of(function):
    with autograd.record():
        y = function().square()
    y.backward()


def twice(net, x):
    backward_of(lambda: net(net(x)) * x)


def with_penalty(net, x):
    backward_of(lambda: net(x).sum() + net[0].weight.data().abs().sum())


def accumulated(net, x):
    net.collect_params().setattr("grad_req", "add")
    for scale in (1, 2):
        backward_of(lambda scale=scale: net(x * scale) * x)


def retained(net, x):
    with autograd.record():
        first, second = net(x) * x, net(x * 2) * x
    first.backward(retain_graph=True)
    second.backward()
    first.backward()


def apart_from_the_stored(net, x):
    backward_of(lambda: net(x) * x)
    with autograd.record():
        y = net(x * 2) * x
    net[0].bias.grad()[:] = autograd.grad(y, [net[0].weight.data()])[0][0]


def in_predict_mode(net, x):
    with autograd.record(train_mode=False):
        y = net(x)
    y.backward()


def with_a_frozen_layer(net, x):
    net[0].collect_params().setattr("grad_req", "null")
    backward_of(lambda: net(x) * x)


@pytest.mark.parametrize(
    "use",
    [
        twice,
        with_penalty,
        accumulated,
        retained,
        apart_from_the_stored,
        in_predict_mode,
        with_a_frozen_layer,
    ],
)
def test_hybridizing_changes_no_gradient_or_state(use):
    found = []
    for hybridize in (False, True):
        net = network(hybridize)
        for _ in range(2):
            use(net, nd.array(X))
        found.append(gradients(net) + values(net))
    for eager, compiled in zip(*found, strict=True):
        np.testing.assert_allclose(compiled, eager, 1e-4, 1e-4)


@BOTH_WAYS
@pytest.mark.parametrize("victim", ["input", "weight"])
def test_overwriting_before_backward_is_an_error(hybridize, victim):
    net, x = network(hybridize), nd.array(X)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    x.attach_grad()
    for _ in range(2):  # so that the optimizer's operation is one that is pushed again
        backward_of(lambda: net(x))
        trainer.step(1)
    with autograd.record():
        y = net(x)
    y.backward(retain_graph=True)
    trainer.step(1) if victim == "weight" else x.__setitem__(0, 1)
    with pytest.raises(mx.MXNetError, match="overwritten"):
        y.backward()


def test_a_parameter_that_is_computed_for_each_call_needs_no_new_program(monkeypatch):
    class Doubled(gluon.Parameter):
        def data(self, ctx=None):
            return super().data(ctx) * 2

    layer = nn.Dense(1, use_bias=False, in_units=4)
    layer.weight.__class__ = Doubled
    layer.initialize("ones")
    layer.hybridize()
    for _ in range(2):
        with autograd.record():
            y = layer(nd.ones((1, 4)))
        y.backward()
        assert (y.asscalar(), layer.weight.grad().asnumpy().tolist()) == (8, [[2] * 4])
        monkeypatch.setattr(Target, "compile", None)


def test_statistics_are_not_pooled_over_contexts_in_silence():
    layer = gluon.contrib.nn.SyncBatchNorm(3, num_devices=2)
    with pytest.raises(mx.MXNetError, match="cannot pool"):
        layer.initialize(ctx=[mx.cpu(0), mx.cpu(1)])


def test_outputs_outlive_later_calls_in_any_thread():
    net, eager = network(True), network(False)
    inputs = [nd.array(noise(str(rows), rows % 3 + 1, 4)) for rows in range(12)]
    with ThreadPoolExecutor(3) as pool:
        for x, y in zip(inputs, list(pool.map(net, inputs)), strict=True):
            np.testing.assert_allclose(y.asnumpy(), eager(x).asnumpy(), 1e-5, 1e-6)


def stepper(hybridize):
    net = network(hybridize, "chain(nn.Dense(2), nn.Dropout(0.5))")
    trainer = gluon.Trainer(net.collect_params(), "adam")

    def step(number):
        backward_of(lambda: net(nd.array(X)) * number)
        trainer.set_learning_rate(1e-3 / number)
        trainer.step(number)
        nd.waitall()

    for number in range(1, 4):
        step(number)
    return step


@BOTH_WAYS
def test_a_new_rate_or_number_compiles_nothing(hybridize, monkeypatch):
    step = stepper(hybridize)
    monkeypatch.setattr(Target, "compile", None)
    step(7.5)


@BOTH_WAYS
def test_memory_is_flat_without_the_collector(hybridize):
    step, sizes = stepper(hybridize), []
    gc.disable()
    try:
        for _ in range(3):
            for number in range(1, 31):
                step(number)
            sizes.append(len(gc.get_objects()))
    finally:
        gc.enable()
    assert sizes[2] - sizes[1] < 20


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_trains_by_itself(clone):
    net = network(True)
    net(nd.array(X))
    other = clone(net)
    backward_of(lambda: other(nd.array(X)))
    assert np.any(gradients(other)[-1]) and not np.any(gradients(net)[-1])


def test_an_imported_model_trains(tmp_path):
    net, x = network(True), nd.array(X)
    net(x)
    net.export(tmp_path / "net")
    block = gluon.SymbolBlock.imports(
        tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params"
    )
    for each in (net, block):
        trainer = gluon.Trainer(each.collect_params(), "sgd")
        backward_of(lambda each=each: each(x) * x)
        trainer.step(1)
    np.testing.assert_equal(values(block), values(net))


def test_a_file_that_does_not_fit_changes_nothing(tmp_path):
    net, other = network(False), network(False, "chain(nn.Dense(4), nn.BatchNorm(axis=0))")
    other[0].weight.set_data(nd.zeros((4, 4)))
    other.save_parameters(tmp_path / "other")
    before = values(net)
    with pytest.raises(mx.MXNetError, match=r"gamma has shape \(4,\), not \(3,\)"):
        net.load_parameters(tmp_path / "other")
    np.testing.assert_equal(values(net), before)


def test_a_stale_gradient_is_an_error_or_is_skipped():
    used, unused = gluon.Parameter("used", shape=1), gluon.Parameter("unused", shape=1)
    for parameter in (used, unused):
        parameter.initialize("ones", [mx.cpu(0), mx.cpu(1)])
    trainer = gluon.Trainer([used, unused], "sgd", {"learning_rate": 0.25, "wd": 1})
    used.grad(mx.cpu(0))[:] = 100
    backward_of(lambda: used.data(mx.cpu(1)))
    with pytest.raises(UserWarning, match="not reached used, unused"):
        trainer.step(1)
    trainer.step(1, ignore_stale_grad=True)
    assert [x.asscalar() for x in used.list_data() + unused.list_data()] == [0.25, 0.25, 1, 1]


def test_training_resumes_from_saved_states(tmp_path):
    def steps(net, count, load=False):
        trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1})
        if load:
            trainer.load_states(tmp_path / "states")
        for _ in range(count):
            backward_of(lambda: net(nd.array(X)) - 1)
            trainer.step(3)
        trainer.save_states(tmp_path / "states")
        return net

    whole = steps(network(False), 4)
    np.testing.assert_equal(values(steps(steps(network(False), 2), 2, load=True)), values(whole))


def test_a_cached_op_is_recorded_and_updates_states():
    op = nd.CachedOp(mx.sym.BatchNorm(mx.sym.var("x"), momentum=0, fix_gamma=False))
    x, gamma, beta, mean, var = nd.array(X), nd.ones(4), nd.ones(4), nd.zeros(4), nd.ones(4)
    beta.attach_grad()
    with autograd.record():
        y = op(x, gamma, beta, mean, var)
    y.backward()
    assert beta.grad.asnumpy().tolist() == [3] * 4
    np.testing.assert_allclose(mean.asnumpy(), X.mean(0), 1e-5)


def test_the_cells_of_a_layer_give_its_outputs():
    x = nd.array(noise("x", 3, 2, 4))
    layer = with_fixed_weights(mx, gluon.rnn.LSTM(3, 2, bidirectional=True), x)
    outputs, _ = layer._unfuse().unroll(3, x, layout="TNC", merge_outputs=True)
    np.testing.assert_allclose(outputs.asnumpy(), layer(x).asnumpy(), 1e-5, 1e-6)


def test_a_loop_gives_what_unrolling_does():
    cell, x, lengths = gluon.rnn.GRUCell(2), nd.array(noise("x", 2, 3, 4)), nd.array([3, 1])
    cell.initialize()
    outputs, states = cell.unroll(3, x, merge_outputs=True, valid_length=lengths)
    looped, last = gluon.contrib.rnn.dynamic_unroll(
        cell, x, cell.begin_state(2), 0, 0, "NTC", lengths
    )
    np.testing.assert_allclose(looped.asnumpy(), outputs.asnumpy(), 1e-5)
    np.testing.assert_allclose(last[0].asnumpy(), states[0].asnumpy(), 1e-5)


@BOTH_WAYS
def test_variational_dropout_keeps_its_mask(hybridize):
    cell = gluon.contrib.rnn.VariationalDropoutCell(gluon.rnn.RNNCell(20), 0, 0.1, 0.5)
    cell.initialize()
    cell.hybridize(hybridize)
    with autograd.train_mode():
        first, second = (y.asnumpy() == 0 for y in cell.unroll(2, nd.ones((2, 2, 3)))[0])
    assert first.any() and (first == second).all()


def test_a_modulated_convolution_starts_as_a_plain_one():
    layer, x = (
        gluon.contrib.cnn.ModulatedDeformableConvolution(2, 3),
        nd.array(noise("x", 1, 2, 4, 4)),
    )
    layer.initialize()
    found, weight = layer(x), layer.deformable_conv_weight.data()
    expected = nd.Convolution(x, weight, no_bias=True, kernel=(3, 3), num_filter=2)
    np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), 1e-4, 1e-6)


def test_the_zoo_reads_weights_from_a_folder(tmp_path):
    vision = gluon.model_zoo.vision
    with pytest.raises(mx.MXNetError, match=r"put squeezenet1\.1\.params in"):
        vision.squeezenet1_1(pretrained=True, root=tmp_path)
    net = vision.squeezenet1_1(classes=2)
    net.infer_shape(nd.zeros((1, 3, 224, 224)))
    net.initialize()
    net.save_parameters(tmp_path / "squeezenet1.1-33ba0f93.params")
    loaded = vision.get_model("squeezenet1.1", classes=2, pretrained=True, root=tmp_path)
    np.testing.assert_equal(values(loaded), values(net))


def test_the_summary_counts_shared_parameters_once(capsys):
    net = nn.Sequential()
    net.add(first := nn.Dense(4), nn.Dense(4, params=first.params))
    net.initialize()
    net.summary(nd.array(X))
    assert (
        "20 parameters, of which 20 learn; with each use of shared ones, 40"
        in capsys.readouterr().out
    )


def test_trainers_that_share_an_optimizer_keep_their_own_scales_and_multipliers():
    optimizer, runs = mx.optimizer.SGD(learning_rate=1), []
    for lr_mult in (1, 3):
        weight = gluon.Parameter("w", shape=1, init="zeros", lr_mult=lr_mult)
        weight.initialize()
        runs.append((weight, gluon.Trainer([weight], optimizer)))
        for weight, trainer in runs:
            with autograd.record():
                y = weight.data() * 1
            y.backward()
            trainer.step(4)
    assert [weight.data().asscalar() for weight, _ in runs] == [-0.5, -0.75]


def test_a_slice_of_a_container_keeps_its_settings():
    for kind in (gluon.contrib.nn.Concurrent, gluon.contrib.nn.HybridConcurrent):
        branches = kind(axis=0)
        branches.add(*(nn.Activation("relu") for _ in range(3)))
        assert branches[:2](nd.array(X)).shape == (6, 4)
    transforms = gluon.data.vision.transforms
    steps = transforms.Compose([transforms.Cast("float64"), transforms.Cast("float16")])
    assert steps[:1](nd.array(X)).dtype == np.float64


def test_a_stack_of_cells_takes_the_maker_of_its_states_by_position():
    stack = gluon.rnn.SequentialRNNCell()
    stack.add(gluon.rnn.GRUCell(2))
    assert stack.begin_state(3, nd.ones)[0].sum().asscalar() == 6
