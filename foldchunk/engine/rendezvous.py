"""How a process learns that it is one rank of several, and finds the others. No port is fixed."""

import os
import socket
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from foldchunk.errors import FoldchunkError
from foldchunk.files import write_text


@dataclass(frozen=True)
class Placement:
    launcher: str = "none"  # or foldchunk, torchrun, srun
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    store_file: Path | None = None


def _slurm_tasks_on_node(per_node: str, node: int) -> int:
    """Slurm writes 4,4,4,2 as "4(x3),2"."""
    counts = []
    for entry in per_node.split(","):
        count, _, repeat = entry.rstrip(")").partition("(x")
        counts += [int(count)] * int(repeat or 1)
    return counts[node]


def placement_from_environment() -> Placement:
    env = os.environ
    if int(env.get("WORLD_SIZE", 1)) > 1 and {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= env.keys():
        local_rank = int(env.get("LOCAL_RANK", 0))
        return Placement(
            "torchrun",
            int(env["RANK"]),
            int(env["WORLD_SIZE"]),
            local_rank,
            int(env.get("LOCAL_WORLD_SIZE", local_rank + 1)),
        )
    # SLURM_NTASKS is also set in the batch script itself; only a step started by srun has this one.
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "TORCHELASTIC_RUN_ID" not in env:
        size = int(env["SLURM_STEP_NUM_TASKS"])
        local_size = _slurm_tasks_on_node(
            env.get("SLURM_STEP_TASKS_PER_NODE", str(size)), int(env.get("SLURM_NODEID", 0))
        )
        return Placement("srun", int(env["SLURM_PROCID"]), size, int(env["SLURM_LOCALID"]), local_size)
    return Placement()


def connect(placement: Placement, shared_folder: Path, seconds: float) -> dist.Store:
    """A key-value store that all ranks of this run share."""
    timeout = timedelta(seconds=seconds)
    store: dist.Store
    try:
        if placement.store_file is not None:
            store = dist.FileStore(str(placement.store_file), -1)
            store.set_timeout(timeout)
        elif placement.launcher == "torchrun":
            store, _, _ = next(dist.rendezvous("env://", timeout=timeout))
        else:
            store = _connect_through_file(placement, shared_folder, timeout)
    except (RuntimeError, OSError) as error:
        raise FoldchunkError(f"Rank {placement.rank} cannot reach rank 0: {error}") from error
    return dist.PrefixStore(f"foldchunk/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def _connect_through_file(placement: Placement, folder: Path, timeout: timedelta) -> dist.Store:
    """Rank 0 listens on any free port, and leaves its address where the others can read it."""
    step = "-".join(os.environ.get(f"SLURM_{name}", "0") for name in ("JOB_ID", "STEP_ID", "RESTART_COUNT"))
    path = folder / f"rendezvous-{step}"
    if placement.rank == 0:
        host = "127.0.0.1" if placement.local_size == placement.size else socket.gethostname()
        store = dist.TCPStore(host, 0, is_master=True, timeout=timeout, wait_for_workers=False)
        folder.mkdir(parents=True, exist_ok=True)
        write_text(path, f"{host} {store.port}")
        try:
            store.wait([f"arrived/{rank}" for rank in range(1, placement.size)])
        finally:
            path.unlink()
        return store

    deadline = time.monotonic() + timeout.total_seconds()
    # Listing the folder, unlike asking for the file, is not answered from NFS's cache of missing names.
    while path not in folder.glob("rendezvous-*"):
        if time.monotonic() > deadline:
            raise OSError(f"{path} did not appear. The output folder must be shared by all nodes.")
        time.sleep(0.1)
    host, port = path.read_text().split()
    store = dist.TCPStore(host, int(port), timeout=timeout)
    store.set(f"arrived/{placement.rank}", "")
    return store
