"""Operators by name."""

import importlib

from symbind.base import MXNetError
from symbind.ops.declaration import Operator

_operators: dict[str, Operator] = {}
# Operators are loaded when one is first asked for. Those of other frameworks are "family.Name".
_OWN = "symbind.ops.mxnet"
_FAMILIES = {"onnx": "symbind.ops.onnx"}


def add(operator: Operator) -> None:
    """Register an operator. A definition that is run again, as in a notebook, replaces itself."""
    names = (operator.name, *operator.aliases)
    if not str(operator.body.__module__).startswith("symbind."):
        importlib.import_module(_OWN)  # so that it cannot take one of their names
    for name in names:
        if name in _operators and _operators[name].body.__module__ != operator.body.__module__:
            raise MXNetError(f"There is already an operator called {name}")
    _operators.update(dict.fromkeys(names, operator))


def find(name: str) -> Operator | None:
    """The operator with this name or alias."""
    if name not in _operators:
        importlib.import_module(_FAMILIES.get(name.partition(".")[0], _OWN))
    return _operators.get(name)


def operators() -> list[Operator]:
    """Every operator, once, except those of other frameworks."""
    importlib.import_module(_OWN)
    return [op for op in dict.fromkeys(list(_operators.values())) if "." not in op.name]
