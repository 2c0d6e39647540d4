"""Gives `Tensor` the operators and methods that it declares."""

from collections.abc import Callable
from typing import Any

from symbind.ops.primitives import elementwise as E
from symbind.ops.primitives import products, reductions, views
from symbind.ops.primitives.tensor import Tensor


def _method(function: Callable[..., Tensor]) -> Any:
    """Only a plain function binds to an instance."""
    return lambda *operands: function(*operands)


def _reflected(function: Callable[..., Tensor]) -> Any:
    return lambda self, other: function(other, self)


Tensor.astype = E.cast
Tensor._move_axis = views.move_axis
Tensor._reshape = views.reshape
Tensor._subscript = views.subscript
Tensor._sum = reductions.reduce_sum
Tensor._transpose = views.transpose
Tensor.__matmul__ = products.matmul
Tensor.__neg__ = _method(E.negative)
Tensor.__abs__ = _method(E.absolute)
Tensor.__invert__ = _method(E.invert)
Tensor.__add__ = _method(E.add)
Tensor.__radd__ = _reflected(E.add)
Tensor.__sub__ = _method(E.subtract)
Tensor.__rsub__ = _reflected(E.subtract)
Tensor.__mul__ = _method(E.multiply)
Tensor.__rmul__ = _reflected(E.multiply)
Tensor.__truediv__ = _method(E.divide)
Tensor.__rtruediv__ = _reflected(E.divide)
Tensor.__pow__ = _method(E.power)
Tensor.__and__ = _method(E.bitwise_and)
Tensor.__or__ = _method(E.bitwise_or)
Tensor.__xor__ = _method(E.bitwise_xor)
Tensor.__lshift__ = _method(E.shift_left)
Tensor.__rshift__ = _method(E.shift_right)
Tensor.__lt__ = _method(E.less)
Tensor.__le__ = _method(E.less_equal)
Tensor.__gt__ = _reflected(E.less)
Tensor.__ge__ = _reflected(E.less_equal)
