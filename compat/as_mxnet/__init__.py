"""Answers `import mxnet`, and the import of any of its submodules, with symbind's modules."""

import functools
import sys

import symbind
from symbind._compat import finder, old_numpy

_MXNET_VERSION = "1.9.1"


@functools.cache
def install() -> None:
    """From now on in this process, mxnet is symbind, and NumPy has its old names."""
    finder.add_alias("mxnet", "symbind")
    sys.path.insert(1, __path__[0])
    vars(symbind)["__version__"] = _MXNET_VERSION  # Libraries check it before they start.
    old_numpy.restore()
