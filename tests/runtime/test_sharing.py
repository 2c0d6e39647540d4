"""Arrays that overlap, and executors that share memory."""

import gc
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symbind as mx
from symbind.ops import Tensor, operator, registry
from symbind.runtime.in_place import InPlaceFunction

nd, sym = mx.nd, mx.sym
x, w = sym.var("x"), sym.var("w")
dense = sym.FullyConnected(x, w, num_hidden=2, no_bias=True)
classifier = sym.SoftmaxOutput(dense, name="out")


def gradients_of_product(args, grads, grad_req="write"):
    exe = (x * w).bind(mx.cpu(), args, grads, grad_req)
    exe.forward(is_train=True)
    exe.backward(nd.ones(3))


def test_a_tied_weight_adds_both_gradients(any_target):
    value, grad = nd.array([1, 2, 3]), nd.ones(3)
    gradients_of_product([value, value], [grad, grad], "add")
    assert_array_equal(grad, [3, 5, 7])


def test_gradients_may_overwrite_arguments(any_target):
    a, b = nd.array([1, 2, 3]), nd.array([4, 5, 6])
    gradients_of_product([a, b], [a, b])
    assert_array_equal([a, b], [[4, 5, 6], [1, 2, 3]])


def test_a_gradient_may_overlap_arguments_in_part(any_target):
    flat = nd.arange(9)
    gradients_of_product([flat[:3], flat[3:6]], [flat[1:4], flat[6:]])
    assert_array_equal(flat, [0, 3, 4, 5, 4, 5, 0, 1, 2])


def test_an_output_may_be_fed_back(any_target):
    exe = sym.reverse(x + 1, axis=0).bind(mx.cpu(), [nd.zeros(3)])
    exe.outputs[0][:] = [1, 2, 3]
    exe.arg_dict["x"] = exe.outputs[0]
    assert_array_equal(exe.forward()[0], [4, 3, 2])


def test_reshape_shares_weights_and_memory():
    exe = classifier.simple_bind(mx.cpu(), x=(4, 3))
    smaller = exe.reshape(x=(2, 3), out_label=(2,))
    assert smaller.arg_dict["w"] is exe.arg_dict["w"]
    assert smaller.grad_dict["w"] is exe.grad_dict["w"]
    assert_array_equal(smaller.forward(x=np.ones((2, 3)))[0], np.full((2, 2), 0.5))
    assert_array_equal(exe.arg_dict["x"][:, 0], [1, 1, 0, 0])


def test_reshape_asks_before_it_does_more():
    exe = classifier.simple_bind(mx.cpu(), x=(4, 3))
    with pytest.raises(mx.MXNetError, match=r"out_label would change .* partial_shaping"):
        exe.reshape(x=(2, 3))
    with pytest.raises(mx.MXNetError, match="allow_up_sizing"):
        exe.reshape(partial_shaping=True, x=(8, 3))
    with pytest.raises(mx.MXNetError, match="'y' is not an argument"):
        exe.reshape(y=(8, 3))
    assert exe.reshape(True, True, x=(8, 3)).outputs[0].shape == (8, 2)


def test_reshape_keeps_the_shapes_that_nothing_decides():
    exe = sym.broadcast_add(x, w).simple_bind(mx.cpu(), x=(4, 3), w=(1, 3))
    assert [a.shape for a in exe.reshape(x=(2, 3)).arg_arrays] == [(2, 3), (1, 3)]


def test_simple_bind_borrows_parameters_and_buffers():
    pool = {}
    sharing = {"shared_arg_names": ["w"], "shared_buffer": pool}
    first = dense.simple_bind(mx.cpu(), x=(4, 3), **sharing)
    second = dense.simple_bind(mx.cpu(), x=(2, 3), shared_exec=first, **sharing)
    assert set(pool) == {"x", "grad of x"}
    assert second.arg_dict["w"] is first.arg_dict["w"]
    assert second.grad_dict["w"] is first.grad_dict["w"]
    second.arg_dict["x"][:] = 1
    assert pool["x"].sum().asscalar() == 6


def test_states_are_borrowed_with_parameters_and_not_with_the_arena_alone():
    net = sym.BatchNorm(x)
    first = net.simple_bind(mx.cpu(), x=(4, 3))

    def mean(channels=3, **sharing):
        return net.simple_bind(mx.cpu(), x=(2, channels), shared_exec=first, **sharing).aux_arrays[
            0
        ]

    assert mean(shared_buffer={}) is mean(shared_arg_names=[]) is first.aux_arrays[0]
    assert mean() is not first.aux_arrays[0]
    assert mean(channels=5).shape == (5,)


