"""Whole folds on one GPU, for the GPU report. Rows are saved as they are measured.

python -m benchmarks.whole_folds {passes,batch,ours,colabfold} ROWS.json

Alignments are random and weights untrained, and both are files, so neither program uses the network.
"""

import argparse
import json
import logging
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import torch

import foldchunk
from benchmarks.cpu_against_colabfold import COLABFOLD, write_weights
from foldchunk.base.files import write_text
from foldchunk.protein.residues import ALPHABET, UNKNOWN
from foldchunk.runtime.processors import visible_gpus

SKIPPED = 77  # the exit status when ColabFold is not installed
MEASURES = "passes", "batch", "ours", "colabfold"


@dataclass(frozen=True)
class FoldSizes:
    lengths: tuple[int, ...]  # of the passes beside ColabFold
    long_length: int  # One pass of this length follows those of the first.
    batch_length: int
    batch_jobs: int
    batch_models: int
    passes: int
    max_msa: tuple[int, int]
    blocks: int | None
    device: str

    @property
    def depth(self) -> str:
        return "{}:{}".format(*self.max_msa)

    @property
    def flags(self) -> list[str]:
        """For either program: one model, and no early stop."""
        model = f"--model-type alphafold2_multimer_v3 --num-models 1 --max-msa {self.depth}"
        return f"{model} --num-recycle {self.passes - 1} --recycle-early-stop-tolerance 0".split()

    @property
    def kernels(self) -> str:
        """A GPU that fell back to PyTorch's kernels must fail, and not be timed."""
        return "triton" if self.device == "cuda" else "torch"


FULL = FoldSizes((1000, 2000), 5128, 600, 3, 5, 4, (508, 2048), None, "cuda")
TINY = FoldSizes((12,), 20, 12, 2, 2, 2, (4, 4), 1, "cpu")


def write_alignment(path: Path, residues: int, sizes: FoldSizes, seed: int = 0) -> Path:
    """Two chains in ColabFold's format, whose unpaired rows together more than fill both MSAs."""
    random, half = np.random.default_rng(seed), residues // 2
    letters = np.frombuffer(ALPHABET[:UNKNOWN].encode(), np.uint8)
    queries = random.choice(letters, (2, half))
    lines = [f"#{half},{half}\t1,1", ">101\t102", queries.tobytes().decode()]
    for chain, query in enumerate(queries):
        shape = sum(sizes.max_msa) // 2 + 8, half
        rows = np.where(random.random(shape) < 0.5, random.choice(letters, shape), query)
        for index, row in enumerate([query, *rows]):
            name = f"row_{chain}_{index}" if index else 101 + chain
            lines += [f">{name}", "-" * half * chain + row.tobytes().decode() + "-" * half * (1 - chain)]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


def _timed_fold(
    source: Path, folder: Path, sizes: FoldSizes, models: int
) -> tuple[np.ndarray, np.ndarray, float, list[foldchunk.JobResult]]:
    """When each pass ended, what it took, when the fold ended, and its results. All default outputs are written."""
    settings = foldchunk.Settings(
        data=folder,
        device=sizes.device,
        kernels=sizes.kernels,
        model_type="alphafold2_multimer_v3",
        num_models=models,
        max_msa=sizes.max_msa,
        num_recycle=sizes.passes - 1,
        recycle_early_stop_tolerance=0,
    )
    heard: list[tuple[float, float | None]] = []
    started = time.perf_counter()
    jobs = foldchunk.fold(
        source,
        folder / f"out_{source.stem}",
        settings,
        on_pass=lambda result: heard.append((time.perf_counter() - started, result.seconds)),
    )
    ends, seconds = np.array(heard).T
    return ends, seconds, time.perf_counter() - started, jobs


def _timed_passes(folder: Path, residues: int, sizes: FoldSizes) -> dict:
    """By the same clock as ColabFold's, so whatever happens between two passes counts."""
    source = write_alignment(folder / f"job{residues}.a3m", residues, sizes)
    ends, seconds, _, (job,) = _timed_fold(source, folder, sizes, 1)
    run = json.loads(job.models[0].record_path.read_text())["run"]
    plan = run["plan"]
    return {
        "residues": residues,
        "seconds": statistics.median(np.diff(ends)) if len(ends) > 1 else seconds[0],
        "seconds_in_each_pass": seconds.tolist(),
        "planned_seconds": plan["estimated_seconds_per_pass"],
        "tensor_bytes": run["measured"]["peak_bytes"],
        "planned_tensor_bytes": plan["tensor_bytes"],
        "context_bytes": _bytes_outside_pytorch() if sizes.device == "cuda" else 0,
        "planned_context_bytes": plan["context_bytes"],
        "program": f"foldchunk {foldchunk.__version__} on {plan['device']}, with an MSA of {sizes.depth}",
    }


