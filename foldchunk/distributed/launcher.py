"""Start a process for each rank, and give one account of how they ended.

Under srun and torchrun too, a rank is a child of the command. So ranks that had to be ended can be started again.
"""

import itertools
import json
import math
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from foldchunk.base.errors import FoldchunkError, StoppedError, error_with_status
from foldchunk.distributed.clock import wait_for
from foldchunk.distributed.failures import Failure, RanksEndedError, describe_exit, has_failed, record_failure
from foldchunk.distributed.placement import Placement
from foldchunk.distributed.processes import Child, Ending, run_children
from foldchunk.distributed.signals import stopped
from foldchunk.runtime.processors import cpu_cores

RankWork = Callable[[Placement], Any]

# How long the other tasks get to report that their ranks have ended.
_PARTING_SECONDS = 20.0


def launch(ranks: int, work: RankWork) -> Any:
    """Run `work` on every rank of this node, and return or raise what rank 0 does."""
    with tempfile.TemporaryDirectory(prefix="foldchunk-") as folder:
        places = [Placement("foldchunk", rank, ranks, rank, ranks, Path(folder, "store")) for rank in range(ranks)]
        threads = {"OMP_NUM_THREADS": str(max(1, cpu_cores() // ranks))} if ranks > 1 else {}
        children = [Child(partial(work, place), threads | _environment(place)) for place in places]
        endings = run_children(children, give_up=any, let_finish=ranks == 1)
        if any(ending.status for ending in endings):
            from foldchunk.distributed.rendezvous import connect  # PyTorch is slow to import, and needed only here.

            failure = _failure(connect(places[0]), [ending.status for ending in endings], endings[0])
            raise RanksEndedError(failure)
        return _returned(endings[0])


class TaskLauncher:
    """Each task that srun or torchrun started has one of these. All make the same calls, and all end alike."""

    def __init__(self, placement: Placement, shared_folder: Path, seconds: float) -> None:
        from foldchunk.distributed.rendezvous import meet

        self._placement, self._server = meet(placement, shared_folder, seconds)
        self._starts = itertools.count()

    def __call__(self, work: RankWork) -> Any:
        """Run the work on this task's rank. Only rank 0's task gets a result, or an error with a message."""
        from foldchunk.distributed.rendezvous import connect

        place = replace(self._placement, start=next(self._starts))
        try:
            store = connect(place)
            (ending,) = run_children([Child(partial(work, place), _environment(place))], lambda _: has_failed(store))
            if ending.status:
                record_failure(store, describe_exit(f"The process of GPU {place.rank}", ending.status))
            store.set(f"ended/{place.rank}", json.dumps(ending.status))
            return self._judge(store, ending) if place.rank == 0 else self._accept(store)
        except RuntimeError as error:
            message = "GPU 1 lost contact with GPU 0, whose process has probably died. Run the same command to resume."
            raise FoldchunkError(message if place.rank == 1 else "") from error

    def _judge(self, store: Any, ending: Ending) -> Any:
        keys = [f"ended/{rank}" for rank in range(self._placement.size)]
        all_there = wait_for(lambda: store.check(keys), _PARTING_SECONDS)
        statuses = {rank: json.loads(store.get(key)) for rank, key in enumerate(keys) if store.check([key])}
        failure = None
        if has_failed(store):
            failure = _failure(store, [statuses.get(rank) for rank in range(len(keys))], ending)
            failure = failure if all_there else replace(failure, in_hand=None)
        status = ending.outcome.exit_status if isinstance(ending.outcome, FoldchunkError) else 0
        store.set("verdict", json.dumps({"failure": failure and asdict(failure), "status": status}))
        with suppress(RuntimeError):  # This task may hold the store, so it goes last.
            wait_for(lambda: store.check([f"heard/{rank}" for rank in statuses if rank]), _PARTING_SECONDS)
        if failure:
            raise RanksEndedError(failure)
        return _returned(ending)

    def _accept(self, store: Any) -> None:
        wait_for(lambda: store.check(["verdict"]), math.inf)
        verdict = json.loads(store.get("verdict"))
        store.set(f"heard/{self._placement.rank}", "")
        if verdict["failure"]:
            raise RanksEndedError(Failure(**verdict["failure"] | {"message": ""}))
        if verdict["status"]:
            raise error_with_status("", verdict["status"])


def _environment(placement: Placement) -> dict[str, str]:
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if placement.on_one_node and sys.platform == "linux" else {}
    return {**loopback, **os.environ}


def _returned(ending: Ending) -> Any:
    if isinstance(ending.outcome, FoldchunkError):
        raise ending.outcome
    return ending.outcome


def _failure(store: Any, statuses: Sequence[int | None], first: Ending) -> Failure:
    """Return why the ranks ended. A killed rank is the cause, even if another rank noticed its absence first."""
    rank, status = min(enumerate(status or 0 for status in statuses), key=lambda pair: (not pair[1], pair[1]))
    process = f"The process of GPU {rank}" if len(statuses) > 1 else "The process that folds"
    message = f"{describe_exit(process, status)} Run the same command to resume."
    failure = record_failure(store, message)
    if first.asked_to_stop:
        return Failure(str(stopped()), StoppedError.exit_status)
    return replace(failure, message=message, status=1) if status < 0 and len(statuses) > 1 else failure
