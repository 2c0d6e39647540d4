"""Operators, and the primitives that they decompose into."""

from symbind.ops import primitives
from symbind.ops.attributes import Floats, Ints
from symbind.ops.definition import AnyType, State, Updated, operator
from symbind.ops.primitives import Tensor

__all__ = ["AnyType", "Floats", "Ints", "State", "Tensor", "Updated", "operator", "primitives"]
