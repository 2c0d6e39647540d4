"""Products and parts of matrices. Leading axes are a batch."""

import math
from collections.abc import Callable, Sequence

from symbind.base import MXNetError
from symbind.ops import primitives as P
from symbind.ops.definition import Function, operator
from symbind.ops.mxnet.habits import at_least_1d
from symbind.ops.primitives import Tensor


def linalg(name: str, outputs: Sequence[str] = ("output",)) -> Callable[[Function], Function]:
    return operator(f"_linalg_{name}", f"linalg_{name}", outputs=lambda: outputs)


def side_of(matrices: Tensor) -> int:
    if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
        raise MXNetError(f"expected square matrices, not the shape {matrices.shape}")
    return matrices.shape[-1]


def require_one_batch(a: Tensor, b: Tensor) -> None:
    if min(a.ndim, b.ndim) < 2 or a.shape[:-2] != b.shape[:-2]:
        raise MXNetError(f"{a.shape} and {b.shape} are not matrices of one batch shape")


def _rows_and_columns(side: int) -> tuple[Tensor, Tensor]:
    return P.iota(side)[:, None], P.iota(side)[None]


def on_diagonal(side: int) -> Tensor:
    return P.equal(*_rows_and_columns(side))


def triangle(matrices: Tensor, lower: bool = True) -> Tensor:
    """`matrices`, with zeros on the other side of the diagonal."""
    rows, columns = _rows_and_columns(side_of(matrices))
    return P.where(rows >= columns if lower else rows <= columns, matrices, 0)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@linalg("gemm2")
def gemm2(
    A: Tensor,
    B: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    axis: int = -2,
) -> Tensor:
    """`alpha * A @ B`, for matrices whose rows lie along `axis`."""
    if P.axis_index(axis, A.ndim) == A.ndim - 1:
        raise MXNetError("axis is that of the rows, so it cannot be the last")
    a, b = P.move_axis(A, axis, -2), P.move_axis(B, axis, -2)
    require_one_batch(a, b)
    a, b = a.mT if transpose_a else a, b.mT if transpose_b else b
    product = P.widen(a) @ P.widen(b)  # It may fit float16 only once it is scaled.
    return P.move_axis(_scaled(product, alpha).astype(P.common_dtype([a, b])), -2, axis)


@linalg("gemm")
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Tensor:
    """`alpha * A @ B + beta * C`, for matrices whose rows lie along `axis`."""
    product = gemm2(A, B, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis)
    if C.shape != product.shape:
        raise MXNetError(f"expected C to have shape {product.shape}, not {C.shape}")
    return product + _scaled(C, beta) if beta else product


@linalg("syrk")
def syrk(A: Tensor, *, transpose: bool = False, alpha: float = 1.0) -> Tensor:
    """`alpha * A @ A.T`, or with `transpose`, `alpha * A.T @ A`."""
    return gemm2(A, A, transpose_a=transpose, transpose_b=not transpose, alpha=alpha)


@linalg("trmm")
def trmm(
    A: Tensor,
    B: Tensor,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Tensor:
    """`alpha * A @ B` for a triangular `A`, or with `rightside`, `alpha * B @ A`."""
    a = triangle(A, lower).mT if transpose else triangle(A, lower)
    return gemm2(B, a, alpha=alpha) if rightside else gemm2(a, B, alpha=alpha)


def _diagonal_places(rows: int, columns: int, offset: int) -> range:
    """Where a diagonal lies in a flattened matrix. A positive `offset` is above the main one."""
    row, column = max(-offset, 0), max(offset, 0)
    if (length := min(rows - row, columns - column)) <= 0:
        return range(0)
    start = row * columns + column
    return range(start, start + length * (columns + 1), columns + 1)


def _flattened(matrices: Tensor) -> Tensor:
    *batch, rows, columns = matrices.shape
    return matrices.reshape(*batch, rows * columns)


def diagonal_of(matrices: Tensor, offset: int) -> Tensor:
    rows, columns = matrices.shape[-2:]
    flat, places = _flattened(matrices), _diagonal_places(rows, columns, offset)
    return P.take_region(flat, P.along(flat.shape, flat.ndim - 1, places))


@linalg("extractdiag")
def extractdiag(A: Tensor, *, offset: int = 0) -> Tensor:
    """The diagonal of each matrix. A positive `offset` is above the main one."""
    side_of(A)
    return diagonal_of(A, offset)


@linalg("makediag")
def makediag(A: Tensor, *, offset: int = 0) -> Tensor:
    """Matrices with these diagonals. A positive `offset` is above the main one."""
    side = A.shape[-1] + abs(offset)
    flat = (*A.shape[:-1], side * side)
    region = P.along(flat, A.ndim - 1, _diagonal_places(side, side, offset))
    return P.assemble([A], [region], flat).reshape(*A.shape[:-1], side, side)


@linalg("sumlogdiag")
def sumlogdiag(A: Tensor) -> Tensor:
    """The sum of the logarithms of each matrix's diagonal."""
    return at_least_1d(P.reduce_sum(P.log(extractdiag(A)), -1))


def _packed_places(side: int, offset: int, lower: bool) -> tuple[Tensor, int]:
    """Each element's place in a packed triangle, and the triangle's size.

    Elements outside it get the place past its end. An `offset` other than 0 overrides `lower`.
    """
    short = len(_diagonal_places(side, side, offset))
    size = short * (short + 1) // 2
    rows, columns = _rows_and_columns(side)
    line, along = (rows, columns) if offset < 0 or (offset == 0 and lower) else (columns, rows)
    line -= abs(offset)
    return P.where(along <= line, line * (line + 1) / 2 + along, size), size


@linalg("extracttrian")
def extracttrian(A: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    """The lower triangle of each matrix, packed by rows, or the upper one, packed by columns."""
    places, size = _packed_places(side_of(A), offset, lower)
    return P.take(_flattened(A), P.argsort(places.reshape(-1))[:size], -1)


@linalg("maketrian")
def maketrian(A: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    """Matrices from triangles that are packed as by `extracttrian`."""
    places, size = _packed_places(math.isqrt(2 * A.shape[-1]) + abs(offset), offset, lower)
    if size != A.shape[-1]:
        raise MXNetError(f"{A.shape[-1]} elements do not fill a triangle")
    return P.where(places < size, P.take(A, places, -1), 0)
