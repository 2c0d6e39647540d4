import io
from collections import Counter

import numpy as np
import onnx
import onnxruntime

import symbind as mx
from tests.formats.onnx.graphs import normal


def run(model, **inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def exported(symbol, params, shapes, types=None, **options):
    stream = mx.onnx.export_model(symbol, params, shapes, types, io.BytesIO(), **options)
    model = onnx.load_from_string(stream.getvalue())
    onnx.checker.check_model(model, full_check=True)
    return model


def kinds(model):
    return Counter(node.op_type for node in model.graph.node)


def random_params(symbol, **shapes):
    """A value for each variable that is neither in `shapes` nor a label."""
    arguments, _, states = symbol.infer_shape(**shapes)
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    return {
        name: 0.5 + normal(*shape, seed=seed) ** 2
        if name.endswith("var")
        else normal(*shape, seed=seed) / 3
        for seed, (name, shape) in enumerate(zip(names, arguments + states, strict=True))
        if name not in shapes and not name.endswith("label")
    }


def assert_same(model, symbol, params, **inputs):
    expected = mx.Predictor(symbol, params, target="ref")(**inputs)
    for found, wanted in zip(run(model, **inputs), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4, strict=True)
