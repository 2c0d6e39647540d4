"""The processor time that a container, or any Linux control group, allows this process."""

import contextlib
import functools
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_HIERARCHIES = Path("/sys/fs/cgroup")


@functools.cache
def cpu_quota() -> int | None:
    """The tightest quota of this process's groups and their parents, rounded up to whole cores."""
    quotas = []
    for folder, names in _places():
        # A group without a quota has "max" or -1 in its place, or lacks the file.
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
            if quota > 0:
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def _places() -> Iterator[tuple[Path, tuple[str, ...]]]:
    """In a container, the group's path may be the host's, and its files those of the root."""
    try:
        lines = _MEMBERSHIPS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for each in (group, *group.parents):
            if not controllers:  # version 2
                yield _HIERARCHIES / each, ("cpu.max",)
            elif "cpu" in controllers.split(","):
                yield _HIERARCHIES / "cpu" / each, ("cpu.cfs_quota_us", "cpu.cfs_period_us")
