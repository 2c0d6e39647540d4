"""Reductions, running totals and ranking."""

import math
from collections.abc import Callable

from symbind.base import MXNetError
from symbind.graph.types import FLOAT64, INT64
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.onnx.definition import KnownInt, KnownInts, onnx_operator
from symbind.ops.primitives import Tensor
from symbind.ops.shared.arithmetic import doublings, guard_zero, whole_power


def _as_float(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "f" else x.astype(FLOAT64)


def _sum(x: Tensor, axes: Ints) -> Tensor:
    return P.reduce_sum(x, axes, keepdims=True)


def _log_sum_exp(x: Tensor, axes: Ints) -> Tensor:
    """The largest term stays out of the sum, where it would drown the small ones."""
    x = _as_float(x)
    largest = P.reduce_max(x, axes, keepdims=True)
    is_largest = P.equal(x, largest)
    others = _sum(P.where(is_largest, 0, P.exp(x - largest)), axes)
    y = P.log1p(others + (_sum(is_largest.astype(x.dtype), axes) - 1)) + largest
    return P.custom_gradient(y, [x], lambda grad: [grad * P.exp(x - y)])


def _l2_norm(x: Tensor, axes: Ints) -> Tensor:
    x = _as_float(x)
    norm = P.sqrt(_sum(x * x, axes))
    return P.custom_gradient(norm, [x], lambda grad: [x * P.where(norm > 0, grad / norm, 0)])


# Each keeps the reduced axes.
REDUCTIONS: dict[str, Callable[[Tensor, Ints], Tensor]] = {
    "Sum": _sum,
    "Mean": lambda x, axes: P.mean(x, axes, keepdims=True),
    "Prod": lambda x, axes: P.reduce_product(x, axes, keepdims=True),
    "Max": lambda x, axes: P.reduce_max(x, axes, keepdims=True),
    "Min": lambda x, axes: P.reduce_min(x, axes, keepdims=True),
    "SumSquare": lambda x, axes: _sum(whole_power(x, 2), axes),
    "L1": lambda x, axes: _sum(abs(guard_zero(x)), axes),
    "L2": _l2_norm,
    "LogSum": lambda x, axes: P.log(_sum(_as_float(x), axes)),
    "LogSumExp": _log_sum_exp,
}


def _define_reduction(kind: str) -> None:
    @onnx_operator(f"Reduce{kind}")
    def reduce(
        x: Tensor,
        axes: KnownInts | None = None,
        *,
        keepdims: bool = True,
        noop_with_empty_axes: bool = False,
    ) -> Tensor:
        chosen = axes or (() if noop_with_empty_axes else tuple(range(x.ndim)))
        result = REDUCTIONS[kind](P.widen(x), chosen).astype(x.dtype)
        return result if keepdims else P.squeeze(result, chosen)


def _define_search(name: str, first: Callable[[Tensor, int, bool], Tensor]) -> None:
    @onnx_operator(name, dtypes=lambda: {"output": INT64})
    def search(
        x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
    ) -> Tensor:
        if not (extent := x.shape[P.axis_index(axis, x.ndim)]):
            raise MXNetError("an empty axis has no extreme")
        if select_last_index:
            return extent - 1 - first(P.flip(x, axis), axis, keepdims)
        return first(x, axis, keepdims)


def _running_product(x: Tensor, axis: int) -> Tensor:
    """Each round doubles the number of factors that an element holds."""
    product = P.widen(x)
    for reach in doublings(x.shape[axis]):
        product *= _delayed(product, axis, reach, 1)
    return product.astype(x.dtype)


def _delayed(x: Tensor, axis: int, steps: int, fill: int) -> Tensor:
    return P.pad(x, [(steps, -steps) if a == axis else (0, 0) for a in range(x.ndim)], fill)


def _define_running(name: str, accumulate: Callable[[Tensor, int], Tensor], identity: int) -> None:
    @onnx_operator(name)
    def running(
        x: Tensor, axis: KnownInt, *, exclusive: bool = False, reverse: bool = False
    ) -> Tensor:
        axis = P.axis_index(axis, x.ndim)
        flipped = [axis] if reverse else []
        x = P.flip(x, flipped)
        if exclusive and x.size:
            x = _delayed(x, axis, 1, identity)
        return P.flip(accumulate(x, axis), flipped)


for _kind in REDUCTIONS:
    _define_reduction(_kind)
_define_search("ArgMax", P.argmax)
_define_search("ArgMin", P.argmin)
_define_running("CumSum", P.cumsum, 0)
_define_running("CumProd", _running_product, 1)


@onnx_operator(
    "TopK", outputs=("output", "indices"), dtypes=lambda: {"indices": INT64}, ignored=("sorted",)
)
def top_k(x: Tensor, k: KnownInt, *, axis: int = -1, largest: bool = True) -> list[Tensor]:
    if not 0 <= k <= x.shape[P.axis_index(axis, x.ndim)]:
        raise MXNetError(f"cannot take {k} elements along axis {axis}")
    keys = x
    if largest and x.dtype.kind == "f":  # NaN is the largest of all, with room left above infinity.
        wide = x if x.dtype == FLOAT64 else P.minimum(x.astype(FLOAT64), 2.0**1000)
        keys = P.where(P.is_nan(x), math.inf, wide)
    indices = P.argsort(keys, axis, descending=largest, count=k)
    return [P.take_along_axis(x, indices, axis), indices]
