"""One program serves a quantised layer at every batch and size."""

import numpy as np
import pytest

from symbind.onnxruntime import InferenceSession
from tests.ops.onnx.nodes import Node, floats, whole

U8, I8, F = np.uint8, np.int8, np.float32
IMAGES = [(2, 64, 9, 12), (3, 64, 14, 5), (5, 64, 4, 7)]
ROWS = [(2, 9, 48), (3, 70, 48), (7, 2, 48)]
FILTERS = F(0.1), U8(7), whole(I8, 64, 64, 3, 3), F(0.001), I8(3), F(0.5), U8(128)
NIBBLES = whole(U8, 20, 3, 8), floats(20, 3)


@pytest.mark.parametrize(
    "op, shapes, stored, attrs",
    [
        ("MatMulInteger", ROWS, (whole(I8, 48, 20), U8(9), whole(I8, 20)), {}),
        ("QLinearConv", IMAGES, FILTERS, {"pads": [1] * 4}),
        ("QLinearConv", IMAGES, FILTERS, {"strides": [2, 2]}),
        ("com.microsoft.MatMulNBits", ROWS, NIBBLES, {"K": 48, "N": 20, "block_size": 16}),
    ],
)
def test_other_shapes_than_the_first(op, shapes, stored, attrs):
    inputs = [floats(*shape) if "NBits" in op else whole(U8, *shape) for shape in shapes]
    model = Node(op, inputs[0], *stored, **attrs).model
    for at, extent in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
        if len({shape[at] for shape in shapes}) > 1:
            extent.dim_param = f"n{at}"
    session = InferenceSession(model.SerializeToString())
    for x in inputs:
        (found,), (expected,) = session.run(None, {"x0": x}), Node(op, x, *stored, **attrs).run()
        np.testing.assert_allclose(found, expected, 0, 1e-3)
    assert session._served.plan_count == 1
