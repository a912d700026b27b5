"""How much of a batch goes to passes, and what a command's start and its checkpoints cost. All run on a CPU.

python -m benchmarks.busy_share waits --residues 600   # passes are waits of an A100's estimated time
python -m benchmarks.busy_share real --residues 120    # real passes on one thread, with one block in each stack
python -m benchmarks.busy_share start                  # until five whole models are written, less their passes
python -m benchmarks.busy_share checkpoint             # the wait for a checkpoint of 1 GB

In a batch, each job has five models of four passes, and writes all the default files. With `waits`, all but the
network's arithmetic is the real fold. A batch runs once, and `start` and `checkpoint` give medians.
`real` and `start` use only the public API, so they also run with an earlier release on PYTHONPATH.
"""

import argparse
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from foldchunk import Settings, fold, plan
from foldchunk.protein.residues import ALPHABET, UNKNOWN
from foldchunk.weights.layout import Layout

MODELS, PASSES, CARD = 5, 4, "a100-80gb"
PAIRED_ROWS, UNPAIRED_ROWS = 1000, 2000
START = """
import sys, time, foldchunk
search, seconds = foldchunk.AlignmentOptions(msa_mode="single_sequence"), []
settings = foldchunk.Settings(data=sys.argv[1], device="cpu", num_recycle=0, skip_output="plots", search=search)
job = {"job": ["ACDEFGHIKL", "MNPQRSTVWY"]}
foldchunk.fold(job, sys.argv[2], settings, on_pass=lambda r: seconds.append(r.seconds))
print(time.time() - sum(seconds))
"""


def write_weights(folder: Path, blocks: int | None) -> Path:
    layout, params = Layout.official("multimer_v3", blocks), folder / "params"
    params.mkdir()
    arrays = {key: layout.untrained(key) for key in layout.shapes}
    for number in range(1, MODELS + 1):
        np.savez(params / f"params_model_{number}_multimer_v3.npz", **arrays)
    os.sync()
    return folder


def write_jobs(folder: Path, jobs: int, residues: int, depth: float = 1) -> Path:
    """Dimers, each as a ColabFold A3M of made-up relatives."""
    random, letters, length = np.random.default_rng(0), np.array(list(ALPHABET[:UNKNOWN])), residues // 2

    def relatives(query: np.ndarray, count: int) -> list[str]:
        rows = np.where(random.random((count, len(query))) < 0.4, random.choice(letters, (count, len(query))), query)
        return ["".join(row) for row in (query, *rows)]

    (folder := folder / "jobs").mkdir()
    for job in range(jobs):
        first, second = random.choice(letters, (2, length))
        gaps, unpaired = "-" * length, int(depth * UNPAIRED_ROWS)
        blocks = {
            "101\t102": relatives(np.concatenate([first, second]), int(depth * PAIRED_ROWS)),
            "101": [row + gaps for row in relatives(first, unpaired)],
            "102": [gaps + row for row in relatives(second, unpaired)],
        }
        records = (
            f">{name if n == 0 else f'hit{n}'}\n{row}\n" for name, rows in blocks.items() for n, row in enumerate(rows)
        )
        (folder / f"job{job}.a3m").write_text(f"#{length},{length}\t1,1\n{''.join(records)}")
    return folder


def standing_in_for_a_card(stack: ExitStack, residues: int, seconds: float, note: Callable[[float], None]) -> None:
    """The plan is an A100's, and the network's arithmetic becomes a wait. Everything else is the real fold."""
    import torch

    from foldchunk.engine import ranks
    from foldchunk.engine.predict import recycling
    from foldchunk.model import readout
    from foldchunk.planning.hardware import Hardware, card_named

    random = np.random.default_rng(0)
    trace = np.cumsum(random.normal(0, 2.2, (residues, 1, 3)), axis=0) + random.normal(0, 1.5, (residues, 37, 3))
    pae = np.minimum(31.7, abs(np.subtract.outer(*[np.arange(residues)] * 2)) / 10 + 4 * random.random((residues,) * 2))
    plddt = random.uniform(40, 95, residues).astype(np.float32)

    def run_segments(network: Any, sample: Any, cursor: Any, title: str, saver: Any, progress: Any) -> None:
        count, started = len(network.segments()), time.perf_counter()
        for index in range(1, count + 1):  # As a card does, it goes on while the host is busy within a pass.
            time.sleep(max(0, started + seconds * index / count - time.perf_counter()))
            if index < count:
                before = saver.seconds_spent
                saver.reached(replace(cursor, segment=index))
                started += saver.seconds_spent - before
        network.positions.copy_(torch.from_numpy(trace))
        note(seconds)

    def hardware(settings: Settings, *_: object) -> Hardware:
        return Hardware.of(card_named(CARD), settings)

    for owner, name, stand_in in (
        (ranks, "live_hardware", hardware),
        (ranks, "choose_device", lambda *_: torch.device("cpu")),
        (recycling, "_run_segments", run_segments),
        (recycling, "confidence", lambda _: readout.Confidence(plddt, 0.6, 0.5, np.full((2, 2), 0.5))),
        (readout, "export", lambda network, array, sink: sink(0, pae)),
    ):
        stack.enter_context(mock.patch.object(owner, name, stand_in))


