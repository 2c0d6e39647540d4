"""Compares contenders in new processes, symbind with an empty kernel cache and with a warm one."""

import atexit
import functools
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.contenders import OURS, TITLES, Contender
from benchmarks.worker import ROOT, Worker

EMPTY, WARM = (f"{TITLES[OURS]}, {cache} kernel cache" for cache in ("empty", "warm"))


def in_new_process(python: str, function: str, *arguments: object, **environment: str) -> Any:
    # An installed package has its bytecode, so a checkout may keep its own.
    with Worker(python, {"PYTHONDONTWRITEBYTECODE": "", **environment}) as worker:
        return worker.call(function, *arguments)


@functools.cache
def as_installed() -> dict[str, str]:
    """The environment in which symbind is what `pip install` gives: a checkout has no bitcode."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    shutil.copytree(
        ROOT, f"{folder}/source", ignore=shutil.ignore_patterns(".*", "build", "shared")
    )
    options = ["--quiet", "--no-deps", "--target", f"{folder}/installed", f"{folder}/source"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options], check=True)
    return {"PYTHONPATH": f"{folder}/installed"}


def medians(
    entrants: Sequence[Contender], rounds: int, measure: Callable[..., float]
) -> dict[str, float]:
    """Of `measure(contender, **environment)`, under EMPTY, WARM and each peer's title."""
    ours, *peers = entrants
    samples: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for name in (EMPTY, WARM):
                samples[name].append(measure(ours, SYMBIND_CACHE_DIR=cache))
        for peer in peers:
            samples[peer.title].append(measure(peer))
    return {name: statistics.median(found) for name, found in samples.items()}
