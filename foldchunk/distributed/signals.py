"""Stop on SIGTERM and SIGUSR1: at once or, while a model runs, at the next point where it can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

from foldchunk.base.errors import StoppedError

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)


def stopped(saved: str = "Finished models are kept.") -> StoppedError:
    return StoppedError(f"Stopped by a signal. {saved} Run the same command to resume.")


@contextmanager
def handling(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Python allows handlers only there.
        yield
        return
    previous = {number: signal.signal(number, handler) for number in STOP_SIGNALS}
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)  # Child processes start with them blocked.
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


class StopRequest:
    def __init__(self) -> None:
        self.pending = False
        self._deferring = False

    def listening(self) -> AbstractContextManager[None]:
        return handling(self._receive)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Let a signal in the block do no more than set `pending`."""
        previous, self._deferring = self._deferring, True
        try:
            yield
        finally:
            self._deferring = previous

    def honour(self) -> None:
        if self.pending:
            raise stopped()

    def _receive(self, number: int, frame: FrameType | None) -> None:
        repeated, self.pending = self.pending, True
        if not self._deferring and not repeated:
            raise stopped()
