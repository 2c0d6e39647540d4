"""Sorting and selection. Equal elements keep their order, and NaN comes last."""

from typing import Literal

from symbind.base import MXNetError
from symbind.graph import DType
from symbind.graph.types import FLOAT32
from symbind.ops import primitives as P
from symbind.ops.definition import operator
from symbind.ops.mxnet.habits import check_can_number
from symbind.ops.primitives import Tensor


def _lines(data: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """With no axis, all elements are one line."""
    return (data.reshape(data.size), 0) if axis is None else (data, P.axis_index(axis, data.ndim))


@operator("sort", outputs=lambda: ["output0"])
def sort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True) -> Tensor:
    """Sort along `axis`."""
    x, axis = _lines(data, axis)
    return P.take_along_axis(x, P.argsort(x, axis, descending=not is_ascend), axis)


@operator("argsort")
def argsort(
    data: Tensor, *, axis: int | None = -1, is_ascend: bool = True, dtype: DType = FLOAT32
) -> Tensor:
    """The indices that sort along `axis`."""
    x, axis = _lines(data, axis)
    check_can_number(x.shape[axis], dtype)
    return P.argsort(x, axis, descending=not is_ascend).astype(dtype)


def _top_types(ret_typ: str, dtype: DType, data: DType) -> dict[str, DType]:
    return {"output": dtype if ret_typ == "indices" else data, "output0": data, "output1": dtype}


def _top_outputs(ret_typ: str) -> list[str]:
    return {"both": ["output0", "output1"], "value": ["output0"]}.get(ret_typ, ["output"])


@operator("topk", outputs=_top_outputs, dtypes=_top_types)
def top_k(
    data: Tensor,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["both", "indices", "mask", "value"] = "indices",
    is_ascend: bool = False,
    dtype: DType = FLOAT32,
) -> Tensor | list[Tensor]:
    """The `k` largest elements along `axis`, or the smallest; all of them if `k` is below 1."""
    x, axis = _lines(data, axis)
    if k > x.shape[axis]:
        raise MXNetError(f"k={k} is more than the {x.shape[axis]} elements along the axis")
    if ret_typ in ("indices", "both"):
        check_can_number(x.shape[axis], dtype)
    indices = P.argsort(x, axis, descending=not is_ascend, count=k if k > 0 else None)
    if ret_typ == "indices":
        return indices.astype(dtype)
    if ret_typ == "mask":
        mask = P.put_along_axis(P.full_like(x, 0), indices, P.constant(1, x.dtype), axis, "replace")
        return P.reshape(mask, data.shape)
    values = P.take_along_axis(x, indices, axis)
    return values if ret_typ == "value" else [values, indices.astype(dtype)]
