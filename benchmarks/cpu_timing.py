"""What the benchmarks that time a CPU share."""

import statistics
import time
from collections.abc import Callable

import torch

from foldchunk.runtime.processors import cpu_cores


def cpu_description() -> str:
    name = torch.cpu.get_capabilities()["cpu_name"]
    return f"{cpu_cores()} cores of an {name} with {torch.backends.cpu.get_cpu_capability()}"


def compare(peer: str, theirs: Callable[[], object], ours: Callable[[], object], runs: int) -> None:
    """Print medians of alternating runs, since single runs on a shared machine vary by a third."""
    seconds: dict[str, list[float]] = {peer: [], "foldchunk": []}
    for _ in range(runs):
        for times, work in zip(seconds.values(), (theirs, ours), strict=True):
            started = time.perf_counter()
            work()
            times.append(time.perf_counter() - started)
    for name, times in seconds.items():
        print(f"{name}: {statistics.median(times):.2f} s (median of {', '.join(f'{value:.2f}' for value in times)})")
    ratio = statistics.median(seconds[peer]) / statistics.median(seconds["foldchunk"])
    print(f"foldchunk is {ratio:.2f} times as fast, measured on {cpu_description()}")
