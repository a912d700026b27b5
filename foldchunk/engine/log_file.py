"""Write log.txt, to which all copies of a command add."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from foldchunk.base.locks import FolderInUseError
from foldchunk.distributed.failures import CardError

log = logging.getLogger(__name__)


class LogFile(logging.Handler):
    """Each message is one write. Until `start`, messages wait, since the folder may turn out to be another run's.

    Programs that read ColabFold's log take a line of scores to belong to the "Query" line above it. Their records have
    the extra attributes `under_query` and `query`, so that the Query line can be repeated where another came between.
    """

    def __init__(self, outdir: Path) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(prefix)s%(message)s", "%Y-%m-%d %H:%M:%S"))
        self._outdir, self._path = outdir, outdir / "log.txt"
        self._unwritten: list[str] = []
        self._query: logging.LogRecord | None = None
        self._started = self._shared = self._misleading = self._complained = False
        self._end: int | None = None

    def start(self, shared: bool = False) -> None:
        self._started, self._shared = True, shared

    def emit(self, record: logging.LogRecord) -> None:
        line = self._line(record)
        if hasattr(record, "query"):
            self._query, self._misleading = record, False
        elif "Query" in line:  # Chains are often called that.
            self._misleading = True
        with suppress(OSError):
            self._shared |= self._end is not None and self._path.stat().st_size != self._end
        if hasattr(record, "under_query") and self._query and (self._shared or self._misleading):
            self._query.created, self._misleading = record.created, False
            line = self._line(self._query) + line
        self._unwritten.append(line)
        if self._started:
            self._write()

    def _line(self, record: logging.LogRecord) -> str:
        record.prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return f"{self.format(record)}\n"

    def _write(self) -> None:
        """Write the waiting lines. What a full disk refuses is written once there is room again."""
        try:
            with self._path.open("ab") as file:
                file.write("".join(self._unwritten).encode(errors="backslashreplace"))
                file.flush()
                self._end = os.fstat(file.fileno()).st_size
            self._unwritten.clear()
        except OSError as error:
            if not self._complained and self._outdir.is_dir():
                self._complained = True
                log.warning("Cannot write %s: %s.", self._path, error.strerror or error)

    def add(self, message: str, level: int = logging.INFO) -> None:
        """Write a message that the terminal is not to show."""
        self.handle(logging.makeLogRecord({"msg": message, "levelno": level, "levelname": logging.getLevelName(level)}))

    def add_error(self, error: BaseException) -> None:
        """Write the error that ends a run. The caller shows it on the terminal."""
        self.start(self._shared)
        self.add(str(error), logging.ERROR)


@contextmanager
def logging_to_file(outdir: Path) -> Iterator[LogFile]:
    """Send every message of the block to log.txt, and also the error that ends the block."""
    handler, logger = LogFile(outdir), logging.getLogger("foldchunk")
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    # Python shows warnings by itself only while there is no handler at all.
    handlers = [handler] if logger.hasHandlers() or not logging.lastResort else [handler, logging.lastResort]
    for each in handlers:
        logger.addHandler(each)
    try:
        yield handler
    except Exception as error:
        if not isinstance(error, FolderInUseError | CardError):  # The launcher reports the latter.
            handler.add_error(error)
        raise
    finally:
        for each in handlers:
            logger.removeHandler(each)
        logger.setLevel(level)
