"""Measure time, memory and a device's ceilings."""

import os
import time
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch

from foldchunk.base.units import MIB
from foldchunk.bench.results import Ceilings
from foldchunk.kernels.linear import product
from foldchunk.planning.trace import tensors_in

_MOST_REPEATS = 100


def repeated_seconds(work: Callable[[], object], device: torch.device, budget: float) -> list[float]:
    """Time each run of a kernel, for about `budget` seconds. On a GPU each run starts with an empty cache."""
    if device.type != "cuda":
        return clocked_seconds(work, device, budget)
    from triton.testing import do_bench

    return [milliseconds / 1e3 for milliseconds in do_bench(work, rep=1e3 * budget, return_mode="all")]


def clocked_seconds(work: Callable[[], object], device: torch.device, budget: float) -> list[float]:
    """Time one run, and more while `budget` seconds last. This suits work too long for `do_bench`'s eight runs."""
    finish = torch.get_device_module(device).synchronize
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < _MOST_REPEATS):
        finish()
        started = time.perf_counter()
        work()
        finish()
        times.append(time.perf_counter() - started)
    return times


def allocated_peak(work: Callable[[], object], device: torch.device) -> int:
    """Return the most that PyTorch's allocator hands out during `work`, above what it had before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        torch.cuda.synchronize(device)
        return torch.cuda.max_memory_allocated(device) - before
    # The CPU's allocator keeps no statistics, but reports each request to the profiler.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it announces each start and stop on stderr.
    profile: Any = torch.autograd.profiler.profile(profile_memory=True)
    with profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate((event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())), initial=0))


def held_bytes(operands: Any) -> int:
    """Return the size of the storages behind the tensors in `operands`, each counted once."""
    storages = (tensor.untyped_storage() for tensor in tensors_in(operands))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def measure_ceilings(device: torch.device, dtype: torch.dtype, budget: float) -> Ceilings:
    """Measure the best rates of a large matrix product, and of a copy that no cache holds."""
    side, size = (8192, 512 * MIB) if device.type == "cuda" else (768, 64 * MIB)
    matrix = torch.randn(side, side, dtype=dtype, device=device)
    source = torch.ones(size, dtype=torch.uint8, device=device)
    target = torch.empty_like(source)

    def best(work: Callable[[], object]) -> float:
        work()
        return min(repeated_seconds(work, device, min(budget, 0.2)))

    return Ceilings(2 * side**3 / best(lambda: product(matrix, matrix)), 2 * size / best(lambda: target.copy_(source)))
