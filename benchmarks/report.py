"""The size, time and memory of `foldchunk report` on made-up results, and how long Chromium takes to draw it.

large:    five models of 10,000 residues in 60 chains. The target is 15 MB, a minute and 1 GiB.
screen:   1,000 jobs, of which the ten that are drawn have five models of 1,400 residues. The target is 15 MB.
picture:  the README's picture, docs/report.png.

From the repository root: python -m benchmarks.report large
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from foldchunk.base.units import format_size
from foldchunk.protein.residues import ATOM_INDEX
from tests.comparing.assemblies import globule, scrambled, shell
from tests.outputs.synthetic import random_sequence
from tests.reporting.browser import chromium, opened
from tests.reporting.made_up import write_job, write_machine, write_screen


def write_large(folder: Path, length: int = 167) -> Path:
    chains, _ = shell("I", globule(length, side_chains=True))
    structures = []
    for seed in range(5):
        structures.append([np.zeros((length, len(ATOM_INDEX), 3)) for _ in chains])
        for atoms, chain in zip(structures[-1], scrambled(chains, seed, noise=0.3)[0], strict=True):
            atoms[chain.numbers - 1, [ATOM_INDEX[name] for name in chain.atoms]] = chain.positions
    sequences, errors = [random_sequence(length, 0)] * 60, np.random.default_rng(0).uniform(0, 20, (60, 60))
    return write_job(folder, "shell", ["capsid"] * 60, sequences, structures, errors * (1 - np.eye(60))).outdir


def measure(outdir: Path, report: Path, *flags: object) -> None:
    command = [sys.executable, "-m", "foldchunk", "report", outdir, "--output", report, *flags]
    # A small process starts it, since a child's peak includes the memory of its parent.
    starter = "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2].ru_maxrss)"
    started = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", starter, *map(str, command)]).split()[-1]
    seconds, size = time.perf_counter() - started, report.stat().st_size
    print(f"{size / 1e6:.1f} MB in {seconds:.1f} s, with a peak of {format_size(1024 * int(peak))}")
    with chromium() as browser:
        started = time.perf_counter()
        with opened(browser, report) as page:
            page.screenshot()
            print(f"Chromium drew it in {time.perf_counter() - started:.1f} s, with no graphics card.")


def draw_picture(report: Path, path: Path) -> None:
    with chromium() as browser, opened(browser, report, width=1100) as page:
        height = page.locator(".views").bounding_box()
        page.screenshot(
            path=path,
            full_page=True,
            clip={"x": 0, "y": 0, "width": 1100, "height": height["y"] + height["height"] + 10},
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["large", "screen", "picture"])
    parser.add_argument("--jobs", type=int, default=1000, help="of the screen")
    parser.add_argument("--keep", type=Path, help="where to leave the report")
    arguments = parser.parse_args()
    os.fsync = lambda _: None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        report = arguments.keep or folder / "report.html"
        if arguments.what == "picture":
            job, links = write_machine(folder)
            measure(job.outdir, report, "--crosslinks", links)
            draw_picture(report, Path("docs/report.png"))
        else:
            measure(
                write_large(folder) if arguments.what == "large" else write_screen(folder, arguments.jobs, 349, 5),
                report,
            )
