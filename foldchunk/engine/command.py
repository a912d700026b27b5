"""Describe one `fold` command in a form that can be sent to the processes that carry it out."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from foldchunk.base.errors import FoldchunkError
from foldchunk.distributed.helper import handle_here
from foldchunk.inputs.reading import Listing
from foldchunk.protein.prediction import OnPass, Progress
from foldchunk.settings.fold import Settings

FROM_PYTHON = "foldchunk.fold, called from Python"  # the line of a command that nobody typed, as in the self-check


class Display(Protocol):
    """A display sets up what a rank shows on the terminal, and gives a progress callback if there is a bar."""

    def __call__(self, rank: int, *, bar: bool) -> AbstractContextManager[Progress | None]: ...


class InHand(NamedTuple):
    """This names the prediction that the ranks are working on."""

    job: str
    tag: str
    only_job: bool  # of its batch


@dataclass(frozen=True)
class EarlyReading:
    """This holds an input that was read ahead of the fold. Calling it logs, returns and raises as the reading did."""

    outcome: Listing | FoldchunkError
    messages: Sequence[logging.LogRecord]

    @classmethod
    def of(cls, read_jobs: Callable[[], Listing]) -> "EarlyReading":
        logger, messages = logging.getLogger("foldchunk"), SimpleQueue[logging.LogRecord]()
        logger.addHandler(handler := QueueHandler(messages))
        try:
            outcome: Listing | FoldchunkError = read_jobs()
        except FoldchunkError as error:
            outcome = error
        finally:
            logger.removeHandler(handler)
        return cls(outcome, [messages.get() for _ in range(messages.qsize())])

    @property
    def has_several_jobs(self) -> bool:
        return isinstance(self.outcome, Listing) and len(self.outcome.jobs) > 1

    def __call__(self) -> Listing:
        for record in self.messages:
            handle_here(record)
        if isinstance(self.outcome, FoldchunkError):
            raise self.outcome
        return self.outcome


@dataclass(frozen=True)
class Command:
    read_jobs: Callable[[], Listing]  # called by each copy's rank 0 alone
    outdir: Path
    settings: Settings
    display: Display | None = None
    on_pass: OnPass | None = None
    line: str = ""  # as it was typed, but for passwords
    copy: str = "only"  # this copy's name, which it keeps when its ranks are started again
    worker: int = 0  # which of --workers
    cards: int | None = None  # on this node, where a worker sees only its own
    in_child: bool = False  # Even a lone rank is a child process, which can be replaced if its card fails.
    failed: Mapping[str, FoldchunkError] = field(default_factory=dict)  # the jobs that have ended this copy's ranks
