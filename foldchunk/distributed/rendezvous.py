"""Connect the ranks to the key-value store through which they find one another. No port is fixed."""

import logging
import os
import socket
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from foldchunk.base.errors import FoldchunkError
from foldchunk.base.files import has_appeared, write_text
from foldchunk.distributed.clock import wait_for
from foldchunk.distributed.placement import Placement

log = logging.getLogger(__name__)

_STORE_TIMEOUT = timedelta(minutes=10)
_NOTICE_SECONDS = 3.0
_ONE_TASK_ADVICE = (
    "In the shell of `srun -n N --pty bash` only one task runs commands. There, first `unset SLURM_STEP_NUM_TASKS`, "
    "then use --gpus or --workers."
)


def connect(placement: Placement) -> dist.Store:
    """Return the part of the store that belongs to this start of the ranks."""
    store: dist.Store
    try:
        if isinstance(placement.store, tuple):
            store = dist.TCPStore(*placement.store, timeout=_STORE_TIMEOUT)
        elif placement.store is None:  # a lone rank that nobody launched
            store = dist.HashStore()
        else:
            store = dist.FileStore(str(placement.store), -1)
            store.set_timeout(_STORE_TIMEOUT)
    except (RuntimeError, OSError) as error:
        raise _unreachable(placement, error) from error
    return dist.PrefixStore(f"foldchunk/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{placement.start}", store)


def meet(placement: Placement, shared_folder: Path, seconds: float) -> tuple[Placement, dist.Store | None]:
    """Return a task's placement with the store's address, under srun or torchrun, and any server to keep alive."""
    try:
        if placement.launcher == "torchrun":
            server, _, _ = next(dist.rendezvous("env://", timeout=_STORE_TIMEOUT))
            return replace(placement, store=(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))), server
        step = "-".join(os.environ.get(f"SLURM_{name}", "0") for name in ("JOB_ID", "STEP_ID", "RESTART_COUNT"))
        path = shared_folder / f"rendezvous-{step}"
        return _host(placement, path, seconds) if placement.rank == 0 else (_find_host(placement, path, seconds), None)
    except (RuntimeError, OSError) as error:
        raise _unreachable(placement, error) from error


def _host(placement: Placement, path: Path, seconds: float) -> tuple[Placement, dist.Store]:
    """Listen on any free port, and leave the address where the other ranks can read it."""
    host = "127.0.0.1" if placement.on_one_node else socket.gethostname()
    server = dist.TCPStore(host, 0, is_master=True, timeout=_STORE_TIMEOUT, wait_for_workers=False)
    placement = replace(placement, store=(host, server.port))
    store, arrivals = connect(placement), [f"arrived/{rank}" for rank in range(1, placement.size)]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, f"{host} {server.port}")
    try:
        _await_tasks(lambda: store.check(arrivals), f"the others of srun's {placement.size} tasks", seconds)
    finally:
        path.unlink()
    return placement, server


def _find_host(placement: Placement, path: Path, seconds: float) -> Placement:
    if not wait_for(lambda: has_appeared(path), seconds):
        raise OSError(f"{path} did not appear in {seconds:.0f} s. The output folder must be shared by all nodes.")
    host, port = path.read_text().split()
    placement = replace(placement, store=(host, int(port)))
    connect(placement).set(f"arrived/{placement.rank}", "")
    return placement


def _await_tasks(arrived: Callable[[], bool], whom: str, seconds: float) -> None:
    if wait_for(arrived, _NOTICE_SECONDS):
        return
    log.warning("Waiting up to %.0f s for %s to run this command too. %s", seconds, whom, _ONE_TASK_ADVICE)
    if not wait_for(arrived, seconds - _NOTICE_SECONDS):
        raise FoldchunkError(
            f"Waited {seconds:.0f} s in vain for {whom}. {_ONE_TASK_ADVICE} "
            "If they were only slow to start, raise --rank-timeout."
        )


def _unreachable(placement: Placement, error: Exception) -> FoldchunkError:
    return FoldchunkError(f"The task of GPU {placement.rank} cannot reach that of GPU 0: {error}")
