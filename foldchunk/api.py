"""Define `plan` and `fold` for programs. docs/dev/python.md has a worked example."""

from collections.abc import Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from foldchunk.base.errors import InputError
from foldchunk.inputs.reading import JobSource, read_jobs
from foldchunk.outputs.results import JobResult
from foldchunk.planning.hardware import Hardware, card_for
from foldchunk.planning.report import Plan, plan_jobs, plan_length
from foldchunk.protein.header_options import Copies
from foldchunk.protein.prediction import OnPass
from foldchunk.settings.fold import Settings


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
    """Return a plan for each job, or for a complex of that many residues, on the card `gpu` or on this machine."""
    settings = _or_default(settings)
    if gpu is not None and not isinstance(gpu, str):
        raise InputError(f"gpu names a type of GPU, such as 'a100-80gb'. Their number is Settings(gpus={gpu!r}).")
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
    from foldchunk.engine.launch import run_fold  # Planning does without the engine, and starts sooner.

    return run_fold(source, Path(outdir), _or_default(settings), on_pass=on_pass, **reading)


def refuse_without_chains(reading: Mapping[str, Any]) -> None:
    """Refuse the options that need chains, in a plan of a bare length."""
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
