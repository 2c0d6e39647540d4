"""Products of bytes stay integers in an exported model, and are exact on ONNX Runtime."""

import numpy as np
import pytest

import symbind as mx
from tests.formats.onnx import graphs
from tests.formats.onnx.export.support import assert_same, exported, kinds


def extremes(dtype, *shape, seed=0):
    """Mostly the ends of the range, at which a saturating instruction would show."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.random.default_rng(seed).choice([low, high, high, 3], shape).astype(dtype)


def exported_again(text, x, free, **weights):
    symbol, arguments, states = mx.onnx.import_model(graphs.model(text, **weights))
    params = arguments | states
    model = exported(symbol, params, [x.shape], dynamic=True, dynamic_input_shapes=[free])
    for part in (x, x[:1, ..., 1:, :]):
        assert_same(model, symbol, params, x=part)
    return kinds(model)


@pytest.mark.parametrize(
    ("data", "filters", "zeros", "window"),
    [
        ("uint8", "int8", [0] * 4, "pads=[1, 0, 1, 2]"),
        ("int8", "int8", [-128, 5, 0, 127], "strides=[2, 1]"),
        ("uint8", "uint8", 131, 'strides=[2, 2], auto_pad="SAME_UPPER"'),
    ],
)
def test_a_quantised_convolution(data, filters, zeros, window):
    text = f"""({data}[n, 6, h, 7] x) => ({data}[n, 4, ?, ?] y) {{
        y = QLinearConv<group=2, {window}>(x, step, zero, w, steps, zeros, wide, zero, bias)
    }}"""
    found = exported_again(
        text,
        extremes(data, 2, 6, 8, 7),
        ("n", 6, "h", 7),
        step=np.float32(2**-4),
        zero=np.array(9, data),
        w=extremes(filters, 4, 3, 3, 3, seed=1),
        steps=np.full(np.shape(zeros), 2**-6, np.float32),
        zeros=np.array(zeros, filters),
        wide=np.float32(4),
        bias=np.int32([100, -7, 0, 9000]),
    )
    assert (found["ConvInteger"], found["Conv"]) == (len(np.unique(zeros)[:2]), 0)


@pytest.mark.parametrize("zeros", [np.int8(-3), np.int8([-128, 0, 127])])
def test_an_integer_product(zeros):
    text = "(uint8[n, t, 40] x) => (int32[n, t, 3] y) { y = MatMulInteger(x, w, zero, zeros) }"
    weights = {"w": extremes("int8", 40, 3, seed=1), "zero": np.uint8(7), "zeros": zeros}
    found = exported_again(text, extremes("uint8", 2, 5, 40), ("n", "t", 40), **weights)
    assert (found["MatMulInteger"], found["MatMul"]) == (1, 0)
