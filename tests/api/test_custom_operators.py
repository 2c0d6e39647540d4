import json

import numpy as np
import pytest

import symbind as mx
from symbind.test_utils import (
    check_numeric_gradient,
    check_symbolic_backward,
    check_symbolic_forward,
)

pytestmark = pytest.mark.usefixtures("reference_target")

X = np.array([[1.0, -2.0], [0.5, 3.0]])


class Powers(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        if (in_data[0] == 13).asnumpy().any():
            raise ValueError("unlucky")
        for index, out in enumerate(out_data):
            self.assign(out, req[index], in_data[0] ** (index + 2))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        for index, grad in enumerate(out_grad):
            self.assign(in_grad[0], "add", grad * (index + 2) * in_data[0] ** (index + 1))


@mx.operator.register("powers")
class PowersProp(mx.operator.CustomOpProp):
    def __init__(self, count="1"):
        super().__init__()
        self.count = int(count)

    def list_outputs(self):
        return [f"power{index + 2}" for index in range(self.count)]

    def create_operator(self, ctx, shapes, dtypes):
        return Powers()


def powers(**attrs):
    return mx.sym.Custom(mx.sym.var("x"), op_type="powers", name="p", **attrs)


def test_several_outputs_survive_json_and_have_their_gradients():
    symbol = mx.sym.load_json(powers(count=2, lr_mult=0.5).tojson())
    assert symbol.list_outputs() == ["p_power2", "p_power3"]
    assert json.loads(symbol.tojson())["nodes"][1]["attrs"]["count"] == "2"
    check_symbolic_forward(symbol, [X], [X**2, X**3])
    check_symbolic_backward(symbol[1], {"x": X}, [np.ones((2, 2))], {"x": 3 * X**2})
    check_numeric_gradient(symbol, [X], dtype=np.float64, rtol=1e-5)


def test_the_checks_of_test_utils_can_fail():
    with pytest.raises(AssertionError, match="p_power2 differs"):
        check_symbolic_forward(powers(), [X], [X])
    with pytest.raises(AssertionError, match="gradient of x differs"):
        check_symbolic_backward(powers(), [X], [np.ones((2, 2))], [X])
    with pytest.raises(AssertionError, match="finite differences"):
        check_numeric_gradient(mx.sym.BlockGrad(powers()), [X])


def test_gradients_add_up():
    executor = powers().simple_bind(mx.cpu(), grad_req="add", x=X.shape)
    executor.forward(True, x=X)
    for _ in range(2):
        executor.backward(mx.nd.ones(X.shape))
    np.testing.assert_array_equal(executor.grad_dict["x"].asnumpy(), 4 * X)


@pytest.mark.parametrize("target", ["ref", "cpu"])
def test_an_exception_is_reported_and_the_executor_goes_on(target):
    executor = powers().simple_bind(mx.cpu(), x=(1,), target=target)
    with pytest.raises(mx.MXNetError, match=r"forward of the custom operator 'powers'.*unlucky"):
        executor.forward(x=[13])[0].asnumpy()
    assert executor.forward(x=[3])[0].asscalar() == 9


def test_registering_a_name_again_replaces_the_operator():
    for count in (1, 2):
        mx.operator.register("again")(
            type("Again", (PowersProp,), {"count": count, "__init__": lambda self: None})
        )
        assert len(mx.nd.Custom(mx.nd.ones((1, 1)), op_type="again")) == count


def test_a_graph_with_an_unregistered_operator_loads_and_can_be_cut():
    text = mx.sym.Custom(mx.sym.relu(mx.sym.var("x"), name="r"), op_type="powers").tojson()
    symbol = mx.sym.load_json(text.replace("powers", "elsewhere"))
    check_symbolic_forward(symbol.get_internals()["r_output"], [X], [X.clip(0)])
    with pytest.raises(mx.MXNetError, match="No custom operator is registered as 'elsewhere'"):
        symbol.simple_bind(mx.cpu(), x=(1,))


def test_mistakes_are_named():
    with pytest.raises(mx.MXNetError, match="needs the attribute op_type"):
        mx.sym.Custom(mx.sym.var("x"))
    with pytest.raises(mx.MXNetError, match="unexpected keyword argument 'cuont'"):
        powers(cuont=2)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (["a", "b"], "['a', 'b']"),
        ((np.int64(8), np.float32(0.1)), "(8, 0.1)"),
        (np.array([1, 2]), "[1 2]"),
    ],
)
def test_attributes_arrive_as_the_text_that_mxnet_gives(value, text):
    seen = []

    @mx.operator.register("noting")
    class Noting(mx.operator.CustomOpProp):
        def __init__(self, note):
            super().__init__()
            seen.append(note)

    layer = mx.sym.Custom(mx.sym.var("data"), op_type="noting", note=value)
    assert {*seen, layer.attr("note")} == {text} and seen
