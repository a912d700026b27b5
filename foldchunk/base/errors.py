"""Define the errors that are meant for users. Each message names the cause and the remedy."""

import errno
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)


class FoldchunkError(Exception):
    """A job failed."""

    exit_status = 1

    def __init__(self, *args: object, headline: str | None = None, names_job: bool = False) -> None:
        """`headline` stands for the message in a list of failures. `names_job` says that both begin with the job."""
        super().__init__(*args)
        self.headline, self.names_job = headline or str(self).partition("\n")[0], names_job


class WriteError(FoldchunkError):
    """The system refused to change a file."""

    def __init__(self, message: str, refusal: OSError | None = None) -> None:
        super().__init__(message)
        self.errno = refusal.errno if refusal else None
        self.filename = refusal.filename if refusal else None
        self.reason = (refusal.strerror or str(refusal)) if refusal else message

    @classmethod
    def at(cls, path: object, refusal: OSError, verb: str = "write") -> "WriteError":
        remedy = "Check the free space and permissions there, then run the same command again."
        return cls(f"Cannot {verb} {path}: {refusal.strerror or refusal}. {remedy}", refusal)

    @property
    def disk_is_full(self) -> bool:
        return self.errno in (errno.ENOSPC, errno.EDQUOT)


class NonFiniteError(FoldchunkError):
    """A model produced a NaN or an infinity."""


class ClaimLostError(FoldchunkError):
    """This copy was silent for so long that its work has passed to another."""


class InputError(FoldchunkError):
    """A file or an option cannot be used as given."""

    exit_status = 2


class NotThereYetError(InputError):
    """A file or a program is missing, which may still come before a queued job starts."""


class DoesNotFitError(FoldchunkError):
    """The job needs more memory than the devices have."""

    exit_status = 3


class StoppedError(FoldchunkError):
    """A signal stopped the run. The same command resumes it."""

    exit_status = 75


# Within a prediction, all ranks raise these at the same point, so they need not be ended.
ON_EVERY_RANK = NonFiniteError, ClaimLostError, StoppedError


def missing_error(path: Path) -> type[InputError]:
    """Return the kind of error for a file that cannot be used. One that is absent may still come."""
    return InputError if os.path.lexists(path) else NotThereYetError


def error_with_status(message: str, exit_status: int) -> FoldchunkError:
    kinds = {kind.exit_status: kind for kind in (InputError, DoesNotFitError, StoppedError)}
    return kinds.get(exit_status, FoldchunkError)(message)


class Failures:
    """This collects the failures of a batch, in which a failed job does not stop the others."""

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._causes: list[str] = []
        self._statuses: set[int] = set()

    def add(self, job: str, error: FoldchunkError) -> None:
        """Note a job's failure, or raise the error itself if it ends the whole batch."""
        if self._jobs == 1 or isinstance(error, StoppedError):
            raise error
        subject = "" if error.names_job else f"{job}: "
        log.error("%s%s", subject, str(error))
        self._causes.append(subject + error.headline)
        self._statuses.add(error.exit_status)

    def raise_as_one(self) -> None:
        if self._causes:
            message = "\n  ".join([f"{len(self._causes)} of {self._jobs} jobs failed:", *self._causes])
            all_alike = len(self._statuses) == 1 and len(self._causes) == self._jobs
            raise error_with_status(message, min(self._statuses) if all_alike else 1)


def each_in_turn(jobs: Sequence[Any], work: Callable[[Any], object]) -> None:
    """Do the work for each job, though some fail. Afterwards, raise the failures as one error."""
    failures = Failures(len(jobs))
    for job in jobs:
        try:
            work(job)
        except FoldchunkError as error:
            failures.add(job.name, error)
    failures.raise_as_one()
