"""Runs an ONNX model, to check an export or a target against it."""

import importlib
import importlib.util
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from symbind.base import MXNetError
from symbind.formats.onnx import reader
from symbind.graph.types import Array
from symbind.predictor import Predictor
from symbind.symbol import Symbol

Run = Callable[[Mapping[str, Array]], list[Array]]

_ERRORS_ONLY_AS_EXCEPTIONS = 4


class NoKernel(MXNetError):
    """The model is valid, but ONNX Runtime lacks one of its operators for an element type."""


def has_onnxruntime() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def on_onnxruntime(model: bytes | Path, folder: Path | None = None, threads: int = 0) -> Run:
    """The model as a function of its inputs. Its external data lies in `folder`.

    With `threads` it is to be timed, so it runs as it does by default.
    """
    if not has_onnxruntime():
        raise MXNetError("This needs ONNX Runtime: pip install onnxruntime")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY_AS_EXCEPTIONS
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "1" if threads else "0")
    if not threads:  # Without VNNI, its quicker products of 8-bit integers saturate.
        options.add_session_config_entry("session.x64quantprecision", "1")
    if folder is not None:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its exceptions have no base of their own.
        kind = NoKernel if type(error).__name__ == "NotImplemented" else MXNetError
        raise kind(f"ONNX Runtime cannot load the model: {error}") from error

    def run(inputs: Mapping[str, Array]) -> list[Array]:
        try:
            return list(session.run(None, dict(inputs)))
        except Exception as error:
            raise MXNetError(f"ONNX Runtime cannot run the model: {error}") from error

    return run


def on_ref(model: bytes) -> Run:
    """The model as a function of its inputs, by way of our own importer."""
    imported = reader.read(model)
    symbol = Symbol(imported.outputs)
    predictor, used = Predictor(symbol, imported.weights, target="ref"), symbol.list_inputs()
    return lambda inputs: predictor(**{name: x for name, x in inputs.items() if name in used})
