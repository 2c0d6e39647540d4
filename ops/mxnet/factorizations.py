"""Factorisations and solvers. NumPy's LAPACK gives the values, and primitives the gradients."""

from collections.abc import Callable, Sequence

import numpy as np

from symbind.base import MXNetError
from symbind.graph import Shape, TensorType
from symbind.graph.types import Array
from symbind.ops import primitives as P
from symbind.ops.definition import operator
from symbind.ops.mxnet.habits import at_least_1d
from symbind.ops.mxnet.matrices import (
    linalg,
    makediag,
    on_diagonal,
    require_one_batch,
    side_of,
    triangle,
)
from symbind.ops.primitives import Tensor


def _lapack(
    function: Callable[..., Array | tuple[Array, ...]], inputs: Sequence[Tensor], *shapes: Shape
) -> list[Tensor]:
    dtype = P.common_dtype(inputs)
    if dtype.kind != "f":
        raise MXNetError(f"expected matrices of floats, not of {dtype.name}")

    def call(*arrays: Array) -> Sequence[Array]:
        try:
            results = function(*arrays)
        except np.linalg.LinAlgError as error:
            raise MXNetError(str(error)) from None
        return results if isinstance(results, tuple) else [results]

    wide = [P.widen(x) for x in inputs]
    results = P.on_host(call, wide, [TensorType(shape, wide[0].dtype) for shape in shapes])
    return [y.astype(dtype) for y in results]


def _identity_like(matrices: Tensor) -> Tensor:
    return P.broadcast_to(on_diagonal(side_of(matrices)).astype(matrices.dtype), matrices.shape)


def _mirror_lower(matrices: Tensor) -> Tensor:
    lower = triangle(matrices)
    return P.where(on_diagonal(side_of(matrices)), lower, lower + lower.mT)


def _solve(a: Tensor, b: Tensor) -> Tensor:
    """`x` such that `a @ x == b`."""
    require_one_batch(a, b)
    if side_of(a) != b.shape[-2]:
        raise MXNetError(f"cannot solve matrices of shape {a.shape} for the shape {b.shape}")
    (x,) = _lapack(np.linalg.solve, [a, b], b.shape)

    def rule(grad: Tensor) -> tuple[Tensor, Tensor]:
        by_b = _solve(a.mT, grad)
        return -(by_b @ x.mT), by_b

    return P.custom_gradient(x, [a, b], rule)


@linalg("inverse")
def inverse(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return _solve(A, _identity_like(A))


@linalg("trsm")
def trsm(
    A: Tensor,
    B: Tensor,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Tensor:
    """Solves `A @ X = alpha * B` for a triangular `A`, or with `rightside`, `X @ A = alpha * B`."""
    a = triangle(A, lower).mT if transpose else triangle(A, lower)
    return (_solve(a.mT, B.mT).mT if rightside else _solve(a, B)) * alpha


@linalg("potrf")
def potrf(A: Tensor, *, lower: bool = True) -> Tensor:
    """The Cholesky factor of each symmetric positive definite matrix."""
    side_of(A)
    if not lower:
        return potrf(A.mT).mT
    (factor,) = _lapack(np.linalg.cholesky, [A], A.shape)

    def rule(grad: Tensor) -> list[Tensor]:
        middle = _mirror_lower(factor.mT @ grad)
        return [0.5 * _solve(factor.mT, _solve(factor.mT, middle).mT)]

    return P.custom_gradient(factor, [A], rule)


@linalg("potri")
def potri(A: Tensor, *, lower: bool = True) -> Tensor:
    """The inverse of each matrix whose Cholesky factor is `A`."""
    inverted = inverse(triangle(A) if lower else triangle(A, lower=False).mT)
    return inverted.mT @ inverted


def _signed_log_determinant(a: Tensor) -> tuple[Tensor, Tensor]:
    """A singular matrix gets no gradient."""
    side_of(a)
    sign, log_size = _lapack(np.linalg.slogdet, [a], a.shape[:-2], a.shape[:-2])

    def rule(grad: Tensor) -> list[Tensor]:
        singular = P.equal(sign, 0)[..., None, None]
        inverted = inverse(P.where(singular, _identity_like(a), a))
        return [P.where(singular, 0, grad[..., None, None] * inverted.mT)]

    return sign, P.custom_gradient(log_size, [a], rule)


@linalg("slogdet", ["output0", "output1"])
def slogdet(A: Tensor) -> list[Tensor]:
    """The sign of each determinant, and the logarithm of its absolute value."""
    return [at_least_1d(y) for y in _signed_log_determinant(A)]


@linalg("det", ["output0"])
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix."""
    _, log_size = _signed_log_determinant(A)
    (value,) = _lapack(np.linalg.det, [A], A.shape[:-2])
    return at_least_1d(P.custom_gradient(value, [log_size], lambda grad: [grad * value]))


@linalg("gelqf", ["output0", "output1"])
def gelqf(A: Tensor) -> tuple[Tensor, ...]:
    """`Q` with orthonormal rows and a lower triangular `L`, such that `A = L @ Q`."""
    if A.ndim < 2 or A.shape[-2] > A.shape[-1]:
        raise MXNetError(f"expected matrices with no more rows than columns, not {A.shape}")
    square = (*A.shape[:-1], A.shape[-2])
    basis, factor = (y.mT for y in _lapack(np.linalg.qr, [A.mT], A.mT.shape, square))

    def rule(by_basis: Tensor, by_factor: Tensor) -> list[Tensor]:
        middle = _mirror_lower(factor.mT @ by_factor - by_basis @ basis.mT)
        return [_solve(factor.mT, by_basis + middle @ basis)]

    return P.custom_gradients([basis, factor], [A], rule)


@operator("_linalg_syevd", outputs=lambda: 2)
def syevd(A: Tensor) -> tuple[Tensor, ...]:
    """The eigenvectors of each symmetric matrix, as rows, and its eigenvalues in ascending order.

    The largest element of each eigenvector is positive.
    """
    side_of(A)
    values, columns = _lapack(np.linalg.eigh, [A], A.shape[:-1], A.shape)
    largest = P.take_along_axis(columns, P.argmax(abs(columns), -2, keepdims=True), -2)
    vectors = (columns * P.sign(largest)).mT

    def rule(by_vectors: Tensor, by_values: Tensor) -> list[Tensor]:
        gaps = values[..., None] - values[..., None, :]
        turns = by_vectors @ vectors.mT
        mixing = P.where(P.equal(gaps, 0), 0, (turns - turns.mT) / (2 * gaps))
        return [vectors.mT @ (mixing + makediag(by_values)) @ vectors]

    return P.custom_gradients([vectors, values], [A], rule)
