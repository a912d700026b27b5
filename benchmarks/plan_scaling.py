"""How long `foldchunk plan` takes for a batch in which every job has another length. The target is 5 s for 1,000.

The jobs start at 200 residues and grow by five each. The whole command is timed once, Python's start included.

From the repository root: python -m benchmarks.plan_scaling
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from foldchunk.protein.residues import UNKNOWN, decode_sequence


def write_batch(path: Path, jobs: int) -> None:
    """Two to five chains, and from 200 residues upwards in steps of five."""
    random, lines = np.random.default_rng(0), ["id,sequence"]
    for index in range(jobs):
        tokens = random.integers(UNKNOWN, size=200 + 5 * index, dtype=np.uint8)
        lines.append(f"job{index}," + ":".join(map(decode_sequence, np.array_split(tokens, 2 + index % 4))))
    path.write_text("\n".join(lines))


def timed_plan(batch: Path, *flags: str) -> tuple[float, float]:
    """Seconds of the whole command: on the clock, and of the CPU."""
    command = [sys.executable, "-m", "foldchunk", "plan", str(batch), "--gpu", "a100-80gb", *flags]
    started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, nargs="+", default=[100, 1000])
    with tempfile.TemporaryDirectory() as folder:
        for count in parser.parse_args().jobs:
            write_batch(batch := Path(folder, "batch.csv"), count)
            for form, flags in ("text", ()), ("JSON", ("--json",)):
                print("{:,} jobs, {}: {:.1f} s, {:.1f} s of CPU time".format(count, form, *timed_plan(batch, *flags)))
