"""Operators by name."""

import importlib

from symbind.base import MXNetError
from symbind.ops.declaration import Operator

_operators: dict[str, Operator] = {}
# Operators of other frameworks are named "family.Name", and loaded when one is first asked for.
_FAMILIES = {"onnx": "symbind.ops.onnx"}


def add(operator: Operator) -> None:
    """Register an operator. A definition that is run again, as in a notebook, replaces itself."""
    names = (operator.name, *operator.aliases)
    for name in names:
        if name in _operators and _operators[name].body.__module__ != operator.body.__module__:
            raise MXNetError(f"There is already an operator called {name}")
    _operators.update(dict.fromkeys(names, operator))


def find(name: str) -> Operator | None:
    """The operator with this name or alias."""
    if name not in _operators and (module := _FAMILIES.get(name.partition(".")[0])):
        importlib.import_module(module)
    return _operators.get(name)


def operators() -> list[Operator]:
    """Every operator, once, except those of other frameworks."""
    return [op for op in dict.fromkeys(list(_operators.values())) if "." not in op.name]
