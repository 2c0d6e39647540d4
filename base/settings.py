"""Settings read from the environment."""

import contextlib
import os
import re
import sys
from pathlib import Path

from symbind.base.cgroups import cpu_quota
from symbind.base.errors import MXNetError

MAX_THREADS = 1024

# Where launchers state the number of ranks in the job, and on this machine.
_RANKS = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "DMLC_NUM_WORKER"
_LOCAL_RANKS = "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"


def count_setting(name: str, default: int, most: int = MAX_THREADS) -> int:
    """The whole number from 1 to `most` that an environment variable holds, if it is set."""
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= most):
        raise MXNetError(f"{name} must be a whole number from 1 to {most}, not {text!r}")
    return int(text)


def usable_cores() -> int:
    """The cores that this process may run on, and that its container has the time for."""
    return _cores_of(0)


def _cores_of(process: int) -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(process)) if has_affinity else os.cpu_count() or 1
    return min(cores, cpu_quota() or cores)


def thread_count() -> int:
    """How many threads may compute at once."""
    return count_setting("SYMBIND_NUM_THREADS", _share_of_cores())


def launched_ranks() -> int:
    """How many processes a launcher such as mpiexec has started, this one included."""
    return _launcher_count(_RANKS)


def launched_tasks() -> int:
    """Likewise, but also by Slurm's srun, whose tasks need not be ranks of one job."""
    return _launcher_count((*_RANKS, "SLURM_STEP_NUM_TASKS"))


def _launcher_count(names: tuple[str, ...]) -> int:
    found = (re.match(r"[1-9][0-9]{0,8}", os.environ.get(name, "")) for name in names)
    return next((int(match[0]) for match in found if match), 1)


def _share_of_cores() -> int:
    """The ranks on a machine divide the launcher's cores, which may have bound each to some."""
    shared = usable = usable_cores()
    ranks = _launcher_count(_LOCAL_RANKS)
    if ranks > 1:
        with contextlib.suppress(OSError):
            shared = max(usable, _cores_of(os.getppid()))
    return max(1, min(usable, shared // ranks))


def cache_bytes() -> int:
    """How much the cache may hold."""
    return count_setting("SYMBIND_CACHE_MB", 4096, most=10**9) << 20


def cache_folder() -> Path:
    """Where compiled code is kept. The folder may not exist."""
    if chosen := os.environ.get("SYMBIND_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    if sys.platform == "win32":
        root = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        root = "~/Library/Caches"
    else:
        root = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(root), "symbind")
