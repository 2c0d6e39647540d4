from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symbind as mx
from symbind.compiler import Target, make_target
from symbind.runtime.session import Session

nd, sym = mx.nd, mx.sym
WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)
dense = sym.FullyConnected(sym.var("data"), num_hidden=2, no_bias=True, name="fc")
model = sym.LinearRegressionOutput(dense, sym.var("wanted"), name="out")


@pytest.mark.concurrent
def test_threads_get_their_own_answers_at_any_size(any_engine, any_target):
    predictor = mx.Predictor(model, {"fc_weight": WEIGHT}, engine=any_engine, max_plans=3)
    random = np.random.default_rng(0)
    batches = [random.random((size % 5 + 1, 3)) for size in range(60)]
    with ThreadPoolExecutor(6) as pool:
        for batch, (output,) in zip(batches, pool.map(predictor, batches), strict=True):
            assert_allclose(output, batch @ WEIGHT.T, rtol=1e-5)


def test_the_weights_are_the_callers_arrays():
    weight = nd.array(WEIGHT)
    predictor = mx.Predictor(model, {"arg:fc_weight": weight, "unused": weight})
    (before,) = predictor.predict(data=nd.ones((1, 3)))
    weight *= 2
    assert_array_equal([before, predictor([[1, 1, 1]])[0]], [[[3, 12]], [[6, 24]]])


def test_only_recent_plans_are_kept():
    compiled = []

    def note(computation):
        compiled.append(computation.results()[0].shape[0])
        return computation

    ref = make_target("ref")
    target = Target("noting", [note, *ref.passes], ref.lower)
    predictor = mx.Predictor(model, {"fc_weight": WEIGHT}, target=target, max_plans=2)
    for size in 1, 2, 1, 2, 3, 4, 1:
        predictor(np.ones((size, 3)))
    assert compiled == [1, 2, 3, 4, 1]


def test_a_checkpoint_loads(tmp_path):
    sym.SoftmaxOutput(dense, name="softmax").save(tmp_path / "net-symbol.json")
    nd.save(tmp_path / "net-0003.params", {"arg:fc_weight": nd.ones((2, 3))})
    predictor = mx.Predictor.load(tmp_path / "net", 3)
    assert (predictor.input_names, predictor.output_names) == (["data"], ["softmax_output"])
    assert_array_equal(predictor(np.ones((1, 3)))[0], [[0.5, 0.5]])


def test_bad_calls_are_refused_and_do_no_harm():
    predictor = mx.Predictor(model, {"fc_weight": WEIGHT})
    with pytest.raises(mx.MXNetError, match=r"'fc' .* shape \(2, 4\), but it has \(2, 3\)"):
        predictor(np.ones((1, 4)))
    with pytest.raises(mx.MXNetError, match="Did you mean 'data'"):
        predictor(dat=np.ones((1, 3)))
    with pytest.raises(mx.MXNetError, match="too many inputs"):
        predictor(1, 2, 3)
    with pytest.raises(mx.MXNetError, match="nor the inputs give fc_weight"):
        mx.Predictor(model)(np.ones((1, 3)))
    assert_array_equal(predictor(np.ones((1, 3)))[0], [[3, 12]])


def test_calls_keep_their_own_values_until_backward(any_target):
    weight = mx.nd.array([2.0])
    net = mx.sym.broadcast_mul(mx.sym.square(mx.sym.var("x")), mx.sym.var("w"))
    session = Session(net.ports, {"w": weight.handle}, target=any_target)
    xs = [np.float32([1, 2]), np.float32([3, 4, 5]), np.float32([6, 7])]
    calls = [session.call({"x": x}, True, ["x", "w"]) for x in xs]
    for x, call in zip(xs, calls, strict=True):
        gradients = call.backward({0: np.ones_like(x)})
        assert call.outputs[0].to_numpy().tolist() == (2 * x * x).tolist()
        assert gradients["x"].to_numpy().tolist() == (4 * x).tolist()
        assert gradients["w"].to_numpy().tolist() == [(x * x).sum()]
