"""Walks a task graph: `drive` for the thread that runs it, `serve` for the helpers.

The driver runs tasks in their serial order. For a split task or a flow it opens the door of its
desk, works beside whichever helpers come in, closes the door and waits for them to leave. Helpers
touch a graph only while inside, and all progress is kept in the graph, so between two calls of
`drive` a graph may move to another thread or be freed.
"""

from typing import Any

import numpy as np

from symbind.engine.kernels import layout as at
from symbind.engine.kernels.atomics import add, load, pause, replace, swap
from symbind.engine.kernels.seats import (
    NAP_US,
    SLICE_NS,
    SPIN_NS,
    doze,
    find_host,
    leave_seat,
    now,
    ring,
    rouse,
    take_seat,
)
from symbind.native.intrinsics import advance, call, helper, pointer

QUICK_TASKS_PER_CLOCK = 32


@helper
def _run(crew: Any, graph: Any, number: Any, begin: Any, end: Any, index: Any) -> None:
    """Run a range of a task in the seat `index`, unless a task that it needs has failed."""
    tasks = pointer(graph[at.TASKS], np.int64)
    task = advance(tasks, number * at.TASK_SIZE)
    if graph[at.FAILED]:
        links = pointer(graph[at.LINKS], np.int64)
        for link in range(task[at.FIRST_NEED], task[at.END_NEED]):
            if tasks[links[link] * at.TASK_SIZE + at.STATUS] != at.FINE:
                task[at.STATUS] = at.SKIPPED
                return
    times = advance(pointer(graph[at.TIMES], np.int64), 2 * (number * crew[at.THREADS] + index))
    if graph[at.TIMES] and times[0] == 0:
        times[0] = now(crew)
    if call(task[at.FUNCTION], task[at.ARGUMENTS], begin, end):
        task[at.STATUS] = at.BROKEN
        swap(graph, at.FAILED, 1)
    if graph[at.TIMES]:
        times[1] = now(crew)


@helper
def _must_stop(crew: Any, graph: Any, desk: Any, deadline: Any) -> Any:
    """Only a driver has a deadline."""
    wanted = load(crew, at.WANTED) > 0
    if deadline == 0:
        return wanted or load(desk, at.DOOR) < at.OPEN
    return (wanted or graph[at.EAGER] != 0) and now(crew) > deadline


@helper
def _share(crew: Any, graph: Any, desk: Any, index: Any, deadline: Any) -> Any:
    """Do this seat's share of a split task, then the others'. Returns whether none is left."""
    number, threads = graph[at.NEXT], crew[at.THREADS]
    chunk = pointer(graph[at.TASKS], np.int64)[number * at.TASK_SIZE + at.CHUNK]
    for turn in range(index, index + threads):
        whose = turn if turn < threads else turn - threads
        share = advance(pointer(graph[at.SHARES], np.int64), whose * at.LINE)
        while True:
            left = share[at.END] - load(share, at.CURSOR)
            if left <= 0:
                break
            # Halving makes few, long calls first, and leaves short ones to even the threads out.
            count = min((left + 1) >> 1, chunk)
            begin = add(share, at.CURSOR, count)
            if begin < share[at.END]:
                _run(crew, graph, number, begin, min(begin + count, share[at.END]), index)
            if _must_stop(crew, graph, desk, deadline):
                return False
    swap(desk, at.OFFERS, 0)
    return True


@helper
def _offer(crew: Any, graph: Any, desk: Any, number: Any) -> None:
    """Queue a ready task of a flow. Each is queued at most once, so the queue never wraps."""
    swap(pointer(graph[at.QUEUE], np.int64), add(graph, at.TAIL, 1), number + 1)
    offers = add(desk, at.OFFERS, 1) + 1
    if load(desk, at.ASLEEP):
        ring(crew, advance(desk, at.DRIVER_BELL))
    if load(desk, at.DOOR) >= at.OPEN:
        rouse(crew, min(offers, desk[at.MOST_VISITORS]))


