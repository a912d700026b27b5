"""The public functions. docs/python.md has a worked example."""

import os
from collections.abc import Mapping
from functools import partial
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from foldchunk.base.errors import InputError
from foldchunk.base.units import MIB
from foldchunk.distributed.placement import placement_from_environment
from foldchunk.inputs.reading import JobSource, list_jobs, read_jobs
from foldchunk.outputs.results import JobResult
from foldchunk.planning.hardware import Hardware, card_for
from foldchunk.planning.report import Plan, plan_jobs, plan_length
from foldchunk.protein.prediction import OnPass
from foldchunk.protein.written import Copies
from foldchunk.settings.fold import Settings

if TYPE_CHECKING:
    from foldchunk.engine.command import Display

_PROCESS_BYTES = 200 * MIB  # less than Python holds once it has loaded PyTorch


def plan(
    source: JobSource | int,
    settings: Settings | None = None,
    *,
    gpu: str | None = None,
    each_record: bool = False,
    copies: Copies | None = None,
    jobname_prefix: str | None = None,
    range: str | None = None,
    mutations: str | None = None,
    bait: JobSource | None = None,
    all_pairs: bool = False,
) -> list[Plan]:
    """One plan for each job, or for a complex of that many residues. `gpu` names a card; else this machine."""
    settings = _or_default(settings)
    if gpu is not None and not isinstance(gpu, str):
        raise InputError(f"gpu is the name of a card, such as 'a100-80gb'. Their number is Settings(gpus={gpu!r}).")
    subject: Any = source
    of_chains: dict[str, Any] = {
        "copies": copies,
        "range": range,
        "mutations": mutations,
        "bait": bait,
        "all_pairs": all_pairs,
    }
    if not isinstance(source, Real):
        jobs = read_jobs(subject, each_record=each_record, jobname_prefix=jobname_prefix, **of_chains)
        return plan_jobs(jobs, settings, Hardware.of(card_for(settings, gpu), settings))
    refuse_without_chains(of_chains)
    return [plan_length(subject, settings, Hardware.of(card_for(settings, gpu), settings))]


def fold(
    source: JobSource,
    outdir: str | PathLike[str],
    settings: Settings | None = None,
    *,
    each_record: bool = False,
    copies: Copies | None = None,
    jobname_prefix: str | None = None,
    on_pass: OnPass | None = None,
    range: str | None = None,
    mutations: str | None = None,
    bait: JobSource | None = None,
    all_pairs: bool = False,
) -> list[JobResult]:
    """Fold every job into `outdir`, skipping what is finished and resuming what is not.

    `on_pass` is called with a PassResult after each pass. If it returns True, that prediction ends there.
    If a job fails, the others still run and FoldchunkError is raised at the end.
    """
    if not isinstance(outdir, str | PathLike):
        raise InputError(f"The second argument of fold is the output folder; got {type(outdir).__name__}.")
    if on_pass is not None and not callable(on_pass):
        raise InputError(f"on_pass must be a function that takes a PassResult; got {type(on_pass).__name__}.")
    reading: dict[str, Any] = {"each_record": each_record, "copies": copies, "jobname_prefix": jobname_prefix}
    reading |= {"range": range, "mutations": mutations, "bait": bait, "all_pairs": all_pairs}
    return run_fold(source, Path(outdir), _or_default(settings), on_pass=on_pass, **reading)


def run_fold(
    source: JobSource,
    outdir: Path,
    settings: Settings,
    *,
    display: "Display | None" = None,
    on_pass: OnPass | None = None,
    **reading: Any,
) -> list[JobResult]:
    """`reading` holds the keywords of `list_jobs`."""
    # Checked before OUTDIR is made: with the two swapped, it would take the input's name.
    if isinstance(source, str | PathLike):
        if not os.path.exists(source):  # noqa: PTH110  Path.exists raises for a pasted sequence, as too long a name.
            raise InputError(f"{str(source)[:300]} does not exist. The input comes first, then the output folder.")
        if outdir.is_dir() and outdir.samefile(source):
            raise InputError(f"{outdir} is the input folder, so results would be read as input. Choose another.")
    elif not isinstance(source, Mapping):
        list_jobs(source)  # It says what an input may be.
    processes = settings.gpus * settings.workers
    if placement_from_environment().size == 1 and processes * _PROCESS_BYTES > psutil.virtual_memory().total:
        raise InputError(f"This host's memory cannot hold {processes:,} processes. Lower --gpus or --workers.")
    from foldchunk.engine.launch import run  # Planning does without the engine, and starts sooner.

    return run(partial(list_jobs, source, **reading), outdir, settings, display, on_pass)


def refuse_without_chains(reading: Mapping[str, Any]) -> None:
    """For a plan of a bare length."""
    for name in "copies", "range", "mutations", "bait", "all_pairs":
        if reading[name] is not None and reading[name] is not False:
            flag = f"--{name.replace('_', '-')}"
            raise InputError(
                f"{flag} needs an input with chains. With --residues, give the length of the whole complex."
            )


def _or_default(settings: Settings | None) -> Settings:
    if not isinstance(settings, Settings | None):
        raise InputError(f"settings must be a Settings, such as Settings(num_models=1); got {type(settings).__name__}.")
    return settings or Settings()
