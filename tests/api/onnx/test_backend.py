"""The backend: its inputs and outputs, and the programs that it keeps."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import symbind as mx
from tests.formats.onnx.graphs import assert_close, model, normal

SUM = "(float[N,3] x, int64[1] axes) => (float[?,?] total) { total = ReduceSum(x, axes) }"


def prepare(text=SUM, **options):
    return mx.onnx.backend.prepare(model(text), target="ref", **options)


def test_inputs_and_outputs_by_position_or_name():
    prepared, x = prepare(), normal(2, 3)
    assert_close(prepared.run([x, [0]])[0], x.sum(0, keepdims=True))
    assert_close(prepared.run({"axes": [1], "x": x.tolist()})["total"], x.sum(1, keepdims=True))
    assert prepare("(float x) => (float y) { y = Neg(x) }").run(np.float32(2)) == (-2,)


def test_a_program_is_keyed_on_shapes_and_deciding_values_only():
    prepared, counts = prepare(), []
    for seed, (rows, axis) in enumerate([(2, 0), (2, 0), (2, 1), (4, 1), (2, 0)]):
        x = normal(rows, 3, seed=seed)
        assert_close(prepared.run([x, [axis]])[0], x.sum(axis, keepdims=True))
        counts.append(prepared.program_count)
    assert counts == [1, 1, 2, 3, 3]


def test_threads_share_a_bounded_set_of_programs():
    prepared = prepare(max_programs=3)
    batches = [normal(1 + seed % 7, 3, seed=seed) for seed in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: prepared.run([x, [1]])[0], batches))
    for x, total in zip(batches, results, strict=True):
        assert_close(total, x.sum(1, keepdims=True))
    assert prepared.program_count == 3


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([normal(2, 3)], r"Expected the inputs \(x, axes\)"),
        ({"x": normal(2, 3)}, "missing: axes"),
        ({"x": normal(2, 3), "axis": [0]}, "Did you mean 'axes'"),
        ([normal(2, 4), [0]], r"must have shape \('N', 3\)"),
        ([normal(2, 3), [0.5]], "must be int64, not float64"),
        ([normal(2, 3), [2**63]], "do not fit int64"),
        ([normal(2, 3), [5]], "axis 5 is out of range"),
    ],
)
def test_bad_inputs(inputs, message):
    with pytest.raises(mx.MXNetError, match=message):
        prepare().run(inputs)


def test_outputs_can_be_pickled():
    outputs = pickle.loads(pickle.dumps(prepare().run([[[1, 2, 3]], [1]])))
    assert outputs["total"] == outputs[0] == 6


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="Did you mean 'float16'"):
        prepare(float_16=True)
    with pytest.raises(mx.MXNetError, match="device must be CPU"):
        mx.onnx.backend.prepare(model(SUM), object())


def test_good_input_runs_after_an_error():
    prepared = prepare("(float[3] x, int64[1] at) => (float[1] y) { y = Gather(x, at) }")
    with pytest.raises(mx.MXNetError, match="outside its axis"):
        prepared.run([[1, 2, 3], [3]])
    assert prepared.run([[1, 2, 3], [-1]])[0] == [3]


def test_the_rest_of_the_standard_interface(monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "ref")
    backend, x = mx.onnx.backend, normal(2, 3)
    node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_close(backend.run_node(node, [x, np.float32(0)])[0], np.minimum(x, 0))
    assert_close(backend.run_model(model(SUM), [x, [0]])[0], x.sum(0, keepdims=True))
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    assert backend.is_compatible(model(SUM))
    assert not backend.is_compatible(model("(float[2,2] x) => (float y) { y = Magic(x) }"))
