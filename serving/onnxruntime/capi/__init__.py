"""The modules that ONNX Runtime's users import its exceptions from."""

from symbind.onnxruntime.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
