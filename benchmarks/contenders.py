"""Who takes part, and the command-line options that all the benchmarks share."""

import argparse
import contextlib
import importlib.metadata
import shutil
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from benchmarks.worker import Worker, WorkerError

OURS = "symbind"
TITLES = {
    OURS: "symbind",
    "torch": "PyTorch",
    "torch.compile": "torch.compile",
    "jax": "JAX",
    "mxnet": "MXNet",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}


@dataclass(frozen=True)
class Contender:
    package: str
    python: str
    version: str

    @property
    def title(self) -> str:
        return TITLES[self.package]


def parser_for(
    description: str, rows: Collection[str], peers: Sequence[str], rounds: int
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=rows, default=[*rows], metavar="ROW", help=", ".join(rows))
    add("--peers", nargs="*", choices=peers, default=peers, metavar="NAME", help=", ".join(peers))
    add("--rounds", type=_count, default=rounds, help=f"turns for each contender ({rounds})")
    add("--odd", action="store_true", help="other, odd sizes")
    if "mxnet" in peers:
        add("--mxnet-python", default=sys.executable, help="a Python that has MXNet 1.9.1")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def installed(options: argparse.Namespace) -> list[Contender]:
    """symbind, then those of the chosen peers that are there. Prints who they are."""
    present, missing = [], []
    for package in dict.fromkeys([OURS, *options.peers]):
        python = options.mxnet_python if package == "mxnet" else sys.executable
        if version := _version(package, python):
            present.append(Contender(package, python, version))
        else:
            missing.append(TITLES[package])
    versions = ", ".join(f"{each.title} {each.version}" for each in present)
    print(f"{versions}." + (f" Missing: {', '.join(missing)}." if missing else ""), flush=True)
    return present


@contextlib.contextmanager
def workers_for(contenders: Sequence[Contender]) -> Iterator[dict[Contender, Worker]]:
    """A process for each, until the block ends."""
    with contextlib.ExitStack() as stack:
        yield {each: stack.enter_context(Worker(each.python)) for each in contenders}


def _version(package: str, python: str) -> str | None:
    if python == sys.executable:
        return version_here(package)
    if not shutil.which(python):
        return None
    try:
        with Worker(python) as worker:
            return worker.call("contenders.version_here", package)
    except WorkerError:
        return None


def version_here(package: str) -> str | None:
    try:
        return importlib.metadata.version(package.partition(".")[0])
    except importlib.metadata.PackageNotFoundError:
        return None
