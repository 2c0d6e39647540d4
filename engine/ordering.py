"""Variables, and which earlier jobs a new job must follow.

A variable remembers the *claims* that last used it, not the jobs. A claim that is pushed again
while nothing has conflicted with it is still recorded rightly everywhere, and need only follow its
own previous job. A conflict marks the variable stale in the claim that it displaces, so a push
costs time only for the variables that somebody else has touched since the last one.

Everything here runs under the scheduler's lock, unless it says otherwise.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from symbind.base import MXNetError
from symbind.engine.failures import Failure

Job = TypeVar("Job")  # Claims order jobs, and never look inside one.

HAS_GIL: bool = getattr(sys, "_is_gil_enabled", lambda: True)()

push_count = ctypes.c_int64()  # Native code reads it: see `instant`.


def next_serial() -> int:
    """Count a push, or anything else that an instant one must not overtake.

    With the GIL it needs no lock, as Python switches only at calls and at the ends of loops.
    """
    push_count.value += 1
    return push_count.value


class Variable:
    """A token for something that operations read and write. It belongs to no engine."""

    __slots__ = ("__weakref__", "_deleted", "_failure", "_readers", "_writer", "_written")

    def __init__(self) -> None:
        self._writer: Claim[Any] | None = None
        self._readers: set[Claim[Any]] = set()  # since the last write
        self._failure: Failure | None = None
        self._deleted = False
        self._written = 0  # the version of the latest write that `_writer` does not tell of

    @property
    def version(self) -> int:
        """Grows whenever a write or an update is pushed. It can be read without the lock."""
        writer = self._writer
        return self._written if writer is None else max(self._written, writer.serial)


class Claim(Generic[Job]):
    """The variables that one operation uses, however often it is pushed."""

    __slots__ = (
        "clean_at",
        "deleted",
        "exclusive",
        "is_outdated",
        "last",
        "reads",
        "retired",
        "serial",
        "stale_exclusive",
        "stale_shared",
        "updates",
        "writes",
    )

    def __init__(
        self,
        reads: Iterable[Variable] = (),
        writes: Iterable[Variable] = (),
        updates: Iterable[Variable] = (),
        turn: Variable | None = None,
        *,
        retired: bool = False,
    ) -> None:
        """`turn` is held exclusively but never poisoned. A retired claim has no further push."""
        self.reads = _variables(reads)
        self.writes = _variables(writes)
        self.updates = _variables(updates)
        self.exclusive = self.writes + self.updates + ((turn,) if turn else ())
        self.stale_exclusive = set(self.exclusive)
        self.stale_shared = set(self.reads) - self.stale_exclusive
        self.last: Job | None = None  # the latest job, until it is done
        self.serial = 0  # of the latest job
        self.retired = retired
        self.deleted = False
        self.is_outdated = True  # A variable that it reads was written with no link. For `Watch`.
        self.clean_at = 0  # see `Ledger.poisonings`

    def uses_deleted_variable(self) -> bool:
        """Deletion is a write, so only a stale variable can have been deleted."""
        for variable in (*self.stale_shared, *self.stale_exclusive):  # noqa: SIM110 - hot path
            if variable._deleted:
                return True
        return False

    def link(self, job: Job | None, serial: int = 0) -> set[Job]:
        """Become the latest user of every variable. Returns the unfinished jobs to follow."""
        # First, because a wait looks without the lock whether a variable's writer has a job.
        previous, self.last = self.last, job
        self.serial = serial
        earlier: set[Claim[Job]] = set()
        for variable in self.stale_shared:
            if (writer := variable._writer) is not None:
                writer.stale_exclusive.add(variable)
                earlier.add(writer)
            variable._readers.add(self)
        for variable in self.stale_exclusive:
            if (writer := variable._writer) is not None and writer is not self:
                writer.stale_exclusive.add(variable)
                earlier.add(writer)
            variable._writer = self
            if readers := variable._readers:
                for reader in readers:
                    reader.stale_shared.add(variable)
                earlier |= readers
                readers.clear()
        self.stale_shared.clear()
        self.stale_exclusive.clear()
        jobs = set() if previous is None else {previous}
        for claim in earlier:
            if claim.last is not None:
                jobs.add(claim.last)
        return jobs

    def note_writes(self, serial: int) -> None:
        """All that a push leaves behind if no job will have to follow it.

        It takes no lock. If anything else is counted meanwhile, the push must be linked after all.
        """
        for variable in self.exclusive:
            if variable._written < serial:
                variable._written = serial
            if variable._readers:
                for reader in variable._readers.copy():
                    reader.is_outdated = True

    def unlink(self) -> None:
        """Leave every variable, once retired and done."""
        for variable in self.reads:
            variable._readers.discard(self)
        for variable in self.exclusive:
            if variable._writer is self:
                variable._written, variable._writer = variable.version, None


def unfinished_users(variable: Variable, writes_only: bool) -> list[Any]:
    """The jobs whose end is the end of all pushed uses, or writes, of a variable."""
    claims = [variable._writer] if writes_only else [variable._writer, *variable._readers]
    return [claim.last for claim in claims if claim is not None and claim.last is not None]


def _variables(given: Iterable[Variable]) -> tuple[Variable, ...]:
    try:
        variables = tuple(given)
    except TypeError:
        raise MXNetError(f"expected a list of engine variables, not {given!r}") from None
    for variable in variables:
        if not isinstance(variable, Variable):
            raise MXNetError(f"expected a variable from new_variable(), not {variable!r}")
    return variables
