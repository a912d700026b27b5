"""Notice, in a thread on each rank, when another rank has died or stalled, and then end this one.

Collectives have no timeouts of their own here, since those would go on running while a job is suspended.
"""

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NoReturn

from foldchunk.distributed.clock import WakingClock
from foldchunk.distributed.failures import STALL_ADVICE, has_failed, record_failure
from foldchunk.distributed.placement import Placement

_BEAT_SECONDS, _DEFERENCE_SECONDS = 0.5, 3.0
_LONGEST_SILENCE = 120.0


class _Unchanged:
    """This counts the seconds for which a value has stayed the same."""

    def __init__(self) -> None:
        self._value: object = None
        self._since = 0.0

    def seconds(self, value: object, now: float) -> float:
        if value is None or value != self._value:
            self._value, self._since = value, now
        return now - self._since


class Activity(NamedTuple):
    """This counts what one rank has done so far."""

    collectives: int = 0  # begun
    steps: int = 0
    excused: bool = False  # it is waiting for a disk, which may take as long as it likes


class Watchdog:
    """Each rank watches the next for signs of life, and all of them for progress.

    A stuck card stops every rank at the same point, so no rank is behind. Only the sum of their progress shows it.
    """

    def __init__(self, placement: Placement, store: Any, timeout: float, activity: Callable[[], Activity]) -> None:
        self._placement, self._store, self._timeout, self._activity = placement, store, timeout, activity
        self._complaint: str | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    @contextmanager
    def expecting_progress(self, complaint: str) -> Iterator[None]:
        """End the run if, during the block, no rank gets any further for too long."""
        self._complaint = complaint
        try:
            yield
        finally:
            self._complaint = None

    def abort(self, message: str, status: int = 1) -> NoReturn:
        """Exit at once, which is the only way out of a stuck collective. The launcher reports the failure."""
        with suppress(RuntimeError):  # The store may have gone with rank 0.
            record_failure(self._store, message, status)
        os._exit(status)

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _watch(self) -> None:
        rank, neighbour = self._placement.rank, (self._placement.rank + 1) % self._placement.size
        clock, silence, pause = WakingClock(), _Unchanged(), _Unchanged()
        counts, heard, before = itertools.count(1), f"beat/{neighbour}", Activity()
        while not self._stopping.wait(_BEAT_SECONDS):
            activity, now = self._activity(), clock()
            begun, advanced, before = activity.collectives, activity.excused or activity != before, activity
            try:
                if has_failed(self._store):
                    os._exit(1)
                self._store.set(f"beat/{rank}", f"{next(counts)} {begun}")
                progress = self._store.add("progress", int(advanced))
                beats, theirs = map(int, self._store.get(heard).split()) if self._store.check([heard]) else (0, 0)
            except RuntimeError:
                os._exit(1)
            # A rank that has not yet started may still be importing its libraries from a slow file system.
            patience = (min if beats else max)(self._timeout, _LONGEST_SILENCE)
            if silence.seconds(beats, now) > patience:
                self.abort(f"GPU {neighbour} has died or stalled: it was silent for {patience:.0f} s. {STALL_ADVICE}")
            complaint = self._complaint
            paused = pause.seconds((complaint, progress) if complaint else None, now)
            # A rank that is behind leaves the report to one that waits for it, if there is one.
            if paused > self._timeout + (_DEFERENCE_SECONDS if theirs > begun else 0):
                self.abort(f"GPU {rank} waited {self._timeout:.0f} s {complaint}")
