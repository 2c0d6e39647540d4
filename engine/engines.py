"""The three engines: policies that choose a job's thread, over the one ordering core."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from numbers import Integral
from typing import ClassVar, TypeVar, cast

from symbind.base import MXNetError, did_you_mean, settings
from symbind.engine import waiting
from symbind.engine.instant import run_at_once
from symbind.engine.job import Body, Job, Pool, Traits, this_thread
from symbind.engine.operation import Operation, Queue, describe, lane
from symbind.engine.ordering import HAS_GIL, Claim, Variable, next_serial, push_count
from symbind.engine.scheduler import Completion, scheduler
from symbind.engine.shield import shielded
from symbind.engine.task_graph import TaskGraph

Result = TypeVar("Result")
Variables = Iterable[Variable]

DEFAULT_ENGINE = "ThreadedEnginePerDevice"

# For jobs that are no engine's: deletions, and calls whose threads gave their turn up.
_housekeeping = Pool("housekeeping", settings.MAX_THREADS)


def new_variable() -> Variable:
    """A variable, which orders the operations that use it. It belongs to no engine."""
    return Variable()


def latest_version() -> int:
    """Whatever is written by later pushes gets a higher `Variable.version`."""
    return push_count.value


def delete_variable(variable: Variable, on_deleted: Callable[[], object] | None = None) -> None:
    """Refuse further uses, and call `on_deleted` after the pending ones. Safe in a finalizer."""
    claim: Claim[Job] = Claim(writes=(variable,), retired=True)
    traits = Traits("delete_variable", immune=True)
    job = Job(on_deleted or _nothing, claim, traits, _housekeeping, 0, 0)
    if this_thread.inside:
        scheduler.requests.append(partial(_delete, variable, job))
    else:
        shielded(_delete_here, variable, job)


def delete_operator(operation: Operation) -> None:
    """Refuse further pushes, and let go of the body after the pending ones. Safe in a finalizer."""
    _check_operation(operation)
    operation._delete()


def wait_for_var(variable: Variable, *, writes_only: bool = False) -> None:
    """Wait for the pushed uses of a variable. Raises if it is poisoned."""
    if not isinstance(variable, Variable):
        raise MXNetError(f"expected a variable from new_variable(), not {variable!r}")
    waiting.wait_for_variable(variable, writes_only)


def wait_for_all() -> None:
    """Wait for all that has been pushed, to any engine. Raises the errors that nobody has seen."""
    waiting.wait_for_all()


def call(
    function: Callable[[], Result],
    reads: Variables = (),
    writes: Variables = (),
    updates: Variables = (),
    *,
    name: str = "call",
    atomic_updates: bool = False,
) -> Result:
    """Call `function` in this thread while holding its variables, and return its result.

    It counts as a wait: a poisoned input raises here, and so does the function's own exception.
    """
    reads, writes, updates = tuple(reads), tuple(writes), tuple(updates)
    traits = Traits(name, atomic_updates=atomic_updates)

    def make_job() -> Job:
        claim: Claim[Job] = Claim(reads, writes, updates, retired=True)
        return Job(function, claim, traits, _housekeeping, 0, 0)

    return cast(Result, waiting.call(make_job))


def peek(function: Callable[[], Result], variable: Variable) -> Result:
    """A quicker `call`, for a function that only reads what one variable guards.

    It does not hold the variable, so `function` may see a write half made. It is then called again
    in its turn, unless it has raised.
    """
    if HAS_GIL and not variable._deleted:
        version = variable.version
        next_serial()  # That version may be of an instant write that has yet to run.
        waiting.wait_for_variable(variable, writes_only=True)
        result = function()
        if variable.version == version:
            return result
    return call(function, (variable,), name="read")


def set_bulk_size(size: int) -> int:
    """Wake a worker once for every `size` of this thread's pushes. Returns the previous size."""
    if not isinstance(size, Integral) or size < 0:
        raise MXNetError(f"the bulk size must be a whole number, not {size!r}")
    caller = this_thread.caller
    previous, caller.bulk_size, caller.gathered = caller.bulk_size, int(size), 0
    if not this_thread.inside:
        shielded(scheduler.settle)
    return previous


