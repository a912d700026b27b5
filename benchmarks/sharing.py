"""What sharing a batch gains, and what resuming one costs. Both run on the CPU, with untrained weights.

python benchmarks/sharing.py workers   # eight equal predictions on one worker and on two, with one thread each
python benchmarks/sharing.py resume    # the same command again on 200 and on 2,000 finished jobs

Both give medians. `workers` times the whole command, and `resume` only the call of `fold`.
"""

import argparse
import itertools
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from foldchunk import AlignmentOptions, Settings, fold, read_results
from foldchunk.protein.residues import ALPHABET, UNKNOWN

PREDICTIONS = 8


def sequence(length: int) -> str:
    return "".join(itertools.islice(itertools.cycle(ALPHABET[:UNKNOWN]), length))


def command_seconds(folder: Path, workers: int, residues: int) -> float:
    """The whole command, from starting Python to the ranking and plots."""
    source, outdir = folder / "job.fasta", Path(tempfile.mkdtemp(dir=folder))
    source.write_text(f">job\n{sequence(residues // 2)}:{sequence(residues // 2)[::-1]}\n")
    flags = f"--untrained --device cpu --msa-mode single_sequence --num-models 1 --num-seeds {PREDICTIONS}"
    command = [sys.executable, "-m", "foldchunk", "fold", source, outdir, *flags.split(), "--num-recycle", "0"]
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    started = time.perf_counter()
    subprocess.run([*command, "--workers", str(workers)], env=os.environ | one_thread, check=True, capture_output=True)
    seconds = time.perf_counter() - started
    (job,) = read_results(outdir)
    assert (job.finished, len(job.models)) == (True, PREDICTIONS)
    return seconds


def compare_workers(folder: Path, residues: int, repeats: int) -> None:
    runs = [[command_seconds(folder, workers, residues) for workers in (1, 2)] for _ in range(repeats)]
    one, two = (statistics.median(column) for column in zip(*runs, strict=True))
    print(f"{PREDICTIONS} predictions of {residues} residues: one worker {one:.1f} s, two {two:.1f} s")
    print(f"{one / two:.2f} times as fast (medians of {repeats} alternating runs)")


def finish_quickly(jobs: dict[str, list[str]], outdir: Path, settings: Settings) -> None:
    """All jobs have the same sequences, so the network runs once and its prediction is written for each."""
    from foldchunk.engine.predict.predictor import Predictor

    predict, first = Predictor.predict, []

    def once(self: Any, task: Any, *arguments: Any) -> Any:
        if not first:
            prediction, usage = predict(self, task, *arguments)
            first.extend([prediction, usage, {name: path.read_bytes() for name, path in prediction.arrays.items()}])
        prediction, usage, contents = first
        paths = {name: task.folder / path.name for name, path in prediction.arrays.items()}
        for name, path in paths.items():
            path.write_bytes(contents[name])
        return replace(prediction, arrays=paths), usage

    with mock.patch.object(Predictor, "predict", once):
        fold(jobs, outdir, settings)


def compare_resumes(folder: Path, most: int, repeats: int) -> None:
    """Within one process, so that Python's start-up does not flatter the ratio."""
    search = AlignmentOptions(msa_mode="single_sequence")
    settings = Settings(
        untrained=True, device="cpu", num_models=1, num_recycle=0, skip_output=("plots",), search=search
    )
    logging.getLogger("foldchunk").addHandler(logging.NullHandler())
    seconds = []
    for count in most // 10, most:
        jobs, outdir = {f"job{number}": ["ACDEF", "GHIK"] for number in range(count)}, folder / str(count)
        finish_quickly(jobs, outdir, settings)
        runs = []
        for _ in range(repeats):
            started = time.perf_counter(), time.process_time()
            assert sum(job.finished for job in fold(jobs, outdir, settings)) == count
            runs.append((time.perf_counter() - started[0], time.process_time() - started[1]))
        assert (outdir / "log.txt").read_text().count("already finished") == count * repeats
        seconds.append([statistics.median(column) for column in zip(*runs, strict=True)])
        print(f"resuming {count:,} finished jobs: {seconds[-1][0]:.2f} s ({seconds[-1][1]:.2f} s of CPU time)")
    (wall, cpu), (more_wall, more_cpu) = seconds
    print(f"ten times the jobs take {more_wall / wall:.1f} times as long ({more_cpu / cpu:.1f} in CPU time)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["workers", "resume"])
    parser.add_argument("--residues", type=int, default=160, help="of each prediction, for `workers`")
    parser.add_argument("--jobs", type=int, default=2000, help="in the larger batch, for `resume`")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.what == "workers":
            compare_workers(Path(folder), options.residues, options.repeats)
        else:
            compare_resumes(Path(folder), options.jobs, options.repeats)


if __name__ == "__main__":
    main()
