"""Functions of two operands, either of which may be a number."""

import operator
from collections.abc import Callable
from typing import Any

from symbind.base.errors import BadType
from symbind.runtime.eager.arithmetic import is_number
from symbind.runtime.eager.ndarray import NDArray
from symbind.runtime.eager.sparse import combine


def _binary(
    name: str, on_numbers: Callable[[Any, Any], Any], doc: str, stem: str = ""
) -> Callable[[Any, Any], Any]:
    def function(lhs: Any, rhs: Any) -> Any:
        if is_number(lhs) and is_number(rhs):
            return on_numbers(lhs, rhs)
        for operand in (lhs, rhs):
            if not (isinstance(operand, NDArray) or is_number(operand)):
                raise BadType(f"{name} takes NDArrays and numbers, not {type(operand).__name__}")
        left, right = (x.handle if isinstance(x, NDArray) else x for x in (lhs, rhs))
        return NDArray(combine(stem or name, left, right))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{doc}, for arrays, which are broadcast, and numbers."
    return function


def _test(name: str, holds: Callable[[Any, Any], Any], condition: str) -> Callable[[Any, Any], Any]:
    return _binary(name, lambda a, b: int(bool(holds(a, b))), f"1 where {condition}, else 0")


add = _binary("add", operator.add, "`lhs + rhs`")
subtract = _binary("subtract", operator.sub, "`lhs - rhs`", "sub")
multiply = _binary("multiply", operator.mul, "`lhs * rhs`", "mul")
divide = true_divide = _binary("divide", operator.truediv, "`lhs / rhs`", "div")
modulo = _binary("modulo", operator.mod, "`lhs % rhs`", "mod")
maximum = _binary("maximum", max, "The larger of each pair")
minimum = _binary("minimum", min, "The smaller of each pair")
_power = _binary("power", operator.pow, "`lhs ** rhs`")

equal = _test("equal", operator.eq, "`lhs == rhs`")
not_equal = _test("not_equal", operator.ne, "`lhs != rhs`")
greater = _test("greater", operator.gt, "`lhs > rhs`")
greater_equal = _test("greater_equal", operator.ge, "`lhs >= rhs`")
lesser = _test("lesser", operator.lt, "`lhs < rhs`")
lesser_equal = _test("lesser_equal", operator.le, "`lhs <= rhs`")
logical_and = _test("logical_and", lambda a, b: a and b, "both are nonzero")
logical_or = _test("logical_or", lambda a, b: a or b, "either is nonzero")
logical_xor = _test("logical_xor", lambda a, b: bool(a) != bool(b), "just one is nonzero")


def power(base: NDArray | float, exp: NDArray | float) -> Any:
    """`base ** exp`, for arrays, which are broadcast, and numbers."""
    return _power(base, exp)
