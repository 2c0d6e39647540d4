"""Where the time goes: a Chrome trace with a row for each worker, and a table of layers."""

from __future__ import annotations

import atexit
import json
import os
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any, Self

from symbind.base import MXNetError, did_you_mean
from symbind.engine.profiling import MAX_SPANS, Span, recorder
from symbind.engine.waiting import wait_quietly
from symbind.formats import files
from symbind.runtime.locks import new_lock

__all__ = [
    "Counter",
    "Domain",
    "Event",
    "Frame",
    "Marker",
    "Task",
    "dump",
    "dump_profile",
    "dumps",
    "pause",
    "profiler_set_config",
    "profiler_set_state",
    "resume",
    "set_config",
    "set_state",
]

# MXNet's switches for what to record. Everything that the engine runs is recorded here.
_IGNORED = (
    "aggregate_stats",
    "dump_period",
    "profile_all",
    "profile_api",
    "profile_imperative",
    "profile_memory",
    "profile_process",
    "profile_symbolic",
)
_SORT_KEYS = ("total", "avg", "min", "max", "count")


@dataclass
class _Totals:
    count: int = 0
    total: float = 0
    min: float = float("inf")
    max: float = 0

    @property
    def avg(self) -> float:
        return self.total / self.count

    def add(self, milliseconds: float) -> None:
        self.count += 1
        self.total += milliseconds
        self.min = min(self.min, milliseconds)
        self.max = max(self.max, milliseconds)


class _Profile:
    def __init__(self) -> None:
        self.lock = new_lock()
        self.filename = "profile.json"
        self.continuous = False
        self.running = False
        self.process = os.getpid()  # a forked child leaves the file to its parent
        self.spans: deque[Span] = deque(maxlen=MAX_SPANS)
        self.marks: deque[dict[str, Any]] = deque(maxlen=MAX_SPANS)
        self.totals: defaultdict[tuple[str, str], _Totals] = defaultdict(_Totals)

    def collect(self) -> None:
        for span in recorder.take():
            self.spans.append(span)
            if span.whole is not None:
                self.totals[span.category, span.name].add(span.whole / 1e6)

    def trace(self) -> dict[str, Any]:
        process = os.getpid()
        rows = {name: row for row, name in enumerate(sorted({s.worker for s in self.spans}), 1)}
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": process, "tid": row, "args": {"name": name}}
            for name, row in rows.items()
        ]
        for span in self.spans:
            times = {"ts": span.start / 1e3, "dur": (span.end - span.start) / 1e3}
            place = {"pid": process, "tid": rows[span.worker]}
            events.append({"ph": "X", "name": span.name, "cat": span.category, **times, **place})
        return {"traceEvents": [*events, *self.marks.copy()], "displayTimeUnit": "ms"}


_profile = _Profile()


def set_config(
    *, filename: str | os.PathLike[str] | None = None, continuous_dump: bool = False, **others: Any
) -> None:
    """Name the trace's file. With `continuous_dump` it is also written at each stop and at exit."""
    for key in others:
        if key not in _IGNORED:
            hint = did_you_mean(key, ("filename", "continuous_dump", *_IGNORED))
            raise MXNetError(f"The profiler has no setting {key!r}.{hint}")
    _profile.filename = "profile.json" if filename is None else os.fspath(filename)
    _profile.continuous = bool(continuous_dump)


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    """Either "run" or "stop". Each waits first, so the profile holds what was pushed between."""
    if state not in ("run", "stop"):
        raise MXNetError(f"The profiler's state is 'run' or 'stop', not {state!r}")
    wait_quietly()
    was_running = _profile.running
    recorder.active = _profile.running = state == "run"
    if was_running and state == "stop" and _profile.continuous:
        dump(finished=False)


def pause(profile_process: str = "worker") -> None:
    """Stop recording until `resume`."""
    wait_quietly()
    recorder.active = False


def resume(profile_process: str = "worker") -> None:
    """Go on recording after `pause`."""
    wait_quietly()
    recorder.active = _profile.running


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Write the trace, for Perfetto or chrome://tracing. If `finished`, stop and start afresh."""
    wait_quietly()
    with _profile.lock:
        if finished:
            recorder.active = _profile.running = False
        _profile.collect()
        files.write(_profile.filename, json.dumps(_profile.trace()).encode())
        if finished:
            _profile.spans.clear()
            _profile.marks.clear()


