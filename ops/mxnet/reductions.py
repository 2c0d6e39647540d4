"""Reductions over axes."""

from collections.abc import Callable, Sequence

from symbind.base import MXNetError
from symbind.graph import DType
from symbind.graph.types import FLOAT64
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import operator
from symbind.ops.mxnet.habits import at_least_1d, type_that_counts_to, with_sparse
from symbind.ops.primitives import Axes, Tensor
from symbind.ops.shared.arithmetic import root

Reduction = Callable[[Tensor, Axes, bool], Tensor]


def chosen_axes(x: Tensor, axis: Ints | None, exclude: bool = False) -> Ints:
    """With no axis named, all are reduced, whatever `exclude` says."""
    named = P.axis_indices(axis or (), x.ndim)
    return tuple(a for a in range(x.ndim) if not named or (a in named) != exclude)


def _define(names: Sequence[str], reduction: Reduction, what: str) -> None:
    def body(
        data: Tensor, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Tensor:
        return at_least_1d(reduction(data, chosen_axes(data, axis, exclude), keepdims))

    body.__doc__ = f"{what} over `axis`, or with `exclude` over the other axes."
    operator(*names)(body)


def _without_nan(combine: str) -> Reduction:
    def reduction(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
        numbers = P.where(P.is_nan(x), P.identity_of(combine, x.dtype), x)
        return P.reduce(combine, numbers, axes, keepdims)

    return reduction


_define((*with_sparse("sum"), "sum_axis"), P.reduce_sum, "The sum")
_define(with_sparse("mean"), P.mean, "The mean")
_define(["prod"], P.reduce_product, "The product")
_define(["max", "max_axis"], P.reduce_max, "The largest element")
_define(["min", "min_axis"], P.reduce_min, "The smallest element")
_define(["nansum"], _without_nan("add"), "The sum of all but NaNs")
_define(["nanprod"], _without_nan("multiply"), "The product of all but NaNs")


def _norm_type(out_dtype: DType | None) -> dict[str, DType]:
    return {} if out_dtype is None else {"output": out_dtype}


@operator(*with_sparse("norm"), dtypes=_norm_type)
def norm(
    data: Tensor,
    *,
    ord: int = 2,
    axis: Ints | None = None,
    out_dtype: DType | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The L1 or L2 norm of the elements along `axis`."""
    if ord not in (1, 2):
        raise MXNetError(f"ord must be 1 or 2, not {ord}")
    x = data.astype(FLOAT64)  # The square of a float32 may not be one.
    total = P.reduce_sum(abs(x) if ord == 1 else x * x, chosen_axes(x, axis), keepdims)
    return at_least_1d(root(total, ord).astype(data.dtype if out_dtype is None else out_dtype))


@operator("moments", outputs=lambda: 2)
def moments(data: Tensor, *, axes: Ints | None = None, keepdims: bool = False) -> list[Tensor]:
    """The mean and the biased variance over `axes`."""
    x = P.widen(data) if data.dtype.kind == "f" else data.astype(FLOAT64)
    chosen = chosen_axes(x, axes)
    _, *results = P.standardize(x, chosen, eps=0)
    return [
        at_least_1d(P.squeeze(y, () if keepdims else chosen)).astype(data.dtype) for y in results
    ]


@operator("_np_cumsum", "cumsum")
def cumsum(a: Tensor, *, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    """The running sum along `axis`, or with no axis of the flattened tensor."""
    x = a if dtype is None else a.astype(dtype)
    return P.cumsum(x.reshape(x.size), 0) if axis is None else P.cumsum(x, axis)


def _position(
    find: Callable[[Tensor, int, bool], Tensor], x: Tensor, axis: int | None, keepdims: bool
) -> Tensor:
    if axis is None:
        flat = _position(find, x.reshape(x.size), 0, keepdims=True)
        return flat.reshape(*[1] * x.ndim) if keepdims else flat
    if (extent := x.shape[P.axis_index(axis, x.ndim)]) == 0:
        raise MXNetError("an empty axis has no extreme element")
    return at_least_1d(find(x, axis, keepdims)).astype(type_that_counts_to(extent - 1, x.dtype))


@operator("argmax")
def argmax(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first largest element along `axis`, in the type of `data` if it fits."""
    return _position(P.argmax, data, axis, keepdims)


@operator("argmin")
def argmin(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element along `axis`, in the type of `data` if it fits."""
    return _position(P.argmin, data, axis, keepdims)


@operator("argmax_channel")
def argmax_channel(data: Tensor) -> Tensor:
    """`argmax` along axis 1."""
    return argmax(data, axis=1)
