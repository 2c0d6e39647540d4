import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symbind as mx
from symbind import engine
from symbind.formats.symbol_json.old_pooling import MAY_ROUND_UP

nd, sym = mx.nd, mx.sym
x, w = sym.var("x"), sym.var("w")


def product(grad_req="write", **options):
    args = {"x": nd.array([1, 2, 3]), "w": nd.array([4, 5, 6])}
    grads = {"x": nd.full(3, 7), "w": nd.full(3, 7)}
    return (x * w).bind(mx.cpu(), args, grads, grad_req, **options)


def normalized():
    exe = sym.BatchNorm(x, momentum=0.5, name="bn").simple_bind(mx.cpu(), x=(2, 1))
    exe.copy_params_from({"x": np.array([[2], [6]])}, {"bn_moving_var": np.ones(1)})
    return exe


@pytest.mark.parametrize("wrap", [np.asarray, lambda ids: nd.array(ids, dtype="int64")])
def test_forward_refuses_ids_that_float32_would_round(wrap):
    exe, ids = (x + 0).simple_bind(mx.cpu(), x=(2,)), np.array([3, 2**24])
    assert_array_equal(exe.forward(x=wrap(ids))[0], ids)
    with pytest.raises(mx.MXNetError, match="would round its integers"):
        exe.forward(x=wrap(ids + 1))
    assert_array_equal(exe.arg_dict["x"], ids)
    exe = (x + 0).simple_bind(mx.cpu(), type_dict={"x": "int64"}, x=(2,))
    assert_array_equal(exe.forward(x=wrap(ids + 1))[0], ids + 1)


def test_forward_and_backward(any_engine, any_target):
    exe = product()
    assert exe.forward(is_train=True) is exe.outputs
    exe.backward(nd.array([1, 1, 2]))
    assert_array_equal(exe.outputs[0], [4, 10, 18])
    assert_array_equal(exe.grad_arrays, [[4, 5, 12], [1, 2, 6]])


@pytest.mark.parametrize("grad_req", [["add", "null"], {"x": "add"}])
def test_requests_by_position_and_by_name(grad_req):
    exe = product(grad_req)
    exe.forward(is_train=True)
    exe.backward([nd.ones(3)])
    exe.backward({exe.output_dict.popitem()[0]: nd.ones(3)})
    assert_array_equal(exe.grad_arrays, [[15, 17, 19], [7, 7, 7]])


def test_simple_bind_fills_with_zeros_and_infers_types():
    net = sym.FullyConnected(x, num_hidden=2, name="fc")
    exe = net.simple_bind(mx.cpu(1), {"fc_bias": "write"}, {"x": "float64"}, x=(1, 3))
    assert [(a.shape, a.dtype, a.context) for a in exe.arg_arrays] == [
        (shape, np.float64, mx.cpu(1)) for shape in [(1, 3), (2, 3), (2,)]
    ]
    assert not any(a.asnumpy().any() for a in (*exe.arg_arrays, *exe.outputs))
    assert [grad is None for grad in exe.grad_arrays] == [True, True, False]
    assert isinstance(exe, mx.executor.Executor)


def test_a_shape_of_none_is_inferred():
    assert (x * w).simple_bind(mx.cpu(), x=(2,), w=None).arg_dict["w"].shape == (2,)


def test_backward_repeats_with_the_same_mask(any_target):
    exe = sym.Dropout(x, p=0.5).simple_bind(mx.cpu(), x=(64,))
    first = exe.forward(is_train=True, x=np.ones(64))[0].asnumpy()
    for _ in range(3):
        exe.backward(nd.ones(64))
        assert_array_equal(exe.grad_dict["x"], first)
    assert (exe.forward(is_train=True)[0].asnumpy() != first).any()


def test_states_change_once_for_each_training_forward():
    exe = normalized()
    exe.forward()
    assert_array_equal(exe.aux_dict["bn_moving_mean"], [0])
    exe.forward(is_train=True)
    for _ in range(3):
        exe.backward(nd.ones((2, 1)))
    assert_array_equal(exe.aux_dict["bn_moving_mean"], [2])


def test_backward_after_inference_differentiates_inference():
    exe = normalized()
    exe.forward(is_train=False)
    exe.backward(nd.ones((2, 1)))
    assert_allclose(exe.grad_dict["x"], np.full((2, 1), (1 + 1e-3) ** -0.5), rtol=1e-6)


