"""ONNX models, in and out. This needs the `onnx` extra: `pip install 'symbind[onnx]'`."""

import importlib.util

from symbind.base.errors import MissingExtra as _MissingExtra

if importlib.util.find_spec("onnx") is None:
    raise _MissingExtra.of("onnx", "symbind.onnx", "the onnx package")

from symbind.onnx import backend
from symbind.onnx._export import export_model
from symbind.onnx._import import get_model_metadata, import_model

__all__ = ["backend", "export_model", "get_model_metadata", "import_model"]
