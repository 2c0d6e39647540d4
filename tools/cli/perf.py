"""Time a model: its rate, the percentiles of its latency, and the time of each layer.

With --compare it exits with status 1 if the median latency has grown past the threshold.
"""

import argparse
import json
import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from symbind import engine, profiler
from symbind.base import MXNetError
from symbind.base.settings import thread_count
from symbind.cli import _reports as reports
from symbind.cli._models import add_model_arguments, load_model
from symbind.cli._numbers import at_least
from symbind.cli._running import add_running_arguments, bind
from symbind.compiler import make_target
from symbind.engine.profiling import recorder
from symbind.formats import files

_FORMAT, _VERSION = "symbind perf", 1
_PERCENTILES = (50, 90, 99)
_DEFAULT_SECONDS, _FEWEST_RUNS, _MOST_PROFILED_RUNS = 2.0, 10, 20
_SLOWER = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_running_arguments(parser)
    add = parser.add_argument
    add("--runs", type=at_least(1), help="default: as many as 2 seconds take, and at least 10")
    add("--warmup", type=at_least(0), default=3, help="untimed runs after the first (default: 3)")
    add("--top", type=at_least(0), default=20, help="how many layers to print (default: 20)")
    add("--save", metavar="FILE", help="store the result, unless --compare fails")
    add("--compare", metavar="FILE", help="a stored result for the same inputs")
    add("--threshold", type=at_least(0.0), default=10.0, metavar="PERCENT", help="default: 10")


def execute(options: argparse.Namespace) -> int:
    target = make_target(options.target).name
    model = load_model(options)
    types, inputs = model.network.inputs, model.inputs()
    described = {name: str(type_) for name, type_ in types.items()}
    saved = None if options.compare is None else _saved_median(options.compare, described)

    def run() -> None:
        for output in executor.forward():
            output.wait_to_read()

    start = time.perf_counter()
    executor = bind(model.network, inputs, target, options.engine)
    run()
    first = time.perf_counter() - start
    for _ in range(options.warmup):
        run()
    seconds = _latencies(run, options.runs)
    milliseconds = 1e3 * np.array(seconds)
    batch = next((type_.shape[0] for type_ in types.values() if type_.shape), 1)
    result: dict[str, Any] = {
        "format": _FORMAT,
        "version": _VERSION,
        "inputs": described,
        "target": target,
        "engine": type(engine.get(options.engine)).__name__,
        "threads": thread_count(),
        "first_run_ms": 1e3 * first,
        "runs": len(seconds),
        "batch": batch,
        "rate": batch * len(seconds) / sum(seconds),
        "latency_ms": {
            "min": float(milliseconds.min()),
            **{f"p{p}": float(np.percentile(milliseconds, p)) for p in _PERCENTILES},
            "max": float(milliseconds.max()),
            "mean": float(milliseconds.mean()),
        },
        "layers": _layer_times(run, min(len(seconds), _MOST_PROFILED_RUNS)),
    }
    passed = True
    if saved is not None:
        change = 100 * (result["latency_ms"]["p50"] / saved - 1)
        passed = change <= options.threshold
        facts = {"saved_ms": saved, "change_percent": change, "threshold": options.threshold}
        result["comparison"] = {**facts, "passed": passed}
    print(reports.as_json(result) if options.json else _text(result, options.top))
    if options.save is not None and passed:
        files.write(options.save, f"{reports.as_json(result)}\n".encode())
    return 0 if passed else _SLOWER


def _latencies(run: Callable[[], None], runs: int | None) -> list[float]:
    seconds: list[float] = []
    deadline = time.perf_counter() + (_DEFAULT_SECONDS if runs is None else 0)
    while (start := time.perf_counter()) < deadline or len(seconds) < (runs or _FEWEST_RUNS):
        run()
        seconds.append(time.perf_counter() - start)
    return seconds


def _layer_times(run: Callable[[], None], runs: int) -> list[dict[str, Any]]:
    """From runs of their own, as recording takes time. Layers that are fused share a row."""
    recorder.take()
    profiler.set_state("run")
    try:
        for _ in range(runs):
            run()
    finally:
        profiler.set_state("stop")
    nanoseconds: Counter[str] = Counter()
    for span in recorder.take():
        if span.category == "layer":
            nanoseconds[span.name] += span.whole or 0
    return [{"name": name, "ms": total / runs / 1e6} for name, total in nanoseconds.most_common()]


def _saved_median(path: str, inputs: dict[str, str]) -> float:
    content = files.read_text(path)
    try:
        saved = json.loads(content)
        if saved["format"] == _FORMAT and saved["version"] > _VERSION:
            raise MXNetError(f"{path} was saved by a later release of symbind")
        median, timed = saved["latency_ms"]["p50"], saved["inputs"]
        is_valid = saved["format"] == _FORMAT and 0 < median < math.inf
    except (LookupError, RecursionError, TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise MXNetError(f"{path} is not a result of `symbind perf --save`")
    if timed != inputs:
        raise MXNetError(f"{path} is for the inputs {timed}, not {inputs}")
    return float(median)


def _text(result: dict[str, Any], top: int) -> str:
    latency = ", ".join(f"{name} {ms:.3f}" for name, ms in result["latency_ms"].items())
    facts = [
        ("First run", f"{result['first_run_ms']:,.1f} ms, with binding and compiling"),
        ("Rate", f"{result['rate']:,.1f} samples/s, in {result['runs']} runs of {result['batch']}"),
        ("Latency, ms", latency),
    ]
    if saved := result.get("comparison"):
        verdict = "within" if saved["passed"] else "SLOWER than"
        change = f"{saved['change_percent']:+.1f}% from a median of {saved['saved_ms']:.3f} ms"
        facts.append(("Change", f"{change}: {verdict} the threshold of {saved['threshold']:g}%"))
    setting = f"{result['target']} on {result['engine']}, {result['threads']} threads"
    parts = [reports.table(("Target", setting), facts, 2)]
    total = sum(layer["ms"] for layer in result["layers"]) or 1
    rows = [(x["name"], f"{x['ms']:.3f}", f"{x['ms'] / total:.1%}") for x in result["layers"][:top]]
    if rows:
        parts.insert(0, reports.table(("Layers", "ms", "Share"), rows, 1))
    return "\n\n".join(parts)
