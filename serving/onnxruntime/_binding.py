"""Inputs and outputs that are named once, and may lie in the caller's own memory."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from symbind.graph.types import Array
from symbind.onnxruntime._values import OrtValue, as_element_type, require_cpu
from symbind.onnxruntime.capi import onnxruntime_pybind11_state as errors
from symbind.runtime import caches


class IOBinding:
    """What `run_with_iobinding` reads and writes. Bound memory is read at each run."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Array | OrtValue] = {}
        self._outputs: dict[str, OrtValue | None] = {}  # None, where each run allocates
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self._inputs[name] = _at_address(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise errors.InvalidArgument("A buffer_ptr needs its element_type and its shape")
        else:
            self._outputs[name] = OrtValue(_at_address(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [y.numpy().copy() for y in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """On the CPU there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _run(self, run: Callable[[Sequence[str], Mapping[str, object]], list[Array]]) -> None:
        if not self._outputs:
            raise errors.InvalidArgument("No output is bound")
        results = run(list(self._outputs), self._inputs)
        self._results = list(map(_delivered, self._outputs, self._outputs.values(), results))


def _delivered(name: str, bound: OrtValue | None, y: Array) -> OrtValue:
    if bound is None:
        return OrtValue(y)
    if ((memory := bound.numpy()).shape, memory.dtype) != (y.shape, y.dtype):
        raise errors.InvalidArgument(
            f"The output {name!r} is {y.dtype} of shape {y.shape}, "
            f"but is bound to {memory.dtype} of shape {memory.shape}"
        )
    bound.update_inplace(y)
    return bound


def _at_address(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> Array:
    dtype = as_element_type(element_type)
    if not (nbytes := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if not address:
        raise errors.InvalidArgument("The buffer_ptr is null")
    if (part := caches.part_at(address, tuple(shape), dtype)) is not None:
        return part
    memory = (ctypes.c_byte * nbytes).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)
