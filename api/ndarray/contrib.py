"""The operators of MXNet's contrib namespace, and its tests for special values."""

import math
from typing import TYPE_CHECKING

from symbind.base.errors import BadValue
from symbind.ndarray._control_flow import cond, foreach, while_loop
from symbind.ndarray._operators import functions as _functions
from symbind.ndarray._updates import (
    adamw_update,
    mp_adamw_update,
    multi_adamw_update,
    multi_lamb_update,
    multi_mp_adamw_update,
    multi_mp_lamb_update,
)
from symbind.runtime.eager.ndarray import NDArray

if TYPE_CHECKING:
    from symbind.ops.functions.operators import Function

    def __getattr__(name: str) -> Function: ...


def isnan(data: NDArray) -> NDArray:
    """1 where an element is NaN, else 0."""
    return data != data


def isinf(data: NDArray) -> NDArray:
    """1 where an element is infinite, else 0."""
    return abs(data) == math.inf


def isfinite(data: NDArray) -> NDArray:
    """1 where an element is neither infinite nor NaN, else 0."""
    return abs(data) < math.inf


def boolean_mask(data: NDArray, index: NDArray, axis: int = 0) -> NDArray:
    """The slices along `axis` where the vector `index` is nonzero."""
    if not -data.ndim <= axis < data.ndim or index.shape != (data.shape[axis],):
        raise BadValue(f"A mask of shape {index.shape} does not fit axis {axis} of {data.shape}")
    return data[(slice(None),) * (axis % data.ndim) + (index.asnumpy() != 0,)]


__all__ = [
    "adamw_update",
    "boolean_mask",
    "cond",
    "foreach",
    "isfinite",
    "isinf",
    "isnan",
    "mp_adamw_update",
    "multi_adamw_update",
    "multi_lamb_update",
    "multi_mp_adamw_update",
    "multi_mp_lamb_update",
    "while_loop",
]
_functions.serve(__name__, "_contrib_")
