"""The operators that use some rows of a table, and whose gradients have just those rows."""

from collections.abc import Sequence

import numpy as np

from symbind.base import MXNetError
from symbind.formats.entries import CSR, DENSE, ROW_SPARSE, Matrix, Rows
from symbind.graph.types import FLOAT16, Array
from symbind.runtime.buffer import Buffer
from symbind.runtime.eager.sparse.rule import Attrs, Values, first_is, indices_in, is_set, rule
from symbind.runtime.sparse_buffer import gathered, has_all_rows, matrix_of, retained, rows_of


def _embedding_stype(attrs: Attrs, stypes: Sequence[str]) -> str | None:
    return DENSE if is_set(attrs, "sparse_grad") or stypes[1] != DENSE else None


def _looked_up(data: Buffer, weight: Buffer) -> Array:
    return indices_in(data).clip(0, weight.shape[0] - 1)


def _embedding_gradient(
    attrs: Attrs, position: int, grad: Buffer, data: Buffer, weight: Buffer
) -> Values:
    if position == 0:
        return np.zeros(data.shape, data.type.dtype)
    rows = grad.to_numpy().reshape(-1, weight.shape[1])
    return Rows(weight.shape, rows, _looked_up(data, weight)).in_order()


@rule("Embedding", stype=_embedding_stype, gradient=_embedding_gradient)
def _embedding(attrs: Attrs, data: Buffer, weight: Buffer) -> Values | None:
    if weight.shape != (attrs["input_dim"], attrs["output_dim"]):
        return None
    return gathered(weight, _looked_up(data, weight)).reshape(*data.shape, weight.shape[1])


def _dot_stype(attrs: Attrs, stypes: Sequence[str]) -> str | None:
    if (chosen := attrs.get("forward_stype", "None")) != "None":
        return None if {chosen, *stypes} == {DENSE} else str(chosen)
    if stypes[0] == CSR:
        is_plain = stypes[1] != CSR and not attrs["transpose_b"]
        return ROW_SPARSE if attrs["transpose_a"] and is_plain else DENSE
    if stypes[1] == CSR:
        is_plain = stypes[0] == DENSE and not (attrs["transpose_a"] or attrs["transpose_b"])
        return CSR if is_plain else DENSE
    return None


def _product(matrix: Matrix, other: Buffer, is_transposed: bool) -> Values:
    """It costs the entries of `matrix`, however many columns that has."""
    if not is_transposed and has_all_rows(other) and matrix.dtype != FLOAT16:
        return other.read(matrix.times)
    packed, columns = matrix.packed()
    if not is_transposed:
        return packed.times(gathered(other, columns))
    shape = (matrix.shape[1], *other.shape[1:])
    return Rows(shape, packed.times(other.to_numpy(), is_transposed=True), columns)


def _dot_gradient(
    attrs: Attrs, position: int, grad: Buffer, lhs: Buffer, rhs: Buffer
) -> Values | None:
    if position == 0 or lhs.stype != CSR or attrs["transpose_b"]:
        return None
    return _product(matrix_of(lhs), grad, not attrs["transpose_a"])


@rule("dot", stype=_dot_stype, gradient=_dot_gradient)
def _dot(attrs: Attrs, lhs: Buffer, rhs: Buffer) -> Values | None:
    turns = attrs["transpose_a"], attrs["transpose_b"]
    dtype = lhs.type.dtype
    if lhs.shape[0 if turns[0] else -1] != rhs.shape[-1 if turns[1] else 0]:
        raise MXNetError(f"dot cannot multiply arrays of shapes {lhs.shape} and {rhs.shape}")
    if dtype != rhs.type.dtype:
        raise MXNetError(f"dot cannot multiply {dtype} and {rhs.type.dtype}")
    if lhs.stype == CSR and rhs.stype != CSR and not turns[1]:
        return _product(matrix_of(lhs), rhs, turns[0])
    if CSR not in (lhs.stype, rhs.stype) or not len(lhs.shape) == len(rhs.shape) == 2:
        return None
    a, b = (matrix_of(x).scipy() if x.stype == CSR else x.to_numpy() for x in (lhs, rhs))
    product = (a.T if turns[0] else a) @ (b.T if turns[1] else b)
    return product.astype(dtype) if isinstance(product, np.ndarray) else Matrix.of(product, dtype)


def _chosen_rows(indices: Buffer) -> Array:
    return matrix_of(indices).packed()[1] if indices.stype == CSR else indices_in(indices)


def _retain_gradient(
    attrs: Attrs, position: int, grad: Buffer, data: Buffer, indices: Buffer
) -> Values | None:
    return None if position else retained(grad, _chosen_rows(indices))


@rule("_sparse_retain", stype=lambda attrs, stypes: ROW_SPARSE, gradient=_retain_gradient)
def _retain(attrs: Attrs, data: Buffer, indices: Buffer) -> Values:
    """As `indices`, a csr array stands for its columns: the rows that a product with it uses."""
    return retained(data, _chosen_rows(indices))


def sums_each_row(attrs: Attrs) -> bool:
    return attrs["axis"] == (1,) and attrs["keepdims"] and not attrs["exclude"]


def _square_sum_stype(attrs: Attrs, stypes: Sequence[str]) -> str | None:
    return ROW_SPARSE if stypes[0] == ROW_SPARSE and sums_each_row(attrs) else None


def _square_sum_gradient(attrs: Attrs, position: int, grad: Buffer, data: Buffer) -> Values:
    arriving = rows_of(grad)
    return Rows(data.shape, 2 * arriving.data * gathered(data, arriving.indices), arriving.indices)


@rule("_square_sum", stype=_square_sum_stype, gradient=_square_sum_gradient)
def _square_sum(attrs: Attrs, data: Buffer) -> Values | None:
    if len(data.shape) != 2:
        return None
    rows = rows_of(data)
    return Rows((data.shape[0], 1), np.vecdot(rows.data, rows.data)[:, None], rows.indices)


@rule("take", stype=first_is(CSR, CSR))
def _take(attrs: Attrs, data: Buffer, indices: Buffer) -> Values | None:
    if attrs["axis"] != 0 or attrs["mode"] == "raise" or len(indices.shape) != 1:
        return None
    rows, count = indices_in(indices), data.shape[0]
    is_wrapped = attrs["mode"] == "wrap"
    return matrix_of(data).take(rows % count if is_wrapped else rows.clip(0, count - 1))
