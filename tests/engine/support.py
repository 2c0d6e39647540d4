"""Threads, subprocesses and native tasks for the engine's tests."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from symbind import native
from symbind.engine import TaskGraph, crew
from tests.processes import run_script

PATIENCE = 60  # seconds for what must happen, however busy the machine is
MOMENT = 0.02  # seconds in which what must not happen gets its chance


def in_threads(count, function):
    """The results of `function(index)` in threads that start together."""
    start = threading.Barrier(count)

    def run(index):
        start.wait(PATIENCE)
        return function(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def hold(engine, *variables, **options):
    """Push an asynchronous write of the variables, and return its callback once it has started."""
    callbacks = []
    engine.push_async(callbacks.append, writes=variables, **options)
    assert eventually(lambda: callbacks)
    return callbacks.pop()


def fail(message="boom"):
    def body():
        raise ValueError(message)

    return body


def output_of(source, *arguments, **environment):
    """The words that a script prints. It must succeed, and write nothing to stderr."""
    result = run_script(source, *arguments, **environment)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


# One kernel plays every part. Its block: crew, shared counters, results, nanoseconds an item,
# how many must be inside at once before it goes on, status, and the addresses of its inputs.
_KERNEL = """
import numpy as np
from symbind.engine.kernels.atomics import add, load, pause, replace
from symbind.engine.kernels.seats import now
from symbind.native.intrinsics import pointer

def kernel(address, begin, end):
    block = pointer(address, np.int64)
    crew, shared = pointer(block[0], np.int64), pointer(block[1], np.int64)
    results = pointer(block[2], np.int64)
    inside = add(shared, 0, 1) + 1
    most = load(shared, 1)
    while most < inside and not replace(shared, 1, most, inside):
        most = load(shared, 1)
    started = now(crew)
    while load(shared, 1) < block[4] and now(crew) - started < 60_000_000_000:
        pause()
    while now(crew) - started < block[3] * (end - begin):
        pause()
    total = 1
    for index in range(block[6]):
        total += pointer(block[7 + index], np.int64)[0]
    for item in range(begin, end):
        results[item] = (results[item] * 31 + total + item) % 1_000_003
    add(shared, 0, -1)
    return block[5]
"""


class Tasks:
    """Builds a TaskGraph whose every item mixes its old value with its dependencies' last items."""

    def __init__(self, shared=None):
        self.shared = np.zeros(2, np.int64) if shared is None else shared
        self.results, self.blocks, self.needs, self.costs = [], [], [], []
        self.crew = crew.current()

    @property
    def most_at_once(self):
        return int(self.shared[1])

    def add(self, needs=(), size=1, nanoseconds=0, meet=0, status=0, cost=None):
        results = np.zeros(size, np.int64)
        inputs = [self.results[need][-1:].ctypes.data for need in needs]
        memory = self.crew.address, self.shared.ctypes.data, results.ctypes.data
        self.blocks.append(np.array([*memory, nanoseconds, meet, status, len(inputs), *inputs]))
        self.results.append(results)
        self.needs.append(list(needs))
        self.costs.append(nanoseconds * size if cost is None else cost)
        return len(self.results) - 1

    def chain(self, length, needs=(), **options):
        for _ in range(length):
            needs = [self.add(needs, **options)]
        return needs[0]

    def hurry(self):
        """Have the items that are left take no time."""
        for block in self.blocks:
            block[3] = 0

    def graph(self, **options):
        count = len(self.results)
        return TaskGraph(
            [native.load(_KERNEL, "kernel", 3)] * count,
            [block.ctypes.data for block in self.blocks],
            [len(results) for results in self.results],
            self.needs,
            self.costs,
            [f"layer{number}" for number in range(count)],
            ["it broke" if block[5] else None for block in self.blocks],
            self,
            **options,
        )

    def is_after(self, runs):
        """Whether the results are those of so many serial runs."""
        expected = [np.zeros_like(results) for results in self.results]
        for _ in range(runs):
            for values, needs in zip(expected, self.needs, strict=True):
                total = 1 + sum(expected[need][-1] for need in needs)
                values[:] = (values * 31 + total + np.arange(len(values))) % 1_000_003
        return all(map(np.array_equal, expected, self.results))
