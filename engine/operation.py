"""Operations that are built once and pushed many times, and watches on variables."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from numbers import Real
from typing import Literal, get_args

from symbind.base import MXNetError
from symbind.engine.job import Body, Job, Traits, this_thread
from symbind.engine.ordering import Claim, Variable, next_serial
from symbind.engine.scheduler import scheduler
from symbind.engine.shield import shielded
from symbind.engine.task_graph import TaskGraph

Queue = Literal["compute", "copy", "priority"]
QUEUES = get_args(Queue)
_NUMBERS = int, float, Real  # the abstract class is slow to ask, so it comes last


class Operation:
    """A body with its variables. Its pushes run one at a time, in order, on any engines.

    `body` is a `TaskGraph`, a function, or a generator function, whose every `yield` is a place
    where Ctrl-C may move the rest of it to another thread; a yielded string names, for the
    profiler, the layer that has just run. If `asynchronous`, it is a function of a `Completion`.

    `writes` are wholly overwritten: an error poisons them, and success cures them. `updates` are
    changed in place or in part: they stay intact if the operation is skipped for a poisoned input.
    They are poisoned if the body itself fails, unless `atomic_updates` promises that it leaves none
    half done.

    `cost` estimates a function's nanoseconds, and promises that it never blocks; a small one may
    then run in the thread that pushes or waits.
    """

    __slots__ = ("__weakref__", "_body", "_claim", "_graph", "_lane", "_retire", "_traits")

    def __init__(
        self,
        body: Body | TaskGraph,
        reads: Iterable[Variable] = (),
        writes: Iterable[Variable] = (),
        updates: Iterable[Variable] = (),
        *,
        name: str | None = None,
        context: Hashable = None,
        queue: Queue = "compute",
        cost: float | None = None,
        asynchronous: bool = False,
        atomic_updates: bool = False,
    ) -> None:
        self._lane = lane(context, queue)
        self._graph = graph = body if isinstance(body, TaskGraph) else None
        function, self._traits = describe(body, name, cost, asynchronous, atomic_updates)
        self._claim: Claim[Job] = Claim(reads, writes, updates, graph._turn if graph else None)
        self._retire = _retirement(self._claim)
        self._body: Body | None = function

    def _delete(self) -> None:
        """Safe in a finalizer. Pending jobs hold the body themselves."""
        if getattr(self, "_body", None) is not None:  # It is unset if the call was refused.
            self._body = self._graph = None
            self._retire()

    __del__ = _delete


class Watch:
    """Tells whether a write to any of some variables has been pushed, in constant time if not."""

    __slots__ = ("_claim", "_retire")

    def __init__(self, variables: Iterable[Variable]) -> None:
        self._claim: Claim[Job] = Claim(variables)
        self._retire = _retirement(self._claim)

    def changed(self) -> bool:
        """True the first time, and whenever a write or update was pushed since the last call."""
        if not (self._claim.is_outdated or self._claim.stale_shared):
            return False
        return this_thread.inside or shielded(self._catch_up)

    def _catch_up(self) -> bool:
        with scheduler.lock:
            next_serial()  # An instant write may have told this watch, but not yet another.
            self._claim.is_outdated = False
            self._claim.link(None)
        return True

    def __del__(self) -> None:
        if hasattr(self, "_retire"):  # It is unset if the call was refused.
            self._retire()


def _retirement(claim: Claim[Job]) -> Callable[[], None]:
    """For a finalizer: it takes no lock, and needs no global, which exit may have cleared."""
    return partial(scheduler.chores.append, partial(scheduler.retire, claim))


def lane(context: Hashable, queue: Queue) -> tuple[Hashable, Queue]:
    if queue not in QUEUES:
        raise MXNetError(f"unknown queue {queue!r}; the queues are {', '.join(QUEUES)}")
    return context, queue


def describe(
    body: Body | TaskGraph,
    name: str | None,
    cost: float | None,
    asynchronous: bool,
    atomic_updates: bool,
) -> tuple[Body, Traits]:
    """What the scheduler calls for a body, and how."""
    if isinstance(body, TaskGraph):
        if asynchronous:
            raise MXNetError("a TaskGraph cannot be the body of an asynchronous operation")
        traits = Traits(name or "a graph", body.cost, native=True, atomic_updates=atomic_updates)
        traits.portable = body.is_interruptible
        return body._run, traits
    if not callable(body):
        raise MXNetError(f"an operation's body must be a function or a TaskGraph, not {body!r}")
    if cost is not None and not isinstance(cost, _NUMBERS):
        raise MXNetError(f"an operation's cost must be a number of nanoseconds, not {cost!r}")
    name = name or getattr(body, "__name__", None) or "an operation"
    return body, Traits(name, cost, asynchronous=asynchronous, atomic_updates=atomic_updates)
