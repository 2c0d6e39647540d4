"""The functions of `mx.sym` that are more than an operator."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from numpy.typing import DTypeLike

from symbind.base import MXNetError, did_you_mean
from symbind.base.errors import BadType
from symbind.base.numpy_shapes import unknown_extent
from symbind.formats import files, symbol_json
from symbind.formats.entries import STORAGE_TYPES
from symbind.graph import Port
from symbind.graph.names import is_annotation
from symbind.graph.types import DTYPES, as_dtype
from symbind.symbol.arithmetic import combine
from symbind.symbol.layers import as_stored, new_layer
from symbind.symbol.symbol import Symbol, functions

Size = int | Sequence[int]
Type = DTypeLike | None


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Sequence[int | None] | None = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Type = None,
    init: Any = None,
    stype: str | None = None,
    **annotations: object,
) -> Symbol:
    """A variable: an input or a weight. Variables that share a name are one variable.

    `shape` (0 or None for an open extent) and `dtype` feed inference. Optimizers scale their
    rates by `lr_mult` and `wd_mult`, and `init` overrides the initializer of the whole model.
    """
    for key in annotations:
        if not is_annotation(key):
            hint = did_you_mean(key, ("attr", "shape", "lr_mult", "wd_mult", "dtype", "init"))
            raise MXNetError(f"var takes no {key!r}; annotations look like __{key}__.{hint}")
    if stype not in (None, *STORAGE_TYPES):
        raise MXNetError(f"The stype of {name} is one of {STORAGE_TYPES}, not {stype!r}")
    if isinstance(shape, Iterable):
        shape = tuple(unknown_extent() if extent is None else extent for extent in shape)
    declared = {
        "__shape__": shape,
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else DTYPES.index(as_dtype(dtype)),
        "__init__": init.dumps() if hasattr(init, "dumps") else init,
        "__storage_type__": stype and STORAGE_TYPES.index(stype),
    }
    attrs = {key: value for key, value in declared.items() if value is not None}
    return Symbol([Port(new_layer(None, name, attrs=as_stored(attr or {}) | attrs | annotations))])


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """One symbol with all the outputs of several."""
    members = list(symbols) if isinstance(symbols, Iterable) else []
    if not members or not all(isinstance(member, Symbol) for member in members):
        raise BadType(f"Group takes a list of one or more symbols, not {symbols!r}")
    return Symbol(port for member in members for port in member.ports)


def load(fname: files.Source, *, legacy_pooling: bool = False) -> Symbol:
    """The symbol in a `-symbol.json` file, a stream or bytes.

    With `legacy_pooling`, pooling rounds its output's size up, as it did until MXNet 0.7.
    """
    return Symbol(symbol_json.read(fname, legacy_pooling))


def load_json(json_str: str | bytes, *, legacy_pooling: bool = False) -> Symbol:
    """Like `load`, for JSON text."""
    return Symbol(symbol_json.loads(json_str, legacy_pooling))


def zeros(shape: Size, dtype: Type = None, **kwargs: Any) -> Symbol:
    """Zeros. An extent of 0 is inferred from the layers that use them."""
    return _source("_zeros", dtype, shape=shape, **kwargs)


def ones(shape: Size, dtype: Type = None, **kwargs: Any) -> Symbol:
    """Ones. An extent of 0 is inferred from the layers that use them."""
    return _source("_ones", dtype, shape=shape, **kwargs)


def full(shape: Size, val: float, dtype: Type = None, **kwargs: Any) -> Symbol:
    """`val` everywhere."""
    return _source("_full", dtype, shape=shape, value=float(val), **kwargs)


def eye(N: int, M: int = 0, k: int = 0, dtype: Type = None, **kwargs: Any) -> Symbol:
    """`N` rows and `M` (by default `N`) columns, with ones on the `k`th diagonal."""
    return _source("_eye", dtype, N=N, M=M, k=k, **kwargs)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    name: str | None = None,
    dtype: Type = None,
) -> Symbol:
    """The numbers from `start` to just before `stop`, each `repeat` times."""
    span = {"start": start, "stop": stop, "step": step}
    return _source("_arange", dtype, **span, repeat=repeat, infer_range=infer_range, name=name)


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    name: str | None = None,
    dtype: Type = None,
) -> Symbol:
    """`num` evenly spaced numbers from `start` to `stop`."""
    return _source(
        "_linspace", dtype, start=start, stop=stop, num=num, endpoint=endpoint, name=name
    )


def _source(op: str, dtype: Type, **attrs: Any) -> Symbol:
    made: Symbol = functions[op](dtype=as_dtype("float32" if dtype is None else dtype), **attrs)
    return made


def power(base: Symbol | float, exp: Symbol | float) -> Any:
    """`base ** exp`, for symbols and numbers."""
    return _binary("power", operator.pow, base, exp)


def maximum(left: Symbol | float, right: Symbol | float) -> Any:
    """The greater of each pair of elements, for symbols and numbers."""
    return _binary("maximum", max, left, right)


def minimum(left: Symbol | float, right: Symbol | float) -> Any:
    """The lesser of each pair of elements, for symbols and numbers."""
    return _binary("minimum", min, left, right)


def hypot(left: Symbol | float, right: Symbol | float) -> Any:
    """`sqrt(left**2 + right**2)`, for symbols and numbers."""
    return _binary("hypot", math.hypot, left, right)


def _binary(operation: str, on_numbers: Callable[..., Any], left: object, right: object) -> Any:
    if isinstance(left, Real) and isinstance(right, Real):
        return on_numbers(left, right)
    if (result := combine(functions, operation, left, right)) is NotImplemented:
        kinds = f"{type(left).__name__} and {type(right).__name__}"
        raise BadType(f"{operation} takes symbols and numbers, not {kinds}")
    return result


def split_v2(
    ary: Symbol, indices_or_sections: Size, axis: int = 0, squeeze_axis: bool = False
) -> Symbol:
    """Equal sections along an axis, or the pieces between some indices."""
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)


def histogram(
    a: Symbol, bins: Symbol | int = 10, range: Sequence[float] | None = None, **kwargs: Any
) -> Symbol:
    """Counts and bin edges. `bins` gives the edges, or the number of equal bins in `range`."""
    if not isinstance(bins, Symbol) and range is None:
        raise MXNetError("histogram needs a range, unless bins is a symbol")
    binning = {"bins": bins} if isinstance(bins, Symbol) else {"bin_cnt": bins, "range": range}
    counted: Symbol = functions["_histogram"](a, **binning, **kwargs)
    return counted
