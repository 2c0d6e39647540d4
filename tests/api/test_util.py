"""mx.util, mx.log, mx.registry and mx.runtime."""

import io
import json
import re
import threading

import pytest

import symbind as mx


def test_numpy_shapes_spell_the_unknown_otherwise():
    net = mx.sym.transpose(mx.sym.var("x"))
    with mx.np_shape():
        assert net.infer_shape_partial(x=(-1, 3))[1] == [(3, -1)]
        assert net.infer_shape_partial()[1] == [None]
        assert net.infer_shape(x=(0, 3))[1] == [(3, 0)]
        assert net.simple_bind(mx.cpu(), x=(0, 3), target="ref").forward()[0].shape == (3, 0)
        assert "is_np_shape" in json.loads(net.tojson())["attrs"]
        assert mx.sym.var("x", shape=(None, 2)).infer_shape_partial()[1] == [(-1, 2)]
    assert net.infer_shape_partial(x=(0, 3))[1] == [(3, 0)]
    assert net.infer_shape_partial()[1] == [()]


def test_numpy_shapes_keep_a_saved_scalar():
    with mx.np_shape():
        mx.nd.save(stream := io.BytesIO(), [mx.nd.array(2), mx.nd.zeros((0, 3))])
    assert [x.shape for x in mx.nd.load(stream.getvalue())] == [(), (0, 3)]


def test_numpy_shapes_hold_in_one_scope_of_one_thread():
    @mx.use_np_shape
    class Probe:
        def method(self):
            thread = threading.Thread(target=lambda: seen.append(mx.is_np_shape()))
            thread.start()
            thread.join()
            return mx.is_np_shape()

        attribute = property(lambda self: mx.is_np_shape())
        static = staticmethod(lambda: mx.is_np_shape())

    seen = []
    assert Probe().method() and Probe().attribute and Probe().static()
    assert seen == [False] and not mx.is_np_shape()
    assert (mx.set_np_shape(True), mx.set_np_shape(False)) == (False, True)


def test_numpy_arrays_are_refused_on_use():
    decorated = mx.use_np(lambda: None)
    for use in (decorated, mx.util.set_np):
        with pytest.raises(mx.MXNetError, match=r"no mx\.np arrays"):
            use()
    assert not mx.is_np_shape() and not mx.is_np_array()


def test_a_logger_is_set_up_once(tmp_path):
    for _ in range(2):
        logger = mx.log.get_logger("test_util", tmp_path / "log", level=mx.log.INFO)
    logger.info("größe")
    logger.debug("hidden")
    logger.handlers.pop().close()
    assert re.fullmatch(r"I\d{4} [\d:]{8} \d+ .*\] größe\n", (tmp_path / "log").read_text("utf-8"))


def test_registries_of_one_class_share_their_names():
    register = mx.registry.get_register_func(mx.init.Initializer, "initializer")

    @mx.registry.get_alias_func(mx.init.Initializer, "initializer")("Sevens")
    @register
    class AllSeven(mx.init.Constant):
        pass

    create = mx.registry.get_create_func(mx.init.Initializer, "initializer")
    assert isinstance(mx.init.create("sevens", 7), AllSeven)
    assert create('["allseven", {"value": 7}]').value == 7
    assert mx.registry.get_registry(mx.init.Initializer)["xavier"] is mx.init.Xavier


def test_features():
    features = mx.runtime.Features()
    assert features.is_enabled("opencv") and not features.is_enabled("MKLDNN")
    assert features["CUDA"].enabled == bool(mx.util.get_gpu_count())
    with pytest.raises(RuntimeError, match="Did you mean 'CUDNN'"):
        features.is_enabled("cudn")
