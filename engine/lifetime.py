"""Exit and fork.

The engine is never torn down: its threads are daemons, and the frames that run a job hold
everything that the job touches. So exit and fork only have to let pushed work finish, and to
notice when the other threads are gone.
"""

import atexit
import importlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

from symbind.base.interrupts import resend_dropped_interrupts
from symbind.engine import crew, shield
from symbind.engine.failures import Failure, log, log_unraised
from symbind.engine.job import AWAITING, READY, RUNNING, Job, every_staffed_pool, this_thread
from symbind.engine.scheduler import scheduler

# How long to wait, with nothing completing, for what may depend on the waiting thread itself.
CALLBACK_PATIENCE_SECONDS = 5.0
FORK_PATIENCE_SECONDS = 60.0  # for a Python body
_POLL_SECONDS = 0.01

_finalizing = False


def survive_finalization() -> None:
    """Once the interpreter is finalizing, other threads stop for good, wherever they are."""
    global _finalizing
    if sys.is_finalizing() and not _finalizing:
        _finalizing = scheduler.threadless = True
        scheduler.lock = threading.Lock()
        scheduler.forks.clear()
        for job in list(scheduler.pending):
            _fail(job, "the process is exiting")


def _drain(last: float, body_patience: float) -> bool:
    """Wait until no job that began with a push up to `last` can make progress without us."""
    caller = this_thread.caller
    remaining, since = -1, 0.0
    while not shield.interrupted():
        with scheduler.lock:
            jobs = [job for job in scheduler.pending if job.origin <= last]
            live = [job for job in jobs if job.state in (READY, RUNNING)]
            live = [job for job in live if job not in caller.running]
            if len(jobs) != remaining or any(job.traits.native for job in live):
                remaining, since = len(jobs), time.monotonic()
            if not live and all(job.state != AWAITING for job in jobs):
                return True
            if time.monotonic() - since > (body_patience if live else CALLBACK_PATIENCE_SECONDS):
                return True
            queued = [job for job in live if job.state == READY and job.reserved_for is None]
            if mine := queued[0] if queued and scheduler.threadless else None:
                mine.pool.take(mine)
        scheduler.settle()
        if mine:
            scheduler.run(mine, caller)
        else:
            time.sleep(_POLL_SECONDS)
    return False


def _fail(job: Job, reason: str) -> None:
    scheduler.finish(job, Failure.of(job.traits.name, reason))


def _at_exit() -> None:
    # Handlers that run after this one still compute, and leave nothing pending.
    scheduler.closing = True
    last = scheduler.pushes
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)  # the uncaught one
    if not isinstance(error, KeyboardInterrupt):
        shield.shielded(scheduler.settle)
        while not shield.shielded(_drain, last, math.inf):
            pass
        for job in shield.shielded(_awaiting, last):
            log.error("symbind: exiting without %s, which was never completed", job.traits.name)
    for failure in shield.shielded(_unreported):
        log_unraised(failure)


def _awaiting(last: int) -> list[Job]:
    with scheduler.lock:
        return [job for job in scheduler.pending if job.state == AWAITING and job.origin <= last]


def _unreported() -> list[Failure]:
    with scheduler.lock:
        return scheduler.ledger.report_all(scheduler.pushes)


def _before_fork() -> None:
    # Python forks whatever a hook raises, so Ctrl-C cuts the wait short, and raises after the fork.
    shield.shielded(_drain_for_fork)
    for name in list(sys.modules):  # Another thread's import would leave its lock to the child.
        if name.startswith("symbind.") and sys.modules.get(name) is not None:
            importlib.import_module(name)


def _drain_for_fork() -> None:
    with scheduler.lock:
        for job in this_thread.caller.running:
            scheduler.vacate(job)
    scheduler.settle()
    _drain(math.inf, FORK_PATIENCE_SECONDS)


def _in_child() -> None:
    shield.adopt_after_fork()
    shield.shielded(_go_on_alone)


def _go_on_alone() -> None:
    crew.forget()
    scheduler.forks.clear()
    scheduler.requests.clear()  # the parent serves them
    scheduler.chores.clear()  # and does these, and hires its own workers
    with scheduler.lock:
        scheduler.held_back.clear()
        for pool in {*every_staffed_pool, *(job.pool for job in scheduler.pending)}:
            pool.forget_workers()
            scheduler.unstaffed.add(pool)
        for job in scheduler.pending:
            job.holds_slot = False
            if job.reserved_for is not None:
                job.reserved_for = None
                if job.state == READY:
                    scheduler.enqueue(job)
        for job in list(scheduler.pending):
            if job.state == READY and job.steps is not None:
                job.pool.take(job)
            if job.state in (RUNNING, AWAITING) and job not in this_thread.caller.running:
                _fail(job, "it was in progress in another thread when the process forked")
        scheduler.ledger.report_all(scheduler.pushes)  # the parent's to raise; poison stays


def _around_fork(before: Callable[[], object], after: Callable[[], object]) -> None:
    os.register_at_fork(before=before, after_in_parent=after, after_in_child=after)


atexit.register(_at_exit)
resend_dropped_interrupts()
if hasattr(os, "register_at_fork"):
    # From the innermost outwards. The pairs are C functions, which no signal handler can split.
    _around_fork(scheduler.lock.acquire, scheduler.lock.release)
    _around_fork(*(partial(setattr, this_thread, "inside", value) for value in (True, False)))
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
    os.register_at_fork(
        before=partial(scheduler.forks.append, None), after_in_parent=scheduler.forks.pop
    )
