"""The public functions. docs/python.md has a worked example."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

from foldchunk.errors import InputError
from foldchunk.inputs import Job, job_from_sequences, read_jobs
from foldchunk.inputs.job import MAX_RESIDUES, with_unique_names
from foldchunk.outputs import JobResult
from foldchunk.planning.hardware import Card, Hardware, card_named, cpu_card, gpu_card, uses_gpu
from foldchunk.planning.memory_plan import choose
from foldchunk.planning.plan import Plan, describe
from foldchunk.planning.workload import workload_of_job, workload_of_length
from foldchunk.settings import Settings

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
    if not isinstance(source, int):
        workloads = [workload_of_job(job, settings) for job in jobs_of(source, each_record)]
    elif 1 <= source <= MAX_RESIDUES:
        workloads = [workload_of_length(source, settings)]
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
    from foldchunk.engine.run import run  # This imports PyTorch, which planning does without.

    return run(partial(jobs_of, source, each_record), Path(outdir), settings or Settings())
