"""Gives the tasks of a graph their work, and decides from it how each will run."""

from typing import Any

import numpy as np

from symbind.engine.kernels import layout as at
from symbind.native.intrinsics import advance, pointer

QUICK_NS = 2_000  # a task so short that reading the clock after it would show
CHUNK_NS = 2_000_000  # the longest call of a split task, by its estimate...
MAX_CHUNK = 128  # ...and in items, in case the estimate is wrong


def set_work(graph_address: Any, columns_address: Any) -> Any:
    """The columns are the arguments, the sizes and the costs. Returns whether threads can share.

    A flow stays one, unless a task in it is split.
    """
    graph, columns = pointer(graph_address, np.int64), pointer(columns_address, np.int64)
    count = next_split = graph[at.TASK_COUNT]
    total, longest, is_shared = 0.0, 0, 0
    for number in range(count - 1, -1, -1):
        task = advance(pointer(graph[at.TASKS], np.int64), number * at.TASK_SIZE)
        size, cost = columns[count + number], max(columns[2 * count + number], 1)
        task[at.ARGUMENTS], task[at.SIZE] = columns[number], size
        task[at.CHUNK] = max(min(size / cost * CHUNK_NS, MAX_CHUNK), 1)
        if task[at.TARGET] >= 0:
            task[at.MODE] = at.JUMP
        elif size > 1:
            task[at.MODE], next_split = at.SPLIT, number
        elif 0 < task[at.FLOW_END] <= next_split:
            task[at.MODE] = at.FLOW
        else:
            task[at.MODE] = at.QUICK if cost < QUICK_NS else at.SERIAL
        is_shared |= task[at.MODE] >= at.SPLIT
        total, longest = total + cost, max(longest, cost // max(size, 1))
    graph[at.COST], graph[at.LONGEST_ITEM] = min(total, at.MOST_COST), longest
    return is_shared
