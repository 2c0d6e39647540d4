"""Arrays of random numbers, which `mx.random.seed` makes repeatable."""

from typing import TYPE_CHECKING

from symbind.ndarray._operators import functions as _functions
from symbind.ops.functions.samplers import Samplers as _Samplers

if TYPE_CHECKING:
    from symbind.ops.functions.operators import Function

    def __getattr__(name: str) -> Function: ...


_samplers = _Samplers(_functions).by_name()
globals().update(_samplers)
__all__ = list(_samplers)
_functions.serve(__name__, "_random_")
