"""Find out whether this process is one rank of several."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Placement:
    launcher: str = "none"  # or foldchunk, torchrun, srun
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    store: Path | tuple[str, int] | None = None  # where the ranks meet: a file, or a host and a port
    start: int = 0  # how often the ranks were started before, each time with an empty part of the store

    @property
    def on_one_node(self) -> bool:
        return self.local_size == self.size


def _slurm_tasks_on_node(per_node: str, node: int) -> int:
    """Return the number of tasks on a node, from a text in which Slurm writes 4,4,4,2 as "4(x3),2"."""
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
