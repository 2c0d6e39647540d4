"""The mxnet of a process that `multiprocessing` spawns, which inherits only the import path."""

import sys

import symbind
from symbind._compat import as_mxnet

if __name__ == "mxnet":
    as_mxnet.install()
    sys.modules[__name__] = symbind
