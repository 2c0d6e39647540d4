"""Published MXNet models, with the outputs that MXNet 1.9.1 gave for them."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "mxnet-models"
INDEX = json.loads((FOLDER / "index.json").read_bytes()) if FOLDER.is_dir() else {}
# Of these, inner layers are compared in place of the outputs.
CUT = [name for name, entry in INDEX.items() if entry["compare"]]

needs_models = pytest.mark.skipif(
    not INDEX, reason="the models are other people's, kept in ../shared"
)


def recorder():
    """The functions of the script that recorded the outputs."""
    return runpy.run_path(str(FOLDER / "check.py"))


def assert_as_recorded(check, name, outputs):
    with np.load(FOLDER / name / "expected.npz") as expected:
        assert check["difference"](check["summary"](outputs), dict(expected)) is None
