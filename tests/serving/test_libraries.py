"""Libraries print what they print on ONNX Runtime, untouched, in an environment that lacks it.

`make test-libraries` sets that environment up, with ONNX Runtime in a folder to the side.
"""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.libraries

SCRIPTS = sorted(Path(__file__).with_name("libraries").glob("*.py"))


def printed(*command, **settings):
    environment = {**os.environ, "SYMBIND_CHECK_PASSES": "", **settings}
    done = subprocess.run([sys.executable, *command], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_library_gives_onnxruntimes_results(script):
    assert importlib.util.find_spec("onnxruntime") is None
    expected = printed(script, PYTHONPATH=str(Path(sys.prefix, "peer")))
    found = printed("-m", "symbind", "run", "--onnxruntime", script)
    assert found["words"] == expected["words"]
    assert found["numbers"] == pytest.approx(expected["numbers"], abs=1e-3)
