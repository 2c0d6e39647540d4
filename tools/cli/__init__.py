"""The `symbind` command.

Each subcommand is a module here, named in `_COMMANDS`. The first line of its docstring is its
summary, `add_arguments(parser)` declares its options, and `execute(options)` returns the exit
status. It reports bad input by raising MXNetError or OSError, and imports extras only when it runs.
"""

import argparse
import importlib
import importlib.metadata
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from symbind.base import MXNetError

__all__ = ["main"]

_COMMANDS = [
    "run",
    "inspect",
    "verify",
    "perf",
    "convert",
    "compile",
]
_BAD_INPUT = 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_BAD_INPUT, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="symbind", description="Run and examine MXNet and ONNX models.")
    version = f"symbind {importlib.metadata.version('symbind')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(
            name,
            help=(module.__doc__ or "").partition("\n")[0],
            description=module.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        # What a command lists in `passes_through` keeps its traceback.
        command.set_defaults(execute=module.execute, passes_through=())
        module.add_arguments(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Carry out a command line, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        status: int = options.execute(options)
        sys.stdout.flush()
    except options.passes_through:
        raise
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (MXNetError, OSError) as error:
        print(f"symbind {options.command}: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return _BAD_INPUT
    return status
