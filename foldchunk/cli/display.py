"""Messages and progress on stderr: a bar on a terminal, flushed lines anywhere else."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich import progress as bars
from rich.console import Console

from foldchunk.cli.process import outlive_stderr
from foldchunk.protein.prediction import Progress


class _Lines(logging.Handler):
    _opening = ""

    def emit(self, record: logging.LogRecord) -> None:
        """A pass has two lines in the log, since other programs read ColabFold's. On a terminal they are one."""
        message = record.getMessage()
        if getattr(record, "opens_line", False) and sys.stderr.isatty():
            self._opening = message
            return
        if getattr(record, "under_query", False) and self._opening:
            message, self._opening = f"{self._opening}; {message.partition(' ')[2]}", ""
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, because a live bar replaces sys.stderr in order to print above itself.
        sys.stderr.write(f"{prefix}{message}\n")
        sys.stderr.flush()


@contextmanager
def display(rank: int = 0, level: int = logging.NOTSET, bar: bool = True) -> Iterator[Progress | None]:
    """Ranks other than 0 show only warnings and errors."""
    outlive_stderr()  # A rank's process does not pass through `main`.
    logger, handler = (
        logging.getLogger("foldchunk"),
        _Lines(logging.WARNING if rank and level != logging.DEBUG else logging.NOTSET),
    )
    logger.setLevel(level or logger.level)
    logger.addHandler(handler)
    try:
        if rank or not bar or not sys.stderr.isatty():
            yield None
            return
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(),
        )
        with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as live:
            yield partial(_advance, live)
    finally:
        logger.removeHandler(handler)


def _advance(live: bars.Progress, label: str, done: int, total: int) -> None:
    if live.tasks and live.tasks[0].description != label:
        live.remove_task(live.task_ids[0])
    if not live.tasks:
        live.add_task(label, total=total)
    live.update(live.task_ids[0], completed=done)


def notice(text: str) -> None:
    """A remark on the command line itself, made before there is a log."""
    print(text, file=sys.stderr)


def display_for_ranks() -> Callable:
    """`display` at this process's log level, in a form that can be sent to other processes."""
    return partial(display, level=logging.getLogger("foldchunk").level)


def stdout() -> Console:
    """Users' text is never read as markup, and a log file gets unwrapped lines."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
