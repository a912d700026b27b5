"""Errors meant for users. Each message names the cause and the remedy."""

import logging
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

log = logging.getLogger(__name__)


class FoldchunkError(Exception):
    """A job failed."""

    exit_status = 1


class NonFiniteError(FoldchunkError):
    """A model produced a NaN or an infinity. Every rank raises this at the same point."""


class InputError(FoldchunkError):
    """A file or an option cannot be used as given."""

    exit_status = 2


class DoesNotFitError(FoldchunkError):
    """The job needs more memory than the devices have."""

    exit_status = 3


class StoppedError(FoldchunkError):
    """A signal stopped the run. The same command resumes it."""

    exit_status = 75


def error_with_status(message: str, exit_status: int) -> FoldchunkError:
    kinds = {kind.exit_status: kind for kind in (InputError, DoesNotFitError, StoppedError)}
    return kinds.get(exit_status, FoldchunkError)(message)


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Job = TypeVar("Job", bound=_Named)
Result = TypeVar("Result")


def each_in_turn(jobs: Sequence[Job], work: Callable[[Job], Result]) -> list[Result]:
    """A failed job does not stop the others. Afterwards, the failures are raised as one error."""
    results, causes, statuses = [], [], set()
    for job in jobs:
        try:
            results.append(work(job))
        except FoldchunkError as error:
            if len(jobs) == 1 or isinstance(error, StoppedError):
                raise
            cause = str(error) if str(error).startswith((f"{job.name} ", f"{job.name},")) else f"{job.name}: {error}"
            log.error("%s", cause)
            causes.append(cause.splitlines()[0].removesuffix(" What would fit:"))
            statuses.add(error.exit_status)
    if causes:
        message = "\n  ".join([f"{len(causes)} of {len(jobs)} jobs failed:", *causes])
        raise error_with_status(message, statuses.pop() if len(statuses) == 1 and not results else 1)
    return results