def test_backward_survives_a_siblings_use_of_the_arena(any_target):
    def bind(size, **sharing):
        values = np.linspace(0, 1, size)
        exe = sym.sin(sym.exp(x)).bind(mx.cpu(), [nd.array(values)], [nd.zeros(size)], **sharing)
        exe.forward(is_train=True)
        return exe, np.cos(np.exp(values)) * np.exp(values)

    small = bind(10)
    for exe, expected in small, bind(1000, shared_exec=small[0]):
        exe.backward(nd.ones(len(expected)))
        assert_allclose(exe.grad_arrays[0], expected, atol=1e-5)


@pytest.mark.concurrent
def test_threads_may_run_executors_that_share_an_arena(any_engine):
    first = sym.exp(x).simple_bind(mx.cpu(), x=(4,))
    results = {}

    def train(value):
        exe = sym.square(x).simple_bind(
            mx.cpu(), "add", shared_exec=first, engine=any_engine, x=(4,)
        )
        for _ in range(20):
            exe.forward(is_train=True, x=np.full(4, value))
            exe.backward(nd.ones(4))
        results[value] = exe.grad_arrays[0].asnumpy().tolist()

    threads = [threading.Thread(target=train, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {value: [40 * value] * 4 for value in range(4)}


@pytest.mark.concurrent
def test_pending_work_outlives_its_executor_and_then_frees_it(any_target):
    data, gate = nd.ones(3), threading.Event()
    with mx.engine.use("ThreadedEngine") as engine:
        engine.push(gate.wait, updates=[data.handle.storage.variable])
        exe = (x * w).bind(mx.cpu(), [data, nd.full(3, 5)])
        (output,) = exe.forward()
    weight = weakref.ref(exe.arg_dict["w"].handle.values)
    gc.disable()
    try:
        del exe
        assert weight() is not None
        gate.set()
        assert_array_equal(output, [5, 5, 5])
        nd.waitall()
        assert weight() is None
    finally:
        gate.set()
        gc.enable()


def test_an_in_place_function_updates_many_arrays_at_once(any_target):
    def step(tensors):
        rate, a, b = tensors
        return {a: a - rate * b, b: a}

    rate, a, b = nd.array([1]), nd.array([8, 9]), nd.array([1, 2])
    function = InPlaceFunction(step, [rate, a, b])
    function.push()
    rate[:] = 0.5
    function.push()
    assert_array_equal([a, b], [[3, 2.5], [7, 7]])


def test_recent_bindings_share_their_programs():
    def program(rows, **options):
        return dense.simple_bind(mx.cpu(), x=(rows, 3), **options).program()

    first = program(1)
    assert program(1) is first
    assert first not in (program(2), program(1, grad_req="add"), program(1, type_dict={"x": "d"}))
    for rows in range(3, 70):
        dense.simple_bind(mx.cpu(), x=(rows, 3))
    assert program(1) is not first


def test_a_new_binding_sees_a_new_annotation():
    data = sym.var("data", shape=(2,))
    net = data * 2
    net.simple_bind(mx.cpu())
    data._set_attr(__shape__="(3,)")
    assert net.simple_bind(mx.cpu()).outputs[0].shape == (3,)
    data._set_attr(__dtype__="1")
    assert net.simple_bind(mx.cpu()).outputs[0].dtype == np.float64


def test_a_new_binding_sees_a_new_definition_also_inside_a_loop(monkeypatch):
    monkeypatch.setattr(registry, "_operators", dict(registry._operators))

    def define(factor):
        @operator("scaled")
        def scaled(data: Tensor) -> Tensor:
            """A multiple."""
            return data * factor

    define(2)
    looped, _ = sym.contrib.foreach(lambda row, _: (sym.scaled(row), []), x, [])
    nets = sym.scaled(x), looped
    for factor in 2, 3:
        define(factor)
        assert [net.eval(x=nd.ones((1, 1)))[0].asscalar() for net in nets] == [factor, factor]


def test_each_executor_has_its_own_python_operators():
    class Count(mx.operator.CustomOp):
        runs = 0

        def forward(self, is_train, req, in_data, out_data, aux):
            self.runs += 1
            out_data[0][:] = self.runs

    @mx.operator.register("count_runs")
    class CountProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Count()

    net = sym.Custom(x, op_type="count_runs")
    first, second = (net.bind(mx.cpu(), [nd.ones(1)]) for _ in range(2))
    assert [exe.forward()[0].asscalar() for exe in (first, first, second)] == [1, 2, 1]


def test_layers_that_share_a_state_update_it_in_turn():
    shared = {name: mx.sym.var(name) for name in ("gamma", "beta", "moving_mean", "moving_var")}
    twins = [mx.sym.BatchNorm(mx.sym.var(name), momentum=0.5, **shared) for name in "ab"]
    exe = (twins[0] + twins[1]).simple_bind(mx.cpu(), a=(2, 1), b=(2, 1))
    exe.forward(is_train=True, a=np.array([[2], [6]]), b=np.array([[10], [30]]))
    exe.backward(mx.nd.ones((2, 1)))
    # The means are 4 and 20, and the variances 4 and 100.
    assert [state.asscalar() for state in exe.aux_arrays] == [11, 51]
