"""Who may compute, and how threads sleep and wake, all without the GIL.

A thread computes only in a seat, and there is one seat for each core. A *driver* takes a seat to
walk a graph. Each seat also has a *helper* thread, which fills it while no driver wants it. A
SPINNING seat can be taken from its helper at any time, so nobody waits for a thread to wake up.
"""

from typing import Any

import numpy as np

from symbind.engine.kernels import layout as at
from symbind.engine.kernels.atomics import add, load, pause, replace, swap
from symbind.native.intrinsics import address_of, advance, call, helper, stack

# Long enough to bridge consecutive tasks, and Python's gap between two calls.
SPIN_NS = 1_000_000
SLICE_NS = 50_000_000
SEAT_SPIN_NS = 20_000
NAP_US = 10_000


@helper
def now(crew: Any) -> Any:
    written = stack(np.int64, 1)
    returned = call(crew[at.CLOCK], address_of(written))
    return written[0] if crew[at.CLOCK_WRITES] else returned


@helper
def ring(crew: Any, bell: Any) -> None:
    if swap(bell, at.RUNG, 1) == 0:
        call(crew[at.RELEASE], bell[at.LOCK])


@helper
def doze(crew: Any, bell: Any, microseconds: Any) -> None:
    """A ring may be left over, or merged with another, so look again after every doze."""
    if call(crew[at.ACQUIRE], bell[at.LOCK], microseconds, 0) & 0xFF == 1:
        swap(bell, at.RUNG, 0)


@helper
def rouse(crew: Any, count: Any) -> None:
    """See that `count` helpers are looking for work, if there are seats for them."""
    for index in range(crew[at.THREADS]):
        if count <= 0:
            break
        seat = advance(crew, at.SEATS + index * at.SEAT_SIZE)
        state = load(seat, at.STATE)
        if state == at.FREE and replace(seat, at.STATE, at.FREE, at.SPINNING):
            ring(crew, advance(seat, at.HELPER_BELL))
        if state <= at.SPINNING:
            count -= 1


@helper
def find_host(crew: Any) -> Any:
    """The index of a seat whose driver offers work, or -1."""
    if load(crew, at.WANTED) == 0:
        for index in range(crew[at.THREADS]):
            seat = advance(crew, at.SEATS + index * at.SEAT_SIZE)
            visitors = load(seat, at.DOOR) - at.OPEN
            if 0 <= visitors < load(seat, at.MOST_VISITORS) and load(seat, at.OFFERS) > 0:
                return index
    return -1


@helper
def _grab(crew: Any) -> Any:
    for state in range(at.FREE, at.SPINNING + 1):
        for index in range(crew[at.THREADS]):
            seat = advance(crew, at.SEATS + index * at.SEAT_SIZE)
            if load(seat, at.STATE) == state and replace(seat, at.STATE, state, at.DRIVING):
                return index
    return -1


@helper
def take_seat(crew: Any, started: Any) -> Any:
    """The index of the driver's seat, or -1 if none came free within a slice."""
    index = _grab(crew)
    if index >= 0:
        return index
    bell = advance(crew, at.SEAT_BELL)
    add(crew, at.WANTED, 1)
    while True:
        index = _grab(crew)
        waited = now(crew) - started
        if index >= 0 or waited > SLICE_NS:
            break
        if waited < SEAT_SPIN_NS:
            pause()
        else:
            doze(crew, bell, np.int64(NAP_US))
    if add(crew, at.WANTED, -1) > 1:
        ring(crew, bell)  # the ring that woke us may have stood for two seats
    return index


@helper
def leave_seat(crew: Any, seat: Any) -> None:
    swap(seat, at.STATE, at.FREE)
    if load(crew, at.WANTED) > 0:
        ring(crew, advance(crew, at.SEAT_BELL))
    elif find_host(crew) >= 0:
        rouse(crew, np.int64(1))
