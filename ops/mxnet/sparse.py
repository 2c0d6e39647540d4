"""The operators that MXNet has for sparse arrays only, by what they give for dense ones."""

from symbind.graph import DType
from symbind.graph.types import INT64
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import AnyType, operator
from symbind.ops.mxnet.habits import at_least_1d
from symbind.ops.mxnet.reductions import chosen_axes
from symbind.ops.primitives import Tensor


@operator("_sparse_retain")
def retain(data: Tensor, indices: AnyType) -> Tensor:
    """The rows of `data` at `indices`, and zeros for the others."""
    rows = indices.astype(INT64).reshape(1, indices.size)
    is_inside = ((rows >= 0) & (rows < data.shape[0])).astype(INT64)
    counts = P.scatter(P.full((1, data.shape[0], 1), 0, INT64), rows, is_inside[..., None], "add")
    return P.where(counts.reshape(data.shape[0], *[1] * (data.ndim - 1)) > 0, data, 0)


@operator("_square_sum")
def square_sum(
    data: Tensor, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False
) -> Tensor:
    """The sum of squares over `axis`, or with `exclude` over the other axes."""
    return at_least_1d(P.reduce_sum(data * data, chosen_axes(data, axis, exclude), keepdims))


def _count_type() -> dict[str, DType]:
    return {"output": INT64}


@operator("_contrib_getnnz", dtypes=_count_type)
def getnnz(data: AnyType, *, axis: int | None = None) -> Tensor:
    """How many values a csr array stores, in all or along `axis`."""
    axes = chosen_axes(data, None if axis is None else (axis,))
    return at_least_1d(P.reduce_sum((~P.equal(data, 0)).astype(INT64), axes))
