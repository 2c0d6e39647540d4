"""Where an array's memory is."""

import ctypes
from typing import Any

from numpy.typing import NDArray

_view_of: Any = (ctypes.c_char * 0).from_buffer


def address_of(x: NDArray[Any]) -> int:
    """`x.ctypes.data`, which takes several times as long."""
    try:
        return ctypes.addressof(_view_of(x))
    except TypeError:  # It is read-only, or not contiguous.
        return x.ctypes.data
