"""Products of tensors."""

import functools

from symbind.base import MXNetError
from symbind.graph import Shape
from symbind.graph.extents import is_unknown
from symbind.ops import primitives as P
from symbind.ops.definition import operator
from symbind.ops.mxnet.habits import at_least_1d, with_sparse
from symbind.ops.primitives import Tensor
from symbind.ops.shared.axes import as_matrix


@operator(*with_sparse("dot"), ignored=["forward_stype"])
def dot(
    lhs: Tensor, rhs: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    """Contract the last axis of `lhs` with the first of `rhs`; a transpose takes the other end."""
    left = as_matrix(lhs, 1).mT if transpose_a else as_matrix(lhs, -1)
    right = as_matrix(rhs, -1).mT if transpose_b else as_matrix(rhs, 1)
    rows = lhs.shape[1:] if transpose_a else lhs.shape[:-1]
    columns = rhs.shape[:-1] if transpose_b else rhs.shape[1:]
    return at_least_1d((left @ right).reshape(*rows, *columns))


def _same_batch(lhs: Shape, rhs: Shape) -> dict[str, Shape]:
    is_open = len(lhs) == len(rhs) and any(map(is_unknown, (*lhs[:-2], *rhs[:-2])))
    return {"rhs": (*lhs[:-2], *rhs[-2:])} if is_open else {}


@operator("batch_dot", shapes=_same_batch, ignored=["forward_stype"])
def batch_dot(
    lhs: Tensor, rhs: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    """The products of the matrices in the last two axes."""
    if lhs.ndim < 3 or lhs.shape[:-2] != rhs.shape[:-2]:
        raise MXNetError("expected three or more axes, all but the last two of the same extents")
    return (lhs.mT if transpose_a else lhs) @ (rhs.mT if transpose_b else rhs)


@operator("khatri_rao", count="num_args")
def khatri_rao(*args: Tensor) -> Tensor:
    """The Kronecker product of each column of the matrices."""
    if {x.ndim for x in args} != {2} or any(x.shape[1] != args[0].shape[1] for x in args):
        raise MXNetError("expected one or more matrices, all with the same number of columns")
    return functools.reduce(lambda a, b: as_matrix(P.multiply(a[:, None], b), 2), args)
