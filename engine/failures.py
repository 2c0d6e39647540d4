"""What went wrong in a job, and how it is raised or logged."""

from __future__ import annotations

import logging

from symbind.base import MXNetError
from symbind.base.errors import OUT_OF_RANGE, BadIndex

MAX_LISTED = 10

log = logging.getLogger("symbind.engine")


class Failure:
    """What went wrong in one job. Every variable that it poisons refers to it."""

    __slots__ = ("cause", "message", "reported_at")

    def __init__(self, message: str, cause: BaseException | None = None) -> None:
        self.message = message
        self.cause = cause
        self.reported_at = 0  # how many jobs had been pushed when it was last raised

    @classmethod
    def of(cls, name: str, error: BaseException | str) -> Failure:
        if isinstance(error, str):
            return cls(f"Error in {name}: {error}")
        try:
            text = str(error)
        except Exception:
            text = "(its message cannot be printed)"
        if not isinstance(error, MXNetError):
            text = f"{type(error).__name__}: {text}"
        return cls(f"Error in {name}: {text}", error)

    def exception(self) -> MXNetError:
        """A new one each time: threads must not share a traceback."""
        error = (BadIndex if OUT_OF_RANGE in self.message else MXNetError)(self.message)
        error.__cause__ = self.cause
        return error


def combined(failures: list[Failure]) -> MXNetError:
    """The first failure's exception, with the others as notes."""
    error = failures[0].exception()
    for failure in failures[1:MAX_LISTED]:
        error.add_note(f"Also: {failure.message}")
    if len(failures) > MAX_LISTED:
        error.add_note(f"Also: {len(failures) - MAX_LISTED} more errors")
    return error


def log_unraised(failure: Failure) -> None:
    log.error("symbind: no wait raised this error. %s", failure.message)
