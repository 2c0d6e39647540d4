"""Errors and settings, shared by every layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symbind.base.errors import MXNetError, did_you_mean

# Scripts import these from MXNet's module of this name.
string_types = (str,)
integer_types = (int, np.integer)
numeric_types = (float, int, np.generic)
mx_real_t = np.float32


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


__all__ = [
    "MXNetError",
    "did_you_mean",
    "integer_types",
    "mx_real_t",
    "numeric_types",
    "string_types",
]
