"""The native half of `engine.instant`."""

from typing import Any

import numpy as np

from symbind.engine.kernels import layout as at
from symbind.native.intrinsics import advance, call, pointer


def run_alone(serial: Any, graph_address: Any) -> Any:
    """Run all tasks, unless the count of pushes has passed `serial`. Call it with the GIL."""
    graph = pointer(graph_address, np.int64)
    if pointer(graph[at.PUSH_COUNT], np.int64)[0] != serial:
        return 0
    for number in range(graph[at.TASK_COUNT]):
        task = advance(pointer(graph[at.TASKS], np.int64), number * at.TASK_SIZE)
        call(task[at.FUNCTION], task[at.ARGUMENTS], np.int64(0), task[at.SIZE])
    return 1
