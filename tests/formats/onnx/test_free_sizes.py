"""Models whose batch, length, height or width is free get one program for all of them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import symbind as mx
from symbind.compiler.ref import ReferenceProgram
from symbind.graph import TensorType

FOLDER = Path(__file__).parent / "models"


@pytest.mark.parametrize("name", ["bert-torchscript", "distilgpt2-dynamo", "unet-torchscript"])
def test_an_exported_model_is_planned_once(name):
    without_kernels = replace(mx.make_target("cpu"), lower=ReferenceProgram)
    served = mx.onnx.backend.prepare(FOLDER / f"{name}.onnx", target=without_kernels)._served
    for batch, length in (2, 5), (1, 1), (3, 3), (1, 9):
        inputs = {}
        for x in served.model.inputs:
            free = [batch, *[length * (16 if len(x.shape) == 4 else 1)] * 3]
            shape = tuple(n if type(n) is int else free[at] for at, n in enumerate(x.shape))
            inputs[x.name] = TensorType(shape, x.dtype)
        served.session.program(inputs)
    assert served.session.plan_count == 1, served.session.explain()


DECODER = """
<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
step (float[batch, length, 32] q, float[batch, length, 16] k, int64[batch, total] mask,
      float[batch, 1, past, 16] keys, float[batch, 1, past, 16] values)
=> (float[batch, length, 32] y,
    float[batch, 1, total, 16] new_keys, float[batch, 1, total, 16] new_values)
<int64 one = {1}, int64[1] along = {1}, float zero = {0}, float unit = {1}>
{
    shape = Shape(mask)
    total = Gather(shape, one)
    %s
}
"""
GROUPED = """
    lengths = ReduceSum(mask, along)
    ends = Sub(lengths, one)
    ends32 = Cast<to = 6>(ends)
    total32 = Cast<to = 6>(total)
    y, new_keys, new_values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
        q, k, k, keys, values, ends32, total32)
"""
STANDARD = """
    limit = Cast<to = 1>(total)
    places = Range(zero, limit, unit)
    extents = Shape(q)
    length = Gather<axis = 0>(extents, along)
    column = Concat<axis = 0>(length, along)
    bias = Expand(places, column)
    y, new_keys, new_values = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1>(
        q, k, k, bias, keys, values)
"""


@pytest.mark.parametrize("attention", [GROUPED, STANDARD], ids=["grouped", "standard"])
def test_a_decoder_has_a_program_for_an_empty_cache_and_one_for_all_others(attention):
    model = onnx.parser.parse_model(DECODER % attention)
    ours = mx.onnx.backend.prepare(model, target="cpu")
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    draw = np.random.default_rng(0).standard_normal
    for batch, length, past in (1, 5, 0), (1, 1, 5), (1, 1, 1), (2, 1, 6), (1, 3, 7), (2, 2, 0):
        shapes = {"q": (batch, length, 32), "k": (batch, length, 16)}
        shapes |= dict.fromkeys(["keys", "values"], (batch, 1, past, 16))
        feed = {name: draw(shape, np.float32) for name, shape in shapes.items()}
        feed["mask"] = np.ones((batch, past + length), np.int64)
        for found, expected in zip(ours.run(feed), theirs.run(None, feed), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5)
    assert ours.program_count == 2, ours._served.session.explain()
