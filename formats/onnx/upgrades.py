"""A node of any opset, restated with the inputs and attributes that ops/onnx expects."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from onnx import TensorProto

from symbind.formats.onnx.protos import Unsupported, dtype_of
from symbind.graph.types import FLOAT32, INT64, Array
from symbind.ops.onnx.definition import MICROSOFT
from symbind.ops.onnx.sources import constant_attributes

OLDEST_OPSET, NEWEST_OPSET = 7, 29

Input = TypeVar("Input")

_RENAMED = {"Scatter": "ScatterElements", "Upsample": "Resize"}
# ONNX Runtime's operators that ONNX has since taken over, or that it has renamed itself.
_RENAMED |= {
    MICROSOFT + op: op
    for op in (
        *("DequantizeLinear", "GatherND", "Gelu", "GridSample"),
        *("QuantizeLinear", "Range", "Trilu"),
    )
}
_RENAMED[MICROSOFT + "TransposeMatMul"] = MICROSOFT + "FusedMatMul"
# ONNX Runtime writes these into ONNX's own domain, whatever the opset.
IN_ANY_OPSET = ("LayerNormalization", "SimplifiedLayerNormalization")
_FLOAT32_LIMIT = float(np.finfo(FLOAT32).max)
_TYPE_ATTRIBUTES = ("dtype", "output_datatype", "output_dtype", "precision", "stash_type", "to")
# Attributes that later became inputs, with the position of each.
_NOW_INPUTS = {
    "Clip": {"min": 1, "max": 2},
    "DFT": {"axis": 2},
    "Dropout": {"ratio": 1},
    "Pad": {"pads": 1, "value": 2},
    "Reduce": {"axes": 1},
    "Slice": {"starts": 1, "ends": 2, "axes": 3},
    "Split": {"split": 1},
    "Squeeze": {"axes": 1},
    "TopK": {"k": 1},
    "Unsqueeze": {"axes": 1},
    "Upsample": {"scales": 1},
}


@dataclass
class Form(Generic[Input]):
    """An operator's call. An input that is left out is None, and a new constant is an array."""

    op: str
    inputs: list[Input | Array | None]
    attrs: dict[str, Any]


def current_name(op: str) -> str:
    return _RENAMED.get(op, op)


def upgrade(form: Form[Input], opset: int, output_count: int) -> None:
    """Change `form` in place."""
    op, attrs = form.op.removeprefix(MICROSOFT), form.attrs
    if op == "Cast" and attrs.get("to") == TensorProto.BFLOAT16:
        form.op, form.attrs = "RoundToBfloat16", {}
        return
    if op == "Clip" and opset < 11:
        attrs.update({"min": -_FLOAT32_LIMIT, "max": _FLOAT32_LIMIT, **attrs})
    for name, position in _NOW_INPUTS.get("Reduce" if op.startswith("Reduce") else op, {}).items():
        if name in attrs:
            value = np.array(attrs.pop(name))
            form.inputs += [None] * (position + 1 - len(form.inputs))
            form.inputs[position] = value.astype(FLOAT32 if value.dtype.kind == "f" else INT64)
    for name in _TYPE_ATTRIBUTES:
        if code := attrs.pop(name, 0):
            attrs[name] = dtype_of(code)
    if attrs.get("auto_pad") == "":  # ONNX Runtime takes this for the default.
        del attrs["auto_pad"]

    if op in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        attrs.update(flatten=True, axis=attrs.get("axis", 1))
    elif op == "Upsample" or (op == "Resize" and opset < 11):
        form.inputs.insert(1, None)
        attrs.update(coordinate_transformation_mode="asymmetric", nearest_mode="legacy")
    elif op == "RoiAlign" and opset < 16:
        attrs["coordinate_transformation_mode"] = "output_half_pixel"
    elif op == "Dropout" and opset < 10 and output_count > 1:
        attrs["typed_mask"] = True
    elif op == "DFT" and opset < 20 and len(form.inputs) < 3:
        form.inputs = [*[*form.inputs, None][:2], np.array(1, INT64)]
    elif op == "BatchNormalization" and opset < 14 and output_count > 1:
        raise Unsupported("BatchNormalization (with statistics as outputs, before opset 14)")
    elif op == "ConstantOfShape" and "value" in attrs:
        attrs.update(constant_attributes(attrs["value"]))
    if op in ("GridSample", "Resize", "Upsample") and "mode" in attrs:
        attrs["mode"] = {"bilinear": "linear", "bicubic": "cubic"}.get(attrs["mode"], attrs["mode"])
    form.op = current_name(form.op)