def batch_share(folder: Path, residues: int, jobs: int, real: bool) -> None:
    """From the call of `fold` to its return, with every default output."""
    import torch

    source, in_passes = write_jobs(folder, jobs, residues, 0.05 if real else 1), list[float]()
    data = write_weights(folder, 1 if real else None)
    settings = Settings(data=data, num_recycle=PASSES - 1, recycle_early_stop_tolerance=0)
    ends: list[float] = []

    def note(seconds: float) -> None:
        in_passes.append(seconds)
        ends.append(time.perf_counter())

    with ExitStack() as stack:
        torch.set_num_threads(1)  # The other core is for the helpers.
        if real:
            settings, on_pass = replace(settings, device="cpu"), lambda result: note(result.seconds)
        else:
            seconds, on_pass = plan(source, settings, gpu=CARD)[0].estimated_seconds_per_pass, None
            standing_in_for_a_card(stack, residues, seconds, note)
        started = time.perf_counter()
        results = fold(source, folder / "out", settings, on_pass=on_pass)
        elapsed = time.perf_counter() - started
    assert len(in_passes) == jobs * MODELS * PASSES and all(job.finished for job in results)
    share = sum(in_passes) / elapsed
    print(f"{jobs} jobs of {residues} residues: {sum(in_passes):.1f} s of {elapsed:.1f} s in passes, {share:.1%}")
    before, after = ends[0] - in_passes[0] - started, started + elapsed - ends[-1]
    steady = sum(in_passes) / (elapsed - before - after)
    print(f"Without the {before:.1f} s before the first pass and the {after:.1f} s after the last: {steady:.1%}")


def start_seconds(folder: Path, runs: int) -> None:
    """The passes have one thread, as on a GPU, so that a core is free to read the next model."""
    write_weights(folder, None)
    time.sleep(2)  # A file that has only just changed is always hashed again.
    seconds = []
    for run in range(1 + runs):
        started, one_thread = time.time(), {**os.environ, "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-P", "-c", START, folder, folder / f"out{run}"]
        ended = subprocess.run(command, check=True, capture_output=True, text=True, env=one_thread).stdout
        seconds.append(float(ended) - started)
    print(f"Outside passes: {seconds[0]:.1f} s the first time, then {statistics.median(seconds[1:]):.1f} s")


def checkpoint_seconds(folder: Path, runs: int) -> None:
    import torch

    from foldchunk.engine.predict.checkpoint import Checkpoints, Cursor
    from foldchunk.runtime.group import Group
    from foldchunk.runtime.shards import Shards

    residues = 1976  # 1 GB in bf16
    state = {"pair": torch.ones(residues, residues, 128, dtype=torch.bfloat16)}
    for room, described in (2**23, "no spare host memory"), (2**31, "room for a copy"):
        checkpoints, pauses, wholes = (
            Checkpoints(folder / "state", "key", Shards(Group(torch.device("cpu")), residues)),
            [],
            [],
        )
        for _ in range(runs):
            started = time.perf_counter()
            checkpoints.save(Cursor(1, 0), state, room)
            pauses.append(time.perf_counter() - started)
            assert checkpoints.finish(wait=True)
            wholes.append(time.perf_counter() - started)
        print(
            f"With {described}: the card waits {statistics.median(pauses):.2f} s of {statistics.median(wholes):.2f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["waits", "real", "start", "checkpoint"])
    parser.add_argument("--residues", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=5)
    parser.add_argument("--runs", type=int, default=3, help="for start and checkpoint, of which the median is given")
    options = parser.parse_args()
    logging.getLogger("foldchunk").addHandler(logging.NullHandler())
    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_CACHE_HOME"] = name  # No stand-in's time may pass for a card's.
        if options.what in ("waits", "real"):
            batch_share(Path(name), options.residues, options.jobs, real=options.what == "real")
        else:
            (start_seconds if options.what == "start" else checkpoint_seconds)(Path(name), options.runs)


if __name__ == "__main__":
    main()
