"""Each recorded case of each operator exports, and so does each imported family of models."""

import json
from pathlib import Path

import numpy as np
import pytest

import symbind as mx
from symbind.base import MXNetError
from tests.conformance.recordings import by_family, supported_cases
from tests.formats.onnx.export.support import exported, kinds, run

MODELS = sorted((Path(__file__).parents[1] / "models").glob("*-dynamo.onnx"))
LAPACK = ("det", "gelqf", "inverse", "potrf", "potri", "slogdet", "syevd", "trsm")
NO_ONNX_FORM = {
    *(f"_linalg_{name}" for name in LAPACK),
    *("_contrib_MultiBoxTarget", "_contrib_bipartite_matching", "_histogram", "CTCLoss"),
    "_contrib_PSROIPooling",
}


@pytest.mark.conformance
@pytest.mark.filterwarnings("error:The model is valid")
@pytest.mark.parametrize("cases", by_family(supported_cases()))
def test_recorded_cases(cases):
    for case in cases:
        symbol, values = mx.sym.load_json(case.symbol), case.inputs()
        shapes = {name: x.shape for name, x in values.items()}
        dtypes = {name: x.dtype for name, x in values.items()}
        if NO_ONNX_FORM & {node["op"] for node in json.loads(case.symbol)["nodes"]}:
            with pytest.raises(MXNetError, match="ONNX has no form"):
                exported(symbol, {}, shapes, dtypes)
            continue
        try:
            model = exported(symbol, {}, shapes, dtypes)
        except UserWarning as warning:
            assert np.dtype("float64") in dtypes.values(), f"{case}: {warning}"
            continue
        if "RandomUniform" not in kinds(model):
            found = run(model, **{x.name: values[x.name] for x in model.graph.input})
            for actual, expected in zip(found, case.bind("ref").forward(), strict=True):
                case.assert_matches(actual, expected.asnumpy(), "output")


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_an_imported_model_exports_again(path):
    symbol, arguments, states = mx.onnx.import_model(path)
    declared = mx.onnx.get_model_metadata(path)["input_tensor_data"]
    shapes = {name: [n if isinstance(n, int) else 2 for n in shape] for name, shape in declared}
    if path.stem.startswith("unet"):
        shapes = {name: [*shape[:2], 16, 16] for name, shape in shapes.items()}
    model = exported(symbol, [arguments, states], shapes)
    assert [x.name for x in model.graph.input] == list(shapes)
    if "Conv" in kinds(model):  # Of all their layers, only U-Net's Resize works channels-last.
        assert kinds(model)["Transpose"] == (2 if path.stem.startswith("unet") else 0)