@helper
def _flow(crew: Any, graph: Any, desk: Any, index: Any, deadline: Any) -> Any:
    """Run ready tasks, following each branch as far as it goes. Returns whether none is ready."""
    tasks, links = pointer(graph[at.TASKS], np.int64), pointer(graph[at.LINKS], np.int64)
    queue = pointer(graph[at.QUEUE], np.int64)
    number = -1
    while True:
        if number < 0:
            head = load(graph, at.HEAD)
            number = load(queue, head) - 1
            if number < 0:
                return True
            if not replace(graph, at.HEAD, head, head + 1):
                number = -1
                continue
            swap(queue, head, 0)
            add(desk, at.OFFERS, -1)
        task = advance(tasks, number * at.TASK_SIZE)
        _run(crew, graph, number, np.int64(0), task[at.SIZE], index)
        stop = _must_stop(crew, graph, desk, deadline)
        number = -1
        for link in range(task[at.FIRST_SUCCESSOR], task[at.END_SUCCESSOR]):
            successor = advance(tasks, links[link] * at.TASK_SIZE)
            if successor[at.WAITS] > 1:
                if add(successor, at.REMAINING, -1) > 1:
                    continue
                successor[at.REMAINING] = successor[at.WAITS]  # ready for the next run
            if number < 0 and not stop:
                number = links[link]
            else:
                _offer(crew, graph, desk, links[link])
        if stop:
            return False


@helper
def _await_visitors(crew: Any, desk: Any) -> Any:
    """Wait until the helpers have left or, with the door open, until there is work or a nap ends.

    Returns whether they have left.
    """
    started, napped = now(crew), False
    while True:
        door = load(desk, at.DOOR)
        if door == 0 or door == at.OPEN:
            return True
        if door > at.OPEN and (napped or load(desk, at.OFFERS) > 0):
            return False
        if desk[at.ASLEEP]:
            doze(crew, advance(desk, at.DRIVER_BELL), np.int64(NAP_US))
            napped = True
        elif now(crew) - started > SPIN_NS:
            swap(desk, at.ASLEEP, 1)  # and look once more, since nobody rang before this
        else:
            pause()


@helper
def _host(crew: Any, graph: Any, desk: Any, index: Any, deadline: Any) -> Any:
    """Drive the split task or the flow at NEXT. Returns whether it is complete."""
    first, threads = graph[at.NEXT], crew[at.THREADS]
    tasks = pointer(graph[at.TASKS], np.int64)
    task = advance(tasks, first * at.TASK_SIZE)
    split = task[at.MODE] == at.SPLIT
    if not graph[at.BEGUN]:
        graph[at.BEGUN] = 1
        if split:
            for whose in range(threads):
                share = advance(pointer(graph[at.SHARES], np.int64), whose * at.LINE)
                share[at.CURSOR] = task[at.SIZE] * whose // threads
                share[at.END] = task[at.SIZE] * (whose + 1) // threads
        else:
            graph[at.HEAD] = graph[at.TAIL] = 0
            for number in range(first, task[at.FLOW_END]):
                if tasks[number * at.TASK_SIZE + at.WAITS] == 0:
                    _offer(crew, graph, desk, number)
    offers = task[at.SIZE] if split else graph[at.TAIL] - graph[at.HEAD]
    desk[at.OFFERS] = offers
    desk[at.MOST_VISITORS] = min(graph[at.HELPERS], threads if split else graph[at.WIDTH] - 1)
    add(desk, at.DOOR, at.OPEN)
    rouse(crew, min(offers - 1, desk[at.MOST_VISITORS]))
    complete = False
    if split:
        complete = _share(crew, graph, desk, index, deadline)
    else:
        while _flow(crew, graph, desk, index, deadline):
            alone = _await_visitors(crew, desk)
            desk[at.ASLEEP] = 0
            if (alone and load(desk, at.OFFERS) == 0) or _must_stop(crew, graph, desk, deadline):
                break
    if add(desk, at.DOOR, -at.OPEN) != at.OPEN:
        _await_visitors(crew, desk)
        desk[at.ASLEEP] = 0
    return complete if split else graph[at.HEAD] == graph[at.TAIL]


