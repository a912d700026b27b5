"""This is the public function `compare`. docs/comparing.md explains what it finds."""

import logging
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.base.text import listed
from foldchunk.comparing.agreement import Agreement, NothingInCommonError, Reference
from foldchunk.comparing.crosslink_table import CrosslinkTable, read_crosslinks
from foldchunk.comparing.crosslinks import Ruler, check_proteins
from foldchunk.comparing.results import CROSSLINK_DISTANCE, Comparison
from foldchunk.comparing.sources import GivenFile, JobModels, find_models
from foldchunk.comparing.writer import ComparisonWriter, writers_for
from foldchunk.settings.flags import as_path

log = logging.getLogger(__name__)


class UnreadableModelsError(FoldchunkError):
    """Some models of a folder cannot be read. `comparisons` has what the others gave."""

    comparisons: list[Comparison]


def compare(
    sources: str | PathLike[str] | Iterable[str | PathLike[str]],
    *,
    reference: str | PathLike[str] | None = None,
    output: str | PathLike[str] | None = None,
    crosslinks: str | PathLike[str] | None = None,
    crosslink_distance: float = CROSSLINK_DISTANCE,
) -> list[Comparison]:
    """Return one comparison for each job of an output folder. PDB and mmCIF files count as one job.

    The reference is by default the job's best model, or the first file. With `output`, that folder gets the models
    superposed, the residues of each interface, a picture, and scripts for PyMOL and ChimeraX. If a folder has models
    that cannot be read, an error is raised at the end, and its `comparisons` has the rest. The links in the file
    `crosslinks` are measured in every structure, against `crosslink_distance` in Å unless the file has its own limits.
    """
    several = isinstance(sources, Iterable) and not isinstance(sources, str | bytes)
    paths = [as_path("SOURCE", each) for each in (sources if several else [sources])]  # type: ignore[union-attr]
    if not paths:
        raise InputError("There is nothing to compare. Give an output folder, or PDB or mmCIF files.")
    jobs = find_models(paths)
    known = None if reference is None else as_path("--reference", reference)
    if known and known.is_dir():
        raise InputError(f"--reference takes one PDB or mmCIF file, and {known} is a folder.")
    if table := None if crosslinks is None else read_crosslinks(crosslinks, crosslink_distance):
        check_proteins(table, jobs)
    writers: list[ComparisonWriter] | list[None] = [None] * len(jobs)
    if output is not None:
        writers = writers_for(as_path("--output", output), jobs, [*paths, known] if known else paths)
    shared = Reference(GivenFile(known).read()) if known else None

    comparisons, unrelated, unreadable = [], {}, dict[Path, InputError]()
    for job, writer in zip(jobs, writers, strict=True):
        try:
            with writer.opened() if writer else nullcontext():
                if comparison := _compare_job(job, shared, writer, unreadable, table):
                    comparisons.append(comparison)
        except NothingInCommonError as error:
            unrelated[job.name] = error
    if not comparisons:
        raise [*unreadable.values(), *unrelated.values()][0]
    if unrelated:  # A known structure may concern only some jobs of a screen.
        log.warning("These jobs are left out: %s. %s", listed(list(unrelated)), next(iter(unrelated.values())))
    if unreadable:
        opening = "These models are left out. Copy or fold them again:"
        failure = UnreadableModelsError("\n  ".join([opening, *map(str, unreadable.values())]))
        failure.comparisons = comparisons
        raise failure
    return comparisons


def _compare_job(
    job: JobModels,
    known: Reference | None,
    writer: ComparisonWriter | None,
    unreadable: dict[Path, InputError],
    table: CrosslinkTable | None,
) -> Comparison | None:
    """Compare those of a job's models that can be read, if any can, and add the others to `unreadable`."""
    is_own = known is not None and any(file.path.resolve() == known.assembly.path.resolve() for file in job.files)
    agreement, left_out = known and Agreement(known, job, is_own), []
    ruler = Ruler(table, job, known.assembly if known else None) if table else None
    for file in job.files:
        if agreement and file.path.resolve() == agreement.assembly.path.resolve():
            continue
        try:
            model = file.read()
        except InputError as error:
            if job.is_named:
                raise
            unreadable[file.path] = error
            left_out.append(file.path)
            continue
        if agreement:
            residue_map, motion = agreement.add(model)
            if writer:
                writer.add(agreement.assembly, residue_map, motion)
            del residue_map  # before the next is read
        else:
            agreement = Agreement(Reference(model), job, is_own=True)
        if ruler:
            ruler.add(model)
        del model
    if not agreement or len(left_out) == len(job.files):
        return None
    comparison = replace(agreement.result(left_out), crosslinks=ruler.result() if ruler else None)
    return replace(comparison, files=writer.finish(agreement, comparison)) if writer else comparison
