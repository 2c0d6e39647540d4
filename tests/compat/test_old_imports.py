"""The imports of MXNet's programs, each in a process that has imported nothing else of ours."""

import inspect
import subprocess
import sys
from importlib import import_module

import pytest

import symbind as mx
from symbind._compat.table import TABLE, Absent, AbsentModule

SCRIPT = """
import importlib, sys
import PACKAGE as mx
assert not {"symbind.module", "symbind.io", "symbind._compat.forks"} & sys.modules.keys()

import PACKAGE.contrib.onnx
assert "onnx" not in sys.modules
import PACKAGE.contrib.text.embedding, PACKAGE.np, PACKAGE.numpy.random, PACKAGE.numpy_extension
from PACKAGE import executor_manager, misc, np, npx
from PACKAGE.base import MXNetError, _as_list
from PACKAGE.base import *
from PACKAGE.contrib import amp, ndarray, quantization
from PACKAGE.contrib import *
from PACKAGE.contrib.ndarray import MultiBoxPrior
from PACKAGE.contrib.symbol import MultiBoxTarget
from PACKAGE.error import MXNetError
from PACKAGE.executor_manager import *
from PACKAGE.gluon.model_zoo.vision.inception import inception_v3
from PACKAGE.image import ImageDetIter
from PACKAGE.image.image import imdecode
from PACKAGE.io import ImageDetRecordIter, LibSVMIter
from PACKAGE.io.io import DataIter
from PACKAGE.kvstore.kvstore import KVStore
from PACKAGE.misc import FactorScheduler, LearningRateScheduler
from PACKAGE.model import _create_kvstore, _initialize_kvstore
from PACKAGE.model import _update_params, _update_params_on_kvstore
from PACKAGE.module.base_module import BaseModule, _as_list, _check_input_names, _parse_data_desc
from PACKAGE.module.executor_group import DataParallelExecutorGroup
from PACKAGE.ndarray.ndarray import NDArray
from PACKAGE.ndarray.sparse import CSRNDArray
from PACKAGE.ndarray.utils import load
from PACKAGE.operator import NDArrayOp, NumpyOp, PythonOp
from PACKAGE.optimizer.optimizer import SGD, Updater
from PACKAGE.rnn.rnn_cell import *
from PACKAGE.symbol.sparse import dot
from PACKAGE.test_utils import download

assert "io" not in globals() and LSTMCell is mx.rnn.LSTMCell is mx.rnn.rnn_cell.LSTMCell
assert string_types == (str,) and isinstance(1, integer_types + numeric_types)
assert mx_real_t(1).itemsize == 4 and _as_list(1) == [1]
assert nd is ndarray is mx.nd.contrib and sym is mx.sym.contrib
assert (DataIter, NDArray, load) == (mx.io.DataIter, mx.nd.NDArray, mx.nd.load)
assert _split_input_slice(4, [1, 1]) == [slice(0, 2), slice(2, 4)]
assert misc.FactorScheduler(2, 0.5)(2) == 0.005
assert mx.contrib.onnx.import_model is mx.onnx.import_model
assert importlib.import_module("PACKAGE.io.io.batches") is sys.modules["symbind.io.batches"]
"""


@pytest.mark.parametrize(("package", "how"), [("symbind", []), ("mxnet", ["-m", "symbind", "run"])])
def test_old_imports_work(package, how, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT.replace("PACKAGE", package))
    command = [sys.executable, *how, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", [name for name in TABLE if not name.endswith("*")])
def test_each_name_is_an_attribute_and_only_stand_ins_raise(name):
    *parents, last = name.split(".")
    parent = import_module(".".join(["symbind", *parents]))
    assert last in dir(parent)
    found = getattr(parent, last)
    if isinstance(TABLE[name], Absent | AbsentModule):
        with pytest.raises(mx.MXNetError, match=f"{name}.* is not available"):
            found.anything()


@pytest.mark.parametrize("name", ["contrib.unheard_of", "io.io.unheard_of", "np._private"])
def test_other_names_stay_unknown(name):
    parent, _, last = f"symbind.{name}".rpartition(".")
    assert not hasattr(import_module(parent), last)
    with pytest.raises(ModuleNotFoundError):
        import_module(f"symbind.{name}")


def test_an_extended_module_keeps_its_own_loader_and_lookup():
    assert "class FeedForward" in mx.model.__loader__.get_source("symbind.model")
    assert inspect.isfunction(mx.nd.relu)
    with pytest.raises(AttributeError, match="Did you mean 'relu'"):
        mx.nd.reluu  # noqa: B018
