"""One push of an operation, the pool that it queues in, and the threads that push and wait."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Callable, Iterator
from typing import Any, Final
from weakref import WeakSet

from symbind.base import threads
from symbind.engine.ordering import Claim

# The life of a job. Plain numbers, because looking up an enum's member is slow.
NEW: Final = 0
BLOCKED: Final = 1  # behind other jobs
READY: Final = 2  # in its pool's queue, or reserved for the thread that pushed it
RUNNING: Final = 3
AWAITING: Final = 4  # its function has returned, and its completion callback is yet to be called
DONE: Final = 5

# Up to this many estimated nanoseconds, waking a worker costs more than it gains.
SMALL_COST: Final = 250_000

Body = Callable[..., Any]


class Traits:
    """How an operation wants to be run."""

    __slots__ = (
        "asynchronous",
        "atomic_updates",
        "immune",
        "name",
        "native",
        "portable",
        "small",
    )

    def __init__(
        self,
        name: str,
        cost: float | None = None,
        *,
        native: bool = False,
        asynchronous: bool = False,
        atomic_updates: bool = False,
        immune: bool = False,
    ) -> None:
        self.name = name
        self.native = native
        self.asynchronous = asynchronous
        self.atomic_updates = atomic_updates
        self.immune = immune  # neither stopped by poison nor spreading it
        self.small = cost is not None and cost <= SMALL_COST  # the pushing thread may run it
        self.portable = self.small  # a waiting thread may run it


class Job:
    """One push. Its links to other jobs and its state change only under the scheduler's lock."""

    __slots__ = (
        "body",
        "claim",
        "holds_slot",
        "nbytes",
        "origin",
        "owner",
        "pool",
        "predecessors",
        "priority",
        "reserved_for",
        "serial",
        "sleepers",
        "state",
        "steps",
        "successors",
        "traits",
    )

    serial: int  # its place among all pushes
    origin: int  # the serial of the outermost job whose body led to this push
    owner: object  # the job, or else the `Caller`, that pushed it
    predecessors: set[Job]  # unfinished jobs that it follows, or that its body is waiting for

    def __init__(
        self, body: Body, claim: Claim[Job], traits: Traits, pool: Pool, priority: int, nbytes: int
    ) -> None:
        self.body: Body | None = body  # None once it is cancelled or over
        self.claim = claim
        self.traits = traits
        self.pool = pool
        self.priority = priority
        self.nbytes = nbytes
        self.state: int = NEW
        self.steps: Iterator[Any] | None = None  # the rest of a body that has begun
        self.successors: list[Job] = []
        self.sleepers: list[Caller] = []
        self.reserved_for: Caller | None = None
        self.holds_slot = False  # counts against its pool's limit


class Caller:
    """What the engine knows of one thread."""

    __slots__ = ("_bell", "bulk_size", "gathered", "running")

    def __init__(self) -> None:
        self.running: list[Job] = []  # the jobs whose bodies it is inside, outermost first
        self.bulk_size = 0
        self.gathered = 0  # pushes for which no worker has been woken
        self._bell = threading.Lock()
        self._bell.acquire()

    @property
    def identity(self) -> object:
        """To whom this thread's pushes and errors belong. Workers serve many bodies in turn."""
        return self.running[-1] if self.running else self

    def sleep(self, seconds: float) -> bool:
        """Whether it was woken in time. A wake may be left over, so check the reason."""
        return self._bell.acquire(True, seconds)

    def wake(self) -> None:
        """Call under the scheduler's lock."""
        if self._bell.locked():
            self._bell.release()


class Pool:
    """Runs at most `limit` jobs at once, by priority. Use it under the scheduler's lock."""

    def __init__(self, name: str, limit: int) -> None:
        self.name = name
        self.limit = limit
        self.queued = 0
        self.hired = 0  # so far; it numbers the threads
        self._heap: list[tuple[int, int, Job]] = []  # may hold jobs that waiting threads took
        self.forget_workers()

    def forget_workers(self) -> None:
        self.running = 0
        self.idle: list[Caller] = []
        self.coming = 0  # workers that have been woken or hired, and have not looked yet

    def has_room(self) -> bool:
        """Whether one more job can start without keeping a queued one waiting."""
        return self.running + self.queued < self.limit

    def is_due(self, job: Job) -> bool:
        """Whether a queued job may start now. Overtaking others could starve them."""
        return self.running + self.queued <= self.limit or self._next() is job

    def put(self, job: Job) -> None:
        job.state = READY
        self.queued += 1
        heapq.heappush(self._heap, (-job.priority, job.serial, job))

    def take(self, job: Job) -> None:
        """Start a queued job, whatever its place in the queue."""
        self.queued -= 1
        if not self.queued:
            self._heap.clear()
        self.occupy(job)

    def take_next(self) -> Job | None:
        if (job := self._next()) is not None:
            heapq.heappop(self._heap)
            self.take(job)
        return job

    def _next(self) -> Job | None:
        if not self.queued or self.running >= self.limit:
            return None
        while self._heap[0][2].state != READY:
            heapq.heappop(self._heap)
        return self._heap[0][2]

    def occupy(self, job: Job) -> None:
        job.state = RUNNING
        job.holds_slot = True
        self.running += 1

    def vacate(self, job: Job) -> None:
        job.holds_slot = False
        self.running -= 1

    def wake_workers(self) -> int:
        """Wake one for each job that could start. Returns how many more must be hired."""
        wanted = min(self.queued, self.limit - self.running) - self.coming
        if wanted <= 0:
            return 0
        self.coming += wanted
        every_staffed_pool.add(self)
        while wanted and self.idle:
            self.idle.pop().wake()  # the last to sleep has the warmest cache
            wanted -= 1
        return wanted


every_staffed_pool: WeakSet[Pool] = WeakSet()


class _Local(threading.local):
    def __init__(self) -> None:
        self.caller = Caller()
        self.inside = False  # in the engine's own code, as opposed to a body or its caller
        self.is_roomy = threads.stack_bytes() >= threads.ROOMY_BYTES  # Kernels fit on its stack.


this_thread = _Local()
