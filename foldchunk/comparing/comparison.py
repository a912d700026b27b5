"""This is the public function `compare`. docs/judging.md explains what it finds."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Protocol

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.base.text import listed
from foldchunk.comparing.agreement import Agreement, NothingInCommonError, Reference
from foldchunk.comparing.assembly import Assembly
from foldchunk.comparing.crosslink_table import read_crosslinks
from foldchunk.comparing.crosslinks import Ruler, check_proteins
from foldchunk.comparing.residue_map import ResidueMap
from foldchunk.comparing.results import CROSSLINK_DISTANCE, Comparison
from foldchunk.comparing.sources import GivenFile, JobModels, find_models
from foldchunk.comparing.superposition import Motion
from foldchunk.comparing.writer import writers_for
from foldchunk.settings.flags import as_path

log = logging.getLogger(__name__)

Given = str | PathLike[str]
Paths = Given | Iterable[Given]


class UnreadableModelsError(FoldchunkError):
    """Some models of a folder cannot be read. `comparisons` has what the others gave."""

    comparisons: list[Comparison]


def compare(
    sources: Paths,
    *,
    reference: Given | None = None,
    output: Given | None = None,
    crosslinks: Given | None = None,
    crosslink_distance: float = CROSSLINK_DISTANCE,
) -> list[Comparison]:
    """Return one comparison for each job of an output folder. PDB and mmCIF files count as one job.

    The reference is by default the job's best model, or the first file. With `output`, that folder gets the models
    superposed, the residues of each interface, a picture, and scripts for PyMOL and ChimeraX. If a folder has models
    that cannot be read, an error is raised at the end, and its `comparisons` has the rest. Distances are in Å.
    """
    request = Request(sources, reference, crosslinks, crosslink_distance)
    writers = None if output is None else writers_for(as_path("--output", output), request.jobs, request.files_read)
    comparisons = request.compare(request.jobs, writers, request.known)
    request.raise_unreadable(comparisons)
    return list(filter(None, comparisons))


class Watcher(Protocol):
    """A watcher makes something of one job's models as they pass, since only one of them is held at a time."""

    def opened(self) -> AbstractContextManager[None]: ...

    def add(self, agreement: Agreement, model: Assembly, residue_map: ResidueMap, motion: Motion) -> None: ...

    def finish(self, agreement: Agreement, comparison: Comparison) -> tuple[Path, ...]: ...


class Request:
    """A request holds the checked arguments that `compare` and `report` share."""

    def __init__(self, sources: Paths, reference: Given | None, crosslinks: Given | None, distance: float) -> None:
        several = isinstance(sources, Iterable) and not isinstance(sources, str | bytes)
        self.paths = [as_path("SOURCE", each) for each in (sources if several else [sources])]  # type: ignore[union-attr]
        if not self.paths:
            raise InputError("There is nothing to compare. Give an output folder, or PDB or mmCIF files.")
        self.jobs = find_models(self.paths)
        self._reference = None if reference is None else as_path("--reference", reference)
        if self._reference and self._reference.is_dir():
            raise InputError(f"--reference takes one PDB or mmCIF file, and {self._reference} is a folder.")
        self.files_read = [*self.paths, self._reference] if self._reference else self.paths
        self._table = None if crosslinks is None else read_crosslinks(crosslinks, distance)
        if self._table:
            check_proteins(self._table, self.jobs)
        self._unreadable: dict[Path, InputError] = {}

    @cached_property
    def known(self) -> Reference | None:
        return Reference(GivenFile(self._reference).read()) if self._reference else None

    def compare(
        self, jobs: Sequence[JobModels], watchers: Sequence[Watcher] | None, known: Reference | None
    ) -> list[Comparison | None]:
        """Return each job's comparison, or None where it is left out. Raise the cause if all of them are."""
        comparisons, unrelated = list[Comparison | None](), {}
        for job, watcher in zip_longest(jobs, watchers or ()):
            try:
                with watcher.opened() if watcher else nullcontext():
                    comparisons.append(self._compare_job(job, known, watcher))
            except NothingInCommonError as error:
                comparisons.append(None)
                unrelated[job.name] = error
        if not any(comparisons):
            raise [*self._unreadable.values(), *unrelated.values()][0]
        if unrelated:  # A known structure may concern only some jobs of a screen.
            log.warning("These jobs are left out: %s. %s", listed(list(unrelated)), next(iter(unrelated.values())))
        return comparisons

    def raise_unreadable(self, comparisons: Sequence[Comparison | None]) -> None:
        if self._unreadable:
            opening = "These models are left out. Copy or fold them again:"
            failure = UnreadableModelsError("\n  ".join([opening, *map(str, self._unreadable.values())]))
            failure.comparisons = list(filter(None, comparisons))
            raise failure

    def _compare_job(self, job: JobModels, known: Reference | None, watcher: Watcher | None) -> Comparison | None:
        """Compare those of a job's models that can be read, if any can."""
        is_own = known is not None and any(file.path.resolve() == known.assembly.path.resolve() for file in job.files)
        agreement, left_out = known and Agreement(known, job, is_own), []
        ruler = Ruler(self._table, job, known.assembly if known else None) if self._table else None
        for file in job.files:
            if agreement and file.path.resolve() == agreement.assembly.path.resolve():
                continue
            try:
                model = file.read()
            except InputError as error:
                if job.is_named:
                    raise
                self._unreadable[file.path] = error
                left_out.append(file.path)
                continue
            if ruler:
                ruler.add(model)
            if agreement:
                residue_map, motion = agreement.add(model)
                if watcher:
                    watcher.add(agreement, model, residue_map, motion)
                del model, residue_map  # before the next is read
            else:
                agreement = Agreement(Reference(model), job, is_own=True)
        if not agreement or len(left_out) == len(job.files):
            return None
        comparison = replace(agreement.result(left_out), crosslinks=ruler.result() if ruler else None)
        return replace(comparison, files=watcher.finish(agreement, comparison)) if watcher else comparison
