"""What a calling thread does: push, be held back, wait, and work while it waits.

The public functions here repeat a shielded attempt. An attempt gives up when a signal arrives,
leaving all pushed work to the workers, so that the signal's handler runs outside the engine.
"""

import time
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from symbind.base import MXNetError
from symbind.engine import lifetime
from symbind.engine.failures import Failure, combined
from symbind.engine.job import DONE, NEW, READY, RUNNING, Caller, Job, this_thread
from symbind.engine.ordering import Variable, unfinished_users
from symbind.engine.scheduler import scheduler
from symbind.engine.shield import expect_native_handlers, exposed, interrupted, shielded

TICK_SECONDS = 0.05  # how often a sleeping thread looks for a signal


def push(job: Job, synchronous: bool) -> None:
    if scheduler.closing:
        lifetime.survive_finalization()
    synchronous = synchronous or scheduler.closing or scheduler.threadless
    if this_thread.inside:
        scheduler.requests.append(partial(scheduler.leave_to_workers, job))
        return
    while not shielded(_try_push, job, synchronous):
        pass


def call(make_job: Callable[[], Job]) -> Any:
    """Run a job's body in this thread, when its turn comes, and return its result."""
    _check_may_wait()
    while not (results := shielded(_try_call, make_job())):
        pass
    return results[0]


def wait_for_variable(variable: Variable, writes_only: bool) -> None:
    if scheduler.requests or scheduler.chores:
        _check_may_wait()
        shielded(scheduler.settle)
    writer = variable._writer
    if not (writes_only and (writer is None or writer.last is None)) and scheduler.pending:
        _check_may_wait()
        while not shielded(_try_wait_for_variable, variable, writes_only):
            pass
    if variable._failure is not None or scheduler.ledger.notices:
        _check_may_wait()
        shielded(_raise_due, variable._failure, (variable,))


def wait_quietly() -> None:
    """Wait for all pushed work, and leave its errors to the next wait."""
    if scheduler.requests or scheduler.pending or scheduler.chores:
        _check_may_wait()
        shielded(scheduler.settle)
        last = scheduler.pushes
        while not shielded(_try_wait_for_all, last):
            pass


def wait_for_all() -> None:
    wait_quietly()
    if scheduler.ledger.unreported:
        _check_may_wait()
        shielded(_raise_unreported)


def _check_may_wait() -> None:
    if scheduler.closing:
        lifetime.survive_finalization()
    if this_thread.inside:
        raise MXNetError("a finalizer that interrupts the engine cannot wait for it")


def _try_push(job: Job, synchronous: bool) -> bool:
    caller = this_thread.caller
    if job.state != NEW:  # It has begun, and a signal has interrupted it.
        return job.traits.asynchronous or _try_wait([job], caller)
    if scheduler.requests:  # They came first.
        scheduler.do_chores()
    pool, held_since = job.pool, 0.0
    while True:
        with scheduler.lock:
            # A body is never held back, nor made to wait: it may be what the others wait for.
            if caller.running or scheduler.admits(job):
                scheduler.link(job, caller)
                if job.predecessors:
                    if synchronous and not caller.running:
                        job.reserved_for = caller
                elif synchronous:
                    job.state = RUNNING
                elif job.traits.small and pool.has_room():
                    pool.occupy(job)
                else:
                    scheduler.enqueue(job)
                mine = job.state == RUNNING
                break
            scheduler.held_back.add(caller)
            held_since = held_since or time.monotonic()
            scheduler.give_way(time.monotonic() - held_since)
        if not _hold_back(caller):
            return False
    if not mine and job.reserved_for is caller and not (mine := _try_take_turn(job, caller)):
        return False
    try:
        if mine:
            scheduler.run(job, caller)
    finally:
        caller.gathered += 1
        if mine or caller.gathered >= caller.bulk_size:
            caller.gathered = 0
            scheduler.settle()
    return not (mine and synchronous) or job.state == DONE or job.traits.asynchronous


def _try_call(job: Job) -> list[Any]:
    caller = this_thread.caller
    claim, body = job.claim, job.body
    assert body is not None
    job.body = None  # so that it does nothing if this thread gives its turn up
    if scheduler.requests:
        scheduler.do_chores()
    while True:
        with scheduler.lock:
            if caller.running or not scheduler.forks:
                scheduler.link(job, caller)
                if mine := not job.predecessors:
                    job.state = RUNNING
                else:
                    job.reserved_for = caller
                break
        if not _hold_back(caller):
            return []
    if not mine and not _try_take_turn(job, caller):
        return []
    failure = inherited = scheduler.ledger.inherited(claim)
    caller.running.append(job)
    try:
        if inherited is not None:
            raise inherited.exception()
        try:
            result = exposed(body)
        except BaseException as error:
            failure = Failure.of(job.traits.name, error)
            raise
    finally:
        caller.running.pop()
        with scheduler.lock:
            scheduler.finish(job, failure, inherited is not None)
            if failure is not None:
                scheduler.ledger.report(failure, scheduler.pushes)
        scheduler.settle()
    if scheduler.ledger.notices:
        _raise_due(None, claim.reads + claim.updates)
    return [result]


