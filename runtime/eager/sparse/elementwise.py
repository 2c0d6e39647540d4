"""The operators that keep zeros as they are, or can pass over them."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from symbind.formats.entries import CSR, DENSE, Entries, Matrix, Rows, no_entries
from symbind.graph.types import FLOAT32, FLOAT64, INT64, Array
from symbind.ops import registry
from symbind.ops.attributes import to_text
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import cpu
from symbind.runtime.eager.imperative import run_operator
from symbind.runtime.eager.sparse.rule import Attrs, Values, first_is, rule
from symbind.runtime.sparse_buffer import SparseBuffer, contents_of, gathered, matrix_of

_OF_ONE_ARRAY = """
    _copy BlockGrad Cast abs arcsin arcsinh arctan arctanh cbrt ceil clip degrees expm1 fix floor
    log1p negative radians relu rint round sign sin sinh sqrt square tan tanh trunc
    _mul_scalar _div_scalar _equal_scalar _not_equal_scalar _greater_scalar _greater_equal_scalar
    _lesser_scalar _lesser_equal_scalar
"""
_Text = tuple[tuple[str, str], ...]


def _mapped(name: str, attrs: _Text, data: Array) -> Array:
    """A dense operator on the values, which are padded so that a few programs serve all sizes."""
    padded = np.zeros(1 << data.size.bit_length(), data.dtype)
    padded[: data.size] = data.reshape(-1)
    (result,) = run_operator(name, [Buffer.adopt(padded, cpu())], dict(attrs))
    return result.read(lambda values: values[: data.size].reshape(data.shape).copy())


@functools.lru_cache(256)
def _keeps_zero(name: str, attrs: _Text) -> bool:
    return not _mapped(name, attrs, np.zeros(1, FLOAT32)).any()


def _define_map(name: str) -> None:
    def text(attrs: Attrs) -> _Text:
        operator = registry.find(name)
        assert operator is not None
        return tuple((key, to_text(attrs[key])) for key in operator.attributes)

    def stype(attrs: Attrs, stypes: Sequence[str]) -> str | None:
        return stypes[0] if stypes[0] != DENSE and _keeps_zero(name, text(attrs)) else None

    @rule(name, stype=stype)
    def compute(attrs: Attrs, data: SparseBuffer) -> Values:
        entries = data.entries()
        return entries.with_data(_mapped(name, text(attrs), entries.data))


for _name in _OF_ONE_ARRAY.split():
    _define_map(_name)


def _same(attrs: Attrs, stypes: Sequence[str]) -> str | None:
    return stypes[0] if len(set(stypes)) == 1 and stypes[0] != DENSE else None


def _cast_stype(attrs: Attrs, stypes: Sequence[str]) -> str | None:
    return None if attrs["stype"] == stypes[0] == DENSE else str(attrs["stype"])


@rule("cast_storage", stype=_cast_stype, gradient=lambda attrs, at, grad, data: contents_of(grad))
def _cast_storage(attrs: Attrs, data: Buffer) -> Values:
    return contents_of(data)


@rule("zeros_like", stype=_same)
def _zeros_like(attrs: Attrs, data: Buffer) -> Values:
    return no_entries(data.stype, data.shape, data.type.dtype)


def _total(terms: Sequence[Entries]) -> Entries | None:
    first = terms[0]
    if any((x.shape, x.dtype) != (first.shape, first.dtype) for x in terms):
        return None
    if isinstance(first, Matrix):
        matrices = [x.scipy() for x in terms if isinstance(x, Matrix)]
        return Matrix.of(sum(matrices[1:], matrices[0]), first.dtype)
    if all(np.array_equal(x.indices, first.indices) for x in terms[1:]):
        return first.with_data(sum((x.data for x in terms[1:]), first.data))
    data, indices = [x.data for x in terms], [x.indices for x in terms]
    return Rows(first.shape, np.concatenate(data), np.concatenate(indices)).in_order()


@rule("elemwise_add", "add_n", stype=_same)
def _add(attrs: Attrs, *terms: SparseBuffer) -> Values | None:
    return _total([x.entries() for x in terms])


@rule("elemwise_sub", stype=_same)
def _subtract(attrs: Attrs, lhs: SparseBuffer, rhs: SparseBuffer) -> Values | None:
    taken = rhs.entries()
    return _total([lhs.entries(), taken.with_data(-taken.data)])


def _at_entries(ufunc: np.ufunc, sparse: SparseBuffer, other: Buffer) -> Values | None:
    """`other` may be broadcast. Where `sparse` has no entry, the result has none."""
    shape, dtype = sparse.shape, sparse.type.dtype
    pairs = zip(other.shape[::-1], shape[::-1], strict=False)
    if len(other.shape) > len(shape) or any(n not in (1, m) for n, m in pairs):
        return None
    if other.type.dtype != dtype or (ufunc is np.divide and dtype.kind != "f"):
        return None
    entries = sparse.entries()
    if other.shape == shape and isinstance(entries, Rows):
        operand = gathered(other, entries.indices)
    elif other.shape == shape and other.stype == CSR and ufunc is np.multiply:
        return Matrix.of(matrix_of(sparse).scipy().multiply(matrix_of(other).scipy()), dtype)
    else:
        operand = other.read(lambda values: np.broadcast_to(values, shape)[entries.places])
    return entries.with_data(ufunc(entries.data, operand))


def _product_stype(attrs: Attrs, stypes: Sequence[str]) -> str | None:
    return next((stype for stype in stypes if stype != DENSE), None)


@rule("elemwise_mul", "broadcast_mul", stype=_product_stype)
def _multiply(attrs: Attrs, lhs: Buffer, rhs: Buffer) -> Values | None:
    sparse, other = (rhs, lhs) if lhs.stype == DENSE else (lhs, rhs)
    assert isinstance(sparse, SparseBuffer)
    return _at_entries(np.multiply, sparse, other)


def _quotient_stype(attrs: Attrs, stypes: Sequence[str]) -> str | None:
    return CSR if list(stypes) == [CSR, DENSE] else None


@rule("broadcast_div", stype=_quotient_stype)
def _divide(attrs: Attrs, lhs: SparseBuffer, rhs: Buffer) -> Values | None:
    return _at_entries(np.divide, lhs, rhs)


def _to_dense(attrs: Attrs, stypes: Sequence[str]) -> str | None:
    return None if stypes[0] == DENSE else DENSE


def _sums(attrs: Attrs, entries: Entries) -> Array | None:
    """In float64, over the `axis` of a reduction."""
    shape, rank, named = entries.shape, len(entries.shape), attrs["axis"] or ()
    if entries.dtype.kind != "f" or any(not -rank <= axis < rank for axis in named):
        return None
    chosen = {axis % rank for axis in named}
    axes = tuple(a for a in range(rank) if not named or (a in chosen) != bool(attrs.get("exclude")))
    if isinstance(entries, Rows):
        sums = entries.data.sum(axes, FLOAT64, keepdims=True)
        if 0 not in axes:
            sums = Rows((shape[0], *sums.shape[1:]), sums, entries.indices).dense()
    elif len(axes) == 1:
        kept = 1 - axes[0]
        sums = np.expand_dims(np.bincount(entries.places[kept], entries.data, shape[kept]), axes)
    else:
        sums = entries.data.sum(dtype=FLOAT64).reshape(1, 1) if axes else entries.dense()
    return np.atleast_1d(sums if attrs["keepdims"] else sums.squeeze(axes))


@rule("sum", stype=_to_dense)
def _sum(attrs: Attrs, data: SparseBuffer) -> Values | None:
    sums = _sums(attrs, data.entries())
    return None if sums is None else sums.astype(data.type.dtype)


@rule("mean", stype=_to_dense)
def _mean(attrs: Attrs, data: SparseBuffer) -> Values | None:
    if not data.type.size or (sums := _sums(attrs, data.entries())) is None:
        return None
    return (sums / (data.type.size // sums.size)).astype(data.type.dtype)


@rule("norm", stype=_to_dense)
def _norm(attrs: Attrs, data: SparseBuffer) -> Values | None:
    entries = data.entries()
    if attrs["ord"] != 2 or attrs["out_dtype"] is not None or entries.dtype.kind != "f":
        return None
    sums = _sums(attrs, entries.with_data(np.square(entries.data, dtype=FLOAT64)))
    return None if sums is None else np.sqrt(sums).astype(entries.dtype)


@rule("_contrib_getnnz", stype=first_is(CSR, DENSE))
def _count(attrs: Attrs, data: Buffer) -> Values | None:
    matrix, axis = matrix_of(data), attrs["axis"]
    if axis is None:
        return np.array([matrix.data.size], INT64)
    return (
        np.bincount(matrix.places[1 - axis], None, matrix.shape[1 - axis])
        if axis in (0, 1)
        else None
    )


@rule("slice", stype=first_is(CSR, CSR))
def _slice(attrs: Attrs, data: Buffer) -> Values | None:
    bounds = attrs["begin"], attrs["end"], attrs["step"]
    if not 0 < len(bounds[0]) == len(bounds[1]) <= 2 or 0 in bounds[2]:
        return None
    rows, *columns = itertools.starmap(slice, itertools.zip_longest(*bounds))
    part = matrix_of(data).take(np.arange(*rows.indices(data.shape[0])))
    return Matrix.of(part.scipy()[:, columns[0]], part.dtype) if columns else part


def _joined_stype(attrs: Attrs, stypes: Sequence[str]) -> str | None:
    return CSR if set(stypes) == {CSR} and attrs["dim"] == 0 else None


@rule("Concat", stype=_joined_stype)
def _concatenate(attrs: Attrs, *parts: Buffer) -> Values | None:
    from scipy.sparse import vstack

    if len({(x.shape[1], x.type.dtype) for x in parts}) > 1:
        return None
    return Matrix.of(vstack([matrix_of(x).scipy() for x in parts]), parts[0].type.dtype)
