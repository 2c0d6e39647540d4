"""What a new process measures of itself. Whatever this file imports would skew it."""

import importlib
import re
import sys
import threading
import time
from pathlib import Path

from benchmarks.worker import find


def first_step_seconds(factory: str, problem: object) -> float:
    """From before the contender is imported. NumPy, which all need, is loaded already."""
    started = time.perf_counter()
    runner = next(iter(find(factory)(problem).values()))
    runner.before_step()
    runner.step()
    return time.perf_counter() - started


def first_answer(module: str, path: str, feed: object) -> tuple[float, int, object]:
    """The seconds from before the import, the peak bytes by the end, and the first output."""
    started = time.perf_counter()
    session = importlib.import_module(module).InferenceSession(path)
    answer = session.run(None, feed)[0]
    seconds = time.perf_counter() - started
    for thread in threading.enumerate():  # as Python would at exit: this process will be killed
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()
    return seconds, _peak_resident_bytes(), answer


def peak_after_steps(factory: str, problem: object, index: int) -> tuple[int, int]:
    """The process's peak bytes with the runner of this index, and how many runners there are."""
    runners = list(find(factory)(problem).values())
    runner, count = runners[index], len(runners)
    del runners
    for _ in range(3):
        runner.before_step()
        runner.step()
    return _peak_resident_bytes(), count


def resident_bytes() -> int:
    """At present on Linux, and elsewhere at the peak."""
    return _from_status("VmRSS") if sys.platform == "linux" else _peak_resident_bytes()


def _from_status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _peak_resident_bytes() -> int:
    if sys.platform == "linux":  # Here `ru_maxrss` starts at that of the parent process.
        return _from_status("VmHWM")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