def _bytes_outside_pytorch() -> int:
    """The CUDA context, and whatever other processes hold on the card."""
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def passes(folder: Path, sizes: FoldSizes) -> Iterator[dict]:
    write_weights(folder, sizes.blocks)
    yield _timed_passes(folder, sizes.lengths[0], sizes)
    yield _timed_passes(folder, sizes.long_length, replace(sizes, passes=1))


def ours(folder: Path, sizes: FoldSizes) -> Iterator[dict]:
    """The passes that are set beside ColabFold's."""
    write_weights(folder, sizes.blocks)
    for length in sizes.lengths:
        yield _timed_passes(folder, length, sizes)


def batch(folder: Path, sizes: FoldSizes) -> Iterator[dict]:
    write_weights(folder, sizes.blocks, distinct=True)
    for job in range(sizes.batch_jobs):
        write_alignment(folder / "jobs" / f"job{job}.a3m", sizes.batch_length, sizes, seed=job)
    ends, seconds, wall, _ = _timed_fold(folder / "jobs", folder, sizes, sizes.batch_models)
    yield {
        "residues": sizes.batch_length,
        "passes": len(seconds),
        "seconds": wall,
        "busy_share": seconds.sum() / wall,
        "steady_share": seconds[1:].sum() / (wall - ends[0]),
    }


def colabfold(folder: Path, sizes: FoldSizes, python: str) -> Iterator[dict]:
    if subprocess.run([python, "-c", "import colabfold, alphafold, jax"], capture_output=True, check=False).returncode:
        print("ColabFold is not installed here. If it has its own environment, give --colabfold-python.")
        sys.exit(SKIPPED)
    write_weights(folder, sizes.blocks)
    program = python, "-c", COLABFOLD.format(bf16=True, blocks=sizes.blocks)
    # ColabFold 1.6.2 knows only this name for --use-fast-kernels. Later releases take both.
    flags = "--data", str(folder), *sizes.flags, "--use-pallas", str(sizes.device == "cuda")
    environment = {**os.environ, **({"JAX_PLATFORMS": "cpu"} if sizes.device == "cpu" else {})}
    for length in sizes.lengths:
        source, out = write_alignment(folder / f"job{length}.a3m", length, sizes), folder / f"out{length}"
        subprocess.run([*program, source, out, *flags], env=environment, check=False)  # The log decides.
        yield read_colabfold_log((out / "log.txt").read_text(), length, sizes)


def read_colabfold_log(log: str, residues: int, sizes: FoldSizes) -> dict:
    """It logs a pass once the scores are on the host. It ends with status 0 even after a failed prediction."""
    ends = [datetime.fromisoformat(stamp).timestamp() for stamp in re.findall(r"(?m)^(\S+ \S+) \S+ recycle=\d", log)]
    if len(ends) != sizes.passes:
        sys.exit(f"ColabFold finished {len(ends)} of {sizes.passes} passes at {residues:,} residues.")
    if "max_seq={}, max_extra_seq={}\n".format(*sizes.max_msa) not in log:
        sys.exit(f"ColabFold did not use an MSA of {sizes.depth}.")
    version = re.search(r"Running colabfold (.*)", log)
    return {
        "residues": residues,
        "seconds": statistics.median(np.diff(ends)),
        "fast_kernels": "Running on GPU" in log and not re.search("ignoring use_fast_kernels|falling back to XLA", log),
        "program": f"ColabFold {version[1] if version else 'of an unknown version'} in bf16",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=MEASURES)
    parser.add_argument("output", type=Path)
    parser.add_argument("--tiny", action="store_true", help="rehearse at toy sizes, on the CPU if there is no card")
    parser.add_argument("--colabfold-python", default=sys.executable, help="if ColabFold has its own environment")
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("foldchunk").setLevel(logging.INFO)
    measures = passes, batch, ours, partial(colabfold, python=options.colabfold_python)
    rows, sizes = [], replace(TINY, device="cuda" if visible_gpus() else "cpu") if options.tiny else FULL
    with tempfile.TemporaryDirectory() as folder:
        for row in measures[MEASURES.index(options.what)](Path(folder), sizes):
            rows.append(row)
            write_text(options.output, json.dumps(rows, indent=2))
            print(f"{row['residues']:,} residues: {row['seconds']:.2f} s")


if __name__ == "__main__":
    main()