def test_a_replay_leaves_the_outputs_alone():
    exe = product()
    (error,) = exe.forward()
    error -= 4
    exe.backward(error)
    assert_array_equal(error, [0, 6, 14])
    assert_array_equal(exe.grad_dict["w"], [0, 12, 42])


def test_only_heads_that_are_no_loss_need_a_gradient():
    heads = sym.Group([sym.MakeLoss(x * x), sym.relu(x, name="plain"), sym.BlockGrad(x)])
    exe = heads.bind(mx.cpu(), [nd.array([3])], [nd.zeros(1)])
    exe.forward(is_train=True)
    with pytest.raises(mx.MXNetError, match="plain_output is no loss"):
        exe.backward()
    with pytest.raises(mx.MXNetError, match=r"of shape \(1,\), but got one of shape \(2,\)"):
        exe.backward([None, nd.ones(2)])
    exe.backward([None, nd.array([10])])
    assert_array_equal(exe.grad_dict["x"], [16])


def test_backward_needs_a_forward():
    with pytest.raises(mx.MXNetError, match="needs a forward"):
        product().backward(nd.ones(3))


def test_seeded_dropout_is_the_same_on_all_engines():
    def masks(name):
        mx.random.seed(5)
        exe = sym.Dropout(x).bind(mx.cpu(), [nd.ones(100)], engine=name)
        return np.array([exe.forward(is_train=True)[0].copy() for _ in range(4)])

    first, *others = map(masks, engine.ENGINE_NAMES)
    assert len({row.tobytes() for row in first}) == 4
    assert_array_equal(others, [first, first])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"args": {"x": nd.ones(3), "ww": nd.ones(3)}}, "no array for w. Did you mean 'ww'"),
        ({"args": [nd.ones(3)]}, "1 entries, for 2"),
        ({"args": [nd.ones(3), np.ones(3)]}, "must be an NDArray, not ndarray"),
        ({"args": [nd.ones(3), nd.ones(4)]}, r"shape \(3,\), but it has \(4,\)"),
        ({"args": [nd.ones(3), nd.ones(3, dtype="int32")]}, "one element type"),
        ({"args_grad": {"w": nd.ones(4)}}, r"gradient of w must be float32 of shape \(3,\)"),
        ({"grad_req": "overwrite"}, "one of write, add, null"),
        ({"ctx": "cpu"}, "Expected a context"),
        ({"target": "tpu"}, "no target called"),
        ({"engine": "Fast"}, "NaiveEngine"),
    ],
)
def test_mistakes_are_reported_at_bind(arguments, message):
    with pytest.raises(mx.MXNetError, match=message):
        (x * w).bind(**{"ctx": mx.cpu(), "args": [nd.ones(3), nd.ones(3)], **arguments})


def test_memory_that_cannot_be_had_is_an_error():
    with pytest.raises(mx.MXNetError, match="Out of memory"):
        sym.relu(x).simple_bind(mx.cpu(), x=(2**24, 2**23))


def test_a_bad_input_or_parameter_changes_nothing():
    exe = product()
    with pytest.raises(ValueError, match=r"w is bound with shape \(3,\), but got \(1,\)"):
        exe.forward(x=np.zeros(3), w=np.zeros(1))
    with pytest.raises(TypeError, match="inputs by name"):
        exe.forward(np.zeros(1))
    with pytest.raises(TypeError, match="'y' is not an argument"):
        exe.forward(x=np.zeros(3), y=np.zeros(3))
    with pytest.raises(ValueError, match="'y' is not an argument"):
        exe.copy_params_from({"x": nd.zeros(3), "y": nd.zeros(3)})
    assert_array_equal(exe.arg_dict["x"], [1, 2, 3])
    exe.copy_params_from({"x": nd.zeros(3), "y": nd.zeros(3)}, allow_extra_params=True)
    assert_array_equal(exe.arg_dict["x"], [0, 0, 0])


def test_replacing_an_entry_binds_the_new_array():
    exe = product()
    exe.forward()
    exe.arg_dict["w"] = other = nd.ones(3)
    exe.grad_dict.update(x=(grad := nd.zeros(3)))
    other += 1
    assert_array_equal(exe.forward(is_train=True)[0], [2, 4, 6])
    exe.backward(nd.ones(3))
    assert_array_equal(grad, [2, 2, 2])
    with pytest.raises(mx.MXNetError, match=r"must be float32 of shape \(3,\)"):
        exe.arg_dict["w"] = nd.ones(2)


