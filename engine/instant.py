"""Runs the briefest kernels in the thread that pushes them, with no job, no lock and no shield.

While nothing is pending, work that is over before anything else starts needs no ordering. A native
call that keeps the GIL is such work: no other thread and no signal handler can begin meanwhile.
They can between the checks here and that call, so it first sees that nothing else has been counted.
"""

from symbind.engine.job import Job, this_thread
from symbind.engine.ordering import Claim, next_serial
from symbind.engine.profiling import recorder
from symbind.engine.scheduler import scheduler
from symbind.engine.task_graph import TaskGraph


def run_at_once(graph: TaskGraph, claim: Claim[Job]) -> bool:
    """Whether it has run; else push it as usual. Ctrl-C may leave writes noted, but not made."""
    serial = next_serial()  # First, since a job is counted before it is pending.
    if scheduler.lock.locked() or scheduler.requests or scheduler.pending or scheduler.chores:
        return False
    if recorder.active or this_thread.inside or not this_thread.is_roomy:
        return False
    for variable in claim.reads + claim.exclusive:
        if variable._failure is not None or variable._deleted:
            return False
    claim.note_writes(serial)
    return bool(graph._run_alone(serial, graph._address))
