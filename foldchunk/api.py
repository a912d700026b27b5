"""The public functions. docs/python.md has a worked example."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from foldchunk.errors import InputError
from foldchunk.inputs import Job, job_from_sequences, read_jobs
from foldchunk.inputs.job import MAX_RESIDUES, with_unique_names
from foldchunk.outputs import JobResult
from foldchunk.planning.hardware import Card, Hardware, card_named, cpu_card, gpu_card, uses_gpu
from foldchunk.planning.memory_plan import choose
from foldchunk.planning.plan import Plan, describe
from foldchunk.planning.workload import workload_of_job, workload_of_length
from foldchunk.settings import Settings

if TYPE_CHECKING:
    from foldchunk.engine.run import Display

# A file or folder as on the command line, or job names with their chains' sequences.
Input = str | PathLike[str] | Mapping[str, Sequence[str]]


def jobs_of(source: Input, each_record: bool) -> list[Job]:
    if isinstance(source, Mapping):
        return with_unique_names([job_from_sequences(name, chains) for name, chains in source.items()])
    return read_jobs(Path(source), each_record=each_record)


def _card(settings: Settings, gpu: str | None) -> Card:
    if gpu is not None and settings.device == "cpu":
        raise InputError("--gpu plans for a GPU, and --device cpu for the CPU. Give one of them.")
    if gpu is not None:
        return card_named(gpu)
    return gpu_card(0) if uses_gpu(settings) else cpu_card(settings.gpus)


def plan(
    source: Input | int,
    settings: Settings | None = None,
    *,
    gpu: str | None = None,
    each_record: bool = False,
) -> list[Plan]:
    """One plan for each job, or for a complex of that many residues. `gpu` names a card; else this machine."""
    settings = settings or Settings()
    if isinstance(source, str | PathLike | Mapping):
        workloads = [workload_of_job(job, settings) for job in jobs_of(source, each_record)]
    elif 1 <= source <= MAX_RESIDUES:
        workloads = [workload_of_length(int(source), settings)]
    else:
        raise InputError(f"--residues must be from 1 to {MAX_RESIDUES:,}; got {source}.")
    hardware = Hardware.of(_card(settings, gpu), settings)
    return [describe(choose(workload, hardware, settings.schedule), settings.schedule) for workload in workloads]


def fold(
    source: Input, outdir: str | PathLike[str], settings: Settings | None = None, *, each_record: bool = False
) -> list[JobResult]:
    """Fold every job into `outdir`, skipping what is finished and resuming what is not.

    If a job fails, the others still run and FoldchunkError is raised at the end.
    """
    return run_fold(source, Path(outdir), settings or Settings(), each_record)


def run_fold(
    source: Input, outdir: Path, settings: Settings, each_record: bool = False, display: "Display | None" = None
) -> list[JobResult]:
    if not isinstance(source, Mapping):
        # Checked before OUTDIR is made: with the two swapped, it would take the input's name.
        if not Path(source).exists():
            raise InputError(f"{source} does not exist. The input comes first, then the output folder.")
        if outdir.is_dir() and outdir.samefile(source):
            raise InputError(f"{outdir} is the input folder, so results would be read as input. Choose another.")
    from foldchunk.engine.run import run  # This imports PyTorch, which planning does without.

    return run(partial(jobs_of, source, each_record), outdir, settings, display)
