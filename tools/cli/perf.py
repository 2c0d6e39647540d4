"""Time a model: its rate, the percentiles of its latency, and the time of each layer.

An extent such as 8:128, or 32:640:32 with a step, is drawn anew for each run.
With --compare it exits with status 1 if the median latency has grown past the threshold.
"""

import argparse
import itertools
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
from symbind.cli._models import Model, add_model_arguments, load_model
from symbind.cli._numbers import at_least
from symbind.cli._running import ONNXRUNTIME, add_running_arguments, open_session
from symbind.cli._traffic import Feed, Traffic
from symbind.compiler import make_target
from symbind.engine.profiling import recorder
from symbind.formats import files

Run = Callable[[Feed], object]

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
    add("--against", choices=[ONNXRUNTIME], help="also time it, on the same inputs and threads")
    add("--save", metavar="FILE", help="store the result, unless --compare fails")
    add("--compare", metavar="FILE", help="a stored result for the same inputs")
    add("--threshold", type=at_least(0.0), default=10.0, metavar="PERCENT", help="default: 10")


def execute(options: argparse.Namespace) -> int:
    target = make_target(options.target).name
    model = load_model(options)
    traffic = Traffic(model)
    saved = None if options.compare is None else _saved_median(options.compare, traffic.described)

    start = time.perf_counter()
    session = open_session(model.network, target, options.engine, model.declared)
    used = model.network.inputs

    def run(feed: Feed) -> object:
        return session.run({name: feed[name] for name in used})

    run(traffic.largest)
    first = time.perf_counter() - start
    timing = _timing(run, traffic, options.warmup, options.runs)
    result: dict[str, Any] = {
        "format": _FORMAT,
        "version": _VERSION,
        "inputs": traffic.described,
        "target": target,
        "engine": type(engine.get(options.engine)).__name__,
        "threads": thread_count(),
        "first_run_ms": 1e3 * first,
        "batch": traffic.batch(traffic.largest),
        **timing,
        "layers": _layer_times(run, traffic, min(timing["runs"], _MOST_PROFILED_RUNS)),
    }
    if options.against is not None:
        theirs = _timing(_peer(model, traffic), traffic, options.warmup + 1, timing["runs"])
        speed_up = timing["rate"] / theirs["rate"]
        result["against"] = {"name": options.against, **theirs, "speed_up": speed_up}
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


def _peer(model: Model, traffic: Traffic) -> Run:
    from symbind._export.peer import exported
    from symbind._export.runtimes import on_onnxruntime

    if model.onnx_path is not None:
        return on_onnxruntime(model.onnx_path, threads=thread_count())
    if traffic.varies:
        raise MXNetError("ONNX Runtime takes a checkpoint at one shape only: convert it first")
    run = on_onnxruntime(exported(model.network), threads=thread_count())
    return lambda feed: run({name: feed[name] for name in model.network.inputs})


def _timing(run: Run, traffic: Traffic, warmup: int, runs: int | None) -> dict[str, Any]:
    for feed in itertools.islice(traffic.feeds(seed=0), warmup):
        run(feed)
    seconds: list[float] = []
    samples, deadline = 0, time.perf_counter() + (_DEFAULT_SECONDS if runs is None else 0)
    for feed in traffic.feeds(seed=1):
        if (start := time.perf_counter()) >= deadline and len(seconds) >= (runs or _FEWEST_RUNS):
            break
        run(feed)
        seconds.append(time.perf_counter() - start)
        samples += traffic.batch(feed)
    milliseconds = 1e3 * np.array(seconds)
    latency = {
        "min": float(milliseconds.min()),
        **{f"p{p}": float(np.percentile(milliseconds, p)) for p in _PERCENTILES},
        "max": float(milliseconds.max()),
        "mean": float(milliseconds.mean()),
    }
    return {"runs": len(seconds), "rate": samples / sum(seconds), "latency_ms": latency}


def _layer_times(run: Run, traffic: Traffic, runs: int) -> list[dict[str, Any]]:
    """From runs of their own, as recording takes time. Layers that are fused share a row."""
    recorder.take()
    profiler.set_state("run")
    try:
        for feed in itertools.islice(traffic.feeds(seed=1), runs):
            run(feed)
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
    facts = [
        ("Target", f"{result['target']} on {result['engine']}, {result['threads']} threads"),
        *(("Input", f"{name}: {type_}") for name, type_ in result["inputs"].items()),
        ("First run", f"{result['first_run_ms']:,.1f} ms, with planning and compiling"),
        ("Rate", f"{result['rate']:,.1f} samples/s, in {result['runs']} runs"),
    ]
    timings = {"symbind": result["latency_ms"]}
    if peer := result.get("against"):
        timings[peer["name"]] = peer["latency_ms"]
        facts.append(("Speed-up", f"{peer['speed_up']:.2f} times the rate of {peer['name']}"))
    if saved := result.get("comparison"):
        verdict = "within" if saved["passed"] else "SLOWER than"
        change = f"{saved['change_percent']:+.1f}% from a median of {saved['saved_ms']:.3f} ms"
        facts.append(("Change", f"{change}: {verdict} the threshold of {saved['threshold']:g}%"))
    latencies = [(name, *(f"{ms:.3f}" for ms in each.values())) for name, each in timings.items()]
    parts = [
        reports.table(("Latency, ms", *timings["symbind"]), latencies, 1),
        reports.facts(facts),
    ]
    total = sum(layer["ms"] for layer in result["layers"]) or 1
    room = reports.terminal_width() - len("  10000.000  100.0%")
    rows = [
        (reports.shortened(x["name"], room), f"{x['ms']:.3f}", f"{x['ms'] / total:.1%}")
        for x in result["layers"][:top]
    ]
    if rows:
        parts.insert(0, reports.table(("Layers", "ms", "Share"), rows, 1))
    return "\n\n".join(parts)
