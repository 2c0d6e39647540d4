"""Composition. Names and attributes that are spelt out here are those of MXNet 1.9.1."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import symbind as mx
from symbind import sym

x, y = sym.var("x"), sym.var("y")


@pytest.fixture(autouse=True)
def names_from_zero():
    with mx.name.NameManager():
        yield


def value(symbol, **arrays):
    args = {name: mx.nd.array(values) for name, values in arrays.items()}
    return symbol.bind(mx.cpu(), args, target="ref").forward()[0].asnumpy()


def mlp():
    hidden = sym.BatchNorm(sym.FullyConnected(x, num_hidden=4, name="fc"), name="bn")
    return sym.SoftmaxOutput(sym.Activation(hidden, act_type="relu"), name="softmax")


def test_missing_inputs_become_variables():
    net = mlp()
    weights = ["fc_weight", "fc_bias", "bn_gamma", "bn_beta"]
    assert net.list_arguments() == ["x", *weights, "softmax_label"]
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert net.list_inputs() == ["x", *weights, "bn_moving_mean", "bn_moving_var", "softmax_label"]
    assert net.list_outputs() == ["softmax_output"]
    assert sym.elemwise_add(x).list_arguments() == ["x", "elemwise_add0_rhs"]


def test_attributes_decide_which_variables_are_made():
    net = sym.FullyConnected(weight=y, data=x, num_hidden=1, no_bias=True)
    assert net.list_arguments() == ["x", "y"]
    with pytest.raises(mx.MXNetError, match="takes no input 'bias'"):
        sym.FullyConnected(x, y, sym.var("b"), num_hidden=1, no_bias=True)


def test_variables_inherit_attributes_and_get_initializers():
    attrs = sym.BatchNorm(x, moving_var=sym.var("v"), eps=0.1, lr_mult=2, name="bn").attr_dict()
    inherited = {"eps": "0.1", "__lr_mult__": "2", "lr_mult": "2"}
    assert attrs["bn_gamma"] == inherited
    assert attrs["bn_moving_mean"] == {**inherited, "__init__": '["zero", {}]'}
    assert attrs["v"] == {"__init__": '["one", {}]'}


def test_a_variables_own_initializer_stays():
    net = sym.LeakyReLU(x, gamma=sym.var("g", init="mine"), act_type="prelu")
    assert net.attr_dict()["g"] == {"__init__": "mine"}


def test_var_stores_what_it_is_told():
    w = sym.var("w", {"note": "n"}, (None, 3), lr_mult=2, dtype=np.float16, __layout__="NC")
    assert w.list_attr() == {
        "note": "n",
        "__shape__": "(0, 3)",
        "__dtype__": "2",
        "__layout__": "NC",
        "__lr_mult__": "2",
        "lr_mult": "2",
    }
    assert (w.attr("lr_mult"), w.attr("absent")) == ("2", None)


@pytest.mark.parametrize(
    ("make", "name", "expected"),
    [
        (lambda: x + y, "_plus0", [4, 4]),
        (lambda: np.float32(1) + x, "_plusscalar0", [2, 3]),
        (lambda: x - y, "_minus0", [-2, 0]),
        (lambda: 5 - x, "_rminusscalar0", [4, 3]),
        (lambda: -x, "_mulscalar0", [-1, -2]),
        (lambda: x / 2, "_divscalar0", [0.5, 1]),
        (lambda: 2 / x, "_rdivscalar0", [2, 1]),
        (lambda: 3 % x, "_rmodscalar0", [0, 1]),
        (lambda: x**y, "_power0", [1, 4]),
        (lambda: 3**x, "_rpower_scalar0", [3, 9]),
        (lambda: x == y, "_equal0", [0, 1]),
        (lambda: x != 1, "_not_equal_scalar0", [0, 1]),
        (lambda: x < y, "_lesser0", [1, 0]),
        (lambda: np.int64(1) < x, "_greater_scalar0", [0, 1]),
        (lambda: sym.maximum(1.5, x), "_maximumscalar0", [1.5, 2]),
        (lambda: sym.hypot(x, 0), "_hypotscalar0", [1, 2]),
        (lambda: x.clip(1.5, 3), "clip0", [1.5, 2]),
        (lambda: x.astype("int32"), "cast0", [1, 2]),
        (lambda: sym.ElementWiseSum(x, y, x), "elementwisesum0", [5, 6]),
        (lambda: sym.concat(x, y, dim=0), "concat0", [1, 2, 3, 2]),
        (lambda: sym.split_v2(x, (1,))[1], "_split_v20", [2]),
        (lambda: sym.full(2, 7), "_full0", [7, 7]),
        (lambda: sym.arange(1, 3, repeat=2), "_arange0", [1, 1, 2, 2]),
        (lambda: sym.linspace(0, 1, 3), "_linspace0", [0, 0.5, 1]),
        (lambda: sym.eye(1, 2, 1), "_eye0", [[0, 1]]),
        (lambda: sym.histogram(x, 2, (0, 4))[0], "_histogram0", [1, 1]),
        (lambda: sym.random.uniform(3, 3, shape=2), "_random_uniform0", [3, 3]),
        (lambda: sym.random.uniform(x, x), "_sample_uniform0", [1, 2]),
    ],
)
def test_names_and_values(make, name, expected):
    symbol = make()
    assert symbol.name == name
    np.testing.assert_allclose(value(symbol, x=[1, 2], y=[3, 2]), expected, rtol=1e-6)


def test_symbols_are_hashable_but_have_no_truth_value():
    assert {x: 1}[x] == 1
    with pytest.raises(mx.MXNetError, match="no truth value"):
        bool(x > 0)
    with pytest.raises(TypeError):
        x + "1"


def test_outputs_by_position_name_and_slice():
    parts = sym.split(x, 3, name="s")
    group = sym.Group([parts, y])
    assert group.list_outputs() == ["s_output0", "s_output1", "s_output2", "y"]
    assert group["s_output1"].ports == group[1].ports == group[np.int64(-3)].ports
    assert group[2:].list_outputs() == ["s_output2", "y"]
    assert [each.name for each in group] == ["s", "s", "s", "y"]
    assert (repr(parts), repr(group[2:])) == ("<Symbol s>", "<Symbol group [s, y]>")
    with pytest.raises(IndexError):
        group[4]
    with pytest.raises(mx.MXNetError, match="3 outputs; index it"):
        sym.relu(parts)


def test_internals_cut_a_graph_short():
    internals = mlp().get_internals()
    assert internals["fc_output"].list_arguments() == ["x", "fc_weight", "fc_bias"]
    assert internals["fc_output"].get_children().list_outputs() == ["x", "fc_weight", "fc_bias"]
    assert x.get_children() is None
    with pytest.raises(ValueError, match="Did you mean 'fc_output'"):
        internals["fc"]


def test_an_ambiguous_output_name_is_refused():
    with pytest.raises(mx.MXNetError, match="2 outputs are called 'a_output'"):
        sym.relu(sym.tanh(x, name="a"), name="a").get_internals()["a_output"]


def test_calling_a_symbol_substitutes_variables():
    net = 2 * x + y
    composed = net(x=sym.var("z") + 1, name="whole")
    assert (composed.name, composed.list_arguments()) == ("whole", ["z", "y"])
    assert value(composed, z=[1], y=[10]) == [14]
    assert net.list_arguments() == ["x", "y"]
    with pytest.raises(mx.MXNetError, match="no variable called 'w'"):
        net(w=y)


def test_variables_of_one_name_are_one_argument():
    net = sym.var("w") * sym.var("w")
    exe = net.simple_bind(mx.cpu(), w=(1,), target="ref")
    exe.forward(is_train=True, w=mx.nd.array([3]))
    exe.backward(mx.nd.array([1]))
    assert net.list_arguments() == ["w"]
    assert exe.grad_dict["w"].asnumpy() == [6]


def test_a_variable_may_share_its_name_with_an_option():
    exe = (x - sym.var("target")).simple_bind(mx.cpu(), x=(2,), target=(2,))
    assert exe.arg_dict["target"].shape == (2,)


def test_eval_takes_states_too():
    given = {"x": [[3]], "bn_gamma": [1], "bn_beta": [0], "bn_moving_mean": [1]}
    arrays = {name: mx.nd.array(values) for name, values in given.items()}
    (result,) = sym.BatchNorm(x, eps=0, name="bn").eval(**arrays, bn_moving_var=mx.nd.array([4]))
    assert result.asnumpy() == [[1]]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_a_copy_is_equal_and_independent(clone):
    net = mlp()
    twin = clone(net)
    assert twin.tojson() == net.tojson()
    twin._set_attr(mirror_stage="True")
    assert (twin.attr("mirror_stage"), net.attr("mirror_stage")) == ("True", None)


def test_debug_str_lists_the_layers():
    text = mlp().debug_str()
    assert "Variable:fc_weight\n" in text
    assert "Op:FullyConnected, Name=fc\nInputs:\n\targ[0]=x(0)\n" in text


def test_a_shape_error_names_layer_shapes_expectation_and_line():
    line = inspect.currentframe().f_lineno + 1
    net = sym.FullyConnected(x, sym.var("w", shape=(4, 5)), num_hidden=4, name="fc")
    with pytest.raises(mx.MXNetError) as caught:
        sym.relu(net).simple_bind(mx.cpu(), x=(2, 3))
    for part in ("'fc'", "(2, 3)", "(4, 5)", "shape (4, 3)", f"{__file__}:{line}: net = sym.Fully"):
        assert part in str(caught.value)


def test_the_line_is_the_users_for_arithmetic_too():
    assert (x + y).ports[0].layer.origin.startswith(f"{__file__}:")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sym.var(3), "must be a string"),
        (lambda: sym.var("w", lr_mul=1), "Did you mean 'lr_mult'"),
        (lambda: sym.var("w", stype="coo"), "stype of w"),
        (lambda: sym.Group([]), "one or more symbols"),
        (lambda: sym.maximum(x, "1"), "symbols and numbers"),
        (lambda: sym.random.normal(x, 1), "all numbers or all tensors"),
        (lambda: sym.relu(x, attr=["a"]), "must be a dict"),
        (lambda: sym.softmax(x)._set_attr(axis="0"), "cannot be changed"),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(mx.MXNetError, match=message):
        make()
