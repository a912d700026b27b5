"""An object in a process of its own, for work that would hold Python's lock while kernels wait to be launched."""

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
from multiprocessing.connection import Connection, Pipe
from typing import Any

from foldchunk.base.errors import FoldchunkError
from foldchunk.distributed.failures import describe_exit
from foldchunk.distributed.processes import become_child, spawn
from foldchunk.distributed.signals import stopped

_COMMAND = "from foldchunk.distributed.helper import serve; serve()"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class HelperDiedError(FoldchunkError):
    """Its process ended during a call."""


def handle_here(record: logging.LogRecord) -> None:
    logging.getLogger(record.name).handle(record)


class Helper:
    """`make` is called in the process, which starts again after it has died. One thread starts it and calls it.

    It ends with that thread, and takes no notice of stop signals.
    """

    def __init__(self, title: str, make: Callable[[], Any]) -> None:
        self._title, self._make = title, make
        self._process: subprocess.Popen | None = None
        self._closed, self._lock = False, threading.Lock()

    def start(self) -> None:
        with self._lock:
            if self._closed:
                raise stopped()
            if self._process is None or self._process.poll() is not None:
                self._connection, theirs = Pipe()
                with theirs:
                    # In a group of its own, it can be ended together with any program that it runs.
                    options = {"pass_fds": [theirs.fileno()], "process_group": 0}
                    self._process = spawn(_COMMAND, str(theirs.fileno()), {**os.environ, **_ONE_THREAD}, **options)
                self._connection.send((self._make, logging.getLogger("foldchunk").getEffectiveLevel()))

    def call(self, function: Callable, *arguments: Any, on_log: Callable = handle_here) -> Any:
        """`function(the object, *arguments)`. What it logs goes to `on_log` meanwhile."""
        try:
            self.start()
            self._connection.send((function, arguments))
            while isinstance(answer := self._connection.recv(), logging.LogRecord):
                on_log(answer)
        except (EOFError, BrokenPipeError, ConnectionResetError) as error:
            assert self._process is not None
            raise HelperDiedError(describe_exit(self._title, self._process.wait())) from error
        result, failure = answer
        if failure:
            raise failure
        return result

    def close(self) -> None:
        """Any thread may call this. A call that is under way then fails."""
        with self._lock:
            self._closed = True
            if self._process is not None and self._process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()


class _Forwarding(logging.Handler):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args, record.exc_info = record.getMessage(), None, None
        self._connection.send(record)


def serve() -> None:
    if not become_child():
        return
    connection, logger = Connection(int(sys.argv[1])), logging.getLogger("foldchunk")
    with suppress(EOFError, BrokenPipeError, ConnectionResetError):  # The parent has gone.
        make, level = connection.recv()
        logger.setLevel(level)
        logger.addHandler(_Forwarding(connection))
        served = make()
        while True:
            function, arguments = connection.recv()
            try:
                answer: tuple[Any, Exception | None] = function(served, *arguments), None
            except Exception as error:  # noqa: BLE001  It is raised again in the parent.
                answer = None, _sendable(error)
            connection.send(answer)


def _sendable(error: Exception) -> Exception:
    try:
        sent = pickle.loads(pickle.dumps(error))
    except Exception:  # noqa: BLE001  A library's error may refuse in any way.
        sent = FoldchunkError(f"{type(error).__name__}: {error}")
    sent.add_note("".join(traceback.format_exception(error)))
    return sent
