"""From a job's finished models to its done marker.

Each step compares the folder with what it should hold and mends the difference. Copies of a command want the same
folder, so any of them may do this at once, and a kill is made good by doing it again. The summary is written
before the ranks that it names and before the job's other files, which are therefore stale only if it is.
"""

import csv
import logging
from collections.abc import Sequence
from dataclasses import replace

from foldchunk.base.errors import ClaimLostError, FoldchunkError, StoppedError
from foldchunk.outputs.archive import read_bytes
from foldchunk.outputs.file_names import RELAXED, JobFile, Kind
from foldchunk.outputs.folder import edits, moves, zipping
from foldchunk.outputs.folder.index import JobIndex
from foldchunk.outputs.folder.mending import faulty_kinds, mend
from foldchunk.outputs.folder.transaction import (
    Draft,
    FolderChangedError,
    clear_drafts,
    drafted_purposes,
    retry_on_change,
)
from foldchunk.outputs.formats.damage import is_whole
from foldchunk.outputs.formats.job_files import Heading, RankedJob
from foldchunk.outputs.formats.model_files import structure_writers
from foldchunk.outputs.relax.process import RelaxationError, is_relaxed, relaxed
from foldchunk.outputs.results import StoredModel, ranking_score
from foldchunk.outputs.scoring.interfaces import Interface
from foldchunk.protein.features import Msa
from foldchunk.protein.prediction import ModelId
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)

_PURPOSE = "job"


def withdraw_ranking(index: JobIndex) -> None:
    """The summary goes last, since other copies find ranked files by it."""
    _withdraw_all_but_summary(index)
    moves.take_wrong_ranks(index.all_files(), {})
    edits.withdraw(index, JobFile.SUMMARY)


def _withdraw_all_but_summary(index: JobIndex) -> None:
    for file in JobFile:  # The done marker is first.
        if file not in (JobFile.SUMMARY, JobFile.ARCHIVE):
            edits.withdraw(index, file)