def _hold_back(caller: Caller) -> bool:
    """Sleep until there may be room. Returns False if interrupted."""
    scheduler.settle()
    caller.sleep(TICK_SECONDS)
    return not interrupted()


def _try_take_turn(job: Job, caller: Caller) -> bool:
    """Wait until a reserved job may run, and make it RUNNING; else leave it to its pool."""
    ready = False
    try:
        with scheduler.lock:
            predecessors = list(job.predecessors)
        ready = _try_wait(predecessors, caller)
    finally:
        with scheduler.lock:
            job.reserved_for = None
            if ready:
                job.state = RUNNING
            elif job.state == READY:
                scheduler.enqueue(job)
        scheduler.settle()
    return ready


def _try_wait_for_variable(variable: Variable, writes_only: bool) -> bool:
    with scheduler.lock:
        users = unfinished_users(variable, writes_only)
    return _try_wait(users, this_thread.caller)


def _try_wait_for_all(last: int) -> bool:
    """Also waits for what the awaited jobs push, but not for other threads' later pushes."""
    caller = this_thread.caller
    while True:
        with scheduler.lock:
            if caller.running:
                jobs = [job for job in scheduler.pending if job.owner is caller.running[-1]]
            else:
                jobs = [job for job in scheduler.pending if job.origin <= last]
        if not jobs:
            return True
        if not _try_wait(jobs, caller):
            return False


def _try_wait(targets: list[Job], caller: Caller) -> bool:
    """Wait for jobs, running those that they need if that is allowed. False if interrupted."""
    with scheduler.lock:
        needed = _ancestry(targets)
        for job in caller.running:
            if job in needed:
                raise MXNetError(f"{job.traits.name} waits for work that is ordered after itself")
        lent = [job for job in caller.running if job.holds_slot]
        for job in lent:
            scheduler.vacate(job)
        for job in caller.running:
            job.predecessors = set(targets)  # lets other threads see a cycle through this wait
    try:
        return _work_or_sleep(
            targets, sorted(needed, key=attrgetter("serial"), reverse=True), caller
        )
    finally:
        if caller.running:
            with scheduler.lock:
                for job in lent:
                    job.pool.occupy(job)
                for job in caller.running:
                    job.predecessors = set()
        scheduler.settle()


def _work_or_sleep(targets: list[Job], needed: list[Job], caller: Caller) -> bool:
    """`needed` is latest first, so its end is the job that is surest to be ready."""
    while not interrupted():
        with scheduler.lock:
            while targets and targets[-1].state == DONE:
                targets.pop()
            if not targets:
                return True
            while needed[-1].state == DONE:
                needed.pop()
            job = needed[-1]
            if mine := _may_take(job):
                job.pool.take(job)
            elif caller not in targets[-1].sleepers:
                targets[-1].sleepers.append(caller)
            scheduler.staff()
        scheduler.do_chores()
        if mine:
            scheduler.run(job, caller)
        else:
            expect_native_handlers()
            caller.sleep(TICK_SECONDS)
    return False


def _may_take(job: Job) -> bool:
    if job.state != READY or job.reserved_for is not None:
        return False
    return scheduler.threadless or (job.traits.portable and job.pool.is_due(job))


def _ancestry(targets: list[Job]) -> set[Job]:
    found = set(targets)
    unvisited = list(found)
    while unvisited:
        new = unvisited.pop().predecessors - found
        found |= new
        unvisited += new
    return found


def _raise_due(failure: Failure | None, variables: tuple[Variable, ...]) -> None:
    with scheduler.lock:
        failure = failure or scheduler.ledger.due(this_thread.caller.identity, variables)
        if failure is None:
            return
        scheduler.ledger.report(failure, scheduler.pushes)
    raise failure.exception()


def _raise_unreported() -> None:
    if this_thread.caller.running:  # other errors belong to the waits outside this body
        _raise_due(None, ())
        return
    with scheduler.lock:
        failures = scheduler.ledger.report_all(scheduler.pushes)
    if failures:
        raise combined(failures)
