"""Models of one node, on symbind and on ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import symbind as mx

_random = np.random.default_rng(0)


def floats(*shape):
    return _random.standard_normal(shape).astype(np.float32)


def whole(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max + 1 if high is None else high
    return _random.integers(low, high, shape).astype(dtype)


class Node:
    """Its first input is fed, and the others are stored. None leaves an input out."""

    def __init__(self, op, *inputs, outputs=1, version=21, **attrs):
        domain, _, self.op = op.rpartition(".")
        names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
        kept = range(outputs) if isinstance(outputs, int) else outputs
        results = [f"y{at}" if at in kept else "" for at in range(max(kept) + 1)]
        first, *others = inputs
        code = helper.np_dtype_to_tensor_dtype(first.dtype)
        graph = helper.make_graph(
            [helper.make_node(self.op, names, results, domain=domain, **attrs)],
            "main",
            [helper.make_tensor_value_info("x0", code, first.shape)],
            [helper.make_empty_tensor_value_info(name) for name in results if name],
            [_stored(x, name) for x, name in zip(others, names[1:], strict=True) if name],
        )
        imports = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
        self.model = helper.make_model(graph, opset_imports=imports, ir_version=10)
        self.feed = {"x0": first}

    def run(self, target="ref"):
        return mx.onnx.backend.prepare(self.model, target=target).run(self.feed)

    def assert_as_on_onnxruntime(self, target="ref", share=1e-5, steps=0):
        """Floats within a share of their scale, and integers within so many steps."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        for found, expected in zip(self.run(target), session.run(None, self.feed), strict=True):
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            tolerance = share * np.abs(expected).max() if found.dtype.kind == "f" else steps
            np.testing.assert_allclose(found.astype(float), expected, 0, tolerance)


def _stored(x, name):
    tensor = x if isinstance(x, TensorProto) else numpy_helper.from_array(np.asarray(x))
    tensor.name = name
    return tensor
