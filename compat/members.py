"""Gives a module the members that the table lists for it. Each is imported on first use."""

from importlib import import_module
from types import ModuleType
from typing import Any

from symbind._compat.absent import stand_in
from symbind._compat.table import TABLE, Absent, Entry, Member, Module

# The table, by the full name of a module and then by member.
ENTRIES: dict[str, dict[str, Entry]] = {}
for _path, _entry in TABLE.items():
    _module, _, _name = f"symbind.{_path}".rpartition(".")
    ENTRIES.setdefault(_module, {})[_name] = _entry


def extend(module: ModuleType, others: Entry | None = None) -> None:
    """Call it once the module has run. `others` answers the public names that nothing else does."""
    namespace = vars(module)
    entries = dict(ENTRIES.get(module.__name__, {}))
    others = entries.pop("*", others)
    own_getattr = namespace.get("__getattr__")
    own_dir = namespace.get("__dir__", namespace.keys)

    def find(name: str) -> Any:
        if name in entries:
            return namespace.setdefault(name, _value(module.__name__, name, entries[name]))
        if own_getattr is not None:
            return own_getattr(name)
        if others is None or name.startswith("_"):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return _value(module.__name__, name, others)

    namespace.update(__getattr__=find, __dir__=lambda: sorted({*own_dir(), *entries}))
    if starred := [n for n, e in entries.items() if isinstance(e, Member | Module) and e.starred]:
        namespace["__all__"] = [*namespace.get("__all__", ()), *starred]


def _value(module: str, name: str, entry: Entry) -> Any:
    match entry:
        case Member(source, original):
            return getattr(import_module(f"symbind.{source}"), original or name)
        case Absent(why):
            return stand_in(module, name, why)
    return import_module(f"{module}.{name}")
