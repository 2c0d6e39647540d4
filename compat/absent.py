"""Stand-ins for the parts of MXNet that symbind lacks.

Scripts often import more than they use. So these names can be imported, and even subclassed, and
it is the first real use that raises.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from symbind.base import MXNetError


class _Absent(type):
    """The type of a missing function, class or namespace. All its members are missing too."""

    _message: str

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise MXNetError(cls._message)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Absent(name, (), {"_message": cls._message})


def stand_in(module: str, name: str, why: str) -> type:
    message = f"{module}.{name} is not available: {why}. See docs/differences.md."
    return _Absent(name, (), {"_message": message})


def absent_members(module: str, explanation: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module, which answers every public name with a stand-in."""

    def find(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return stand_in(module, name, explanation)

    return find


def absent_module(name: str, explanation: str) -> ModuleType:
    """A submodule of nothing but stand-ins. It, and any module below it, can now be imported."""
    module = sys.modules[name] = ModuleType(name)
    _SUBMODULES.fill(module, explanation)
    if _SUBMODULES not in sys.meta_path:
        sys.meta_path.append(_SUBMODULES)
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, module)
    return module


class _Submodules(MetaPathFinder, Loader):
    """Answers the import of any module below an absent one."""

    def __init__(self) -> None:
        self._explanations: dict[str, str] = {}

    def fill(self, module: ModuleType, explanation: str) -> None:
        self._explanations[module.__name__] = explanation
        module.__doc__ = f"Not available: {explanation}."
        vars(module).update(__getattr__=absent_members(module.__name__, explanation), __path__=[])

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent, _, child = fullname.rpartition(".")
        is_below = parent in self._explanations and not child.startswith("_")
        return ModuleSpec(fullname, self) if is_below else None

    def exec_module(self, module: ModuleType) -> None:
        self.fill(module, self._explanations[module.__name__.rpartition(".")[0]])


_SUBMODULES = _Submodules()
