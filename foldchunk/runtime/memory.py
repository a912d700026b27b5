"""Measure how much memory there is, on the host and on a device."""

import ctypes
import gc
import math
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from foldchunk.base.units import MIB

if TYPE_CHECKING:
    import torch


_PEAK_RESET = Path("/proc/self/clear_refs")  # Given a 5, Linux forgets the most that was resident.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK = -1, -3, 32 * MIB  # as in glibc's malloc
_SECONDS_BETWEEN_READINGS = 10.0  # of a card's free memory. One reading has been reported to take 8 ms.


def _cgroup_headroom(membership: Path, mount: Path) -> list[int]:
    """Return what each enclosing cgroup still allows. File cache counts as free, since the kernel gives it back."""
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
    """Return the bytes that Slurm granted on this node, or 0. Not every site enforces them through a cgroup."""

    def number(name: str) -> int:
        value = os.environ.get(name, "")
        return int(value) if value.isdecimal() else 0

    return MIB * (number("SLURM_MEM_PER_NODE") or number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE"))


def host_free_bytes(membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")) -> int:
    limits = [psutil.virtual_memory().available, *_cgroup_headroom(membership, mount)]
    if granted := _slurm_limit():
        limits.append(granted - resident_bytes())
    return max(0, min(limits))


def host_granted_bytes() -> int:
    """Return the memory of the host, or of the Slurm job, whether or not it is in use."""
    return _slurm_limit() or psutil.virtual_memory().total


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def peak_resident_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, getrusage would include the peak of the process that started this one.
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def free_bytes(device: "torch.device") -> int:
    """Return what could be allocated now. On a GPU that includes what PyTorch has cached but is not using."""
    if device.type != "cuda":
        return host_free_bytes() if device.type == "cpu" else 2**50
    import torch

    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def free_memory_gauge(device: "torch.device") -> Callable[[], int]:
    """Return a function that gives `free_bytes`, for a caller that asks before every block.

    A card's reading may be some seconds old, since a chunk that runs out there is repeated. On the host it is killed.
    """
    reading, read_at = 0, -math.inf

    def read() -> int:
        nonlocal reading, read_at
        if device.type != "cuda" or time.monotonic() - read_at >= _SECONDS_BETWEEN_READINGS:
            reading, read_at = free_bytes(device), time.monotonic()
        return reading

    return read


def release_cached_memory() -> None:
    """Give back what PyTorch and the C library keep for reuse, so that other processes can have it."""
    import torch

    gc.collect()  # A prediction's tensors may be held by a cycle, or by a traceback.
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    with suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def heap_within(limit: int) -> Iterator[None]:
    """Have the C library give back each freed block of over a hundredth of `limit` bytes, which is slower.

    It would keep blocks of up to 32 MiB for reuse, and the holes between them can take a quarter of a small limit.
    """

    def keep_up_to(size: int) -> None:
        with suppress(AttributeError):  # Only glibc has it.
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, size)
            ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2 * size)

    keep_up_to(min(limit // 100, _LARGEST_KEPT_BLOCK))
    try:
        yield
    finally:
        keep_up_to(_LARGEST_KEPT_BLOCK)


@contextmanager
def without_collecting() -> Iterator[None]:
    """Pause the collector. Importing PyTorch makes no garbage, but spends a sixth of its time looking for some."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def frozen_heap() -> Iterator[None]:
    """Make garbage collection in the block skip the objects that exist now. Scanning PyTorch's takes 0.1 s."""
    frozen_before = gc.get_freeze_count()
    gc.freeze()
    try:
        yield
    finally:
        if not frozen_before:
            gc.unfreeze()


def start_peak(device: "torch.device", held: int) -> Callable[[], int | None]:
    """Return a function that gives the most memory in use since now, of which `held` bytes already are.

    On a CPU the rest of what the process has now is left out, and the answer is None if an earlier peak hides it.
    """
    if device.type == "cuda":
        import torch

        torch.cuda.reset_peak_memory_stats(device)
        return partial(torch.cuda.max_memory_allocated, device)
    try:
        _PEAK_RESET.write_text("5")
        earlier = 0
    except OSError:
        earlier = peak_resident_bytes()
    beside = resident_bytes() - held
    return lambda: peak - beside if (peak := peak_resident_bytes()) > earlier else None
