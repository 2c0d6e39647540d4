"""Floats as 8-bit integers, which come with the range that they stand for.

uint8 covers that range. int8 is symmetric about 0, and so covers the larger of its two ends.
"""

from typing import Literal

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType, Shape
from symbind.graph.types import FLOAT32, FLOAT64, INT8, INT32, UINT8
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType, operator
from symbind.ops.primitives import Tensor

OutType = Literal["auto", "int8", "uint8"]

_RANGE = ("min_range", "max_range")
_OUTPUTS = ("output0", "output1", "output2")


def _range_shapes() -> dict[str, Shape]:
    return dict.fromkeys(_RANGE, (1,))


def _chosen_type(out_type: OutType, min_calib_range: float | None = None) -> DType:
    is_unsigned = min_calib_range is not None and min_calib_range >= 0
    return UINT8 if out_type == "uint8" or (out_type == "auto" and is_unsigned) else INT8


def _types(dtype: DType) -> dict[str, DType]:
    return dict.fromkeys((*_RANGE, *_OUTPUTS), FLOAT32) | {"output0": dtype}


def _calibrated_types(
    data: DType, out_type: OutType, min_calib_range: float | None
) -> dict[str, DType]:
    return _types(data if data in (INT8, UINT8) else _chosen_type(out_type, min_calib_range))


def _range_of(x: Tensor, low: float | None, high: float | None) -> list[Tensor]:
    """The calibrated range, or else that of `x`."""
    if low is None and high is None:
        return [P.reduce_min(x), P.reduce_max(x)]
    if low is None or high is None:
        raise MXNetError("give both of min_calib_range and max_calib_range, or neither")
    return [P.constant(low, x.dtype), P.constant(high, x.dtype)]


def _quantized(x: Tensor, low: Tensor, high: Tensor, dtype: DType) -> list[Tensor]:
    """Halves go away from zero."""
    low, high = (end.reshape().astype(x.dtype) for end in (low, high))
    if dtype == INT8:
        high = P.maximum(abs(low), abs(high))
        low = -high
    origin, most = low if dtype == UINT8 else P.full_like(low, 0), np.iinfo(dtype).max
    steps = (x - origin) * P.where(high > origin, most / (high - origin), 0)
    whole = P.clip(P.trunc(steps + 0.5 * P.sign(steps)), 0 if dtype == UINT8 else -most, most)
    ends = (P.stop_gradient(end).astype(FLOAT32).reshape(1) for end in (low, high))
    return [whole.astype(dtype), *ends]


def _dequantized(data: Tensor, low: Tensor, high: Tensor, dtype: DType) -> Tensor:
    if data.dtype not in (INT8, UINT8, INT32):
        raise MXNetError(f"expected data of int8, uint8 or int32, not {data.dtype.name}")
    low, high = (P.stop_gradient(end).reshape().astype(dtype) for end in (low, high))
    steps, most = data.astype(dtype), np.iinfo(data.dtype).max
    if data.dtype == UINT8:
        return steps * ((high - low) / most) + low
    return steps * (P.maximum(abs(low), abs(high)) / most)


@operator(
    "_contrib_quantize",
    outputs=lambda: _OUTPUTS,
    shapes=_range_shapes,
    dtypes=lambda out_type: _types(_chosen_type(out_type)),
)
def quantize(
    data: AnyType,
    min_range: Tensor,
    max_range: Tensor,
    *,
    out_type: Literal["int8", "uint8"] = "uint8",
) -> list[Tensor]:
    """`data` as integers, and the range that they cover. What lies outside it is clipped."""
    return _quantized(data.astype(FLOAT32), min_range, max_range, _chosen_type(out_type))


@operator("_contrib_quantize_v2", outputs=lambda: _OUTPUTS, dtypes=_calibrated_types)
def quantize_v2(
    data: AnyType,
    *,
    out_type: OutType = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    """`quantize` for a calibrated range, or else that of `data`. 8-bit data stays as it is."""
    x = data.astype(FLOAT32)
    if data.dtype not in (INT8, UINT8):
        low, high = _range_of(x, min_calib_range, max_calib_range)
        return _quantized(x, low, high, _chosen_type(out_type, min_calib_range))
    if min_calib_range is None and max_calib_range is None:
        min_calib_range, max_calib_range = (0, 255) if data.dtype == UINT8 else (-127, 127)
    return [data, *(end.reshape(1) for end in _range_of(x, min_calib_range, max_calib_range))]


@operator(
    "_contrib_dequantize",
    shapes=_range_shapes,
    dtypes=lambda: dict.fromkeys((*_RANGE, "output"), FLOAT32),
)
def dequantize(
    data: AnyType, min_range: Tensor, max_range: Tensor, *, out_type: Literal["float32"] = "float32"
) -> Tensor:
    """The floats that integers stand for, given their range."""
    return _dequantized(data, min_range, max_range, FLOAT32)


@operator(
    "_contrib_requantize",
    outputs=lambda: _OUTPUTS,
    shapes=_range_shapes,
    dtypes=lambda out_type, min_calib_range: _types(_chosen_type(out_type, min_calib_range)),
)
def requantize(
    data: AnyType,
    min_range: Tensor,
    max_range: Tensor,
    *,
    out_type: OutType = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    """int32 sums as 8-bit integers, for a calibrated range or else the one that they take up."""
    x = _dequantized(data, min_range, max_range, FLOAT64)
    low, high = _range_of(x, min_calib_range, max_calib_range)
    return _quantized(x, low, high, _chosen_type(out_type, min_calib_range))
