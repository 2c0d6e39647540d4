"""MXNet's habits, which its operators share."""

from collections.abc import Callable

import numpy as np

from symbind.base import MXNetError
from symbind.graph import DType, PartialShape, Shape
from symbind.graph.types import FLOAT32, FLOAT64, INT32, INT64
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor


def with_sparse(*names: str) -> tuple[str, ...]:
    """`names`, and the aliases under which MXNet's sparse namespace saves the same operator."""
    return (*names, *(f"_sparse_{name}" for name in names))


def at_least_1d(x: Tensor) -> Tensor:
    """A scalar has shape (1,)."""
    return x if x.ndim else x.reshape(1)


def zero_as_unknown(shape: Shape) -> PartialShape:
    return tuple(extent or None for extent in shape)


def without_axis(shape: Shape, axis: int) -> Shape:
    """The shape of one value for each line along `axis`."""
    axis = P.axis_index(axis, len(shape))
    return shape[:axis] + shape[axis + 1 :] or (1,)


def _output_like_data(data: Shape) -> dict[str, Shape]:
    return {"output": data}


def _data_like_output(output: Shape) -> dict[str, Shape]:
    return {"data": output}


# The shape rules of an operator that has further inputs, and keeps the shape of `data`.
KEEPS_SHAPE = (_output_like_data, _data_like_output)


def counts_like_data(*inputs: str) -> Callable[..., dict[str, DType]]:
    """The type rule for classes and lengths. Unless given another, they have the type of `data`.

    Where that is narrower than float32 it would round them, and float32 stands in.
    """

    def rule(data: DType | None = None) -> dict[str, DType]:
        return {} if data is None else dict.fromkeys(inputs, FLOAT32 if data.itemsize < 4 else data)

    return rule


def last_whole_number(dtype: DType) -> int:
    """How far a type counts without a gap."""
    if dtype.kind == "f":
        return 1 << np.finfo(dtype).nmant + 1
    return 1 if dtype.kind == "b" else np.iinfo(dtype).max


def type_that_counts_to(largest: int, dtype: DType) -> DType:
    """`dtype`, or if that would round an index up to `largest`, a wider type of its kind."""
    wider = (FLOAT32, FLOAT64) if dtype.kind == "f" else (INT32, INT64)
    return next((t for t in (dtype, *wider) if largest <= last_whole_number(t)), wider[-1])


def check_can_number(count: int, dtype: DType) -> None:
    """For indices whose type the caller chooses."""
    if count - 1 > last_whole_number(dtype):
        raise MXNetError(f"{dtype.name} cannot number {count} elements: give a wider dtype")


def counted_outputs(num_outputs: int) -> list[str] | int:
    """The rule for outputs that are numbered only if there are several."""
    return ["output"] if num_outputs == 1 else num_outputs


def in_floats(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)` in the type of `x`, computed in float32 or wider. Integers are truncated."""
    return function(P.widen(x) if x.dtype.kind == "f" else x.astype(FLOAT64)).astype(x.dtype)


def is_true(x: Tensor) -> Tensor:
    return P.not_equal(x, 0)


def check_at_least(least: int, **attributes: int) -> None:
    for name, value in attributes.items():
        if value < least:
            raise MXNetError(f"{name} must be at least {least}, not {value}")
