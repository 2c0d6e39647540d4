"""Executors, modules and blocks on graphs that their data cuts into pieces."""

import numpy as np
import pytest

import symbind as mx
from tests.formats.onnx.graphs import assert_close, normal
from tests.runtime.steered import BRANCHES, GROWING, agreeing, assert_same, built

pytestmark = pytest.mark.usefixtures("reference_target")


def bound(proto, **inputs):
    symbol, weights, _ = mx.onnx.import_model(proto)
    arrays = {name: mx.nd.array(x, dtype=x.dtype) for name, x in inputs.items()}
    return symbol.bind(mx.cpu(), weights | arrays, grad_req="null", target="cpu")


def test_an_executor_runs_loops_and_branches_that_the_data_steers():
    limits = [{"x": normal(9, 3), "limit": np.array(limit, "f")} for limit in (60, 0, 90)]
    signs = [{"x": sign * np.ones((2, 3), "f")} for sign in (1, -1)]
    growing, branches = built(GROWING, w=normal(3, 3)), built(BRANCHES, w=normal(3, 5), six=[6])
    for proto, feeds in ((growing, limits), (branches, signs)):
        executor, prepared = bound(proto, **feeds[0]), agreeing(proto, feeds)
        for feed in feeds:
            assert_same([y.asnumpy() for y in executor.forward(**feed)], list(prepared.run(feed)))


LENGTHENING = """(float[1] x) => (float[?] y) {
    y = Loop(steps, "", x) <body = step (int64 i, bool on, float[?] a)
        => (bool on, float[?] b) { b = Concat<axis=0>(a, x) }>
}"""


def test_an_executor_knows_the_shape_of_a_growing_loop():
    executor = bound(built(LENGTHENING, steps=100), x=np.full(1, 3, "f"))
    (output,) = executor.outputs
    executor.forward()
    assert_same(output.asnumpy(), np.full(101, 3, "f"))


def test_an_executor_plans_once_for_all_the_steps_of_a_very_long_one():
    executor = bound(built(LENGTHENING, steps=10_001), x=np.full(1, 3, "f"))
    assert_same(executor.forward()[0].asnumpy(), np.full(10_002, 3, "f"))
    assert executor._runner._session.plan_count <= 2


def test_weights_after_a_branch_cannot_be_inferred_and_the_branch_is_named():
    symbol = mx.onnx.import_model(built(BRANCHES, w=normal(3, 5), six=[6]))[0]
    with pytest.raises(mx.MXNetError, match=r"'chosen' .* condition must be known at bind"):
        mx.sym.FullyConnected(symbol, num_hidden=2).simple_bind(mx.cpu(), "null", x=(2, 3))


def test_a_module_predicts_through_a_branch():
    proto = built(BRANCHES, w=normal(3, 5), six=[6])
    symbol, weights, _ = mx.onnx.import_model(proto)
    module = mx.mod.Module(symbol, ["x"], None)
    module.bind([("x", (2, 3))], for_training=False)
    module.set_params(weights, {})
    for x in (np.ones((2, 3), "f"), -np.ones((2, 3), "f"), np.ones((7, 3), "f")):
        module.forward(mx.io.DataBatch([mx.nd.array(x)]))
        assert_same(module.get_outputs()[0].asnumpy(), agreeing(proto, []).run(x)[0])


def masked_network():
    data = mx.sym.var("data")
    hidden = mx.sym.FullyConnected(data, mx.sym.var("w"), num_hidden=3, no_bias=True)
    kept = mx.sym.contrib.boolean_mask(hidden, mx.sym.var("mask"))
    return mx.sym.FullyConnected(kept, mx.sym.var("w"), num_hidden=3, no_bias=True)


def test_boolean_mask_through_a_predictor():
    w, x = normal(3, 3), normal(5, 3)
    predictor = mx.Predictor(masked_network(), {"w": w})
    for mask in ([1, 0, 2, 0, -1], [0] * 5):
        (y,) = predictor(data=x, mask=np.array(mask))
        assert_close(y, (x @ w.T)[np.flatnonzero(mask)] @ w.T)


