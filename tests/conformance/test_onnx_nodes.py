"""The onnx package's node tests, through the backend. Each passes or is a listed refusal."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import symbind as mx
from symbind.formats.onnx import protos
from symbind.graph.types import DTYPES

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(3600)]

# Exactly the cases that are refused, so that no other can become one unnoticed.
REFUSED = set(re.findall(r"^\w+", Path(__file__).with_name("onnx_refusals.txt").read_text(), re.M))
# These expect the very numbers of NumPy's generator, which ONNX does not prescribe.
DRAWN = "test_bernoulli"
# These expect the rounding errors of one FFT in float32, where the exact result is 0.
INVERSE_TRANSFORMS = ("test_dft_inverse", "test_dft_inverse_opset19")


def is_on_numeric_tensors(case):
    """Exotic numbers, such as float8 and int4, count too: they are among the refusals."""
    in_default_domain = all(node.domain in ("", "ai.onnx") for node in case.model.graph.node)
    others = {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING}
    return in_default_domain and not element_types(case) & others


def interface(case):
    return [value.type for value in (*case.model.graph.input, *case.model.graph.output)]


def element_types(case):
    return {protos.contained(type_).tensor_type.elem_type for type_ in interface(case)}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return list(filter(is_on_numeric_tensors, load_model_tests(kind="node")))


def as_array(value):
    if value is None or isinstance(value, list):  # an empty optional, or a sequence
        return value and list(map(as_array, value))
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def assert_agrees(case, output, wanted):
    if not isinstance(wanted, np.ndarray):
        assert type(output) is type(wanted)
        for pair in zip(output or (), wanted or (), strict=True):
            assert_agrees(case, *pair)
        return
    assert (output.shape, output.dtype) == (wanted.shape, wanted.dtype)
    if case.name.startswith(DRAWN):
        assert set(output.flat) <= {0, 1}
    elif wanted.dtype.name == "bfloat16":  # to two of its steps, as in ONNX's own runner
        pair = output.astype(np.float32), wanted.astype(np.float32)
        np.testing.assert_allclose(*pair, max(case.rtol, 2**-6), case.atol)
    elif wanted.dtype.kind == "f":
        np.testing.assert_allclose(output, wanted, case.rtol, case.atol)
    else:
        np.testing.assert_array_equal(output, wanted)


def check(case, target):
    prepared = mx.onnx.backend.prepare(case.model, target=target)
    for inputs, expected in case.data_sets:
        outputs = prepared.run(list(map(as_array, inputs)))
        if case.name in INVERSE_TRANSFORMS:
            exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
            expected = [np.stack([exact.real, exact.imag], -1).astype(np.float32)]
        for output, wanted in zip(outputs, map(as_array, expected), strict=True):
            assert_agrees(case, output, wanted)


def is_on_numpys_types(case):
    return all(onnx.helper.tensor_dtype_to_np_dtype(code) in DTYPES for code in element_types(case))


@pytest.mark.parametrize("target", ["ref", "cpu"])
def test_each_case_passes_or_is_a_listed_refusal(cases, target):
    refused, wrong = {}, {}
    for case in cases:
        try:
            check(case, target)
        except (mx.MXNetError, AssertionError) as error:
            is_refusal = isinstance(error, mx.MXNetError) and "not supported" in str(error)
            (refused if is_refusal else wrong)[case.name] = str(error)
    judged = [case for case in cases if not case.name.startswith(DRAWN)]
    for kind, group in {"all": judged, "NumPy's": list(filter(is_on_numpys_types, judged))}.items():
        passed = sum(case.name not in refused | wrong for case in group)
        print(f"{target}, on {kind} types: {passed} of {len(group)} pass")
    assert not wrong
    assert not {name: why for name, why in refused.items() if name not in REFUSED}
    assert not REFUSED & {case.name for case in cases} - refused.keys(), "these pass now"


def test_types_follow_from_rules_and_graphs_survive_json(cases):
    for case in cases:
        if case.name in REFUSED or any(map(protos.containers, interface(case))):
            continue
        symbol, _, _ = mx.onnx.import_model(case.model)
        loaded = mx.sym.load_json(symbol.tojson())
        declared = [as_array(y).dtype for y in case.data_sets[0][1]]
        expected = [np.float32 if dtype.name == "bfloat16" else dtype.type for dtype in declared]
        assert loaded.tojson() == symbol.tojson(), case.name
        assert loaded.infer_type()[1] == expected, case.name
