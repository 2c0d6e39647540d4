"""`explain()`, on each front that has it."""

import io

import numpy as np
import pytest

import symbind as mx
from symbind import onnxruntime, sym

WINDOW = {"kernel": (3, 3), "num_filter": 2, "no_bias": True}


@pytest.fixture(autouse=True)
def on_cpu(monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "cpu")


def test_axes_have_letters_and_only_the_strictest_bound_is_shown():
    net = sym.Convolution(sym.Convolution(sym.var("x"), name="a", **WINDOW), name="b", **WINDOW)
    predictor = mx.Predictor(net, dict.fromkeys(["a_weight", "b_weight"], np.ones((2, 2, 3, 3))))
    assert predictor.explain() == "No program has been planned yet."
    predictor(np.ones((2, 2, 9, 12)))
    assert predictor.explain().splitlines() == [
        "Inference program 1, planned at x (2, 2, 9, 12)",
        "  x: (n, 2, h, w)",
        "  b_output: (n, 2, h - 4, w - 4)",
        "  layer 'b' needs h >= 5, w >= 5",
    ]


@pytest.mark.parametrize("load", [mx.onnx.backend.prepare, onnxruntime.InferenceSession])
def test_an_onnx_model_keeps_its_own_words_for_axes(load):
    free = {"dynamic": True, "dynamic_input_shapes": [("n", "dim.1")]}
    stream = mx.onnx.export_model(-sym.var("x"), {}, [(2, 3)], None, io.BytesIO(), **free)
    model, feed = load(stream.getvalue()), {"x": np.ones((4, 5), np.float32)}
    model.run(feed) if load is mx.onnx.backend.prepare else model.run(None, feed)
    assert "  x: (n, l)" in model.explain().splitlines()


def test_the_pictures_of_a_modules_executor_are_at_its_present_size():
    module = mx.mod.Module(sym.softmax(sym.var("data")) * 2, label_names=None)
    module.bind([("data", (4, 6))], for_training=False)
    module.init_params()
    arenas = []
    for rows in (50, 5000):
        module.forward(mx.io.DataBatch([mx.nd.ones((rows, 6))]))
        (exe,) = module._exec_group.execs
        assert f"float32[{rows}, 6]" in str(mx.viz.primitives(exe))
        assert "softmax" in exe.debug_str() and "softmax" in str(mx.viz.summary(exe))
        arenas.append(str(mx.viz.memory_plan(exe)))
    assert arenas[0] != arenas[1]
    assert exe.explain().count("Inference program") == 1
