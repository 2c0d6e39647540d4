"""Backward makes cheap values again, and forward makes slopes ahead. No result shows it."""

import numpy as np
import pytest

import symbind as mx
from symbind.compiler.cpu import cpu_target
from symbind.compiler.schedule import recomputing
from symbind.ops import primitives as P
from symbind.ops.shared.activations import gelu
from tests.compiler.harness import assert_matches_ref, normal, trace

WIDTH, DEPTH = 8, 8


@pytest.fixture(autouse=True)
def small_values_count(monkeypatch):
    monkeypatch.setattr(recomputing, "_LEAST_BYTES", 2**12)


def tower(activation=mx.sym.relu):
    """Each convolution reads a padded copy, which several loops write."""
    x = mx.sym.var("data")
    for at in range(DEPTH):
        x = mx.sym.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=WIDTH, name=f"conv{at}")
        x = activation(mx.sym.BatchNorm(x, fix_gamma=False, name=f"norm{at}"))
    return mx.sym.MakeLoss(x * x * x)


def bound(symbol, target, batch=6):
    executor = symbol.simple_bind(mx.cpu(), target=target, data=(batch, WIDTH, 30, 30))
    for at, array in enumerate(executor.arg_arrays):
        array[:] = normal(at + 1, *array.shape)[at]
    return executor


def gradients(executor, between=lambda executor: None):
    executor.forward(is_train=True)
    between(executor)
    executor.backward()
    return {name: grad.asnumpy() for name, grad in executor.grad_dict.items()}


def test_the_arena_shrinks_and_no_bit_changes(monkeypatch):
    frugal = bound(tower(), "cpu")
    found = gradients(frugal)
    monkeypatch.setattr(recomputing, "_LEAST_BYTES", 2**40)
    lavish = bound(tower(), "cpu")
    np.testing.assert_equal(found, gradients(lavish))
    assert frugal.program().arena_bytes < 0.7 * lavish.program().arena_bytes


def test_an_array_that_only_forward_needs_may_change_before_backward():
    def clear_shifts(executor):
        for at in range(DEPTH):
            executor.arg_dict[f"norm{at}_beta"][:] = 0

    executor = bound(tower(), "cpu")
    np.testing.assert_equal(gradients(executor), gradients(executor, clear_shifts))


@pytest.mark.parametrize("batch", [1, 5])
def test_one_plan_serves_other_batches(batch):
    symbol = tower(mx.sym.identity)  # Rounding would flip a ReLU now and then.
    reshaped = bound(symbol, "cpu").reshape(data=(3, WIDTH, 30, 30))
    reshaped = reshaped.reshape(allow_up_sizing=True, data=(batch, WIDTH, 30, 30))
    oracle = bound(symbol, "ref", batch)
    reshaped.copy_params_from(oracle.arg_dict)
    found, wanted = gradients(reshaped), gradients(oracle)
    for name in ("data", "conv3_weight", "norm0_gamma"):
        assert np.linalg.norm(found[name] - wanted[name]) < 1e-4 * np.linalg.norm(wanted[name])


def test_a_costly_value_is_kept():
    backward = bound(tower(mx.sym.tanh), "cpu").program().stages["backward"]
    assert not any("tanh" in task.summary for task in backward)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_slope_of_gelu_is_kept_in_place_of_its_operands(dtype):
    def layer(x, weights, bias):
        return gelu(P.widen(x @ weights + bias)).astype(dtype) @ weights.mT

    arrays = [normal(*shape, dtype=dtype) for shape in [(20, 9), (9, 33), (33,)]]
    assert_matches_ref(layer, *arrays, backward=True, tolerance=8 * np.finfo(dtype).resolution)
    stages = cpu_target().compile(trace(layer, arrays, backward=True)[0]).stages
    assert [stage for stage in stages if any("exp" in t.summary for t in stages[stage])] == [
        "forward"
    ]
