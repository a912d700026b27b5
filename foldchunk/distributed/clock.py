"""Count only the time for which a process is awake. A scheduler may suspend a job for hours, and no rank is late."""

import time
from collections.abc import Callable

_POLL_SECONDS = 0.05
_LONGEST_STEP = 2.0


class WakingClock:
    """This clock gives the seconds since it was made. Read it often, since a long gap counts as a suspension."""

    def __init__(self) -> None:
        self._seconds, self._read_at = 0.0, time.monotonic()

    def __call__(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        self._seconds += min(self._read_at - before, _LONGEST_STEP)
        return self._seconds


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    """Return whether the condition came true in time. Unlike a wait inside PyTorch, a signal can end this one."""
    clock = WakingClock()
    while not condition():
        if clock() > seconds:
            return False
        time.sleep(_POLL_SECONDS)
    return True
