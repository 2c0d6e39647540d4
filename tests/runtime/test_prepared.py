"""What a program derives from weights is computed once, shared, and never stale."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symbind as mx
from symbind.compiler.inference import infer
from symbind.runtime import prepared
from symbind.runtime.plan import evident_parameters

nd, sym = mx.nd, mx.sym
scaled = sym.FullyConnected(sym.var("data"), num_hidden=2, no_bias=True, name="fc")


@pytest.fixture
def packs(monkeypatch):
    """Counts how often a prepared value is filled."""
    pushes, push = [], prepared._Value._push
    monkeypatch.setattr(
        prepared._Value, "_push", lambda value, engine: (pushes.append(value), push(value, engine))
    )
    return pushes


def test_weights_are_prepared_again_only_after_a_write(any_engine, packs):
    weight = nd.array([[2, 0], [0, 2]])
    exe = scaled.bind(mx.cpu(), [nd.ones((1, 2)), weight], target="cpu")
    results = [exe.forward(data=np.full((1, 2), value))[0][0, 0].asscalar() for value in (1, 2)]
    weight[:] *= 1.5
    results += [exe.forward()[0][0, 0].asscalar() for _ in range(2)]
    assert results == [2, 4, 6, 6]
    assert len(packs) == 2


def test_executors_over_one_weight_share_what_is_prepared(packs):
    exe = scaled.bind(mx.cpu(), [nd.ones((3, 2)), 2 * nd.eye(2)], target="cpu")
    other = scaled.bind(mx.cpu(), [nd.ones((1, 2)), 5 * nd.eye(2)], target="cpu")
    results = [
        each.forward()[0].asnumpy()[:, 0].tolist()
        for each in (exe, exe.reshape(data=(2, 2)), other)
    ]
    assert results == [[2, 2, 2], [2, 2], [5]]
    assert len(packs) == 2


def test_a_value_that_follows_the_length_does_not_repack_the_others(packs):
    """Each of these bindings has a program of its own, which also prepares rows of the table."""
    weights = {"fc_weight": nd.eye(2), "table_weight": nd.ones((9, 2))}
    executors = []
    for length in 3, 4, 5:
        positions = sym.take(sym.var("table_weight"), sym.arange(length))
        net = sym.FullyConnected(sym.var("data") + positions, num_hidden=2, no_bias=True, name="fc")
        executors.append(
            net.bind(mx.cpu(), {"data": nd.ones((length, 2)), **weights}, target="cpu")
        )
        assert_array_equal(executors[-1].forward()[0].asnumpy(), np.full((length, 2), 2))
    assert len(packs) == 1 + 3


def test_a_predictor_prepares_once_for_all_sizes(packs):
    predictor = mx.Predictor(scaled, {"fc_weight": 2 * np.eye(2)}, target="cpu", max_plans=1)
    assert [predictor(np.ones((size, 2)))[0].sum() for size in (1, 2, 300, 1)] == [4, 8, 1200, 4]
    assert len(packs) == 1


def test_memory_that_was_handed_out_is_never_trusted_again():
    weight = nd.zeros((2, 2))
    exe = scaled.bind(mx.cpu(), [nd.ones((1, 2)), weight], target="cpu")
    exe.forward()
    shared = np.from_dlpack(weight)
    for value in 3, 4:
        shared[0, 0] = value
        assert exe.forward()[0][0, 0].asscalar() == value


def test_parameters_are_told_by_use_name_or_mark():
    data, kernel, both = sym.var("data"), sym.var("kernel"), sym.var("both")
    net = sym.FullyConnected(data, kernel, both, num_hidden=2)
    net = sym.broadcast_add(net, both) + sym.var("mask") + sym.var("table", __parameter__="1")
    net = sym.SoftmaxOutput(sym.BatchNorm(net + sym.var("pos_weight"), name="bn"), sym.var("y"))
    assert evident_parameters(infer(net.ports, {"data": (1, 3)}, {})) == {
        *("kernel", "table", "pos_weight"),
        *("bn_gamma", "bn_beta", "bn_moving_mean", "bn_moving_var"),
    }