def test_other_changes_to_the_dicts_do_not_reach_the_executor():
    exe = normalized()
    copy.copy(exe.arg_dict)["x"] = None
    params = exe.arg_dict
    params.update(exe.aux_dict)
    del params["x"]
    assert len(exe.arg_arrays) == 3
    assert_array_equal(exe.forward(x=np.zeros((2, 1)))[0], [[0], [0]])


@pytest.mark.parametrize(
    ("with_inputs", "names"),
    [(False, ["drop_output", "twice_output"]), (True, ["x", "drop_data", "drop_output"])],
)
def test_a_monitor_sees_the_values_of_this_run(with_inputs, names):
    net = sym._internal._mul_scalar(sym.Dropout(x, name="drop"), 2, name="twice")
    exe = net.bind(mx.cpu(), [nd.ones(64)])
    seen = {}
    exe.set_monitor_callback(seen.__setitem__, with_inputs)
    exe.forward(is_train=True)
    assert list(seen)[: len(names)] == names
    assert_array_equal(seen["drop_output"] * 2, exe.outputs[0])
    seen.clear()
    exe.set_monitor_callback(None)
    exe.forward()
    assert not seen


def test_a_monitor_does_not_update_states_again():
    exe = normalized()
    exe.set_monitor_callback(lambda name, array: array.wait_to_read())
    exe.forward(is_train=True)
    assert_array_equal(exe.aux_dict["bn_moving_mean"], [2])


def test_debug_str_has_the_megabytes_where_mxnet_has_them():
    net = mx.sym.dot(mx.sym.dot(mx.sym.var("a"), mx.sym.var("b")), mx.sym.var("c"))
    exe = net.simple_bind(mx.cpu(), "null", target="cpu", a=(1024, 8), b=(8, 1024), c=(1024, 8))
    assert exe.debug_str().split("\n")[-3] == "Total 4 MB allocated"


def test_the_program_can_be_inspected():
    exe = product()
    assert "gradient:w" in exe.debug_str()
    assert "gradient:w" not in exe.program(is_train=False).describe()
    assert set(exe.computation().stages["backward"]) == {"gradient:x", "gradient:w"}


def test_weights_from_before_mxnet_0_8_get_a_hint():
    pooled = sym.Pooling(x, kernel=(2, 2), stride=(2, 2), attr={MAY_ROUND_UP: "1"})
    exe = sym.FullyConnected(pooled, w, num_hidden=1).simple_bind(mx.cpu(), x=(1, 1, 5, 5))
    with pytest.raises(mx.MXNetError, match="legacy_pooling"):
        exe.copy_params_from({"w": nd.ones((1, 9))})


def test_backward_refuses_an_argument_that_has_changed_since_forward(any_target):
    exe = mx.sym.square(mx.sym.var("x")).simple_bind(mx.cpu(), x=(2,))
    for is_repeated in False, True:
        exe.forward(is_train=True, x=np.array([1, 2]))
        if is_repeated:
            exe.backward(mx.nd.ones(2))
        exe.arg_dict["x"][:] = 5
        with pytest.raises(mx.MXNetError, match="x has been written since forward"):
            exe.backward(mx.nd.ones(2))


def test_labels_may_come_between_forward_and_backward(any_target):
    exe = mx.sym.LinearRegressionOutput(mx.sym.var("x"), name="y").simple_bind(mx.cpu(), x=(1, 1))
    exe.forward(is_train=True, x=np.array([[3]]))
    exe.arg_dict["y_label"][:] = 1
    exe.backward()
    assert exe.grad_dict["x"].asscalar() == 2


def test_backward_in_inference_mode_after_a_training_pass():
    exe = mx.sym.Dropout(mx.sym.var("x"), p=0.5).simple_bind(mx.cpu(), x=(64,))
    exe.forward(is_train=True)
    exe.backward(mx.nd.ones(64), is_train=False)
    assert set(exe.grad_dict["x"].asnumpy()) == {1}
    exe.backward(mx.nd.ones(64))
    assert set(exe.grad_dict["x"].asnumpy()) == {0, 2}
