"""Loops and conditions, as symbols and on arrays."""

import numpy as np
import pytest

import symbind as mx
from symbind import nd, sym

x, start = sym.Variable("x"), sym.Variable("start")


def run(symbol, **values):
    """The outputs and gradients of a symbol that has been through its JSON."""
    args = {name: nd.array(value) for name, value in values.items()}
    grads = {name: nd.zeros_like(array) for name, array in args.items()}
    executor = sym.load_json(symbol.tojson()).bind(mx.cpu(), args, grads)
    outputs = executor.forward(is_train=True)
    executor.backward([nd.ones_like(y) for y in outputs])
    return [y.asnumpy().tolist() for y in outputs], {
        n: g.asnumpy().tolist() for n, g in grads.items()
    }


def test_foreach_reads_values_from_outside():
    scale = sym.Variable("scale") + 1
    sums, last = sym.contrib.foreach(lambda row, total: (total + row * scale,) * 2, x, start)
    outputs, grads = run(sym.Group([sums, last]), x=[1, 2, 3], start=[10], scale=[1])
    assert outputs == [[[12], [16], [22]], [22]]
    assert grads == {"x": [8, 6, 4], "start": [4], "scale": [16]}


def test_loops_nest():
    def over_row(row, total):
        return sym.contrib.foreach(lambda item, s: ([], s * 2 + item), row, total)

    _, last = sym.contrib.foreach(over_row, x, start)
    assert run(last, x=[[1, 0], [1, 1]], start=[0]) == (
        [[11]],
        {"x": [[8, 4], [2, 1]], "start": [16]},
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_weights_in_a_body_are_inferred(dtype):
    def step(row, states):
        hidden = sym.FullyConnected(sym.concat(row, states[0]), num_hidden=4, name="fc")
        return hidden, [hidden]

    outputs, _ = sym.contrib.foreach(step, x, [start])
    assert outputs.list_arguments() == ["x", "start", "fc_weight", "fc_bias"]
    arguments, results, _ = outputs.infer_shape(x=(5, 2, 3), start=(2, 4))
    assert arguments[2:] == [(4, 7), (4,)] and results == [(5, 2, 4)]
    arguments, results, _ = outputs.infer_type(x=dtype)
    assert {*arguments, *results} == {np.dtype(dtype).type}


def test_states_in_a_body_are_updated_at_each_step():
    outputs, _ = sym.contrib.foreach(
        lambda row, _: (sym.BatchNorm(row, momentum=0.5, name="bn"), []), x, []
    )
    executor = outputs.simple_bind(mx.cpu(), x=(2, 3, 1))
    executor.forward(is_train=True, x=nd.array([[[4]] * 3, [[8]] * 3]))
    executor.backward(nd.ones((2, 3, 1)))
    assert executor.aux_dict["bn_moving_mean"].asscalar() == 5


def test_each_step_draws_its_own_numbers():
    noise, _ = sym.contrib.foreach(lambda row, _: (row + sym.random.uniform(shape=1), []), x, [])
    assert len(np.unique(run(noise, x=[0, 0, 0])[0])) == 3


def doubling(space, first, second):
    return space.contrib.while_loop(
        lambda a, b: a < 5, lambda a, b: (a + b, [a * 2, b + 1]), [first, second], max_iterations=4
    )


def test_while_loop_stops_and_pads():
    steps, ends = doubling(sym, x, x)
    outputs, grads = run(sym.Group([steps, *ends]), x=[2])
    assert outputs == [[[4], [7], [0], [0]], [8], [4]] and grads == {"x": [10]}
    steps, ends = doubling(nd, nd.array([2]), nd.array([2]))
    assert [y.asnumpy().tolist() for y in (steps, *ends)] == outputs


@pytest.mark.parametrize(("value", "result", "slope"), [(4, 2, 0.25), (-4, 4, -1)])
def test_the_branch_not_taken_leaves_no_nan(value, result, slope):
    chosen = sym.contrib.cond(x > 0, lambda: sym.sqrt(x), lambda: -x)
    assert run(chosen, x=[value]) == ([[result]], {"x": [slope]})
    array = nd.array([value])
    assert nd.contrib.cond(array > 0, array.sqrt, lambda: -array).asscalar() == result


def test_foreach_on_arrays_keeps_the_nesting():
    def step(rows, total):
        return [rows[0], [total + rows[1]]], total + rows[1]

    (same, (sums,)), last = nd.contrib.foreach(step, [nd.arange(3), nd.ones((3, 2))], nd.zeros(2))
    assert same.asnumpy().tolist() == [[0], [1], [2]]
    assert sums.asnumpy().tolist() == [[1, 1], [2, 2], [3, 3]] and last.asnumpy().tolist() == [3, 3]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: sym.contrib.foreach(lambda row, s: (row, row), x, start)[0], "must use"),
        (lambda: sym.contrib.foreach(lambda row, s: (row + s, []), x, start)[0], "as many"),
        (lambda: sym.contrib.foreach(lambda r, s: (r, sym.concat(r, s, dim=0)), x, x)[0], "alike"),
        (lambda: sym.contrib.while_loop(sym.sum, lambda a: (a, a), x, -1)[0], "max_iterations"),
        (lambda: sym.contrib.cond(x, lambda: x, lambda: x), "single number"),
    ],
)
def test_refusals(make, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        make().infer_shape(x=(2,))


@pytest.mark.parametrize("target", ["ref", "cpu"])
def test_a_float16_gradient_adds_up_over_the_steps_in_float32(target):
    bias, rows = mx.sym.var("bias"), mx.sym.var("rows")
    net, _ = mx.sym.contrib.foreach(lambda row, _: (row + bias, []), rows, [])
    types = {"rows": "float16", "bias": "float16"}
    executor = net.simple_bind(mx.cpu(), "write", types, target=target, rows=(3000, 1), bias=(1,))
    executor.forward(True)
    executor.backward(np.ones((3000, 1)))
    assert executor.grad_dict["bias"].asscalar() == 3000
