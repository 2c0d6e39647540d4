"""GluonCV, GluonNLP and GluonTS run untouched, and give the numbers that they gave on MXNet."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).with_name("libraries")
RECORDED = json.loads((FOLDER / "recorded.json").read_text())

pytestmark = pytest.mark.libraries


@pytest.mark.parametrize("task", RECORDED)
def test_task(task, tmp_path):
    command = [sys.executable, "-m", "symbind", "run", FOLDER / "tasks.py", task]
    environment = os.environ | {"SYMBIND_TARGET": "cpu"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    for mode, expected in RECORDED[task].items():
        np.testing.assert_allclose(
            found[mode]["exact"], expected["exact"], 1e-3, 1e-3, err_msg=mode
        )
        if "sampled" in expected:
            np.testing.assert_allclose(found[mode]["sampled"], expected["sampled"], atol=0.25)