@pytest.mark.parametrize("req", ["write", "add"])
def test_boolean_mask_under_bind_with_its_gradient(req):
    w, x, symbol = normal(3, 3), normal(5, 3), masked_network()
    assert symbol.infer_shape_partial(data=(5, 3), mask=(5,))[:2] == (
        [(5, 3), (3, 3), (5,)],
        [(0, 3)],
    )
    executor = symbol.simple_bind(mx.cpu(), req, data=(5, 3), mask=(5,))
    for mask in ([1, 0, 1, 0, 1], [0] * 5, [0, 1, 0, 0, 0]):
        for gradient in executor.grad_arrays:
            gradient[:] = 1
        chosen, before = np.flatnonzero(mask), req == "add"
        (y,) = executor.forward(True, data=x, w=w, mask=np.array(mask))
        assert_close(y.asnumpy(), x[chosen] @ w.T @ w.T)
        executor.backward(head := normal(len(chosen), 3))
        spread = np.zeros_like(x)
        spread[chosen] = head @ w
        assert_close(executor.grad_dict["data"].asnumpy(), spread @ w + before)
        both_uses = head.T @ x[chosen] @ w.T + spread.T @ x
        assert_close(executor.grad_dict["w"].asnumpy(), both_uses + before)
        assert (executor.grad_dict["mask"].asnumpy() == before).all()


def test_a_module_learns_from_the_samples_that_a_mask_keeps():
    data, label = mx.sym.var("data"), mx.sym.var("softmax_label")
    hidden, kept = (mx.sym.contrib.boolean_mask(x, label >= 0) for x in (data, label))
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(hidden, num_hidden=2), kept)
    x = normal(32, 3)
    y = np.where(x[:, 1] > 0.5, -1, x[:, 0] > 0)
    module = mx.mod.Module(net)
    module.bind([("data", x.shape)], [("softmax_label", y.shape)])
    module.init_params()
    module.init_optimizer(optimizer_params={"learning_rate": 2})
    for count in (32, 20) * 8 + (32,):
        module.forward_backward(mx.io.DataBatch([mx.nd.array(x[:count])], [mx.nd.array(y[:count])]))
        module.update()
    np.testing.assert_array_equal(module.get_outputs()[0].asnumpy().argmax(1), y[y >= 0])


def test_a_hybrid_block_with_a_mask_has_the_gradients_of_the_eager_one():
    class Masked(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.first, self.norm = mx.gluon.nn.Dense(4), mx.gluon.nn.BatchNorm()

        def hybrid_forward(self, F, x):
            hidden = self.first(x)
            return self.norm(F.contrib.boolean_mask(hidden, x.sum(1) > 0)) ** 3

    found = []
    for is_hybrid in (False, True):
        mx.random.seed(0)
        (block := Masked()).initialize(mx.init.Normal(1))
        block.hybridize(is_hybrid)
        (x := mx.nd.array(normal(12, 3))).attach_grad()
        with mx.autograd.record():
            y = block(x)
        y.backward()
        found.append([y, x.grad, block.first.weight.grad(), block.norm.running_mean.data()])
    for eager, hybrid in zip(*found, strict=True):
        assert_close(hybrid.asnumpy(), eager.asnumpy(), 1e-4)


def test_the_float16_gradients_of_several_pieces_add_up_in_float32():
    x, mask = mx.sym.var("x", dtype="float16"), mx.sym.var("mask")
    kept = mx.sym.contrib.boolean_mask(x, mask)
    net = mx.sym.Group([x, x, x, kept])
    executor = net.simple_bind(mx.cpu(), {"x": "write"}, x=(1, 1), mask=(1,))
    executor.forward(True, mask=np.ones(1))
    executor.backward([np.full((1, 1), head) for head in (2048, 1, 1, 2)])
    assert executor.grad_dict["x"].asscalar() == 2052
