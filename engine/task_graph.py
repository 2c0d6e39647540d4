"""A graph of native tasks, as the body of an operation."""

import copy
import ctypes
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from symbind.base import MXNetError
from symbind.base.addresses import address_of
from symbind.base.settings import MAX_THREADS
from symbind.base.threads import call_with_room
from symbind.engine import crew as crews
from symbind.engine import shield
from symbind.engine.job import this_thread
from symbind.engine.kernels import layout as at
from symbind.engine.ordering import HAS_GIL, Variable, push_count
from symbind.engine.profiling import Span, recorder
from symbind.engine.task_plan import Words, plan

_GIVE_WAY_SECONDS = 50e-6
_LONGEST_ITEM_NS = 200_000_000
_INSTANT_NS = 25_000  # Such kernels take no longer than the bookkeeping that lets others run.


class TaskGraph:
    """Native tasks, built once and pushed many times. It runs without the GIL.

    Each sequence has an entry for every task, and tasks come in a valid serial order.

    functions: the address of C's `int64 kernel(int64 arguments, int64 begin, int64 end)`.
    arguments: what to pass as its first argument.
    sizes: its number of items. Any ranges of them may run at once, in any threads.
    dependencies: the earlier tasks that it waits for.
    costs: an estimate of its nanoseconds on one thread.
    labels: its name in errors and profiles.
    failures: the message of the error if it returns non-zero. The tasks that depend on a failed one
        are skipped, and all others run.
    keep_alive: whatever owns the memory that the tasks use.
    threads: the most that may work on it at once.
    jumps: for the tasks that make loops and branches, the task that comes next if they return
        non-zero. Each is one item, and runs alone. After a failure, a jump is taken only ahead.
    self_contained: promises that no task blocks or calls Python, and that only those with a
        message in `failures` fail. A brief graph may then keep the GIL, and is far cheaper to push.
    """

    _parallel: bool
    _clean_for: crews.Crew | None

    def __init__(
        self,
        functions: Sequence[int],
        arguments: Sequence[int],
        sizes: Sequence[int],
        dependencies: Sequence[Iterable[int]],
        costs: Sequence[float],
        labels: Sequence[str],
        failures: Sequence[str | None],
        keep_alive: object = None,
        threads: int = MAX_THREADS,
        jumps: Mapping[int, int] = {},
        self_contained: bool = False,
    ) -> None:
        columns = functions, arguments, sizes, dependencies, costs, labels, failures
        if len(set(map(len, columns))) != 1:
            raise MXNetError(f"a TaskGraph's lists differ in length: {list(map(len, columns))}")
        needs = [sorted(set(earlier)) for earlier in dependencies]
        for number, earlier in enumerate(needs):
            if earlier and not 0 <= earlier[0] <= earlier[-1] < number:
                raise MXNetError(f"task {number} may depend on earlier tasks only, not {earlier}")
            if not functions[number] or sizes[number] < 0 or not costs[number] >= 0:
                raise MXNetError(f"task {number} has no function, or a negative size or cost")
        if not all(0 <= number < len(needs) for jump in jumps.items() for number in jump):
            raise MXNetError(f"a jump must lead from one of the tasks to one, not {dict(jumps)}")
        if threads < 1:
            raise MXNetError(f"a TaskGraph needs at least one thread, not {threads}")
        self._labels, self._failures = tuple(labels), tuple(failures)
        self._is_simple = self_contained and HAS_GIL and not jumps and not any(failures)
        self._threads = min(threads, MAX_THREADS)
        tasks, self._links = plan(functions, sizes, needs, costs, jumps)
        self._adopt(tasks, keep_alive)
        work = np.array([arguments, sizes, [int(min(x, at.MOST_COST)) for x in costs]], np.int64)
        self.resize(work)

    def resized(self, work: Words, keep_alive: object) -> Self:
        """A graph of the same tasks on other work, which is much quicker to make than a new one."""
        graph, tasks = copy.copy(self), crews.aligned_words(self._tasks.size)
        tasks[:] = self._tasks.ravel()
        graph._adopt(tasks.reshape(self._tasks.shape), keep_alive)
        graph.resize(work)
        return graph

    def resize(self, work: Words) -> None:
        """`work` is three contiguous rows of words: the arguments, the sizes and the costs.

        No run may be pending, and no `Operation` may hold the graph.
        """
        is_shared = crews.entry("set_work")(self._address, address_of(work))
        if is_shared and self._threads > 1 and not self._parallel:
            self._parallel, self._prepared, self._clean_for = True, False, None
        self.cost = self._words[at.COST]
        self.is_instant = self._is_simple and self.cost <= _INSTANT_NS
        # A thread that waits may run it only if Ctrl-C would still be felt in time.
        self.is_interruptible = self._words[at.LONGEST_ITEM] <= _LONGEST_ITEM_NS

    def _adopt(self, tasks: Words, keep_alive: object) -> None:
        self._tasks, self._keep_alive = tasks, keep_alive
        self._turn = Variable()  # the graph holds the state of one run, so its runs take turns
        self._queue = np.zeros(len(tasks) + 1, np.int64)
        header = crews.aligned_words(at.GRAPH_SIZE)
        self._address, self._words = header.ctypes.data, header.data
        self._words[at.TASK_COUNT] = len(tasks)
        self._words[at.TASKS] = self._tasks.ctypes.data
        self._words[at.LINKS] = self._links.ctypes.data
        self._words[at.QUEUE] = self._queue.ctypes.data
        self._words[at.HELPERS] = self._threads - 1
        self._words[at.PUSH_COUNT] = ctypes.addressof(push_count)
        self._parallel = self._prepared = False
        self._clean_for = None

    def __len__(self) -> int:
        return len(self._labels)

    def run(self) -> None:
        """Run it now, in this thread. The caller sees to it that nothing else uses its memory."""
        self._prepare()
        for _ in self._run(MAX_THREADS):
            pass

    def _prepare(self) -> None:
        """Load the scheduler before the push, where Ctrl-C can stop a compile."""
        if not self._prepared:
            self._drive = crews.entry("drive")
            self._run_alone = crews.entry("run_alone", keeps_gil=True)
            if crews.current().threads > 1 and self._parallel:
                crews.entry("serve")
            self._prepared = True

    def _run(self, width: int) -> Iterator[None]:
        """Run at most `width` tasks at once, and yield after every slice of time."""
        crew, words = crews.current(), self._words
        if self._clean_for is not crew:
            self._reset(crew)
        self._clean_for = None
        times = np.zeros((len(self), crew.threads, 2), np.int64) if recorder.active else None
        words[at.TIMES] = 0 if times is None else times.ctypes.data
        words[at.WIDTH] = width if crew.threads > 1 else 1
        words[at.NEXT] = 0
        while True:
            words[at.EAGER] = shield.in_main_thread()
            if crew.words[at.WANTED]:
                time.sleep(_GIVE_WAY_SECONDS)  # or a stream of graphs would keep its seat for ever
            if this_thread.is_roomy:
                left = self._drive(crew.address, self._address)
            else:  # Ctrl-C waits for the slice, or its memory could be freed under the kernels.
                left = shield.shielded(call_with_room, self._drive, crew.address, self._address)
            if not left:
                break
            yield
        if times is not None:
            self._record(times)
        if words[at.FAILED]:
            raise self._error()
        self._clean_for = crew

    def _reset(self, crew: crews.Crew) -> None:
        """Before the first run, and after one that failed or was cut off by a fork."""
        self._shares = crews.aligned_words(crew.threads * at.LINE)
        self._words[at.SHARES] = self._shares.ctypes.data
        self._words[at.FAILED] = self._words[at.BEGUN] = 0
        self._tasks[:, at.STATUS] = at.FINE
        self._tasks[:, at.REMAINING] = self._tasks[:, at.WAITS]
        self._queue[:] = 0
        if self._parallel:
            crew.start_helpers()

    def _error(self) -> MXNetError:
        first = int(np.argmax(self._tasks[:, at.STATUS] == at.BROKEN))
        return MXNetError(f"{self._labels[first]}: {self._failures[first] or 'its kernel failed'}")

    def _record(self, times: Words) -> None:
        for label, seats in zip(self._labels, times.tolist(), strict=True):
            spans = [
                Span(label, f"core {seat}", start, end, "layer")
                for seat, (start, end) in enumerate(seats)
                if start
            ]
            if spans:
                whole = max(span.end for span in spans) - min(span.start for span in spans)
                recorder.spans.extend([spans[0]._replace(whole=whole), *spans[1:]])
