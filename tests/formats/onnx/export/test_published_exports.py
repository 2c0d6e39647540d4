"""Published MXNet models, exported and run by ONNX Runtime, against MXNet 1.9.1's outputs."""

import numpy as np
import onnx
import pytest

import symbind as mx
from tests.formats.onnx.export.support import kinds, run
from tests.formats.published import CUT, FOLDER, INDEX, assert_as_recorded, needs_models, recorder

# The others have their batch size written into their graphs, or take long to check twice.
DYNAMIC = ["lenet", "gluoncv-resnet18", "lffd-plate", "mobileface-id-v3", "yolo3-mobilefacedet"]

pytestmark = [
    pytest.mark.conformance,
    needs_models,
]


@pytest.fixture(scope="module")
def check():
    return recorder()


def export(check, name, path, compared_only=True, **options):
    """The model's file, and its inputs."""
    entry, folder = INDEX[name], FOLDER / name
    symbol = mx.sym.load(folder / "model-symbol.json")
    if entry["compare"] and compared_only:
        symbol = mx.sym.Group([symbol.get_internals()[output] for output in entry["compare"]])
    inputs = {
        name: check["model_input"](name, spec).astype(np.float32)
        for name, spec in entry["inputs"].items()
        if name in symbol.list_inputs()
    }
    shapes = {name: x.shape for name, x in inputs.items()}
    if "params" in entry["files"]:
        weights = folder / "model-0000.params"
    else:
        arguments, _, states = symbol.infer_shape(**shapes)
        names = symbol.list_arguments() + symbol.list_auxiliary_states()
        weights = {
            name: check["stand_in"](name, shape, entry["gain"]).astype(np.float32)
            for name, shape in zip(names, arguments + states, strict=True)
            if name not in inputs
        }
    mx.onnx.export_model(symbol, weights, shapes, onnx_file_path=path, **options)
    return onnx.load(path), inputs


@pytest.mark.parametrize("name", INDEX)
def test_onnx_runtime_gives_the_recorded_outputs(check, name, tmp_path):
    model, inputs = export(check, name, tmp_path / "model.onnx", dynamic=name in DYNAMIC)
    onnx.checker.check_model(model, full_check=True)
    assert not any(x.name.endswith("label") for x in model.graph.input)
    outputs = run(model, **{x.name: inputs[x.name] for x in model.graph.input})
    assert_as_recorded(check, name, outputs)
    if "resne" in name and "ssd" not in name:
        assert not kinds(model).keys() & {"Transpose", "Expand"}


@pytest.mark.parametrize("name", CUT)
def test_suppression_and_ctc_heads_export_too(check, name, tmp_path):
    model, _ = export(check, name, tmp_path / "model.onnx", compared_only=False)
    assert len(model.graph.output) == len(mx.sym.load(FOLDER / name / "model-symbol.json"))
