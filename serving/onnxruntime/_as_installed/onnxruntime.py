"""The onnxruntime of a process that `multiprocessing` spawns, which inherits only the path."""

import importlib
import sys

if __name__ == "onnxruntime":
    sys.modules[__name__] = ours = importlib.import_module("symbind.onnxruntime")
    ours.install()