class Finisher:
    def __init__(
        self, index: JobIndex, heading: Heading, settings: Settings, models: Sequence[ModelId], msa: Msa
    ) -> None:
        if not models:
            raise ValueError("a job needs at least one model")
        self._index, self._heading, self._settings, self._msa = index, heading, settings, msa
        self._tags = list(dict.fromkeys(model.tag for model in models))
        self._interfaces: dict[str, list[Interface]] = {}

    def finish(self) -> RankedJob:
        job = retry_on_change(self._settle, self._index.outdir)
        best = list(job.rank_of_tag)[: self._settings.num_relax]
        if retry_on_change(lambda: any(map(self._unrelaxed, best)), self._index.outdir):
            retry_on_change(lambda: zipping.unzip_job(self._index), self._index.outdir)
            for tag in best:
                self._relax(tag)
            job = retry_on_change(self._settle, self._index.outdir)
        if self._settings.zip:
            job = retry_on_change(self._zip, self._index.outdir)
        done = {_PURPOSE, "checksums", zipping.PURPOSE, *self._tags, *(f"{tag}.preview" for tag in self._tags)}
        retry_on_change(
            lambda: clear_drafts(self._index.outdir, self._index.job, done, self._index.guard), self._index.outdir
        )
        return job

    def _settle(self) -> RankedJob:
        if self._is_settled(job := self._look()):
            return job
        if self._index.archived():
            zipping.unzip_job(self._index)
            job = self._look()
        self._mend(job)
        if not self._is_settled(job := self._look()):
            raise FolderChangedError(f"another copy is ranking {self._index.job}")
        return job

    def _look(self) -> RankedJob:
        index, models = self._index, []
        for tag in self._tags:
            if stored := index.load(tag):
                models.append(stored)
            # In this order: a model that was being replaced when it was looked for is whole once its draft has gone.
            elif {tag, zipping.PURPOSE} & set(drafted_purposes(index.outdir, index.job)) or index.load(tag):
                raise FolderChangedError(f"another copy is replacing {index.job}, {tag}")
            else:
                raise FoldchunkError(
                    f"Files of {index.job}, {tag}, are missing from {index.outdir}. "
                    "Run the same command again to make them."
                )
        models.sort(key=lambda stored: -ranking_score(stored.result, self._settings.rank))
        return RankedJob(self._heading, self._settings, models, self._interfaces_of)

    def _is_settled(self, job: RankedJob) -> bool:
        ranks, folder = job.rank_of_tag, job.models[0].folder
        files = self._index.all_files() if folder == self._index.outdir else self._index.archived()
        return (
            all(stored.folder == folder for stored in job.models)
            and all(file == file.ranked(ranks.get(file.tag)) for file in files)
            and not any(faulty_kinds(stored, self._heading, self._settings.pae_json) for stored in job.models)
            and all(_is_written(job, file) for file in (JobFile.SUMMARY, *job.writers(self._msa)))
        )

    def _mend(self, job: RankedJob) -> None:
        index, ranks = self._index, job.rank_of_tag
        with index.draft(_PURPOSE) as own:
            edits.withdraw(index, JobFile.DONE)
            for stored in job.models:
                mend(stored, self._heading, self._settings.pae_json, own)
            if (summary := index.path(JobFile.SUMMARY)).exists() and not is_whole(summary):
                log.warning("%s is damaged; writing it again", summary.name)
            if new_ranking := not _is_written(job, JobFile.SUMMARY):
                _withdraw_all_but_summary(index)
                self._deal_with_others(job)
            moves.take_wrong_ranks(files := index.all_files(), ranks)
            if new_ranking:
                edits.keep_changed_job_file(index, JobFile.SUMMARY)
                edits.put_summary(index, job.summary, {}, own)
            index.remember(file.ranked(ranks.get(file.tag)) for file in files)
            moves.give_ranks(files, ranks)
            self._write_job_files(job, own)

    def _write_job_files(self, job: RankedJob, own: Draft) -> None:
        """The summary learns their checksums before they appear."""
        index, checksums = self._index, {}
        for file, writer in job.writers(self._msa).items():
            if not _is_written(job, file):
                if index.path(file).exists():
                    log.warning("%s is damaged or out of date; writing it again", index.path(file).name)
                    edits.keep_changed_job_file(index, file)
                own.write(name := index.path(file).name, writer)
                checksums[file] = edits.checksum_of(own.folder / name)
        edits.keep_changed_job_file(index, JobFile.SUMMARY)
        edits.put_summary(index, job.summary, checksums, own)
        for file in checksums:
            own.publish(index.path(file).name)

    def _deal_with_others(self, job: RankedJob) -> None:
        """The job's models that are not among those to rank."""
        index, demoted = self._index, []
        for tag in sorted(set(index.tags()) - set(self._tags)):
            if (stored := index.load(tag)) and stored.chains == job.chains:
                demoted += [tag] if index.had_a_rank(tag) else []
            else:
                set_aside_if_stale(index, tag, job.chains)
        if demoted:
            log.warning(
                "%s: these earlier models are not among this command's, so they lose their rank: %s. Their files stay.",
                *(index.job, ", ".join(demoted)),
            )

    def _interfaces_of(self, stored: StoredModel) -> list[Interface]:
        if "interfaces" in stored.record:
            return [Interface(**fields) for fields in stored.record["interfaces"]]
        if stored.tag not in self._interfaces:  # Release 0.1 did not record them.
            self._interfaces[stored.tag] = stored.result.interfaces()
        return self._interfaces[stored.tag]

    def _relax(self, tag: str) -> None:
        """A failure is only a warning."""
        index, stored = self._index, retry_on_change(lambda: self._unrelaxed(tag), self._index.outdir)
        if stored is None:
            return
        cif = stored.files[Kind.CIF, None]
        log.info("%s: relaxing rank %s", index.job, cif.rank)

        def publish() -> None:
            with index.draft(_PURPOSE) as own:
                writers = {replace(cif, kind=kind).name: writer for (kind, _), writer in of_relaxed.items()}
                for name, writer in writers.items():
                    own.write(name, writer)
                if earlier and self._unrelaxed(tag):
                    moves.supersede(earlier)
                for name in writers:
                    own.publish(name)

        earlier = [file for (kind, _), file in stored.files.items() if kind in RELAXED]
        try:
            of_relaxed = structure_writers(relaxed(self._heading.content(stored).structure, self._settings), *RELAXED)
            retry_on_change(publish, index.outdir)
        except (StoppedError, ClaimLostError):
            raise
        except (RelaxationError, FoldchunkError, OSError) as error:
            log.warning("%s: rank %s was not relaxed (%s); use %s", index.job, cif.rank, error, cif.name)

    def _unrelaxed(self, tag: str) -> StoredModel | None:
        stored = self._index.load(tag)
        return stored if stored and not is_relaxed(stored.result, self._settings) else None

    def _zip(self) -> RankedJob:
        if (job := self._settle()).models[0].folder == self._index.outdir:
            zipping.zip_job(self._index, job.models)
            job = self._settle()
        zipping.remove_originals(self._index)
        return job


def _is_written(job: RankedJob, file: JobFile) -> bool:
    path = file.path(job.models[0].folder, job.heading.name)
    try:
        return job.is_held_by(file, read_bytes(path)) if file in (JobFile.SUMMARY, *job.texts) else is_whole(path)
    except (FileNotFoundError, ValueError, AttributeError, csv.Error):
        return False


def set_aside_if_stale(index: JobIndex, tag: str, chains: tuple[str, ...]) -> bool:
    """Supersede a model that is incomplete or of other sequences, unless some copy is replacing it."""
    files = index.files(tag)
    if not files or tag in drafted_purposes(index.outdir, index.job):
        return False
    # In this order: a model that was being written when its files were seen is whole by now.
    if (stored := index.load(tag)) and stored.chains == chains:
        return False
    moves.supersede(files)
    return True
