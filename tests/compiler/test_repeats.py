"""Loops that the engine walks: their values, their gradients, and what they cost."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symbind as mx
from symbind.runtime.session import Session

sym, contrib = mx.sym, mx.sym.contrib
x, w, s = sym.var("x"), sym.var("w"), sym.var("s")
SHAPES = {"x": (5, 2, 3), "w": (3, 3), "s": (2, 3)}


def recurrent():
    def step(row, state):
        following = sym.tanh(sym.dot(state, w) + row)
        return sym.dot(w, following, transpose_b=True), following

    return sym.Group(contrib.foreach(step, x, s))


def swapping():
    def step(row, states):
        return states[0] * row, [
            states[1],
            states[0] + sym.dot(row, sym.dot(states[1], states[1], transpose_a=True)) / 9,
        ]

    outputs, lasts = contrib.foreach(step, x, [s, sym.dot(s, w)])
    return sym.Group([outputs, *lasts])


def nested():
    def outer(rows, total):
        def inner(row, state):
            return row * state, sym.sin(state + sym.dot(row, w))

        products, last = contrib.foreach(inner, rows.tile((2, 1)), sym.sum(total, axis=0))
        return products, sym.broadcast_add(total, last.reshape((1, 3))) / 2

    return sym.Group(contrib.foreach(outer, x, s))


def stopping():
    def step(state, count):
        following = sym.tanh(sym.dot(state, w) + sym.sum(x, axis=0))
        return sym.log(3.5 - count), [following, count + 1]

    outputs, lasts = contrib.while_loop(lambda _, count: count < 3, step, [s, sym.zeros((1,))], 7)
    return sym.Group([outputs, lasts[0]])


def branching():
    def step(row, state):
        taken = contrib.cond(sym.sum(row) > 0, lambda: sym.dot(state, w), lambda: state * row)
        return taken, sym.tanh(taken)

    return sym.Group(contrib.foreach(step, x, s))


NETWORKS = [recurrent, swapping, nested, stopping, branching]


def run(net, values, target):
    args = {name: mx.nd.array(value, dtype=value.dtype) for name, value in values.items()}
    grads = {name: mx.nd.zeros_like(array) for name, array in args.items()}
    exe = net.bind(mx.cpu(), args, grads, target=target)
    outputs = [y.asnumpy() for y in exe.forward(is_train=True)]
    heads = [np.cos(np.arange(y.size)).reshape(y.shape) for y in outputs]
    exe.backward(heads)
    total = sum((y * head).sum() for y, head in zip(outputs, heads, strict=True))
    return total, outputs, {name: grad.asnumpy() for name, grad in grads.items()}


def random_values(dtype, **shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape).astype(dtype) for name, shape in (SHAPES | shapes).items()}


@pytest.mark.parametrize("make", NETWORKS)
def test_gradients_match_finite_differences(make):
    net, values = make(), random_values(np.float64)
    *_, grads = run(net, values, "ref")
    for name, value in values.items():
        direction = np.random.default_rng(1).normal(size=value.shape)
        up, down = (
            run(net, values | {name: value + h * direction}, "ref")[0] for h in (1e-6, -1e-6)
        )
        assert_allclose((grads[name] * direction).sum(), (up - down) / 2e-6, rtol=1e-5)


@pytest.mark.parametrize("make", NETWORKS)
def test_cpu_agrees_with_ref(make):
    net, values = make(), random_values(np.float32)
    (_, outputs, grads), (_, expected, wanted) = (run(net, values, t) for t in ("cpu", "ref"))
    for found, right in zip(
        [*outputs, *grads.values()], [*expected, *wanted.values()], strict=True
    ):
        assert_allclose(found, right, atol=1e-4 * max(np.abs(right).max(), 1))


@pytest.mark.parametrize("mode", ["lstm", "gru"])
def test_one_program_trains_a_recurrent_layer_at_any_length(mode):
    states = {
        "state": sym.zeros((4, 0, 6)),
        "state_cell": sym.zeros((4, 0, 6)) if mode == "lstm" else None,
    }
    net = sym.RNN(x, w, state_size=6, num_layers=2, mode=mode, bidirectional=True, **states)
    size = net.infer_shape(x=(1, 1, 3))[0][1]
    weights = {"w": mx.nd.array(np.random.default_rng(0).normal(0, 0.3, size)).handle}
    ours, oracle = (Session(net.ports, weights, target=target) for target in ("cpu", "ref"))
    for steps, batch in (7, 2), (1, 1), (150, 3):
        inputs = {"x": random_values(np.float32, x=(steps, batch, 3))["x"]}
        head = {0: np.ones((steps, batch, 12), np.float32)}
        calls = [session.call(inputs, True, ["x", "w"]) for session in (ours, oracle)]
        found, expected = ([*call.outputs, *call.backward(head).values()] for call in calls)
        for value, right in zip(found, expected, strict=True):
            assert_allclose(value.to_numpy(), right.to_numpy(), rtol=1e-3, atol=1e-3)
    assert ours.plan_count == 1, ours.explain()


def test_a_program_does_not_grow_with_its_steps():
    def kernels(steps):
        exe = recurrent().simple_bind(mx.cpu(), target="cpu", **SHAPES | {"x": (steps, 2, 3)})
        return len(exe.program().tasks)

    assert kernels(500) == kernels(5)


def test_a_loop_stops_when_its_condition_does():
    _, (last,) = contrib.while_loop(lambda n: n < 5, lambda n: ([], [n + 1]), [x], 2**40)
    assert last.bind(mx.cpu(), [mx.nd.zeros(1)], target="cpu").forward()[0].asscalar() == 5


@pytest.mark.parametrize("target", ["ref", "cpu"])
def test_a_branch_that_is_not_taken_cannot_fail(target):
    is_regular = sym.abs(sym.linalg.det(x)) > 1e-6
    inverse = contrib.cond(is_regular, lambda: sym.linalg.inverse(x), lambda: x * 1)
    exe = inverse.simple_bind(mx.cpu(), x=(2, 2), target=target)
    for matrix, expected, slope in (np.ones((2, 2)), 1, 1), (2 * np.eye(2), np.eye(2) / 2, -0.25):
        assert_allclose(exe.forward(is_train=True, x=matrix)[0].asnumpy(), expected)
        exe.backward(mx.nd.ones((2, 2)))
        assert_allclose(exe.grad_dict["x"].asnumpy(), slope)


def test_a_failure_in_a_step_ends_the_loop_and_the_next_run_succeeds():
    def step(index, total):
        return [], sym.scatter_nd(
            total.slice_axis(0, 0, 1), index.reshape((1, 1)), shape=(2,)
        ) + total

    exe = contrib.foreach(step, x, s)[1].simple_bind(
        mx.cpu(), "null", x=(4, 1), s=(2,), target="cpu"
    )
    with pytest.raises(mx.MXNetError, match="scatter_nd"):
        exe.forward(x=np.array([[0], [7], [1], [1]]), s=np.ones(2))[0].asnumpy()
    assert exe.forward(x=np.ones((4, 1)))[0].asnumpy().tolist() == [1, 5]


@pytest.mark.parametrize("is_looped", [False, True])
def test_many_lookups_in_a_table_take_one_scatter(is_looped):
    def look_up(ids):
        return sym.Embedding(ids, w, input_dim=50, output_dim=2)

    rows = contrib.foreach(lambda ids, _: (look_up(ids), []), x, [])[0]
    net = (
        rows if is_looped else sym.stack(*map(look_up, sym.split(x, 6, axis=0, squeeze_axis=True)))
    )
    exe = net.simple_bind(mx.cpu(), {"w": "write"}, x=(6, 3), target="cpu")
    ids = np.arange(18).reshape(6, 3) % 7
    exe.forward(is_train=True, x=ids)
    exe.backward(mx.nd.ones((6, 3, 2)))
    assert_allclose(exe.grad_dict["w"].asnumpy()[:, 0], np.bincount(ids.ravel(), minlength=50))
    summaries = [task.summary for task in exe.program().stages["backward"]]
    (at,) = [at for at, text in enumerate(summaries) if "add_rows" in text]
    assert "next step" not in summaries[at:]