def dumps(
    reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False
) -> str:
    """The count and milliseconds of each layer and operation, as a "table" or as "json"."""
    if format not in ("table", "json"):
        raise MXNetError(f"The format is 'table' or 'json', not {format!r}")
    if sort_by not in _SORT_KEYS:
        raise MXNetError(f"Cannot sort by {sort_by!r}; the keys are {', '.join(_SORT_KEYS)}")
    wait_quietly()
    sections: dict[str, dict[str, dict[str, float]]] = {}
    with _profile.lock:
        _profile.collect()
        rows = sorted(
            _profile.totals.items(), key=lambda r: getattr(r[1], sort_by), reverse=not ascending
        )
        for (category, name), totals in rows:
            sections.setdefault(category, {})[name] = {
                key.title(): getattr(totals, key) for key in ("count", "total", "min", "max", "avg")
            }
        if reset:
            _profile.totals.clear()
    if format == "json":
        return json.dumps({"Time": sections, "Unit": {"Time": "ms"}}, indent=1)
    return "\n".join(_table(*section) for section in sorted(sections.items()))


def recorded_spans(run: Callable[[], object] | None = None) -> list[Span]:
    """The profile so far, or else what `run` pushes, which joins only a profile that is running."""
    wait_quietly()
    with _profile.lock:
        _profile.collect()
        if run is None:
            return list(_profile.spans)
    was_active, recorder.active = recorder.active, True
    try:
        run()
        wait_quietly()
    finally:
        recorder.active = was_active
        with _profile.lock:
            spans = list(recorder.spans.copy()) if was_active else recorder.take()
    return spans


def _table(title: str, rows: dict[str, dict[str, float]]) -> str:
    width = max(map(len, (title, *rows)))
    columns = "Total", "Min", "Max", "Avg"
    header = f"{title:<{width}} {'Count':>9}" + "".join(f"{c + ' (ms)':>13}" for c in columns)
    lines = [header, "-" * len(header)]
    for name, row in rows.items():
        times = "".join(f"{row[column]:13.4f}" for column in columns)
        lines.append(f"{name:<{width}} {row['Count']:9}{times}")
    return "\n".join(lines) + "\n"


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    """The older name of `set_config`, whose users expect the file without a `dump`."""
    set_config(filename=filename, continuous_dump=True)


def dump_profile() -> None:
    """The older name of `dump`."""
    dump()


profiler_set_state = set_state


class Domain:
    """A category for the program's own tasks, counters and markers."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name

    def new_task(self, name: str) -> Task:
        return Task(self, name)

    def new_frame(self, name: str) -> Task:
        return Frame(self, name)

    def new_counter(self, name: str, value: int | None = None) -> Counter:
        return Counter(self, name, value)

    def new_marker(self, name: str) -> Marker:
        return Marker(self, name)


class _Named:
    def __init__(self, domain: Domain, name: str) -> None:
        self.domain = domain
        self.name = name

    def __str__(self) -> str:
        return self.name

    def _mark(self, **fields: Any) -> None:
        if recorder.active:
            place = {"pid": os.getpid(), "tid": 0, "ts": perf_counter_ns() / 1e3}
            _profile.marks.append({"name": self.name, "cat": str(self.domain), **place, **fields})


class Task(_Named):
    """A stretch of the program's own time, from `start` to `stop`."""

    _started: int | None = None

    def start(self) -> None:
        self._started = perf_counter_ns()

    def stop(self) -> None:
        started, self._started = self._started, None
        if started is not None and recorder.active:
            recorder.add(self.name, started, perf_counter_ns(), str(self.domain))


Frame = Task


class Event(Task):
    """A task with no domain."""

    def __init__(self, name: str) -> None:
        super().__init__(Domain("event"), name)


class Marker(_Named):
    """A moment in the trace."""

    def mark(self, scope: str = "process") -> None:
        self._mark(ph="i", s={"global": "g", "process": "p"}.get(scope, "t"))


class Counter(_Named):
    """A number that the trace plots over time."""

    def __init__(self, domain: Domain, name: str, value: int | None = None) -> None:
        super().__init__(domain, name)
        self._value = 0
        if value is not None:
            self.set_value(value)

    def set_value(self, value: int) -> None:
        self._value = int(value)
        self._mark(ph="C", args={self.name: self._value})

    def increment(self, delta: int = 1) -> None:
        self.set_value(self._value + delta)

    def decrement(self, delta: int = 1) -> None:
        self.set_value(self._value - delta)

    def __iadd__(self, delta: int) -> Self:
        self.increment(delta)
        return self

    def __isub__(self, delta: int) -> Self:
        self.decrement(delta)
        return self


@atexit.register
def _dump_at_exit() -> None:
    if _profile.running and _profile.continuous and os.getpid() == _profile.process:
        dump()
