"""Where MXNet kept its newer parts. Using one that symbind lacks raises an error."""

import importlib
import sys
from typing import Any

from symbind._compat.absent import absent_module
from symbind.ndarray import contrib as ndarray
from symbind.symbol import contrib as symbol

__all__ = ["nd", "ndarray", "sym", "symbol"]

nd, sym = ndarray, symbol
sys.modules.update({f"{__name__}.ndarray": ndarray, f"{__name__}.symbol": symbol})
for _name in ("amp", "autograd", "io", "quantization", "tensorboard", "tensorrt", "text"):
    absent_module(f"{__name__}.{_name}", "of mx.contrib, symbind has the operators and ONNX")


def __getattr__(name: str) -> Any:
    if name != "onnx":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.onnx")
