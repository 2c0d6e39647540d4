"""Compares contenders in new processes, symbind with an empty kernel cache and with a warm one."""

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from benchmarks.contenders import OURS, TITLES, Contender
from benchmarks.tables import ABSENT, Table
from benchmarks.worker import Worker

EMPTY, WARM = (f"{TITLES[OURS]}, {cache} kernel cache" for cache in ("empty", "warm"))


def in_new_process(python: str, function: str, *arguments: object, **environment: str) -> Any:
    # An installed package has its bytecode, so a checkout may keep its own.
    with Worker(python, {"PYTHONDONTWRITEBYTECODE": "", **environment}) as worker:
        return worker.call(function, *arguments)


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


def print_beside(
    peer: str, figures: Mapping[str, float], headings: Sequence[str], text: Callable[[float], str]
) -> None:
    """A table of the figures, each also as a multiple of the peer's."""
    table, unit = Table([*headings, f"Of {peer}'s"], figures), figures.get(peer)
    for name, figure in figures.items():
        table.row(name, text(figure), f"{figure / unit:.2f}x" if unit else ABSENT)
