"""Poison, and the record that keeps an error from vanishing."""

from typing import NamedTuple

from symbind.engine.failures import Failure
from symbind.engine.job import Job
from symbind.engine.ordering import Claim, Variable

MAX_UNREPORTED = 1000


class Notice(NamedTuple):
    """A failure that left no poison to find, and must raise at the next wait instead."""

    failure: Failure
    owner: object


class Ledger:
    """The failures that nobody has seen yet. Change it under the scheduler's lock."""

    def __init__(self) -> None:
        # A claim whose `clean_at` equals this count has no poisoned variable, and needs no scan.
        self.poisonings = 0
        self.unreported: dict[Failure, None] = {}
        self.notices: dict[Notice, set[Variable]] = {}  # with the targets of skipped updates

    def inherited(self, claim: Claim[Job]) -> Failure | None:
        """The poison on a claim's inputs. Needs no lock while its job is the one running."""
        if claim.clean_at != self.poisonings:
            for variable in claim.reads + claim.updates:
                if variable._failure is not None:
                    return variable._failure
        return None

    def cure(self, claim: Claim[Job]) -> None:
        if claim.clean_at != self.poisonings:
            for variable in claim.writes:
                variable._failure = None
            claim.clean_at = self.poisonings

    def record(self, job: Job, failure: Failure, skipped: bool) -> None:
        """Spread the failure of a job, or the one for which it was skipped."""
        claim, traits = job.claim, job.traits
        spared = claim.updates if skipped or traits.atomic_updates else ()
        poisoned = () if traits.immune else claim.writes if spared else claim.writes + claim.updates
        self.poisonings += 1
        for variable in poisoned:
            variable._failure = failure
        if job.serial > failure.reported_at and (spared or not poisoned):
            self.notices.setdefault(Notice(failure, job.owner), set()).update(spared)
            self.unreported[failure] = None
        elif not skipped:
            self.unreported[failure] = None

    def overflow(self) -> Failure | None:
        """The oldest failure, if too many are kept. The caller logs it."""
        if len(self.unreported) <= MAX_UNREPORTED:
            return None
        oldest = next(iter(self.unreported))
        self.report(oldest, oldest.reported_at)
        return oldest

    def due(self, owner: object, variables: tuple[Variable, ...]) -> Failure | None:
        """The failure that a wait by `owner` on clean variables must raise."""
        for notice, targets in self.notices.items():
            if notice.owner is owner or not targets.isdisjoint(variables):
                return notice.failure
        return None

    def report(self, failure: Failure, pushes: int) -> None:
        """Updates that were pushed up to now need not raise it a second time."""
        failure.reported_at = pushes
        self.unreported.pop(failure, None)
        for notice in [notice for notice in self.notices if notice.failure is failure]:
            del self.notices[notice]

    def report_all(self, pushes: int) -> list[Failure]:
        failures = list(self.unreported)
        for failure in failures:
            failure.reported_at = pushes
        self.unreported.clear()
        self.notices.clear()
        return failures
