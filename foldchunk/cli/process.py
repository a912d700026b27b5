"""Let a command be signalled, or lose its stderr. This imports nothing slow."""

import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from foldchunk.base.errors import StoppedError

INTERRUPTED = "Interrupted. Run the same command to resume."
_STDERR = 2


@contextmanager
def stopping_on_signals(until_exit: bool) -> Iterator[None]:
    """Give status 75 on Ctrl-C, SIGTERM and SIGUSR1. While a fold runs, the engine hears the last two itself.

    With `until_exit` they are ignored afterwards, so that one cannot replace the status while Python shuts down.
    """
    numbers = [signal.SIGTERM, signal.SIGUSR1]
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A shell's background jobs do not hear Ctrl-C.
        numbers.append(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread():  # Python allows handlers only there.
        numbers = []
    previous = {number: signal.signal(number, _stop) for number in numbers}
    try:
        yield
    except KeyboardInterrupt:
        raise StoppedError(INTERRUPTED) from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_IGN if until_exit else handler)


def _stop(number: int, frame: FrameType | None) -> None:
    message = INTERRUPTED if number == signal.SIGINT else "Stopped by a signal. Run the same command to resume."
    if _importing(frame):
        # An exception here could be swallowed, become an ImportError, or abort inside a C++ initializer.
        with suppress(OSError):
            os.write(_STDERR, f"error: {message}\n".encode())
        os._exit(StoppedError.exit_status)
    raise KeyboardInterrupt if number == signal.SIGINT else StoppedError(message)


def _importing(frame: FrameType | None) -> bool:
    return any(each.f_code.co_name == "_find_and_load" for each, _ in traceback.walk_stack(frame))


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:  # The pipe's reader or the terminal has gone, or the disk is full.
            return len(data)


def outlive_stderr() -> None:
    """Drop what cannot be shown from here on. log.txt still gets it."""
    # A closed standard stream's number would go to the next file opened, and libraries would print into that.
    while (number := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        os.set_inheritable(number, True)
    os.close(number)
    if sys.stderr is sys.__stderr__:
        encoding = sys.stderr.encoding if sys.stderr else "utf-8"
        stream = io.BufferedWriter(_Forgiving(_STDERR, "w", closefd=False))
        sys.stderr = io.TextIOWrapper(stream, encoding, "backslashreplace", line_buffering=True)
