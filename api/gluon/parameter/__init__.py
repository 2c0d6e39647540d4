"""The weights of blocks."""

from symbind.gluon.parameter.dictionary import ParameterDict
from symbind.gluon.parameter.single import Constant, DeferredInitializationError, Parameter
from symbind.ndarray import NDArray
from symbind.symbol import Symbol

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict", "tensor_types"]

tensor_types = (Symbol, NDArray)
