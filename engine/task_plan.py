"""Decides, once, how each task of a graph will run, and writes the table that native code walks."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from symbind.engine.crew import aligned_words
from symbind.engine.kernels import layout as at

FLOW_NS = 15_000  # what it costs to bring a second thread in...
JUNCTION_NS = 300  # ...and to pass a fork or a join between threads

Words = NDArray[np.int64]


def plan(
    functions: Sequence[int],
    sizes: Sequence[int],
    needs: Sequence[Sequence[int]],
    costs: Sequence[float],
    jumps: Mapping[int, int],
) -> tuple[Words, Words]:
    """The rows of the tasks, short of what `set_work` adds, and the links that they point into."""
    count = len(functions)
    tasks = aligned_words(count * at.TASK_SIZE).reshape(count, at.TASK_SIZE)
    tasks[:, at.FUNCTION] = functions
    tasks[:, at.TARGET] = [jumps.get(number, -1) for number in range(count)]

    # A flow neither holds a jump nor is entered by one, except at its first task.
    edges = sorted({*jumps.values(), *jumps, *(number + 1 for number in jumps)})
    successors: list[list[int]] = [[] for _ in range(count)]
    for (is_split, _), group in groupby(range(count), lambda n: (sizes[n] > 1, bisect(edges, n))):
        run = list(group)
        inner = {number: [n for n in needs[number] if n >= run[0]] for number in run}
        if not is_split and _pays_to_flow(inner, costs):
            tasks[run[0], at.FLOW_END] = run[-1] + 1
            tasks[run, at.WAITS] = tasks[run, at.REMAINING] = [len(inner[n]) for n in run]
            for number in run:
                for need in inner[number]:
                    successors[need].append(number)

    lists = [*needs, *successors]
    bounds = np.cumsum([0, *map(len, lists)])
    tasks[:, at.FIRST_NEED], tasks[:, at.FIRST_SUCCESSOR] = bounds[:-1].reshape(2, count)
    tasks[:, at.END_NEED], tasks[:, at.END_SUCCESSOR] = bounds[1:].reshape(2, count)
    return tasks, np.array([link for links in lists for link in links], np.int64)


def _pays_to_flow(needs: dict[int, list[int]], costs: Sequence[float]) -> bool:
    """Whether more time lies off the longest path of these tasks than it takes to share them."""
    ends: dict[int, float] = {}
    junctions = 0
    for number, earlier in needs.items():
        ends[number] = costs[number] + max((ends[need] for need in earlier), default=0)
        junctions += len(earlier) != 1
    gain = sum(costs[number] for number in needs) - max(ends.values())
    return gain > FLOW_NS + JUNCTION_NS * junctions
