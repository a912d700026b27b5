"""Call functions in another process, so that they do not hold Python's lock while kernels wait to be launched."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe
from types import SimpleNamespace
from typing import TypeVar

from foldchunk.base.errors import FoldchunkError
from foldchunk.distributed.failures import describe_exit
from foldchunk.distributed.processes import become_child, spawn
from foldchunk.distributed.signals import stopped

_COMMAND = "from foldchunk.distributed.helper import serve; serve()"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

OnLog = Callable[[logging.LogRecord], object]
Result = TypeVar("Result")


class HelperDiedError(FoldchunkError):
    """The helper's process ended during a call."""


def handle_here(record: logging.LogRecord) -> None:
    logging.getLogger(record.name).handle(record)


class Helper:
    """A helper's process starts with the first call, and again after it has died. One thread makes all the calls.

    The process ends with that thread, and takes no notice of stop signals.
    """

    def __init__(self, title: str) -> None:
        self._title, self._closed, self._lock = title, False, threading.Lock()
        self._process: subprocess.Popen | None = None

    def call(self, function: Callable[[], Result], on_log: OnLog = handle_here) -> Result:
        """Call the function in the process. What it logs goes to `on_log` meanwhile."""
        process = self._running_process()
        try:
            self._connection.send((function, logging.getLogger("foldchunk").getEffectiveLevel()))
            while isinstance(answer := self._connection.recv(), logging.LogRecord):
                on_log(answer)
        except (EOFError, BrokenPipeError, ConnectionResetError) as error:
            raise HelperDiedError(describe_exit(self._title, process.wait())) from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        """End the process, from any thread. A call that is under way then fails."""
        with self._lock:
            self._closed = True
            if self._process is not None and self._process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()

    def _running_process(self) -> subprocess.Popen:
        with self._lock:
            if self._closed:
                raise stopped()
            if self._process is None or self._process.poll() is not None:
                self._connection, theirs = Pipe()
                with theirs:
                    # In a group of its own, it can be ended together with any program that it runs.
                    options = {"pass_fds": [theirs.fileno()], "process_group": 0}
                    self._process = spawn(_COMMAND, str(theirs.fileno()), {**os.environ, **_ONE_THREAD}, **options)
            return self._process


def serve() -> None:
    if not become_child():
        return
    connection, logger = Connection(int(sys.argv[1])), logging.getLogger("foldchunk")
    logger.addHandler(QueueHandler(SimpleNamespace(put_nowait=connection.send)))
    with suppress(EOFError, BrokenPipeError, ConnectionResetError):  # The parent has gone.
        while True:
            function, level = connection.recv()
            logger.setLevel(level)
            try:
                answer = function()
            except Exception as error:  # noqa: BLE001  It is raised again in the parent.
                answer = _sendable(error)
            connection.send(answer)


def _sendable(error: Exception) -> Exception:
    try:
        sent = pickle.loads(pickle.dumps(error))
    except Exception:  # noqa: BLE001  A library's error may refuse in any way.
        sent = FoldchunkError(f"{type(error).__name__}: {error}")
    sent.add_note("".join(traceback.format_exception(error)))
    return sent