@contextmanager
def bulk(size: int) -> Iterator[None]:
    """`set_bulk_size` for a block. Order, results and errors are the same as without it."""
    previous = set_bulk_size(size)
    try:
        yield
    finally:
        set_bulk_size(previous)


class Engine:
    """Runs operations in the order that their variables demand. Any thread may use any engine."""

    _synchronous: ClassVar[bool] = False

    # Variables belong to no engine, so these are the same for all.
    new_variable = staticmethod(new_variable)
    new_operator = Operation
    delete_variable = staticmethod(delete_variable)
    delete_operator = staticmethod(delete_operator)
    wait_for_var = staticmethod(wait_for_var)
    wait_for_all = staticmethod(wait_for_all)
    bulk = staticmethod(bulk)

    @property
    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def push(
        self,
        body: Body | TaskGraph,
        reads: Variables = (),
        writes: Variables = (),
        updates: Variables = (),
        *,
        name: str | None = None,
        context: Hashable = None,
        queue: Queue = "compute",
        priority: int = 0,
        cost: float | None = None,
        nbytes: int = 0,
        atomic_updates: bool = False,
    ) -> None:
        """Run `body` once. The arguments are those of `Operation` and `push_operator`."""
        function, traits = describe(body, name, cost, False, atomic_updates)
        turn = None
        if isinstance(body, TaskGraph):
            body._prepare()
            turn = body._turn
        claim: Claim[Job] = Claim(reads, writes, updates, turn, retired=True)
        place = lane(context, queue)
        if not (isinstance(body, TaskGraph) and body.is_instant and run_at_once(body, claim)):
            self._push(function, claim, traits, place, priority, nbytes)

    def push_async(
        self,
        body: Callable[[Completion], object],
        reads: Variables = (),
        writes: Variables = (),
        updates: Variables = (),
        *,
        name: str | None = None,
        context: Hashable = None,
        queue: Queue = "compute",
        priority: int = 0,
        cost: float | None = None,
        nbytes: int = 0,
        atomic_updates: bool = False,
    ) -> None:
        """Run `body(done)`, and hold the variables until `done()` or `done(error)` is called."""
        function, traits = describe(body, name, cost, True, atomic_updates)
        claim: Claim[Job] = Claim(reads, writes, updates, retired=True)
        self._push(function, claim, traits, lane(context, queue), priority, nbytes)

    def push_operator(self, operation: Operation, *, priority: int = 0, nbytes: int = 0) -> None:
        """Run a reusable operation once more.

        Among ready operations, the higher `priority` starts first. `nbytes` is the memory that the
        push keeps alive; a producer is held back while too much of it is pending.
        """
        _check_operation(operation)
        body, graph = operation._body, operation._graph
        if body is None:
            raise MXNetError(f"{operation._traits.name} cannot be pushed: it has been deleted")
        if graph is not None:
            graph._prepare()
            if graph.is_instant and run_at_once(graph, operation._claim):
                return
        self._push(body, operation._claim, operation._traits, operation._lane, priority, nbytes)

    def _push(
        self,
        body: Body,
        claim: Claim[Job],
        traits: Traits,
        lane: tuple[Hashable, Queue],
        priority: int,
        nbytes: int,
    ) -> None:
        try:
            job = Job(body, claim, traits, self._pool(lane), int(priority), max(int(nbytes), 0))
        except (TypeError, ValueError, OverflowError) as error:
            raise MXNetError(
                f"bad context, priority or nbytes for {traits.name}: {error}"
            ) from None
        waiting.push(job, self._synchronous)

    def _pool(self, lane: tuple[Hashable, Queue]) -> Pool:
        raise NotImplementedError


class NaiveEngine(Engine):
    """Runs each operation in the thread that pushes it, before the push returns."""

    _synchronous = True

    def __init__(self) -> None:
        # For what the caller cannot run: the rest of a job after Ctrl-C, a body's blocked pushes.
        self._spare = Pool("naive", 1)

    def _pool(self, lane: tuple[Hashable, Queue]) -> Pool:
        return self._spare


