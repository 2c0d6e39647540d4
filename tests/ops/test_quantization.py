"""MXNet's quantisation follows its documented formulas."""

import numpy as np
import pytest

import symbind as mx

contrib, array = mx.nd.contrib, mx.nd.array
X = [-3, -1, -0.5, 0, 0.31, 2, 5]


def listed(results):
    return [y.asnumpy().tolist() for y in results]


@pytest.mark.parametrize(
    ("out_type", "expected"),
    [
        ("uint8", [[0, 0, 43, 85, 111, 255, 255], [-1], [2]]),
        ("int8", [[-127, -64, -32, 0, 20, 127, 127], [-2], [2]]),
    ],
)
def test_there_and_back(out_type, expected):
    results = contrib.quantize(array(X), array([-1]), array([2]), out_type=out_type)
    assert listed(results) == expected and results[0].dtype == np.dtype(out_type)
    calibrated = contrib.quantize_v2(array(X), out_type, min_calib_range=-1, max_calib_range=2)
    assert listed(calibrated) == expected
    back = contrib.dequantize(*results).asnumpy()
    np.testing.assert_allclose(back, np.clip(X, *expected[1], *expected[2]), atol=0.008)


def test_the_range_may_come_from_the_data():
    assert listed(contrib.quantize_v2(array([-5, 1, 2]))) == [[-127, 25, 51], [-5], [5]]
    assert listed(contrib.quantize_v2(array([0, 0]))) == [[0, 0], [0], [0]]
    sums = array([-(2**30), 0, 10**7, 2**28], dtype="int32")
    assert listed(contrib.requantize(sums, array([-10]), array([4]))) == [
        [-127, 0, 1, 32],
        [-5],
        [5],
    ]


def test_auto_is_unsigned_for_a_calibrated_range_from_zero():
    net = mx.sym.contrib.quantize_v2(
        mx.sym.var("x"), out_type="auto", min_calib_range=0, max_calib_range=2
    )
    assert net.infer_type(x="float32")[1] == [np.uint8, np.float32, np.float32]
    assert listed(net.eval(x=array([0, 2]))) == [[0, 255], [0], [2]]
