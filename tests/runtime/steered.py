"""Models whose data decides a size or a branch, and ONNX Runtime as their oracle."""

import numpy as np
import onnxruntime

import symbind as mx
from tests.formats.onnx.graphs import assert_close, model

NUMBERS = {"zero": 0, "one": 1, "first": [0], "second": [1], "rest": [-1], "yes": True}
NUMBERS |= {"naught": np.float32(0), "unit": np.float32(1), "half": np.float32(0.5)}


def built(text, **weights):
    return model(text, **{name: x for name, x in NUMBERS.items() if name in text} | weights)


def assert_same(found, expected):
    if isinstance(expected, list):
        assert isinstance(found, list)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif expected is None:
        assert found is None
    else:
        assert_close(found, expected, 1e-5 if expected.dtype.kind == "f" else 0)


def agreeing(proto, feeds, target=None):
    """The prepared model, once it has agreed with ONNX Runtime on each feed."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    oracle = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    prepared = mx.onnx.backend.prepare(proto, target=target)
    for feed in feeds:
        assert_same(list(prepared.run(feed)), oracle.run(None, feed))
    return prepared


BRANCHES = """(float[N,3] x) => (float[] y) {
    corner = ReduceSum<keepdims=0>(x)
    positive = Greater(corner, naught)
    chosen = If(positive) <
        then_branch = wide () => (float[] a) { a = MatMul(x, w) },
        else_branch = narrow () => (float[] b) { b = Reshape(x, six) }
    >
    y = Neg(chosen)
}"""


GROWING = """(float[N,3] x, float limit) => (float[?,3] y, float[?,1,3] added) {
    y, added = Loop("", yes, x) <body = step (int64 i, bool on, float[?,3] a)
            => (bool more, float[?,3] b, float[1,3] row) {
        mixed = MatMul(a, w)
        peak = ReduceMax(mixed, first)
        row = Cos(peak)
        b = Concat<axis=0>(a, row)
        sizes = Abs(b)
        total = ReduceSum<keepdims=0>(sizes)
        more = Less(total, limit)
    }>
}"""
