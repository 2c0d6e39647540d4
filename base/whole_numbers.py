"""The element type of values whose type nobody chose: float32, unless that would round an id.

The next choice is float64 and not an integer type, under which division and weights would change.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def may_be_rounded(values: NDArray[Any]) -> bool:
    """Whether any value lies where float32 no longer has every whole number."""
    if values.dtype.itemsize < 4 or not values.size:
        return False
    return bool(np.fmax.reduce(values, None) >= 2**24 or np.fmin.reduce(values, None) <= -(2**24))


def type_for(whole: NDArray[Any]) -> np.dtype[Any]:
    """The first of float32, float64 and their own type that holds all of these whole numbers."""
    if not may_be_rounded(whole):
        return _FLOAT32
    with np.errstate(all="ignore"):
        for dtype in (_FLOAT32, _FLOAT64):
            rounded = whole.astype(dtype)
            is_in_range = whole.dtype.kind == "f" or int(rounded.max()) <= np.iinfo(whole.dtype).max
            if is_in_range and np.array_equal(rounded.astype(whole.dtype), whole):
                return dtype
    return whole.dtype


def type_for_samples(samples: NDArray[Any]) -> np.dtype[Any]:
    """Of a sample in each row. Among floats, a column of nothing but whole numbers may be ids."""
    if samples.dtype.kind != "f":
        return type_for(samples)
    if samples.dtype != _FLOAT64 or not may_be_rounded(samples):
        return _FLOAT32
    table = samples.reshape(len(samples), -1)
    whole = table[:, ((table == np.rint(table)) | np.isnan(table)).all(axis=0)]
    return type_for(whole[abs(whole) <= 2**53])


def type_for_source(source: object, values: NDArray[Any]) -> np.dtype[Any]:
    """Of the `values` that were made from `source`. Only what it gives as integers may be ids."""
    if values.dtype.kind != "f":
        return type_for(values)
    if getattr(source, "dtype", None) is values.dtype or not may_be_rounded(values):
        return _FLOAT32
    large = (abs(values) >= 2**24) & (abs(values) <= 2**53)
    given = np.array(source, object)[large]
    return type_for(values[large][[str(x).strip().lstrip("+-").isdigit() for x in given]])
