"""Do host work while the card computes: a thread takes it from a queue, and a process does its heavy part."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from foldchunk.distributed.helper import Helper, HelperDiedError, OnLog, handle_here

MOST_WAITING = 3  # two predictions and the ranking of the job before them, say
_ATTEMPTS = 3

Result = TypeVar("Result")


class BackgroundWorker:
    """A worker does its work in order. Until `start`, it does the work on the spot, in the caller's thread."""

    def __init__(self, title: str) -> None:
        self._helper, self._owner = Helper(title), threading.current_thread()
        self._thread: ThreadPoolExecutor | None = None
        self._waiting: deque[Future] = deque()
        self.failure: BaseException | None = None  # the first that any work let through

    def start(self, warm_up: Callable[[], object] = object) -> None:
        """Start the thread and the process, unless they run already. The process first calls `warm_up`."""
        if self._thread is None:
            self._thread = ThreadPoolExecutor(1)
            self._thread.submit(self._helper.call, warm_up)

    def submit(self, work: Callable[[], None], *, light: bool = False) -> None:
        """Do the work after all earlier work. Work that is `light` holds little memory, and is not counted."""
        if self._thread is None:
            self._attempt(work)
        elif light:
            self._thread.submit(self._attempt, work)
        else:
            self._waiting.append(self._thread.submit(self._attempt, work))

    def call(self, function: Callable[[], Result], on_log: OnLog = handle_here) -> Result:
        """Call a function in the process, or on the spot if the thread that made this worker is the caller.

        A killed process is started again, so the function must be safe to repeat.
        """
        if threading.current_thread() is self._owner:
            return function()
        retrying = Retrying(
            stop=stop_after_attempt(_ATTEMPTS), retry=retry_if_exception_type(HelperDiedError), reraise=True
        )
        return retrying(self._helper.call, function, on_log)

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure

    def wait_for_room(self) -> None:
        while len(self._waiting) >= MOST_WAITING:
            self._waiting.popleft().result()

    def wait(self) -> None:
        """Wait until all the work is done."""
        if self._thread:
            self._thread.submit(self._waiting.clear).result()

    def close(self) -> None:
        """End the process and the thread. Work that is not yet done fails."""
        self._helper.close()
        if self._thread:
            self._thread.shutdown()

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:  # noqa: BLE001  The owner raises it.
            self.failure = self.failure or error
