"""Errors and settings, shared by every layer."""

from collections.abc import Sequence
from typing import Any

from symbind.base.errors import MXNetError, did_you_mean


def as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


__all__ = ["MXNetError", "as_list", "did_you_mean"]
