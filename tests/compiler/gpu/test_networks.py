"""Whole networks, through `mx.gpu()`."""

import numpy as np
import pytest

import symbind as mx
from symbind.compiler.gpu.devices import devices
from tests.compiler.gpu import networks
from tests.compiler.gpu.checks import check_ptx
from tests.compiler.gpu.networks import assert_close, bound, step


@pytest.mark.parametrize("name", ["convolutional", "transformer", "recurrent"])
def test_forward_and_backward_match_ref(name):
    network = getattr(networks, name)
    program = bound(network, mx.cpu(), target="gpu").program()
    assert "on host" not in program.describe()
    check_ptx(program)
    if devices():
        executor = bound(network, mx.gpu())
        assert executor.debug_str().startswith("Target gpu")
        assert_close(step(executor), step(bound(network, mx.cpu(), target="ref")))


def test_inference_follows_changes_to_the_weights(device):
    outputs = []
    for ctx, target in ((mx.gpu(), None), (mx.cpu(), "ref")):
        executor = bound(networks.convolutional, ctx, grad_req="null", target=target)
        for variance in (1, 4):
            executor.aux_arrays[1][:] = variance
            outputs.append(executor.forward()[0].asnumpy())
    assert_close(outputs[:2], outputs[2:])


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_module_trains_as_on_the_cpu(device, optimizer):
    rng = np.random.default_rng(0)
    data, labels, weight = rng.normal(size=(8, 5)), rng.integers(3, size=8), rng.normal(size=(3, 5))
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, no_bias=True, name="fc")

    def trained(ctx):
        module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"), context=ctx)
        start = {"fc_weight": mx.nd.array(weight)}
        batches = mx.io.NDArrayIter(data, labels, 4)
        module.fit(batches, num_epoch=2, optimizer=optimizer, arg_params=start)
        return module.get_params()[0]["fc_weight"].asnumpy()

    assert_close(trained(mx.gpu()), trained(mx.cpu()))
    assert_close(trained([mx.gpu(), mx.cpu()]), trained(mx.cpu()))


@pytest.mark.parametrize("name", ["sgd_mom_update", "adam_update", "rmsprop_update"])
def test_the_updates_of_optimizers(name):
    symbol = getattr(mx.sym, name)(lr=0.1, wd=0.01, clip_gradient=1, name="step")
    shapes = dict.fromkeys(symbol.list_inputs(), (3, 5))

    def updated(ctx, target):
        executor = bound(lambda: (symbol, shapes), ctx, grad_req="null", target=target)
        return [y.asnumpy() for y in (*executor.forward(is_train=True), *executor.aux_arrays)]

    check_ptx(symbol.simple_bind(mx.cpu(), "null", target="gpu", **shapes).program(True))
    if devices():
        assert_close(updated(mx.gpu(), None), updated(mx.cpu(), "ref"))


def test_a_check_on_the_host_fails_the_run_and_not_the_next(device):
    x = mx.sym.take(mx.sym.var("x") * 2, mx.sym.var("at"), mode="raise") + 1
    executor = x.simple_bind(mx.gpu(), x=(3,), at=(1,), grad_req="null")
    assert "on host" in executor.debug_str()
    with pytest.raises(mx.MXNetError):
        executor.forward(x=[1, 2, 3], at=[7])[0].asnumpy()
    assert executor.forward(at=[2])[0].asnumpy().tolist() == [7]


def test_arrays_of_the_host_can_be_bound(device):
    x, grad = mx.nd.array([1, 2]), mx.nd.array([10, 10])
    executor = mx.sym.square(mx.sym.var("x")).bind(mx.gpu(), [x], [grad], "add")
    for _ in range(2):
        executor.forward(is_train=True)
        executor.backward(mx.nd.ones(2))
        x += 1
    assert grad.asnumpy().tolist() == [16, 20]


def test_a_predictor_runs_on_the_device(device):
    symbol = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="fc")
    predictor = mx.Predictor(symbol, {"fc_weight": mx.nd.array([[2, 3]])}, {}, mx.gpu())
    assert predictor.predict(np.array([[1, 10]], np.float32))[0].tolist() == [[32]]
