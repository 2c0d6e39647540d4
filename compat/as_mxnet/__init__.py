"""Answers `import mxnet`, and the import of any of its submodules, with symbind's modules."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

import symbind
from symbind._compat import old_numpy

_MXNET_VERSION = "1.9.1"
_SHORT_NAMES = {"numpy": "np", "numpy_extension": "npx"}


class _Alias(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, dot, rest = fullname.partition(".")
        if package != "mxnet":
            return None
        ours = f"symbind{dot}{_SHORT_NAMES.get(rest, rest)}"
        try:
            module = importlib.import_module(ours)
        except ModuleNotFoundError as error:
            if error.name != ours:
                raise
            return None
        is_package = hasattr(module, "__path__")
        return ModuleSpec(fullname, self, loader_state=module, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        # The importer takes whatever stands in sys.modules, and leaves that module's name alone.
        assert module.__spec__ is not None
        sys.modules[module.__name__] = module.__spec__.loader_state


_ALIAS = _Alias()


def install() -> None:
    """From now on in this process, mxnet is symbind, and NumPy has its old names."""
    if _ALIAS not in sys.meta_path:
        sys.meta_path.insert(0, _ALIAS)
        sys.path.insert(1, __path__[0])
        vars(symbind)["__version__"] = _MXNET_VERSION  # Libraries check it before they start.
        old_numpy.restore()
