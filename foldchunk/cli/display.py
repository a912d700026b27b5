"""Show messages and progress on stderr: with a bar on a terminal, and as flushed lines anywhere else."""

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
        """Print a message. A pass has two lines in the log, as programs read ColabFold's, but one on a terminal."""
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
    """Show the messages of the block, and give a progress callback if there is a bar. Only rank 0 shows all."""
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
    """Print a remark on the command line itself, before there is a log."""
    print(text, file=sys.stderr)


def display_for_ranks() -> Callable:
    """Return `display` at this process's log level, in a form that can be sent to other processes."""
    return partial(display, level=logging.getLogger("foldchunk").level)


def stdout() -> Console:
    """Return a console that never reads users' text as markup, and gives a log file unwrapped lines."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
