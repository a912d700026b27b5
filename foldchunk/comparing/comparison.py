"""This is the public function `compare`. docs/comparing.md explains what it finds."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike

from foldchunk.base.errors import InputError
from foldchunk.base.text import listed
from foldchunk.comparing.agreement import Agreement, NothingInCommonError, Reference
from foldchunk.comparing.results import Comparison
from foldchunk.comparing.sources import GivenFile, JobModels, find_models
from foldchunk.comparing.writer import ComparisonWriter, writers_for
from foldchunk.settings.flags import as_path

log = logging.getLogger(__name__)


def compare(
    sources: str | PathLike[str] | Iterable[str | PathLike[str]],
    *,
    reference: str | PathLike[str] | None = None,
    output: str | PathLike[str] | None = None,
) -> list[Comparison]:
    """Return one comparison for each job of an output folder. PDB and mmCIF files count as one job.

    The reference is by default the job's best model, or the first file. With `output`, that folder gets the models
    superposed, the residues of each interface, a picture, and scripts for PyMOL and ChimeraX.
    """
    several = isinstance(sources, Iterable) and not isinstance(sources, str | bytes)
    paths = [as_path("SOURCE", each) for each in (sources if several else [sources])]  # type: ignore[union-attr]
    if not paths:
        raise InputError("There is nothing to compare. Give an output folder, or PDB or mmCIF files.")
    jobs = find_models(paths)
    known = None if reference is None else as_path("--reference", reference)
    if known and known.is_dir():
        raise InputError(f"--reference takes one PDB or mmCIF file, and {known} is a folder.")
    writers: list[ComparisonWriter] | list[None] = [None] * len(jobs)
    if output is not None:
        writers = writers_for(as_path("--output", output), jobs, [*paths, known] if known else paths)
    shared = Reference(GivenFile(known).read()) if known else None

    comparisons, unrelated = [], {}
    for job, writer in zip(jobs, writers, strict=True):
        try:
            comparisons.append(_compare_job(job, shared, writer))
        except NothingInCommonError as error:
            unrelated[job.name] = error
    if not comparisons:
        raise next(iter(unrelated.values()))
    if unrelated:  # A known structure may concern only some jobs of a screen.
        log.warning("These jobs are left out: %s. %s", listed(list(unrelated)), next(iter(unrelated.values())))
    return comparisons


def _compare_job(job: JobModels, known: Reference | None, writer: ComparisonWriter | None) -> Comparison:
    agreement = Agreement(known or Reference(job.files[0].read()))
    itself = agreement.assembly.path.resolve()
    for file in job.files if known else job.files[1:]:
        if file.path.resolve() != itself:
            chain_map, motion = agreement.add(model := file.read())
            if writer:
                writer.add(agreement.assembly, model, chain_map, motion)
            del model  # before the next is read
    comparison = agreement.result(job)
    return replace(comparison, files=writer.finish(agreement, comparison)) if writer else comparison
