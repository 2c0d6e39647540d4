"""Layers that draw random numbers, anew in each `forward`."""

from __future__ import annotations

from typing import Any

from symbind.ops.functions.samplers import Samplers, Size, Type
from symbind.symbol.symbol import Symbol, functions

_samplers = Samplers(functions)


def multinomial(
    data: Symbol, shape: Size = None, get_prob: bool = True, dtype: Type = "int32", **kwargs: Any
) -> Any:
    """Indices drawn with the probabilities along the last axis; `get_prob` adds their logs."""
    return _samplers.multinomial(data, shape, get_prob, dtype, **kwargs)


globals().update(_samplers.by_name(), multinomial=multinomial)
__all__ = list(_samplers.by_name())
functions.serve(__name__, "_random_")
