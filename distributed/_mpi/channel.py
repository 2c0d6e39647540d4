"""Carries collectives from the engine to MPI, one at a time, in the order of their pushes."""

from __future__ import annotations

import logging
import os
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symbind import engine, profiler
from symbind._mpi.agreement import EXIT, Intent, disagreement
from symbind._mpi.ending import end_job
from symbind.base import MXNetError
from symbind.base.threads import start_thread
from symbind.engine import Completion
from symbind.runtime.buffer import Buffer, effects
from symbind.runtime.locks import new_lock

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

Transfer = Callable[["Intracomm"], object]

STALL_SECONDS = 60.0
_SHORTEST_NAP = 50e-6  # seconds
_HANDOVER_COST = 1000  # nanoseconds

_PROFILE = profiler.Domain("communication")

log = logging.getLogger("symbind.mpi")


class _Collective(NamedTuple):
    serial: int
    intent: Intent
    transfer: Transfer
    done: Completion


class Channel:
    """Each collective is an asynchronous operation, which a thread of its own completes.

    All of them update one variable, so they start in the order of their pushes, whichever has its
    inputs first. Before any data moves, the ranks compare what they are about to do.

    Unless MPI `allows_threads`, each push waits: the script may call MPI itself once it returns.
    """

    def __init__(self, comm: Intracomm, allows_threads: bool) -> None:
        self._comm = comm
        self._allows_threads = allows_threads
        self._turn = engine.new_variable()
        self._pushes = 0
        self._lock = new_lock()
        self._ready: queue.SimpleQueue[_Collective] = queue.SimpleQueue()
        self.process = os.getpid()
        start_thread(self._serve, "communication")

    def push(
        self,
        intent: Intent,
        transfer: Transfer,
        inputs: Sequence[Buffer] = (),
        results: Sequence[Buffer] = (),
    ) -> None:
        """Have `transfer(communicator)` called, if all ranks push the same `intent`."""
        if os.getpid() != self.process:
            raise MXNetError(f"A forked child is no rank, so it cannot take part in {intent}")
        reads, writes, updates = effects(inputs, results)
        with self._lock:
            serial = self._pushes = self._pushes + 1
            engine.push_async(
                lambda done: self._ready.put(_Collective(serial, intent, transfer, done)),
                reads,
                writes,
                [*updates, self._turn],
                name=str(intent),
                queue="priority",
                priority=1,
                cost=_HANDOVER_COST,
                nbytes=sum(result.values.nbytes for result in results),
                atomic_updates=True,
            )
        if not self._allows_threads:
            self.wait()

    def wait(self) -> None:
        """Wait for the pushed collectives. Raises if one of them has failed unseen."""
        engine.wait_for_var(self._turn)

    def _serve(self) -> None:
        try:
            while True:
                self._carry_out(self._ready.get())
        except BaseException:  # The other ranks are half way through something that cannot end.
            log.exception("symbind: communication failed on rank %d", self._comm.rank)
            end_job()

    def _carry_out(self, collective: _Collective) -> None:
        if (objection := self._meet(collective)) is None:
            span = _PROFILE.new_task(str(collective.intent))
            span.start()
            with np.errstate(all="ignore"):
                collective.transfer(self._comm)
            span.stop()
        collective.done(objection)

    def _meet(self, collective: _Collective) -> str | None:
        """Wait for all ranks to come to this collective. Returns why it cannot run, if so."""
        mine = np.array([collective.serial, collective.intent.digest()], np.int64)
        everyone = np.empty((self._comm.size, 2), np.int64)
        serials, digests = everyone.T
        while True:
            _await_others(self._comm.Iallgather(mine, everyone), collective.intent)
            # The engine skips a collective whose inputs have failed, which puts that rank ahead.
            # The others then fail it too, so that all stay in step, with the same weights.
            if serials.max() > collective.serial:
                return f"rank {serials.argmax()} left it out, after an error of its own"
            if serials.min() == collective.serial:
                break
        if (digests == digests[0]).all():
            return None
        return disagreement(self._comm.allgather(collective.intent))


def finish(request: Request) -> None:
    """Drive a transfer, which moves only while it is polled."""
    for _ in _polls(request, burst=16, longest_nap=0.5e-3):
        pass


def _await_others(request: Request, intent: Intent) -> None:
    patience = STALL_SECONDS
    for waited in _polls(request, burst=2, longest_nap=5e-3):
        if waited > patience and intent != EXIT:
            log.warning("symbind: %s has waited %.0f s for other ranks", intent, waited)
            patience *= 2


def _polls(request: Request, burst: int, longest_nap: float) -> Iterator[float]:
    """Yields the seconds so far. MPI's own wait spins, and so competes with the backward pass."""
    started = time.monotonic()
    while not any(request.Test() for _ in range(burst)):
        yield (waited := time.monotonic() - started)
        time.sleep(min(max(waited / 8, _SHORTEST_NAP), longest_nap))