@helper
def _jump(graph: Any, task: Any, number: Any) -> Any:
    """The task to go on with. After a failure, loops end: a jump goes ahead, and never back."""
    if graph[at.FAILED]:
        task[at.STATUS] = at.SKIPPED
        return max(task[at.TARGET], number + 1)
    if call(task[at.FUNCTION], task[at.ARGUMENTS], np.int64(0), task[at.SIZE]):
        return task[at.TARGET]
    return number + 1


def drive(crew_address: Any, graph_address: Any) -> Any:
    """Run a graph for a slice of time, or to its end. Returns how many tasks are left."""
    crew, graph = pointer(crew_address, np.int64), pointer(graph_address, np.int64)
    tasks = pointer(graph[at.TASKS], np.int64)
    number, count = graph[at.NEXT], graph[at.TASK_COUNT]
    index = take_seat(crew, now(crew))
    if index < 0:
        return count - number
    desk = advance(crew, at.SEATS + index * at.SEAT_SIZE)
    desk[at.GRAPH] = graph_address
    deadline = now(crew) + SLICE_NS
    flows = graph[at.WIDTH] > 1
    unclocked = 0
    while number < count:
        task = advance(tasks, number * at.TASK_SIZE)
        mode = task[at.MODE]
        if mode == at.SPLIT or (mode == at.FLOW and flows):
            graph[at.NEXT] = number
            if _host(crew, graph, desk, index, deadline):
                graph[at.BEGUN] = 0
                number = number + 1 if mode == at.SPLIT else task[at.FLOW_END]
        elif mode == at.JUMP:
            number = _jump(graph, task, number)
        else:
            _run(crew, graph, number, np.int64(0), task[at.SIZE], index)
            number += 1
        unclocked += 1
        if mode > at.QUICK or unclocked == QUICK_TASKS_PER_CLOCK:
            unclocked = 0
            if _must_stop(crew, graph, desk, deadline):
                break
    graph[at.NEXT] = number
    leave_seat(crew, desk)
    return count - number


@helper
def _visit(crew: Any, desk: Any, index: Any) -> None:
    visitors = add(desk, at.DOOR, 1) - at.OPEN
    if 0 <= visitors < desk[at.MOST_VISITORS]:
        graph = pointer(desk[at.GRAPH], np.int64)
        tasks = pointer(graph[at.TASKS], np.int64)
        if tasks[graph[at.NEXT] * at.TASK_SIZE + at.MODE] == at.SPLIT:
            _share(crew, graph, desk, index, np.int64(0))
        else:
            _flow(crew, graph, desk, index, np.int64(0))
    add(desk, at.DOOR, -1)
    if load(desk, at.ASLEEP):
        ring(crew, advance(desk, at.DRIVER_BELL))


def serve(crew_address: Any, index: Any) -> Any:
    """Be the helper of a seat, for as long as the process lives."""
    crew = pointer(crew_address, np.int64)
    seat = advance(crew, at.SEATS + index * at.SEAT_SIZE)
    while load(crew, at.THREADS):
        doze(crew, advance(seat, at.HELPER_BELL), np.int64(-1))
        idle_since = now(crew)
        while load(seat, at.STATE) == at.SPINNING:
            host = find_host(crew)
            if host >= 0 and replace(seat, at.STATE, at.SPINNING, at.HELPING):
                _visit(crew, advance(crew, at.SEATS + host * at.SEAT_SIZE), index)
                swap(seat, at.STATE, at.SPINNING)
                if load(crew, at.WANTED) > 0:
                    ring(crew, advance(crew, at.SEAT_BELL))
                idle_since = now(crew)
            elif now(crew) - idle_since < SPIN_NS:
                pause()
            # A driver that saw this seat SPINNING did not ring, so look once more after leaving.
            elif replace(seat, at.STATE, at.SPINNING, at.FREE) and find_host(crew) >= 0:
                replace(seat, at.STATE, at.FREE, at.SPINNING)
    return 0
