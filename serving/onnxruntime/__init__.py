"""ONNX Runtime's Python interface. This needs the `onnx` extra: `pip install 'symbind[onnx]'`."""

import importlib.util

from symbind.base.errors import MissingExtra as _MissingExtra

if importlib.util.find_spec("onnx") is None:
    raise _MissingExtra.of("onnx", "symbind.onnxruntime", "the onnx package")

from symbind.onnxruntime import capi
from symbind.onnxruntime._as_installed import install
from symbind.onnxruntime._binding import IOBinding
from symbind.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
)
from symbind.onnxruntime._process import (
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_verbosity,
    set_seed,
)
from symbind.onnxruntime._session import InferenceSession, ModelMetadata, NodeArg
from symbind.onnxruntime._values import OrtValue

__version__ = get_version_string()

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
