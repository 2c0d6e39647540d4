"""Keeps the reuse of memory from ordering branches that could run at once."""

from collections.abc import Mapping, Sequence

from symbind.compiler.cpu.tasks import Task
from symbind.compiler.schedule.buffers import Buffer
from symbind.compiler.schedule.steps import dependencies

_POOLS = 4
_LEAST_POOL_SHARE = 0.1  # of a program's time
_MOST_POOLED_BYTES = 256 * 1024


def assign_pools(tasks: Sequence[Task], sizes: Mapping[Buffer, int]) -> dict[Buffer, int]:
    """Give long chains of small tasks memory of their own, so that they can run side by side."""
    load = [0] * _POOLS
    pool_of: list[int] = []
    unclaimed: set[int] = set()  # tasks whose chain no other has continued
    for index, (task, sources) in enumerate(zip(tasks, dependencies(tasks), strict=True)):
        if ends := [source for source in sources if source in unclaimed]:
            continued = max(ends, key=lambda source: load[pool_of[source]])
            unclaimed.remove(continued)
            pool_of.append(pool_of[continued])
        else:
            pool_of.append(load.index(min(load)))
        unclaimed.add(index)
        load[pool_of[index]] += task.cost if task.items == 1 else 0

    least_load = _LEAST_POOL_SHARE * sum(task.cost for task in tasks)
    pools: dict[Buffer, int] = {}
    for task, pool in zip(tasks, pool_of, strict=True):
        for buffer in task.writes:
            is_small = task.items == 1 and sizes.get(buffer, 0) <= _MOST_POOLED_BYTES
            pools.setdefault(buffer, pool if is_small and load[pool] > least_load else 0)
    return pools
