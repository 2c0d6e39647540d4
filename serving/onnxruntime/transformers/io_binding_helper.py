"""Translates the names of types, such as "tensor(int64)"."""

import importlib
from typing import Any

from symbind.onnxruntime._session import InferenceSession
from symbind.onnxruntime._values import dtype_named


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return {x.name: x.type for x in ort_session.get_inputs()}[name]

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return {y.name: y.type for y in ort_session.get_outputs()}[name]

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        ends = (*ort_session.get_inputs(), *ort_session.get_outputs())
        return {x.name: dtype_named(x.type).type for x in ends}

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_named(ort_type).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), dtype_named(ort_type).name)
