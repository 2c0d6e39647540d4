"""A contender's side of the traffic benchmark: one session, in a new process, serves a stream."""

import importlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import traffic_decoding as decoding
from benchmarks.contenders import OURS
from benchmarks.fresh import resident_bytes
from benchmarks.traffic_rows import ROWS, sentences
from benchmarks.turns import Arrays

CORES, UNTIMED = 2, 4
_MOST_CHECKED = 1 << 16  # elements of one output
_MOST_PROMPTED = 256  # tokens in one call, each of which gets logits


@dataclass(frozen=True)
class Stream:
    """The seconds and the results of each timed request. Only symbind has plans."""

    seconds: list[float]
    results: list[Arrays]
    plans: int
    timed_plans: int

    @property
    def total(self) -> float:
        return sum(self.seconds)


def open_session(package: str, path: Path) -> Any:
    runtime = importlib.import_module("symbind.onnxruntime" if package == OURS else package)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = CORES
    return runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


def serve(package: str, name: str, path: Path, seed: int) -> Stream:
    row, random = ROWS[name], np.random.default_rng(seed)
    requests = [row.request(random) for _ in range(UNTIMED + row.count)]
    session = open_session(package, path)

    def plans() -> int:
        return session._served.plan_count if package == OURS else 0

    for request in requests[:UNTIMED]:
        row.serve(session, request)
    early_plans, seconds, results = plans(), [], []
    for request in requests[UNTIMED:]:
        started = time.perf_counter()
        outputs = row.serve(session, request)
        seconds.append(time.perf_counter() - started)
        results.append(_excerpts(outputs))
    return Stream(seconds, results, plans(), plans() - early_plans)


def decode(package: str, path: Path, context: int) -> Stream:
    """Each request is one token, after a prompt of `context` tokens."""
    session, random = open_session(package, path), np.random.default_rng(0)
    ids, cache = decoding.conversation(random, context)["input_ids"], decoding.empty_cache(session)
    first = context - UNTIMED
    for part in np.array_split(ids[:, :first], math.ceil(first / _MOST_PROMPTED), axis=1):
        _, cache = decoding.step(session, part, cache)
    seconds, results = [], []
    for token in ids[:, first:].reshape(-1, 1, 1):
        started = time.perf_counter()
        logits, cache = decoding.step(session, token, cache)
        seconds.append(time.perf_counter() - started)
        results.append(_excerpts([logits]))
    return Stream(seconds[UNTIMED:], results, 0, 0)


def _excerpts(outputs: Sequence[np.ndarray]) -> Arrays:
    """Keeping whole outputs would take gigabytes, and time to map them."""
    excerpts = {}
    for index, y in enumerate(outputs):
        step = y.size // _MOST_CHECKED + 1
        while math.gcd(step, y.size) > 1 < y.size:  # so that it meets every row and column
            step += 1
        excerpts[f"output {index} of shape {y.shape}"] = y.ravel()[::step].astype(np.float64)
    return excerpts


def residents(path: Path, shapes: Sequence[tuple[int, int]]) -> list[int]:
    """The process's bytes after each request to MiniLM."""
    session, random, found = open_session(OURS, path), np.random.default_rng(0), []
    for shape in shapes:
        session.run(None, sentences(random, *shape))
        found.append(resident_bytes())
    return found
