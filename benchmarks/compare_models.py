"""Time and peak memory of `foldchunk compare` on made-up icosahedral shells, with shuffled copies and 1 Å of noise.

The target for five models of 15,000 residues in 60 chains is a minute and 1 GiB. The whole command is timed once.

From the repository root: python -m benchmarks.compare_models
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from foldchunk.base.units import format_size
from tests.comparing.assemblies import globule, scrambled, shell, write


def measure(title: str, *words: object) -> None:
    started, command = time.perf_counter(), [sys.executable, "-m", "foldchunk", "compare", "--json", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        (comparison,) = json.load(process.stdout)
        *_, usage = os.wait4(process.pid, 0)
    models = comparison["models"]
    print(
        f"{title}: {time.perf_counter() - started:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), "
        f"peak {format_size(1024 * usage.ru_maxrss)}; {comparison['residues']:,} residues, "
        f"{len(models[0]['interfaces'])} interfaces of {len(comparison['kinds'])} kinds, "
        f"RMSD up to {max(model['rmsd'] for model in models):.2f} Å"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", type=int, default=5)
    parser.add_argument("--residues", type=int, default=250, help="in each of the 60 chains")
    arguments = parser.parse_args()
    chains, _ = shell("I", globule(arguments.residues, side_chains=True).unsure_of((1, 20)))
    with tempfile.TemporaryDirectory() as folder:
        files = [
            write(Path(folder, f"{seed}.cif"), scrambled(chains, seed, noise=3**-0.5)[0])
            for seed in range(arguments.models)
        ]
        measure("scores alone", *files)
        measure("with --output", *files, "--output", Path(folder, "compared"))
