"""Shape and type inference, as `Symbol` offers it."""

import numpy as np
import pytest

import symbind as mx
from symbind import sym
from symbind.compiler.build import build_computation, trace_graph
from symbind.compiler.inference import infer_and_trace
from tests.compiler.random_symbols import random_network

x, y = sym.var("x"), sym.var("y")
dense = sym.FullyConnected(x, num_hidden=3, name="fc")


def convnet():
    net = sym.BatchNorm(sym.Convolution(x, kernel=(3, 3), num_filter=4, name="c"), name="bn")
    net = sym.Pooling(net, kernel=(2, 2), stride=(2, 2))
    return sym.SoftmaxOutput(sym.FullyConnected(net, num_hidden=10), name="softmax")


def test_weights_states_and_labels_follow_from_the_data():
    arguments, outputs, states = convnet().infer_shape(x=(5, 2, 8, 8))
    assert arguments == [(5, 2, 8, 8), (4, 2, 3, 3), (4,), (4,), (4,), (10, 36), (10,), (5,)]
    assert (outputs, states) == ([(5, 10)], [(4,), (4,)])


def test_shapes_may_be_positional_and_any_sequence_of_integers():
    assert dense.infer_shape([np.int64(2), 4], None)[0] == [(2, 4), (3, 4), (3,)]


def test_shapes_flow_backwards():
    assert (sym.relu(x) + y).infer_shape(y=(2, 3))[0] == [(2, 3), (2, 3)]
    state = sym.FullyConnected(sym.zeros((0, 5)), num_hidden=3)
    assert (state + dense).get_internals().infer_shape(x=(7, 4))[1][0] == (7, 5)


def test_partial_shapes_complete_each_other():
    net = sym.var("a", shape=(2, 0)) + sym.var("b", shape=(0, 3))
    assert net.infer_shape()[1] == [(2, 3)]


def test_a_given_shape_overrides_a_declared_one():
    assert sym.var("a", shape=(1, 3)).relu().infer_shape(a=(8, 3))[1] == [(8, 3)]


def test_unknowns_are_spelt_as_in_mxnet():
    assert dense.infer_shape_partial() == ([(), (), ()], [()], [])
    assert dense.infer_shape_partial(x=(0, 4)) == ([(0, 4), (3, 4), (3,)], [(0, 3)], [])


def test_unknowns_are_none_for_a_caller_who_writes_none():
    assert dense.infer_shape(x=(None, 4)) == ([(None, 4), (3, 4), (3,)], [(None, 3)], [])
    assert sym.Group([x, y]).infer_shape_partial(x=(None, 4))[1] == [(None, 4), None]


def test_an_open_image_size_leaves_only_what_depends_on_it_open():
    net = sym.Convolution(x, kernel=(3, 3), num_filter=4, no_bias=True)
    arguments, outputs, _ = net.infer_shape_partial(x=(5, 2, 8, None))
    assert (arguments[1], outputs) == ((4, 2, 3, 3), [(5, 4, 6, None)])


def test_too_little_to_go_on_gives_a_warning_and_nones():
    with pytest.warns(UserWarning, match="shapes of x") as warned:
        assert dense.infer_shape(x=(0, 4)) == (None, None, None)
    assert warned[0].filename == __file__
    with pytest.warns(UserWarning, match="types of x"):
        assert dense.infer_type() == (None, None, None)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": (2, 4), "fc_weight": (3, 5)}, r"expected weight to have shape \(3, 4\)"),
        ({"fc_wieght": (3, 4)}, "Did you mean 'fc_weight'"),
        ({"x": (2, 1.5)}, "tuple of ints"),
        ({"x": 2}, "tuple of ints"),
        ({"x": (2, -4)}, "negative extent"),
        ({"x": (2**32, 2**32)}, r"more than 2\*\*48"),
    ],
)
def test_wrong_shapes_are_explained(shapes, message):
    with pytest.raises(mx.MXNetError, match=message):
        dense.infer_shape(**shapes)


def test_types_spread_up_to_a_cast():
    net = sym.FullyConnected(sym.cast(dense, "float64"), num_hidden=1, no_bias=True)
    assert net.infer_type(x="float16") == ([np.float16] * 3 + [np.float64], [np.float64], [])
    assert net.infer_type_partial() == ([None] * 3 + [np.float64], [np.float64], [])


def test_batch_norm_keeps_its_statistics_in_float32():
    arguments, outputs, states = sym.BatchNorm(x).infer_type(np.float16)
    assert (arguments[0], outputs) == (np.float16, [np.float16])
    assert {*arguments[1:], *states} == {np.float32}


def test_indices_do_not_decide_the_type_of_a_table():
    net = sym.Embedding(x, input_dim=5, output_dim=2)
    assert net.infer_type(x="int32") == ([np.int32, np.float32], [np.float32], [])


def test_labels_need_no_type_of_their_own():
    assert convnet().infer_type(x="float32") == ([np.float32] * 8, [np.float32], [np.float32] * 2)


def test_an_input_before_a_cast_is_not_guessed():
    with pytest.warns(UserWarning, match="types of x"):
        assert sym.cast(x, "float16").infer_type() == (None, None, None)


@pytest.mark.parametrize("seed", range(10))
def test_the_trace_that_inference_leaves_is_the_one_that_tracing_gives(seed):
    net, shape = random_network(seed)
    noisy = [sym.Dropout(y, mode="always") + sym.random.uniform_like(y) for y in net]
    graph, left = infer_and_trace(sym.Group(noisy).ports, {"data": shape}, {})
    assert str(build_computation(left, {})) == str(build_computation(trace_graph(graph, False), {}))


def test_inference_leaves_no_trace_if_it_had_to_go_back():
    assert infer_and_trace((sym.relu(x) + y).ports, {"y": (2, 3)}, {})[1] is None
