"""Errors meant for users. Each message names the cause and the remedy."""


class FoldchunkError(Exception):
    """A job failed."""

    exit_status = 1


class InputError(FoldchunkError):
    """A file or an option cannot be used as given."""

    exit_status = 2


class DoesNotFitError(FoldchunkError):
    """The job needs more memory than the devices have."""

    exit_status = 3


class StoppedError(FoldchunkError):
    """A signal stopped the run. The same command resumes it."""

    exit_status = 75
