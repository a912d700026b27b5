"""Give the ranks that share a prediction their messages and their process group, and let them fail together.

Messages go through a key-value store, not through collectives, so rank 0 may search for hours while the others wait.
"""

import json
import logging
import math
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from foldchunk.base.errors import ON_EVERY_RANK, FoldchunkError
from foldchunk.distributed.clock import wait_for
from foldchunk.distributed.failures import INTERFACE_ADVICE, STALL_ADVICE, describe_error
from foldchunk.distributed.links import SHORT_CHECK_BYTES, check_links
from foldchunk.distributed.placement import Placement
from foldchunk.distributed.rendezvous import connect
from foldchunk.distributed.watchdog import Activity, Watchdog
from foldchunk.runtime.group import Group

log = logging.getLogger(__name__)

# The watchdog keeps the time instead. This many milliseconds still fit in 32 bits.
_NO_TIMEOUT = timedelta(days=24)


class Team:
    def __init__(self, placement: Placement, timeout: float) -> None:
        self.placement, self.store = placement, connect(placement)
        self._group: Group | None = None
        self._watchdog = Watchdog(placement, self.store, timeout, self._activity)

    def publish(self, key: str, value: Any) -> None:
        self.store.set(key, json.dumps(value))

    def receive(self, key: str) -> Any:
        """Wait for a value for as long as it takes. The watchdog notices a rank that is gone."""
        with self.failing_together():
            wait_for(lambda: self.store.check([key]), math.inf)
            return json.loads(self.store.get(key))

    def from_all(self, topic: str, value: Any = None) -> list[Any]:
        """Return every rank's value, once each has given one. A topic serves once."""
        self.publish(f"{topic}/{self.placement.rank}", value)
        return [self.receive(f"{topic}/{rank}") for rank in range(self.placement.size)]

    def group(self, device: torch.device, check_bytes: int = SHORT_CHECK_BYTES) -> Group:
        """Return the process group, which is started and checked on first use. Every rank must call this."""
        if self._group is None:
            rank, size, on_gpu = self.placement.rank, self.placement.size, device.type == "cuda"
            # With gloo beside NCCL, ranks agree on a number without waiting for their cards. Across nodes it would
            # need the name of a network interface.
            backend = "gloo" if not on_gpu else "cpu:gloo,cuda:nccl" if self.placement.on_one_node else "nccl"
            advice = "NCCL_P2P_DISABLE=1 avoids direct links." if self.placement.on_one_node else INTERFACE_ADVICE
            with self._watchdog.expecting_progress(f"for the first exchange between the GPUs. {advice}"):
                dist.init_process_group(
                    backend,
                    # A connection of its own, since each serves one call at a time and NCCL's waits are long.
                    store=dist.PrefixStore("group", connect(self.placement)),
                    rank=rank,
                    world_size=size,
                    timeout=_NO_TIMEOUT,
                    device_id=device if on_gpu else None,
                )
                group = Group(device, rank, size)
                check_links(group, check_bytes)
                group.minimum(0)  # No rank goes on before all have found their links sound.
            self._group = group
        return self._group

    def in_step(self) -> AbstractContextManager[None]:
        """Watch for a stall during work that all ranks do together."""
        return self._watchdog.expecting_progress(f"for the other GPUs: one has died or stalled. {STALL_ADVICE}")

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """End all ranks on an error that only this one knows of, since the others would wait for ever."""
        rank = self.placement.rank
        try:
            yield
        except ON_EVERY_RANK:
            raise
        except FoldchunkError as error:
            self._watchdog.abort(f"GPU {rank}: {error}", error.exit_status)
        except Exception as error:  # noqa: BLE001  Whatever it is, the other ranks must hear of it.
            log.debug("%s", traceback.format_exc())
            self._watchdog.abort(f"GPU {rank} {describe_error(error, self._group is not None)}")

    def leave(self) -> None:
        """Leave the team. No rank falls silent before all are ready to go."""
        self.from_all("leaving")
        self._watchdog.stop()
        if self._group is not None:
            dist.destroy_process_group()

    def _activity(self) -> Activity:
        group = self._group
        return Activity(group.operations, group.steps, group.is_excused) if group else Activity()
