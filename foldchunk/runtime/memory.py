"""How much memory there is, on the host and on a device."""

import os
import resource
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from foldchunk.units import MIB

if TYPE_CHECKING:
    import torch


def _cgroup_headroom(membership: Path, mount: Path) -> list[int]:
    """What each enclosing cgroup still allows. File cache counts as free, since the kernel gives it back."""
    headroom = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers == "":
            root, names, prefix = mount, ("memory.max", "memory.current"), ""
        elif "memory" in controllers.split(","):
            root, names, prefix = (
                mount / "memory",
                ("memory.limit_in_bytes", "memory.usage_in_bytes"),
                "total_",
            )
        else:
            continue
        for level in (Path(path), *Path(path).parents):
            folder = root / level.relative_to("/")
            try:
                limit, usage = (int((folder / name).read_text()) for name in names)
                counters = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # no such level, or the limit is "max"
                continue
            cache = sum(int(counters.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
            headroom.append(limit - usage + cache)
    return headroom


def _slurm_limit() -> int:
    """Bytes granted on this node, or 0. Not every site enforces it through a cgroup."""

    def number(name: str) -> int:
        value = os.environ.get(name, "")
        return int(value) if value.isdecimal() else 0

    return MIB * (number("SLURM_MEM_PER_NODE") or number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE"))


def host_free_bytes(membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")) -> int:
    limits = [psutil.virtual_memory().available, *_cgroup_headroom(membership, mount)]
    if granted := _slurm_limit():
        limits.append(granted - resident_bytes())
    return max(0, min(limits))


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def peak_resident_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, getrusage would include the peak of the process that started this one.
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def free_bytes(device: "torch.device") -> int:
    """What could be allocated now. On a GPU that includes what PyTorch has cached but is not using."""
    if device.type != "cuda":
        return host_free_bytes() if device.type == "cpu" else 2**50
    import torch

    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
