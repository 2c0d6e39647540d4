"""Lining tensors up with the axes of others, and numbering their elements."""

import math
from collections.abc import Sequence

from symbind.graph import DType, Shape
from symbind.graph.types import INT64
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor


def along_axis(vector: Tensor, axis: int, rank: int) -> Tensor:
    """`vector`, ready to broadcast along `axis` of a tensor of `rank` axes."""
    return P.reshape(vector, P.with_extent((1,) * rank, axis, vector.size))


def with_rank(x: Tensor, rank: int) -> Tensor:
    """`x`, ready to broadcast against the first axes of a tensor of `rank` axes."""
    return x.reshape(*x.shape, *[1] * (rank - x.ndim))


def transposed(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`transpose`, under any cast: a product then reads float16 weights as they are stored."""
    if x.node.primitive is P.CAST:
        return P.transpose(x.node.inputs[0], axes).astype(x.dtype)
    return P.transpose(x, axes)


def as_matrix(x: Tensor, axis: int) -> Tensor:
    """The axes before `axis` as rows, and the others as columns."""
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def positions_along(shape: Shape, axis: int, dtype: DType = INT64) -> Tensor:
    """Each element's index along `axis`, ready to broadcast to `shape`."""
    return along_axis(P.iota(shape[axis], dtype), axis, len(shape))


def diagonal_numbers(rows: int, columns: int) -> Tensor:
    """The diagonal that each element of a matrix is on: 0 is the main one, and 1 the next above."""
    return P.iota(columns) - P.iota(rows)[:, None]


def flat_index(coordinates: Sequence[Tensor], shape: Shape) -> Tensor:
    """The row-major index, in `shape`, of one or more coordinates that broadcast together."""
    index = coordinates[0]
    for coordinate, extent in zip(coordinates[1:], shape[1:], strict=True):
        index = index * extent + coordinate
    return index
