"""The bases of all layers and models."""

from symbind.gluon.block.base import Block
from symbind.gluon.block.hybrid import HybridBlock
from symbind.gluon.block.symbolic import SymbolBlock

__all__ = ["Block", "HybridBlock", "SymbolBlock"]
