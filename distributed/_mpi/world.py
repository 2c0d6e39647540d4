"""This process as a rank: how it joins the others, and how it leaves them."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import os
from collections.abc import Iterator
from typing import Any

from symbind import engine
from symbind._mpi.agreement import EXIT
from symbind._mpi.channel import Channel, log
from symbind._mpi.ending import end_job, end_job_on_uncaught_errors
from symbind.base import MXNetError, settings
from symbind.runtime.locks import new_lock

START_SECONDS = 600


class World:
    """All ranks of the job. Without a launcher there is just this one."""

    def __init__(self, mpi: Any) -> None:
        if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
            raise MXNetError("symbind needs an MPI that runs with MPI_THREAD_SERIALIZED or above")
        self._mpi = mpi
        comm = mpi.COMM_WORLD.Dup()  # A script's own use of MPI must not get mixed up with ours.
        machine = comm.Split_type(mpi.COMM_TYPE_SHARED)
        across = comm.Split(machine.rank)
        self.rank: int = comm.rank
        self.size: int = comm.size
        self.local_rank: int = machine.rank
        self.local_size: int = machine.size
        self.cross_rank: int = across.rank
        self.cross_size: int = across.size
        self.allows_threads: bool = mpi.Query_thread() == mpi.THREAD_MULTIPLE
        self.channel = Channel(comm, self.allows_threads)
        if self.size > 1:
            end_job_on_uncaught_errors()
            atexit.register(self._leave)

    def _leave(self) -> None:
        """Exit is a collective too, so that a rank that leaves early cannot strand the others."""
        if os.getpid() != self.channel.process or self._mpi.Is_finalized():
            return
        try:
            self.channel.push(EXIT, lambda _: None)
            engine.wait_for_all()
        except BaseException as error:
            log.error("symbind: rank %d ends the job. %s", self.rank, error)
            end_job()


_world: World | None = None
_joining = new_lock()


def has_joined() -> bool:
    return _world is not None


def join() -> World:
    """The first call waits until every rank has made it."""
    global _world
    with _joining:
        if _world is None:
            launched = settings.launched_tasks()
            with _deadline() if launched > 1 else contextlib.nullcontext():
                mpi = _start_mpi()
                if launched > 1 and mpi.COMM_WORLD.size == 1:
                    raise MXNetError(
                        f"The launcher started {launched} workers, but to MPI each is alone. Start "
                        f"them with the mpiexec of {mpi.get_vendor()[0]}, which mpi4py has loaded, "
                        "or give srun the --mpi that it supports, such as pmix or pmi2."
                    )
                _world = World(mpi)
        return _world


def _start_mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise MXNetError(
            "Training on several workers needs mpi4py and an MPI: pip install 'symbind[mpi]', "
            f"and pip install mpich unless the system has one. ({error})"
        ) from error
    return MPI


@contextlib.contextmanager
def _deadline() -> Iterator[None]:
    """MPI would wait forever for a rank that has exited, and holds the GIL while it does."""
    seconds = settings.count_setting("SYMBIND_MPI_START_SECONDS", START_SECONDS, most=10**6)
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
