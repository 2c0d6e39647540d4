"""`symbind run`, on scripts that were written for MXNet.

Each script's .txt holds the lines starting with "= " that it printed on MXNet 1.9.1, with
MXNET_SUBGRAPH_BACKEND=NONE and MXNET_ENGINE_TYPE=NaiveEngine.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from symbind.cli import main

SCRIPTS = Path(__file__).with_name("scripts")


def run(folder, *arguments):
    command = [sys.executable, "-B", "-m", "symbind", "run", *map(str, arguments)]
    environment = {**os.environ, "SYMBIND_TARGET": "ref"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def run_text(folder, text, *arguments):
    (folder / "script.py").write_text(text)
    return run(folder, "script.py", *arguments)


def numbers(text):
    return [float(x) for line in text.splitlines() if line[:2] == "= " for x in line.split()[2:]]


@pytest.mark.parametrize("name", sorted(path.stem for path in SCRIPTS.glob("*.txt")))
def test_script_prints_mxnets_numbers(name, tmp_path):
    done = run(tmp_path, SCRIPTS / f"{name}.py")
    assert done.returncode == 0, done.stderr
    expected = numbers((SCRIPTS / f"{name}.txt").read_text())
    assert expected
    assert numbers(done.stdout) == pytest.approx(expected, rel=1e-4, abs=1e-5)


IMPORTS = """
import importlib, multiprocessing, sys
import mxnet.contrib.onnx, mxnet.gluon.model_zoo.vision, mxnet.io.io, mxnet.numpy
from mxnet.base import MXNetError, numeric_types, string_types
from mxnet.contrib import ndarray, quantization
from mxnet.gluon.contrib.cnn.conv_layers import DeformableConvolution
from mxnet.image import *
import symbind

def name_in_child(_):
    import mxnet.recordio
    return mxnet.recordio.__name__

if __name__ == "__main__":
    assert mxnet is symbind and mxnet.__version__ == "1.9.1"
    assert ndarray is mxnet.nd.contrib and ImageIter is mxnet.img.ImageIter
    assert mxnet.contrib.onnx.import_model is symbind.onnx.import_model
    for name in ("io", "module.module", "ndarray.random"):
        module = importlib.import_module("mxnet." + name)
        assert module is sys.modules["symbind." + name]
        assert module.__spec__.name == "symbind." + name
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map_async(name_in_child, [0]).get(200), sys.argv)
    sys.exit(7)
"""


def test_modules_arguments_and_status_pass_through(tmp_path):
    (tmp_path / "mxnet_helpers.py").touch()
    done = run_text(tmp_path, "import mxnet_helpers" + IMPORTS, "-h", "--", "-m", "a b")
    assert done.returncode == 7, done.stderr
    assert done.stdout.strip() == "['symbind.recordio'] ['script.py', '-h', '--', '-m', 'a b']"


def test_a_modules_error_keeps_its_traceback(tmp_path):
    (tmp_path / "job.py").write_text("import mxnet as mx\nmx.nd.load('absent.params')\n")
    done = run(tmp_path, "-m", "job")
    assert done.returncode == 1
    assert 'job.py", line 2' in done.stderr


@pytest.mark.parametrize("arguments", [[], ["fly"], ["run"], ["run", "absent.py"]])
def test_bad_input_gives_one_line(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert len(capsys.readouterr().err.splitlines()) == 1


OLD_NUMPY = """
import numpy as np
from numpy import *
assert (np.int, np.float, np.object, Inf, np.NINF) == (int, float, object, np.inf, -np.inf)
assert np.product([2, 3]) == 6 and np.asscalar(np.ones(1)) == 1 and int("3") == 3
values = np.fromstring(np.arange(3, dtype=np.int16).tostring(), dtype=np.int16)
values.itemset(0, 7)
assert values.tolist() == [7, 1, 2] and values.ptp() == 6
assert np.fromstring("1 2", sep=" ").tolist() == [1, 2]
assert np.in1d([[1, 2]], [2]).tolist() == [False, True] and np.asfarray([1]).dtype == float
"""


def test_only_the_script_gets_the_old_numpy(tmp_path):
    done = run_text(tmp_path, OLD_NUMPY)
    assert done.returncode == 0, done.stderr
    assert not {"int", "Inf", "product"} & {*vars(np)}
