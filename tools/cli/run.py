"""Run a Python script with `import mxnet` answered by symbind.

The script, and every library that it imports, gets symbind's own modules for mxnet and its
submodules, even where MXNet is installed. NumPy gets back the names that its version 2 dropped.
With --onnxruntime, `import onnxruntime` gives symbind.onnxruntime in the same way.
Arguments after the script are the script's.
"""

import argparse
import importlib
import os
import runpy
import sys
from pathlib import Path

from symbind._compat import as_mxnet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--onnxruntime] [-m] script [argument ...]"
    parser.add_argument("--onnxruntime", action="store_true", help="stand in for ONNX Runtime too")
    parser.add_argument("-m", dest="module", action="store_true", help="the script is a module")
    # One positional takes all the rest, so that `--` and `-h` reach the script as they were typed.
    parser.add_argument("argv", nargs=argparse.PARSER, action=_Script, metavar="script")
    parser.set_defaults(passes_through=BaseException)


class _Script(argparse.Action):
    """Refuses a script that is not there, as errors from here on are the script's own."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        assert isinstance(values, list)
        namespace.argv = values
        if not namespace.module and not Path(values[0]).exists():
            parser.error(f"there is no script {values[0]!r}")


def execute(options: argparse.Namespace) -> int:
    as_mxnet.install()
    if options.onnxruntime:
        importlib.import_module("symbind.onnxruntime").install()
    sys.argv = options.argv
    script = options.argv[0]
    if options.module:
        sys.path[0] = os.getcwd()
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = str(Path(script).resolve().parent)
        runpy.run_path(script, run_name="__main__")
    return 0
