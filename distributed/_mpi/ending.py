"""Ends all ranks when one fails, as the others would wait for it forever."""

import contextlib
import functools
import os
import signal
import sys
import time
from typing import Any, NoReturn

_FORWARDING_SECONDS = 0.2  # A launcher drops the output that it has not yet passed on.


def end_job() -> NoReturn:
    """Have the launcher stop every rank, and exit with a failure."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    time.sleep(_FORWARDING_SECONDS)
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(1)
    # Until MPI has started in a rank, MPICH's launcher overlooks its exit, but not its death.
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    os._exit(1)


@functools.cache
def end_job_on_uncaught_errors() -> None:
    report, process = sys.excepthook, os.getpid()

    def report_and_end(*error: Any) -> None:
        report(*error)
        if os.getpid() == process and not hasattr(sys, "ps1"):
            end_job()

    sys.excepthook = report_and_end
