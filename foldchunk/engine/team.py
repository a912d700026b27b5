"""The ranks of one run: their messages, their process group, and ending all of them when one fails.

Messages and heartbeats go through a key-value store, not through collectives. So rank 0 may search for
hours while the others wait, and a rank stuck inside a collective can still be ended by its watchdog thread.
"""

import json
import logging
import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from foldchunk.engine.links import SHORT_CHECK_BYTES, check_links
from foldchunk.engine.rendezvous import Placement
from foldchunk.errors import FoldchunkError, NonFiniteError, StoppedError
from foldchunk.runtime.group import Group

log = logging.getLogger(__name__)

FAILURE_KEY = "failure"
_POLL_SECONDS = 0.05
_BEAT_SECONDS = 0.5
_LONGEST_SILENCE = 120.0
_STALL_ADVICE = "If it was only slow, raise --rank-timeout; `foldchunk doctor` checks the links."


def describe_failure(error: Exception, connected: bool) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    if isinstance(error, dist.DistBackendError) and not connected:  # NCCL gives the cause on its last line.
        return (
            f"could not start NCCL ({lines[-1][:300]}). NCCL_DEBUG=WARN says more. Each rank needs a GPU of its own "
            "and must see its neighbours' (srun --gpu-bind=none); a container needs enough --shm-size."
        )
    if isinstance(error, dist.DistError) or "gloo" in lines[0] or "NCCL" in lines[0]:
        return f"lost the other ranks: one has died or stalled. {_STALL_ADVICE} ({lines[0][:300]})"
    return f"failed: {lines[0][:300]}"


class Team:
    def __init__(self, placement: Placement, store: Any, timeout: float) -> None:
        self.placement, self._store, self._timeout = placement, store, timeout
        self._group: Group | None = None
        self._leaving, self._aborting = threading.Event(), threading.Lock()
        self._deadline: tuple[float, str] | None = None
        self._watchdog = threading.Thread(target=self._watch, daemon=True)
        self._watchdog.start()

    def publish(self, key: str, value: Any) -> None:
        self._store.set(key, json.dumps(value))

    def receive(self, key: str) -> Any:
        """Waits as long as it takes; the watchdog notices a rank that is gone."""
        with self.failing_together():
            while not self._store.check([key]):
                time.sleep(_POLL_SECONDS)
            return json.loads(self._store.get(key))

    def group(self, device: torch.device, check_bytes: int = SHORT_CHECK_BYTES) -> Group:
        """The process group, started and checked on first use. Every rank must call this."""
        if self._group is None:
            rank, size, on_gpu = self.placement.rank, self.placement.size, device.type == "cuda"
            with self.within(self._timeout, "the first exchange between ranks"):
                dist.init_process_group(
                    "nccl" if on_gpu else "gloo",
                    store=dist.PrefixStore("group", self._store.clone() if self._over_network else self._store),
                    rank=rank,
                    world_size=size,
                    timeout=timedelta(seconds=self._timeout),
                    device_id=device if on_gpu else None,
                )
                group = Group(device, rank, size)
                check_links(group, check_bytes)
                group.minimum(0)  # No rank goes on before all have found their links sound.
            self._group = group
        return self._group

    @contextmanager
    def within(self, seconds: float, what: str) -> Iterator[None]:
        self._deadline = (
            time.monotonic() + seconds,
            f"A rank stalled: {what} took over {seconds:.0f} s. {_STALL_ADVICE}",
        )
        try:
            yield
        finally:
            self._deadline = None

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """An error that only this rank knows of would leave the others waiting, so it ends them all."""
        try:
            yield
        except (NonFiniteError, StoppedError):
            raise
        except FoldchunkError as error:
            self.abort(f"Rank {self.placement.rank}: {error}", error.exit_status)
        except KeyboardInterrupt:
            self.abort("Interrupted. Run the same command to resume.", StoppedError.exit_status)
        except Exception as error:  # noqa: BLE001  Whatever it is, the other ranks must hear of it.
            log.debug("%s", traceback.format_exc())
            self.abort(f"Rank {self.placement.rank} {describe_failure(error, self._group is not None)}", 1)

    def abort(self, message: str, status: int) -> NoReturn:
        """The first rank to fail is the one heard. Exiting at once is the only way out of a stuck collective."""
        self._aborting.acquire()  # Never released: of this rank's two threads, only one speaks.
        failure = json.dumps({"message": message, "status": status, "rank": self.placement.rank})
        try:
            first = self._store.compare_set(FAILURE_KEY, "", failure).decode() == failure
        except RuntimeError:  # The store went with rank 0.
            first = self.placement.rank <= 1
        if first and self.placement.launcher != "foldchunk":
            log.error("%s", message)
            time.sleep(2 * _BEAT_SECONDS)  # This rank may hold the store, from which the others are about to learn.
        os._exit(status)

    def leave(self) -> None:
        """An orderly end. Rank 0 goes last, since it may hold the store."""
        self._leaving.set()
        self._watchdog.join()
        if self._group is not None:
            dist.destroy_process_group()
        if self.placement.rank == 0:
            with suppress(RuntimeError):
                self._store.wait([f"left/{rank}" for rank in range(1, self.placement.size)], timedelta(seconds=60))
        else:
            self._store.set(f"left/{self.placement.rank}", "")

    @property
    def _over_network(self) -> bool:
        """A network store serves one call at a time, so NCCL's long waits get a connection of their own."""
        return self.placement.store_file is None

    def _watch(self) -> None:
        rank, patience = self.placement.rank, min(self._timeout, _LONGEST_SILENCE)
        neighbour, last_beat, heard = (rank + 1) % self.placement.size, 0, time.monotonic()
        while not self._leaving.wait(_BEAT_SECONDS):
            try:
                if self._store.check([FAILURE_KEY]) and not self._aborting.locked():
                    os._exit(json.loads(self._store.get(FAILURE_KEY))["status"])
                self._store.add(f"beat/{rank}", 1)
                beat = self._store.add(f"beat/{neighbour}", 0)
            except RuntimeError:
                self.abort(f"Rank {rank} lost contact with rank 0, which has probably died.", 1)
            if beat != last_beat:
                last_beat, heard = beat, time.monotonic()
            # A rank that has not yet started may still be importing its libraries from a slow file system.
            if time.monotonic() - heard > (patience if beat else max(self._timeout, _LONGEST_SILENCE)):
                self.abort(
                    f"Rank {neighbour} has died or stalled: it was silent for {patience:.0f} s. {_STALL_ADVICE}",
                    1,
                )
            if (deadline := self._deadline) and time.monotonic() > deadline[0]:
                self.abort(deadline[1], 1)
