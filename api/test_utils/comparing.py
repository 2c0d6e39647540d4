"""Comparing arrays, within tolerances that suit their types."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symbind.graph.types import Array
from symbind.ndarray import NDArray
from symbind.runtime.buffer import is_same_view

# (rtol, atol) by the size in bytes of the least precise float that is compared.
_TOLERANCES = {2: (1e-2, 1e-1), 4: (1e-4, 1e-3), 8: (1e-5, 1e-20)}


def same(a: Any, b: Any) -> bool:
    """Whether two arrays are equal in shape and in every value."""
    return np.array_equal(a, b)


def _comparison(
    a: Any, b: Any, rtol: float | None, atol: float | None
) -> tuple[Array, Array, float, float]:
    a, b = np.asarray(a), np.asarray(b)
    sizes = [x.dtype.itemsize for x in (a, b) if x.dtype.kind == "f"]
    usual_rtol, usual_atol = _TOLERANCES[min(sizes)] if sizes else (0, 0)
    return a, b, usual_rtol if rtol is None else rtol, usual_atol if atol is None else atol


def almost_equal(
    a: Any, b: Any, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False
) -> bool:
    """`numpy.allclose`, with tolerances that suit the element types by default."""
    return np.allclose(*_comparison(a, b, rtol, atol), equal_nan=equal_nan)


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: tuple[str, str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: object = None,
) -> None:
    """Raise an AssertionError that shows the differences, unless `almost_equal`."""
    a, b, rtol, atol = _comparison(a, b, rtol, atol)
    assert use_broadcast or a.shape == b.shape, f"The shapes {a.shape} and {b.shape} differ"
    a, b = np.broadcast_arrays(a, b)
    message = f"{names[0]} differs from {names[1]}"
    np.testing.assert_allclose(a, b, rtol, atol, equal_nan, message)


def assert_almost_equal_ignore_nan(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: tuple[str, str] = ("a", "b"),
) -> None:
    """`assert_almost_equal`, wherever neither array has a NaN."""
    a, b = np.broadcast_arrays(np.asarray(a), np.asarray(b))
    are_numbers = ~(np.isnan(a) | np.isnan(b))
    assert_almost_equal(a[are_numbers], b[are_numbers], rtol, atol, names)


def assert_allclose(
    a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True
) -> None:
    """`assert_almost_equal`, with the defaults of `numpy.testing.assert_allclose`."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def compare_ndarray_tuple(
    t1: Any, t2: Any, rtol: float | None = None, atol: float | None = None
) -> None:
    """`assert_almost_equal` of each pair in nested tuples, such as optimizers' states."""
    if isinstance(t1, tuple | list) and t2 is not None:
        for first, second in zip(t1, t2, strict=True):
            compare_ndarray_tuple(first, second, rtol, atol)
    elif t1 is not None and t2 is not None:
        assert_almost_equal(t1, t2, rtol, atol)


def same_array(array1: NDArray, array2: NDArray) -> bool:
    """Whether two NDArrays are the same memory."""
    return is_same_view(array1.handle.values, array2.handle.values)


def assert_exception(
    f: Callable[..., object], exception_type: type[BaseException], *args: Any, **kwargs: Any
) -> None:
    """Assert that a call raises this kind of exception."""
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{f} did not raise {exception_type}")
