"""The one ordering core behind every engine: it links jobs, runs them and completes them.

One lock guards all of it, and no body runs under that lock. Threads change it only through
`shield.shielded`. The jobs that a finalizer asks for meanwhile wait in `requests`, and whatever
must not happen under the lock in `chores`. The next thread to pass sees to both.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter_ns
from types import GeneratorType

from symbind.base import MXNetError
from symbind.base.threads import start_thread
from symbind.engine.failures import Failure, log_unraised
from symbind.engine.job import AWAITING, BLOCKED, DONE, READY, Caller, Job, Pool, this_thread
from symbind.engine.ledger import Ledger
from symbind.engine.ordering import Claim, next_serial, push_count
from symbind.engine.profiling import recorder
from symbind.engine.shield import (
    expect_native_handlers,
    exposed,
    interrupted,
    is_from_handler,
    shielded,
)

MAX_PENDING_JOBS = 4096
MAX_PENDING_BYTES = 256 << 20
STALL_SECONDS = 2.0  # after which those limits first give way
IDLE_SECONDS = 10.0  # after which a worker's thread ends

_END = object()


class Scheduler:
    """Methods whose docstring starts with "Locked" are called under `lock`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pending: dict[Job, None] = {}  # in push order
        self.pending_bytes = 0
        self.stretch = 1  # what the limits on those are multiplied by, until nothing is pending
        self.ledger = Ledger()
        self.requests: deque[Callable[[], object]] = deque()  # to be called in order, locked
        self.chores: deque[Callable[[], object]] = deque()
        self.unstaffed: set[Pool] = set()  # pools that may need a worker woken
        self.held_back: set[Caller] = set()
        self.forks: list[None] = []  # one for each in progress; they hold new pushes back
        self.closing = False  # the process is exiting, so every push is synchronous
        self.threadless = False  # no thread can start, so waiting threads run everything

    @property
    def pushes(self) -> int:
        return push_count.value

    def admits(self, job: Job) -> bool:
        """Locked. A job larger than the limit in bytes is admitted on its own."""
        if self.forks or len(self.pending) >= MAX_PENDING_JOBS * self.stretch:
            return False
        return not (
            job.nbytes
            and self.pending_bytes
            and self.pending_bytes + job.nbytes > MAX_PENDING_BYTES * self.stretch
        )

    def give_way(self, waited: float) -> None:
        """Locked. All may be waiting for a callback that only a held-back thread can call."""
        is_late = waited > STALL_SECONDS * self.stretch**2  # so memory grows slower than time
        if (
            is_late
            and not self.forks
            and all(job.state in (BLOCKED, AWAITING) for job in self.pending)
        ):
            self.stretch *= 2

    def link(self, job: Job, caller: Caller) -> None:
        """Locked. Give a job its place in the order. It is left BLOCKED, even by nothing."""
        claim = job.claim
        if claim.deleted:
            raise MXNetError(f"{job.traits.name} cannot be pushed: it has been deleted")
        if claim.uses_deleted_variable():
            raise MXNetError(f"{job.traits.name} uses a variable that has been deleted")
        job.serial = job.origin = next_serial()
        job.owner = caller
        if caller.running:
            job.owner = parent = caller.running[-1]
            job.origin = parent.origin
        job.state = BLOCKED
        self.pending[job] = None
        self.pending_bytes += job.nbytes
        job.predecessors = claim.link(job, job.serial)
        for predecessor in job.predecessors:
            predecessor.successors.append(job)

    def leave_to_workers(self, job: Job) -> None:
        """Locked. A push that never waits, whatever the engine."""
        self.link(job, this_thread.caller)
        if not job.predecessors:
            self.enqueue(job)
        self.staff()

    def enqueue(self, job: Job) -> None:
        """Locked."""
        job.pool.put(job)
        self.unstaffed.add(job.pool)

    def vacate(self, job: Job) -> None:
        """Locked. Let the job's pool start another in its place."""
        if job.holds_slot:
            job.pool.vacate(job)
            if job.pool.queued:
                self.unstaffed.add(job.pool)

    def staff(self) -> None:
        """Locked. Comes after a thread has picked its own next job, to spare a needless wake."""
        while self.unstaffed:
            pool = self.unstaffed.pop()
            for _ in range(pool.wake_workers()):
                pool.hired += 1
                self.chores.append(partial(self._hire, pool, f"{pool.name} worker {pool.hired}"))

    def settle(self) -> None:
        """Wake the workers that are needed, and do the chores."""
        if self.unstaffed:
            with self.lock:
                self.staff()
        self.do_chores()

    def do_chores(self) -> None:
        while self.requests or self.chores:
            try:
                chore = self._serve_request if self.requests else self.chores.popleft()
            except IndexError:  # another thread was quicker
                continue
            try:
                chore()
            except MXNetError as error:  # a finalizer's push was refused, and nobody is listening
                log_unraised(Failure.of("a finalizer", error))

    def retire(self, claim: Claim[Job]) -> None:
        with self.lock:
            claim.retired = claim.deleted = True
            if claim.last is None:
                claim.unlink()

    def run(self, job: Job, caller: Caller) -> None:
        """Run a RUNNING job until it ends or this thread is interrupted. Staffing is left over."""
        traits = job.traits
        if job.body is None:
            with self.lock:
                self.release(job)
            return
        caller.running.append(job)
        failure = None if traits.immune else self.ledger.inherited(job.claim)
        skipped = failure is not None
        completion = Completion(job) if traits.asynchronous and not skipped else None
        ended = True
        if not skipped:
            try:
                ended = self._call_body(job, completion)
            except BaseException as error:
                failure = Failure.of(traits.name, error)
                if is_from_handler(error):  # a second Ctrl-C is not to be swallowed
                    self._end(job, caller, completion, failure, skipped)
                    raise
        if ended:
            self._end(job, caller, completion, failure, skipped)
        else:
            caller.running.pop()
            with self.lock:
                self.vacate(job)
                self.enqueue(job)

    def finish(self, job: Job, failure: Failure | None, skipped: bool = False) -> None:
        """Locked."""
        if failure is not None:
            self.ledger.record(job, failure, skipped)
            if (oldest := self.ledger.overflow()) is not None:
                self.chores.append(partial(log_unraised, oldest))
        elif not job.traits.immune:
            self.ledger.cure(job.claim)
        self.release(job)

    def release(self, job: Job) -> None:
        """Locked. Let go of a job's variables."""
        job.state = DONE
        del self.pending[job]
        self.pending_bytes -= job.nbytes
        if not self.pending:
            self.stretch = 1
        self.vacate(job)
        claim = job.claim
        if claim.last is job:
            claim.last = None
            if claim.retired:
                claim.unlink()
        for successor in job.successors:
            successor.predecessors.discard(job)
            if not successor.predecessors and successor.state == BLOCKED:
                if successor.reserved_for is None:
                    self.enqueue(successor)
                else:
                    successor.state = READY
                    successor.reserved_for.wake()
        job.successors.clear()
        job.owner = None
        for sleeper in job.sleepers:
            sleeper.wake()
        # Waking a held-back producer for every free place would trade the GIL at every job.
        if self.held_back and (job.nbytes or len(self.pending) <= MAX_PENDING_JOBS // 2):
            while self.held_back:
                self.held_back.pop().wake()

    def _serve_request(self) -> None:
        """It stays queued until its job is pending, so a look at the two, in turn, finds it."""
        with self.lock:
            if self.requests:
                try:
                    self.requests[0]()
                finally:
                    self.requests.popleft()

    def _call_body(self, job: Job, completion: Completion | None) -> bool:
        """Whether the body came to its end."""
        body, steps, native = job.body, job.steps, job.traits.native
        assert body is not None
        if not (native or job.traits.small):
            expect_native_handlers()
        started = perf_counter_ns() if recorder.active and not native else 0
        try:
            if completion is not None:
                exposed(body, completion)
                return True
            if steps is None:
                if native:
                    steps = body(job.pool.limit)
                else:
                    steps = exposed(body)
                    if not isinstance(steps, GeneratorType):
                        return True
                job.steps = steps
            begun = started
            while (
                layer := next(steps, _END) if native else exposed(next, steps, _END)
            ) is not _END:
                if begun and isinstance(layer, str):
                    recorder.add(layer, begun, begun := perf_counter_ns(), "layer")
                if interrupted():
                    return False
            return True
        finally:
            if started:
                recorder.add(job.traits.name, started, perf_counter_ns())

    def _end(
        self,
        job: Job,
        caller: Caller,
        completion: Completion | None,
        failure: Failure | None,
        skipped: bool,
    ) -> None:
        if completion is None or completion._called:
            job.body = job.steps = None  # what it holds is freed before any waiter returns
        caller.running.pop()
        with self.lock:
            if completion is None:
                self.finish(job, failure, skipped)
            elif failure is not None or completion._called:
                self.finish(job, failure or completion._failure)
            else:
                job.state = AWAITING
                self.vacate(job)

    def _hire(self, pool: Pool, name: str) -> None:
        if not sys.is_finalizing():
            with suppress(RuntimeError):
                start_thread(partial(self._work, pool), name)
                return
        with self.lock:
            pool.coming -= 1
            self.threadless = True

    def _work(self, pool: Pool) -> None:
        caller = this_thread.caller
        this_thread.inside = summoned = True
        while True:
            with self.lock:
                pool.coming -= summoned
                job = pool.take_next()
                if job is None:
                    pool.idle.append(caller)
                self.staff()
            summoned = job is None
            if job is None:
                if not self._rest(pool, caller):
                    return
                continue
            self.do_chores()
            self.run(job, caller)

    def _rest(self, pool: Pool, caller: Caller) -> bool:
        """Sleep until summoned. Returns False if that takes too long."""
        while True:
            self.do_chores()
            woken = caller.sleep(IDLE_SECONDS)
            with self.lock:
                if caller not in pool.idle:
                    return True
                if not woken:
                    pool.idle.remove(caller)
                    return False


class Completion:
    """Ends an asynchronous operation. Call it once, from any thread, with the error if any."""

    __slots__ = ("_called", "_failure", "_job")

    def __init__(self, job: Job) -> None:
        self._job = job
        self._called = False
        self._failure: Failure | None = None

    def __call__(self, error: BaseException | str | None = None) -> None:
        job = self._job
        failure = None if error is None else Failure.of(job.traits.name, error)
        if this_thread.inside:
            scheduler.chores.append(partial(self._complete, failure))
        else:
            shielded(self._complete, failure)

    def _complete(self, failure: Failure | None) -> None:
        job = self._job
        if job.state == AWAITING:
            job.body = None
        with scheduler.lock:
            if self._called:
                raise MXNetError(f"{job.traits.name} has already been completed")
            self._called, self._failure = True, failure
            if job.state == AWAITING:  # while it is RUNNING, the end of its body finishes it
                scheduler.finish(job, failure)
        scheduler.settle()

    def __del__(self) -> None:
        if not self._called and self._job.state == AWAITING:
            failure = Failure.of(self._job.traits.name, "its callback was dropped, never called")
            scheduler.chores.append(partial(_abandon, self._job, failure))


def _abandon(job: Job, failure: Failure) -> None:
    with scheduler.lock:
        if job.state == AWAITING:
            scheduler.finish(job, failure)
    scheduler.settle()


scheduler = Scheduler()
