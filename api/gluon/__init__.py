"""Models as Python objects, which run operator by operator or, once hybridized, compiled whole."""

from symbind.gluon import contrib, data, loss, model_zoo, nn, rnn, utils
from symbind.gluon.block import Block, HybridBlock, SymbolBlock
from symbind.gluon.parameter import (
    Constant,
    DeferredInitializationError,
    Parameter,
    ParameterDict,
    tensor_types,
)
from symbind.gluon.trainer import Trainer

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "Trainer",
    "contrib",
    "data",
    "loss",
    "model_zoo",
    "nn",
    "rnn",
    "tensor_types",
    "utils",
]
