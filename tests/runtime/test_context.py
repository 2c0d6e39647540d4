import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import symbind as mx
from symbind.runtime import context


def test_contexts_are_values():
    assert mx.cpu() == mx.Context("cpu", 0) == mx.Context(mx.cpu()) != mx.cpu(1)
    assert len({mx.cpu(), mx.cpu(0), mx.gpu(0), mx.cpu_pinned()}) == 3
    assert (str(mx.gpu(1)), mx.gpu(1).device_typeid) == ("gpu(1)", 2)
    assert pickle.loads(pickle.dumps(mx.gpu(1))) == mx.gpu(1)
    with pytest.raises(mx.MXNetError, match="choose from cpu, gpu"):
        mx.Context("tpu")


def test_a_block_sets_the_default_of_its_own_thread():
    with mx.cpu(1), ThreadPoolExecutor(1) as pool:
        with mx.cpu(2):
            assert mx.nd.zeros(1).context == mx.cpu(2)
        assert mx.nd.arange(1).context == mx.cpu(1)
        assert pool.submit(mx.current_context).result() == mx.cpu(0)
    assert mx.current_context() == mx.cpu(0)


def test_the_default_can_be_assigned():
    with mx.cpu(1):
        assert mx.Context.default_ctx == mx.cpu(1)
        mx.Context.default_ctx = mx.cpu(2)
        assert mx.nd.zeros(1).context == mx.cpu(2)
        mx.test_utils.set_default_context(mx.cpu(3))
        assert mx.current_context() == mx.cpu(3)
        with pytest.raises(mx.MXNetError, match="Expected a context"):
            mx.Context.default_ctx = "cpu"
    assert mx.Context.default_ctx == mx.cpu(0)


def test_a_missing_gpu_falls_back_with_one_warning(monkeypatch):
    monkeypatch.setattr(context, "_first_fallback", {})
    monkeypatch.delenv("SYMBIND_GPU_FALLBACK", raising=False)
    gpu = mx.gpu(mx.context.num_gpus())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = mx.nd.ones(2).as_in_context(gpu)
        (output,) = (mx.sym.var("x") * 3).bind(gpu, [data]).forward()
    assert [str(warning.message)[:24] for warning in caught] == [f"{gpu} is not available,"]
    assert caught[0].filename == __file__
    assert (output.context, output.asnumpy().tolist()) == (gpu, [3, 3])


def test_a_setting_makes_a_missing_gpu_an_error(monkeypatch):
    monkeypatch.setenv("SYMBIND_GPU_FALLBACK", "error")
    gpu = mx.gpu(mx.context.num_gpus())
    with pytest.raises(mx.MXNetError, match="is not available"):
        mx.nd.zeros(1, gpu)
    with pytest.raises(mx.MXNetError, match="is not available"):
        mx.sym.var("x").simple_bind(gpu, x=(1,))
