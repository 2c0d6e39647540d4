"""Python's operators on symbols, as the layers, and under the names, that MXNet makes for them."""

from __future__ import annotations

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from symbind.ops.functions.operators import OperatorFunctions

# For two symbols, a symbol and a number, and a number and a symbol. Which alias is used matters:
# it gives the layer's automatic name.
_OPERATORS = {
    "add": ("_Plus", "_PlusScalar", "_PlusScalar"),
    "subtract": ("_Minus", "_MinusScalar", "_RMinusScalar"),
    "multiply": ("_Mul", "_MulScalar", "_MulScalar"),
    "divide": ("_Div", "_DivScalar", "_RDivScalar"),
    "modulo": ("_Mod", "_ModScalar", "_RModScalar"),
    "power": ("_Power", "_PowerScalar", "_rpower_scalar"),
    "maximum": ("_Maximum", "_MaximumScalar", "_MaximumScalar"),
    "minimum": ("_Minimum", "_MinimumScalar", "_MinimumScalar"),
    "hypot": ("_Hypot", "_HypotScalar", "_HypotScalar"),
    "equal": ("_equal", "_equal_scalar", "_equal_scalar"),
    "not_equal": ("_not_equal", "_not_equal_scalar", "_not_equal_scalar"),
    "greater": ("_greater", "_greater_scalar", "_lesser_scalar"),
    "greater_equal": ("_greater_equal", "_greater_equal_scalar", "_lesser_equal_scalar"),
    "lesser": ("_lesser", "_lesser_scalar", "_greater_scalar"),
    "lesser_equal": ("_lesser_equal", "_lesser_equal_scalar", "_greater_equal_scalar"),
}


def combine(functions: OperatorFunctions, operation: str, left: object, right: object) -> Any:
    """The symbol for an operation on symbols and numbers, or NotImplemented."""
    with_symbol, with_number, reflected = _OPERATORS[operation]
    symbol = functions.input_type
    if isinstance(left, symbol) and isinstance(right, symbol):
        return functions[with_symbol](left, right)
    if isinstance(left, symbol) and isinstance(right, Real | np.bool_):
        return functions[with_number](left, scalar=right)
    if isinstance(left, Real | np.bool_) and isinstance(right, symbol):
        return functions[reflected](right, scalar=left)
    return NotImplemented


def _method(operation: str, reflected: bool = False) -> Any:
    def method(self: Arithmetic, other: object) -> Any:
        left, right = (other, self) if reflected else (self, other)
        return combine(self._functions, operation, left, right)

    return method


class Arithmetic:
    """Element by element, with no broadcasting. A comparison gives 1 or 0 in the inputs' type."""

    __slots__ = ()
    _functions: ClassVar[OperatorFunctions]

    __array_ufunc__ = None  # So that NumPy leaves `np.float32(2) * symbol` to us.
    __add__, __radd__ = _method("add"), _method("add", reflected=True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", reflected=True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", reflected=True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", reflected=True)
    __mod__, __rmod__ = _method("modulo"), _method("modulo", reflected=True)
    __pow__, __rpow__ = _method("power"), _method("power", reflected=True)
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __lt__, __le__ = _method("lesser"), _method("lesser_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> Self:
        negated: Self = self * -1.0
        return negated

    def __abs__(self) -> Self:
        magnitude: Self = self._functions["abs"](self)
        return magnitude
