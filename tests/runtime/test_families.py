"""One program serves many shapes, and gives at each what a plan for that shape alone would."""

import threading

import numpy as np
import pytest

import symbind as mx
from symbind.graph import TensorType, layers_of
from tests.runtime.networks import CHANNELS, SHAPES, random_network, session_of

sym = mx.sym


def results(session, shape):
    """The output and all gradients, from an arena that is full of NaN."""
    for seat in session._whole._idle_seats:
        seat.workspace._arena.update(lambda values: values.fill(255))
    x = np.random.default_rng(1).standard_normal(shape, np.float32)
    names = [layer.name for layer in layers_of(session.outputs) if layer.is_variable]
    call = session.call({"data": x}, True, [name for name in names if "moving" not in name])
    y = call.outputs[0].to_numpy()
    head = np.random.default_rng(2).standard_normal(y.shape, np.float32)
    return [y, *(grad.to_numpy() for grad in call.backward({0: head}).values())]


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_at_other_sizes_than_the_first(seed):
    net, shapes = random_network(seed), [(n, CHANNELS, h, w) for n, h, w in SHAPES]
    ours, reversed_, oracle = (session_of(net, shapes[0], t) for t in ("cpu", "cpu", "ref"))
    found = [results(ours, shape) for shape in shapes]
    for shape, values in zip(shapes[::-1], found[::-1], strict=True):
        others = zip(results(oracle, shape), results(reversed_, shape), strict=True)
        for value, (expected, later) in zip(values, others, strict=True):
            scale = np.abs(np.nan_to_num(expected)).max(initial=1)
            np.testing.assert_allclose(value, expected, atol=2e-4 * scale)
            np.testing.assert_array_equal(value, later)  # History leaves no trace.
    assert ours.plan_count <= 3, ours.explain()


@pytest.mark.parametrize("rows", [[5, 3000, 9000], [9000, 300, 1]])
def test_long_sums_are_cut_up_only_where_they_are_long(rows):
    net = sym.sum(sym.FullyConnected(sym.var("data"), num_hidden=6), axis=0)
    ours, oracle = (session_of(net, (1, 5), target) for target in ("cpu", "ref"))
    for count in rows:
        for value, expected in zip(*(results(s, (count, 5)) for s in (ours, oracle)), strict=True):
            np.testing.assert_allclose(value, expected, rtol=1e-4, atol=1e-5 * count)
    assert ours.plan_count == 1


def test_gradients_pass_over_the_zeros_of_max_pooling_at_any_size():
    x = sym.Convolution(sym.var("data"), kernel=(3, 3), pad=(1, 1), num_filter=10)
    net = sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="max")
    ours, oracle = (session_of(net, (8, 3, 12, 12), target) for target in ("cpu", "ref"))
    for shape in (8, 3, 12, 12), (21, 3, 11, 14), (1, 3, 2, 2), (40, 3, 20, 9):
        for value, expected in zip(*(results(s, shape) for s in (ours, oracle)), strict=True):
            np.testing.assert_allclose(value, expected, atol=2e-5 * np.abs(expected).max())
    assert ours.plan_count == 1


def test_a_very_long_product_does_not_drift():
    x = mx.nd.full((20_000_000,), 0.1)
    total = sym.dot(sym.var("x"), sym.var("y")).bind(mx.cpu(), [x, x], target="cpu").forward()[0]
    np.testing.assert_allclose(total.asscalar(), 200_000, rtol=1e-3)


def test_explain_names_the_guard_that_caused_a_plan():
    net = sym.broadcast_add(sym.var("a"), sym.var("b"), name="sum")
    exe = net.simple_bind(mx.cpu(), "null", a=(4, 3), b=(4, 3), target="cpu")
    for a, b in ((3, 3), (2, 2), (3, 1)):
        (exe := exe.reshape(allow_up_sizing=True, a=(a, 3), b=(b, 3))).forward()
    text = exe.explain()
    assert text.count("Inference program") == 2
    assert "because the one before needs b.shape[0] == a.shape[0] (layer 'sum')" in text
    assert "sum_output: (n, l)" in text


def test_weights_are_gathered_ahead_although_the_batch_that_repeats_them_varies():
    net = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=16, num_group=16, name="c")
    session = session_of(net, shape := (2, CHANNELS, 8, 8), "cpu")
    program = session.program({"data": TensorType(shape, np.dtype(np.float32))})
    assert "variable:c_weight" in {*program.preparations[0].program.reads["prepare"]}
    assert not any(b.name == "variable:c_weight" for task in program.tasks for b in task.reads)


def test_kernels_are_described_at_the_shape_that_was_asked_for():
    net = sym.FullyConnected(sym.var("data"), num_hidden=3, flatten=False)
    session = session_of(net, (2, 5, CHANNELS), "cpu")
    for batch in (2, 7):
        program = session.program({"data": TensorType((batch, 5, CHANNELS), np.dtype(np.float32))})
        assert f"product [{5 * batch}, 16] x [16, 3]" in program.describe()


def test_memory_follows_the_largest_shape_and_not_their_number():
    session = session_of(net := random_network(1), (1, CHANNELS, 8, 8), "cpu")
    sides = np.random.default_rng(0).integers(4, 40, (60, 2))
    for shape in (*sides, (40, 40)):
        session.run({"data": np.ones((1, CHANNELS, *shape), np.float32)})
    alone = net.simple_bind(mx.cpu(), "null", data=(1, CHANNELS, 40, 40), target="cpu").program()
    (seat,) = session._whole._idle_seats
    assert seat.workspace._arena.values.nbytes <= 2 * alone.arena_bytes


@pytest.mark.concurrent
def test_planning_holds_up_no_request_that_has_a_plan():
    started, served = threading.Event(), threading.Event()

    def slow_pass(computation):
        if any(y.shape == (2,) for y in computation.results()):
            started.set()
            assert served.wait(60)
        return computation

    target = mx.compiler.Target("slow", [slow_pass], mx.make_target("ref").lower)
    predictor = mx.Predictor(sym.var("x") * 2, target=target)
    predictor([1])
    (thread := threading.Thread(target=predictor, args=([1, 2],))).start()
    assert started.wait(60)
    assert predictor([3])[0].tolist() == [6]
    served.set()
    thread.join()
