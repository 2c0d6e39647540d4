"""`SymbolBlock`, which runs exported models. Using any other part of Gluon raises an error."""

from symbind._compat.absent import absent_members, absent_module
from symbind.gluon.symbol_block import SymbolBlock

__all__ = ["SymbolBlock"]

_WHY = "of Gluon, symbind has only SymbolBlock, which runs exported models"
_SUBMODULES = "block contrib data loss model_zoo nn parameter rnn trainer utils"

for _name in _SUBMODULES.split():
    _module = absent_module(f"{__name__}.{_name}", _WHY)
    if _name in ("block", "nn"):
        vars(_module)["SymbolBlock"] = SymbolBlock

__getattr__ = absent_members(__name__, _WHY)
