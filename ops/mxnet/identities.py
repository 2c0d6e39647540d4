"""Operators that keep values, and change at most their type or their gradient."""

from collections.abc import Sequence
from typing import Literal

from symbind.graph import DType
from symbind.graph.types import FLOAT16, FLOAT32
from symbind.ops import primitives as P
from symbind.ops.definition import AnyType, operator
from symbind.ops.mxnet.habits import counted_outputs, with_sparse
from symbind.ops.primitives import Tensor


@operator("_copy", "identity", same_shape=True)
def copy(data: Tensor) -> Tensor:
    """The same values."""
    return data


@operator("_identity_with_attr_like_rhs", same_shape=True)
def identity_like(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The values of `lhs`, which takes its shape and type from `rhs`."""
    return lhs


@operator("BlockGrad", *with_sparse("stop_gradient"), same_shape=True)
def block_gradient(data: Tensor) -> Tensor:
    """The same values, through which no gradient passes."""
    return P.stop_gradient(data)


@operator("_contrib_gradientmultiplier", same_shape=True, ignored=["is_int"])
def gradient_multiplier(data: Tensor, *, scalar: float = 1.0) -> Tensor:
    """The same values, whose gradient is multiplied by `scalar`."""
    return P.custom_gradient(data, [data], lambda grad: [grad * scalar])


@operator("Cast", "cast", same_shape=True)
def cast(data: Tensor, *, dtype: DType) -> Tensor:
    """Convert to another element type. Floats are truncated to integers."""
    return data.astype(dtype)


@operator(*with_sparse("cast_storage"), same_shape=True)
def cast_storage(data: Tensor, *, stype: Literal["csr", "default", "row_sparse"]) -> Tensor:
    """The same values in another kind of storage."""
    return data


_AMP_TYPES = (FLOAT16, FLOAT32)


def _amp_type(data: DType, dtype: DType) -> dict[str, DType]:
    return {"output": dtype if data in _AMP_TYPES else data}


@operator("amp_cast", same_shape=True, dtypes=_amp_type)
def amp_cast(data: AnyType, *, dtype: DType) -> Tensor:
    """Convert float16 and float32 to another type, and leave the others as they are."""
    return data.astype(_amp_type(data.dtype, dtype)["output"])


def _multicast_types(data: Sequence[DType | None], cast_narrow: bool) -> dict[str, DType] | None:
    known = [dtype for dtype in data if dtype is not None]
    if len(known) < len(data):
        return None
    floats = sorted((dtype for dtype in known if dtype in _AMP_TYPES), reverse=not cast_narrow)
    names = ["output"] if len(known) == 1 else [f"output{i}" for i in range(len(known))]
    return {n: floats[0] if t in _AMP_TYPES else t for n, t in zip(names, known, strict=True)}


@operator(
    "amp_multicast",
    outputs=counted_outputs,
    shapes=lambda output: {"data": [output]},
    dtypes=_multicast_types,
)
def amp_multicast(*data: AnyType, num_outputs: int, cast_narrow: bool = False) -> list[Tensor]:
    """Convert a mix of float16 and float32 to the wider, or with `cast_narrow` the narrower."""
    dtypes = _multicast_types([x.dtype for x in data], cast_narrow) or {}
    return [x.astype(dtype) for x, dtype in zip(data, dtypes.values(), strict=True)]
