"""Published models, as their authors saved them, against MXNet 1.9.1's outputs."""

import numpy as np
import pytest

import symbind as mx
from tests.formats.published import CUT, FOLDER, INDEX, assert_as_recorded, needs_models, recorder

pytestmark = [
    pytest.mark.conformance,
    needs_models,
    pytest.mark.filterwarnings("error:These attributes"),
]


@pytest.fixture(params=["ref", "cpu"])
def check(request, monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", request.param)
    return recorder()


@pytest.mark.parametrize("name", INDEX)
def test_outputs_match(check, name):
    assert_as_recorded(check, name, check["run"](mx, FOLDER / name, INDEX[name]))


@pytest.mark.parametrize("name", CUT)
def test_heads_that_are_not_compared_run(check, name):
    outputs = check["run"](mx, FOLDER / name, INDEX[name] | {"compare": None})
    assert len(outputs) == len(mx.sym.load(FOLDER / name / "model-symbol.json"))
    assert all(output.size and np.isfinite(output).all() for output in outputs)
