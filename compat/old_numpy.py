"""What NumPy 1 had when MXNet's scripts were written, and NumPy 2 has not."""

import ctypes
import gc
import math
import warnings
from typing import Any

import numpy as np

from symbind.graph.types import Array

_text_fromstring = np.fromstring


def _fromstring(
    string: Any, dtype: Any = float, count: int = -1, sep: str = "", **options: Any
) -> Array:
    if sep:
        return _text_fromstring(string, dtype, count, sep=sep, **options)
    content = string.encode() if isinstance(string, str) else string
    return np.frombuffer(content, dtype, count, **options).copy()


def _asfarray(a: Any, dtype: Any = float) -> Array:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)


def _in1d(ar1: Any, ar2: Any, *options: Any, **named: Any) -> Array:
    return np.isin(ar1, ar2, *options, **named).ravel()


def _itemset(array: Array, *place_and_value: Any) -> None:
    *place, value = place_and_value
    index = place[0] if len(place) == 1 else tuple(place) or 0
    (array if isinstance(index, tuple) else array.flat)[index] = value


_BUILTINS = {
    **{kind.__name__: kind for kind in (int, float, complex, object, str)},
    "unicode": str,
    "math": math,
    "warnings": warnings,
}
_OWN = {
    **dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), np.inf),
    **dict.fromkeys(("NaN", "NAN"), np.nan),
    "NINF": -np.inf,
    "PZERO": 0.0,
    "NZERO": -0.0,
    "bool8": np.bool_,
    "int0": np.intp,
    "uint0": np.uintp,
    "float_": np.float64,
    "longfloat": np.longdouble,
    "singlecomplex": np.complex64,
    **dict.fromkeys(("complex_", "cfloat"), np.complex128),
    **dict.fromkeys(("string_", "bytes0"), np.bytes_),
    **dict.fromkeys(("unicode_", "str0"), np.str_),
    "sctypes": {
        "int": [np.int8, np.int16, np.int32, np.int64],
        "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
        "float": [np.float16, np.float32, np.float64, np.longdouble],
        "complex": [np.complex64, np.complex128, np.clongdouble],
        "others": [bool, object, bytes, str, np.void],
    },
    "alen": lambda a: len(np.atleast_1d(a)),
    "alltrue": np.all,
    "asfarray": _asfarray,
    "asscalar": lambda a: a.item(),
    "cumproduct": np.cumprod,
    "in1d": _in1d,
    "mat": np.asmatrix,
    "msort": lambda a: np.sort(a, axis=0),
    "product": np.prod,
    "round_": np.round,
    "row_stack": np.vstack,
    "sometrue": np.any,
    "trapz": np.trapezoid,
    **{name: getattr(np.exceptions, name) for name in np.exceptions.__all__},
    "RankWarning": np.exceptions.RankWarning,
}
_METHODS = {
    "itemset": _itemset,
    "ptp": lambda array, *options, **named: np.ptp(array, *options, **named),
    "tostring": np.ndarray.tobytes,
}


def restore() -> None:
    """Add the old names to NumPy. Of those that it still has, only `fromstring` changes."""
    np.__all__.extend(_OWN.keys() - vars(np).keys())
    for name, value in (_BUILTINS | _OWN).items():
        vars(np).setdefault(name, value)
    vars(np)["fromstring"] = _fromstring
    # A type written in C refuses `setattr`, so its dict is reached from behind the read-only view.
    (members,) = gc.get_referents(vars(np.ndarray))
    members.update(_METHODS)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(np.ndarray))
