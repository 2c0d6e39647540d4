"""ONNX Runtime's wrapper of an array. Only ONNX's own names and numbers import that package."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symbind.graph import DType
from symbind.graph.types import Array
from symbind.onnxruntime.capi import onnxruntime_pybind11_state as errors


def dtype_named(notation: str) -> DType:
    """The element type of "tensor(float)" and the like."""
    import onnx

    name = notation.removeprefix("tensor(").removesuffix(")").upper()
    return as_element_type(onnx.TensorProto.DataType.Value(name))


def as_element_type(given: DTypeLike | int) -> DType:
    """From a NumPy type, or ONNX's number for one."""
    if isinstance(given, int):
        import onnx

        return onnx.helper.tensor_dtype_to_np_dtype(given)
    return np.dtype(given)


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise errors.NotImplemented(f"The device must be 'cpu', not {device_type!r}")


class OrtValue:
    """A tensor on the CPU. It shares the memory of the array that it is made from."""

    def __init__(self, values: Array) -> None:
        self._values = values

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.zeros(shape, as_element_type(element_type)))

    def numpy(self) -> Array:
        return self._values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._values, dtype, copy=copy)

    def update_inplace(self, values: Array) -> None:
        np.copyto(self._values, np.asarray(values).reshape(self._values.shape), "no")

    def shape(self) -> list[int]:
        return list(self._values.shape)

    def element_type(self) -> int:
        import onnx

        return onnx.helper.np_dtype_to_tensor_dtype(self._values.dtype)

    def data_type(self) -> str:
        from symbind.formats.onnx import protos

        return f"tensor({protos.type_name(self.element_type())})"

    def data_ptr(self) -> int:
        self._values = np.asarray(self._values, order="C")  # A cache may have gaps.
        return self._values.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._values.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True
