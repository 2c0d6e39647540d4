"""The import finder that serves the table, so that no module of the product needs to."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module, util
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from symbind._compat.members import ENTRIES, extend
from symbind._compat.table import TABLE, Absent, AbsentModule, Module, Namespace

_MODULES = {f"symbind.{name}": entry for name, entry in TABLE.items()}
_aliases = {
    name: f"symbind.{entry.original}"
    for name, entry in _MODULES.items()
    if isinstance(entry, Module)
}
_extensions: dict[str, Callable[[ModuleType], None]] = dict.fromkeys(ENTRIES, extend)


def install() -> None:
    """Serve the table from now on, also in the modules that are imported already."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
        for name in _extensions.keys() & sys.modules.keys():
            _extensions[name](sys.modules[name])


def add_extension(name: str, extension: Callable[[ModuleType], None]) -> None:
    """Before `install`: have a module that the table lacks extended as soon as it has run."""
    assert name not in ENTRIES
    _extensions[name] = extension


def add_alias(name: str, original: str) -> None:
    """Answer the import of `name`, and of any module below it, with those of `original`."""
    _aliases[name] = original


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package = fullname
        while package:
            below = fullname.removeprefix(package)
            if package in _aliases:
                original = _aliases[package] + below
                exists = original in sys.modules or util.find_spec(original)
                return ModuleSpec(fullname, _Alias(original), is_package=True) if exists else None
            match _MODULES.get(package):
                case AbsentModule(why) if "._" not in below:
                    loader = _Made(f"Not available: {why}.", Absent(why))
                    return ModuleSpec(fullname, loader, is_package=True)
                case Namespace(doc) if not below:
                    return ModuleSpec(fullname, _Made(doc), is_package=True)
            package = package.rpartition(".")[0]
        return self._extended_spec(fullname, path) if fullname in _extensions else None

    def _extended_spec(self, fullname: str, path: Sequence[str] | None) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):  # Python 3.11 allows that.
                continue
            if (spec := finder.find_spec(fullname, path)) and spec.loader:
                spec.loader = _Extending(spec.loader)
                return spec
        return None


class _Alias(Loader):
    def __init__(self, original: str) -> None:
        self._original = original

    def exec_module(self, module: ModuleType) -> None:
        # The importer takes whatever stands in sys.modules, and leaves that module's name alone.
        sys.modules[module.__name__] = import_module(self._original)


class _Made(Loader):
    """Loads a module that has no file."""

    def __init__(self, doc: str, members: Absent | None = None) -> None:
        self._doc = doc
        self._members = members

    def exec_module(self, module: ModuleType) -> None:
        module.__doc__ = self._doc
        extend(module, self._members)


class _Extending(Loader):
    """Runs a module with its own loader, which stays on record, and then extends it."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _extensions[module.__spec__.name](module)


_FINDER = _Finder()