class ThreadedEngine(Engine):
    """Runs all operations on one pool of workers."""

    def __init__(self, workers: int | None = None) -> None:
        self._shared = Pool("pool", _worker_count(workers))

    def _pool(self, lane: tuple[Hashable, Queue]) -> Pool:
        return self._shared


class ThreadedEnginePerDevice(Engine):
    """Gives each context its own workers and copy queue, beside one queue for urgent work."""

    def __init__(self, workers: int | None = None) -> None:
        self._workers = _worker_count(workers)
        self._urgent = Pool("priority", settings.count_setting("MXNET_CPU_PRIORITY_NTHREADS", 4))
        self._pools: dict[tuple[Hashable, Queue], Pool] = {}

    def _pool(self, lane: tuple[Hashable, Queue]) -> Pool:
        return self._pools.get(lane) or self._pools.setdefault(lane, self._new_pool(*lane))

    def _new_pool(self, context: Hashable, queue: Queue) -> Pool:
        device = "default" if context is None else str(context)
        if queue == "priority":
            return self._urgent
        if queue == "copy":
            return Pool(f"{device} copy", 2)
        if device.startswith("gpu("):
            return Pool(device, settings.count_setting("MXNET_GPU_WORKER_NTHREADS", 2))
        return Pool(device, self._workers)


_KINDS: dict[str, Callable[[], Engine]] = {
    kind.__name__: kind for kind in (NaiveEngine, ThreadedEngine, ThreadedEnginePerDevice)
}
ENGINE_NAMES = tuple(_KINDS)

_shared: dict[str | None, Engine] = {}  # by name, with the default under None
_chosen: ContextVar[Engine | None] = ContextVar("symbind.engine", default=None)


def get(engine: Engine | str | None = None) -> Engine:
    """The shared engine of a name. None gives the one in `use`, else MXNET_ENGINE_TYPE's."""
    if engine is None:
        return _chosen.get() or _shared.get(None) or _shared.setdefault(None, _default())
    if isinstance(engine, Engine):
        return engine
    if not isinstance(engine, str) or engine not in _KINDS:
        raise MXNetError(
            f"unknown engine {engine!r}; the engines are {', '.join(_KINDS)}."
            + did_you_mean(str(engine), _KINDS)
        )
    return _shared.get(engine) or _shared.setdefault(engine, _KINDS[engine]())


@contextmanager
def use(engine: Engine | str) -> Iterator[Engine]:
    """Choose the engine of this thread for a block."""
    chosen = get(engine)
    token = _chosen.set(chosen)
    try:
        yield chosen
    finally:
        _chosen.reset(token)


def _default() -> Engine:
    try:
        return get(os.environ.get("MXNET_ENGINE_TYPE", "").strip() or DEFAULT_ENGINE)
    except MXNetError as error:
        raise MXNetError(f"the engine of MXNET_ENGINE_TYPE cannot start: {error}") from None


def _worker_count(chosen: int | None) -> int:
    if chosen is None:
        # Two even on one core, so that a body which blocks does not stop all the others.
        return settings.count_setting("MXNET_CPU_WORKER_NTHREADS", max(2, settings.thread_count()))
    if not isinstance(chosen, Integral) or not 1 <= chosen <= settings.MAX_THREADS:
        raise MXNetError(f"workers must be from 1 to {settings.MAX_THREADS}, not {chosen!r}")
    return int(chosen)


def _check_operation(operation: object) -> None:
    if not isinstance(operation, Operation):
        raise MXNetError(f"expected an operation from new_operator(), not {operation!r}")


def _delete_here(variable: Variable, job: Job) -> None:
    """Not as a request, since the body that serves one becomes its owner."""
    scheduler.do_chores()
    with scheduler.lock:
        _delete(variable, job)
    scheduler.do_chores()


def _delete(variable: Variable, job: Job) -> None:
    """Locked."""
    if not variable._deleted:
        scheduler.leave_to_workers(job)
        variable._deleted = True


def _nothing() -> None:
    pass
