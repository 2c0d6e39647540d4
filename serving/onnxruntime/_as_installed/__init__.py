"""Answers `import onnxruntime`. This folder joins the import path, as an installed copy would."""

import sys

from symbind._compat import finder
from symbind.base import MXNetError

_OURS = "symbind.onnxruntime"


def install() -> None:
    """From now on, `import onnxruntime` gives this module: in libraries and in workers too."""
    present = sys.modules.get("onnxruntime")
    if present is not None and present.__name__ != _OURS:
        raise MXNetError("ONNX Runtime is imported already: call install() before that import")
    finder.add_alias("onnxruntime", _OURS)
    if __path__[0] not in sys.path:
        sys.path.insert(1, __path__[0])
