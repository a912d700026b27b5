"""Take a job from its finished models to its done marker.

Finishing compares the folder with what it should hold and mends the difference, so a kill is made good by doing it
again. The summary is written before the ranks that it names and before the job's other files, which are therefore
stale only if it is.
"""

import csv
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from foldchunk.base.errors import ClaimLostError, FoldchunkError, StoppedError
from foldchunk.base.locks import Leases
from foldchunk.outputs.archive import read_bytes
from foldchunk.outputs.file_names import RELAXED, JobFile, Kind
from foldchunk.outputs.folder import edits, moves, zipping
from foldchunk.outputs.folder.index import JobIndex
from foldchunk.outputs.folder.mending import faulty_kinds, mend
from foldchunk.outputs.folder.transaction import Transaction, is_being_written, job_transaction, retry_on_change
from foldchunk.outputs.formats.damage import is_whole
from foldchunk.outputs.formats.job_files import Heading, RankedJob
from foldchunk.outputs.formats.model_files import Writers, structure_writers
from foldchunk.outputs.relax.process import RelaxationError, is_relaxed, relaxed
from foldchunk.outputs.results import StoredModel, ranking_score
from foldchunk.outputs.scoring.interfaces import Interface, supplied_last
from foldchunk.protein.features import Msa
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)


def withdraw_ranking(index: JobIndex, own: Transaction) -> None:
    """Remove the job's ranks and its own files. The summary goes last, since readers find ranked files by it."""
    _withdraw_all_but_summary(index, own)
    moves.take_wrong_ranks(index.all_files(), {}, own)
    edits.withdraw(index, JobFile.SUMMARY, own)


def _withdraw_all_but_summary(index: JobIndex, own: Transaction) -> None:
    for file in JobFile:  # The done marker is first.
        if file not in (JobFile.SUMMARY, JobFile.ARCHIVE):
            edits.withdraw(index, file, own)


@dataclass
class Finisher:
    index: JobIndex
    heading: Heading
    settings: Settings
    leases: Leases
    tags: Sequence[str]  # of the models to rank
    msa: Msa
    _interfaces: dict[str, list[Interface]] = field(default_factory=dict)

    def finish(self) -> RankedJob:
        outdir = self.index.outdir
        if self.settings.num_relax:
            ranked = retry_on_change(partial(self._settle, zipped=False), outdir)
            for stored in ranked.models[: self.settings.num_relax]:
                self._relax(stored.tag)
        return retry_on_change(partial(self._settle, zipped=self.settings.zip), outdir)

    def _settle(self, zipped: bool) -> RankedJob:
        index = self.index
        with suppress(_MissingModelError):  # Only the job's writer can be sure of that.
            is_at_rest = not is_being_written(index.outdir, index.job) and (not zipped or zipping.is_zipped(index))
            if is_at_rest and self._is_settled(job := self._look()):
                return job
        with job_transaction(index.outdir, index.job, self.leases) as own:
            own.discard_drafts()
            if not self._is_settled(job := self._look()):
                if index.archived():
                    zipping.unzip_job(index, own)
                    job = self._look()
                self._mend_and_rank(job, own)
                self._write_job_files(job := self._look(), own)
            if zipped:
                zipping.zip_job(index, job.models, own)
                job = self._look()
            return job

    def _look(self) -> RankedJob:
        index, models = self.index, []
        for tag in self.tags:
            if (stored := index.load(tag)) is None:
                raise _MissingModelError(
                    f"Files of {index.job}, {tag}, are missing from {index.outdir}. "
                    "Run the same command again to make them."
                )
            models.append(stored)
        models.sort(key=lambda stored: -ranking_score(stored.result, self.settings.rank))
        return RankedJob(self.heading, self.settings, models, self._interfaces_of)

    def _is_settled(self, job: RankedJob) -> bool:
        ranks, folder = job.rank_of_tag, job.models[0].folder
        files = self.index.all_files() if folder == self.index.outdir else self.index.archived()
        return (
            all(stored.folder == folder for stored in job.models)
            and all(file == file.ranked(ranks.get(file.tag)) for file in files)
            and not any(faulty_kinds(stored, self.heading, self.settings.pae_json) for stored in job.models)
            and all(_is_written(job, file) for file in (JobFile.SUMMARY, *job.writers(self.msa)))
        )

    def _mend_and_rank(self, job: RankedJob, own: Transaction) -> None:
        index, ranks = self.index, job.rank_of_tag
        edits.withdraw(index, JobFile.DONE, own)
        for stored in job.models:
            mend(stored, self.heading, self.settings.pae_json, own)
        if (summary := index.path(JobFile.SUMMARY)).exists() and not is_whole(summary):
            log.warning("%s is damaged; writing it again", summary.name)
        if new_ranking := not _is_written(job, JobFile.SUMMARY):
            _withdraw_all_but_summary(index, own)
            self._deal_with_others(job, own)
        moves.take_wrong_ranks(files := index.all_files(), ranks, own)
        if new_ranking:
            edits.keep_changed_job_file(index, JobFile.SUMMARY, own)
            edits.put_summary(index, job.summary, {}, own)
        index.remember(file.ranked(ranks.get(file.tag)) for file in files)
        moves.give_ranks(files, ranks, own)

    def _write_job_files(self, job: RankedJob, own: Transaction) -> None:
        """Write those that are missing or wrong. The summary learns their checksums before they appear."""
        index, checksums = self.index, {}
        for file, writer in job.writers(self.msa).items():
            if not _is_written(job, file):
                if index.path(file).exists():
                    log.warning("%s is damaged or out of date; writing it again", index.path(file).name)
                    edits.keep_changed_job_file(index, file, own)
                checksums[file] = edits.checksum_of(own.write(index.path(file).name, writer))
        edits.keep_changed_job_file(index, JobFile.SUMMARY, own)
        edits.put_summary(index, job.summary, checksums, own)
        for file in checksums:
            own.publish(index.path(file).name)

    def _deal_with_others(self, job: RankedJob, own: Transaction) -> None:
        """Set aside the job's other models if they are stale, and name those that only lose their rank."""
        index, others = self.index, sorted(set(self.index.tags()) - set(self.tags))
        set_aside_stale(index, others, job.chains, own)
        demoted = [tag for tag in others if index.had_a_rank(tag) and index.load(tag)]
        if demoted:
            log.warning(
                "%s: these earlier models are not among this command's, so they lose their rank: %s. Their files stay.",
                *(index.job, ", ".join(demoted)),
            )

    def _interfaces_of(self, stored: StoredModel) -> list[Interface]:
        if "interfaces" in stored.record:
            recorded = [Interface(**fields) for fields in stored.record["interfaces"]]
            return supplied_last(recorded, stored.result.supplied)
        if stored.tag not in self._interfaces:  # Release 0.1 did not record them.
            self._interfaces[stored.tag] = stored.result.interfaces()
        return self._interfaces[stored.tag]

    def _relax(self, tag: str) -> None:
        """Relax a model, unless that has been done. A failure is only a warning."""
        index, stored = self.index, retry_on_change(partial(self._unrelaxed, tag), self.index.outdir)
        if stored is None:
            return
        cif = stored.files[Kind.CIF, None]
        log.info("%s: relaxing rank %s", index.job, cif.rank)
        try:
            writers = structure_writers(relaxed(self.heading.content(stored).structure, self.settings), *RELAXED)
            retry_on_change(partial(self._publish_relaxed, tag, writers), index.outdir)
        except (StoppedError, ClaimLostError):
            raise
        except (RelaxationError, FoldchunkError, OSError) as error:
            log.warning("%s: rank %s was not relaxed (%s); use %s", index.job, cif.rank, error, cif.name)

    def _publish_relaxed(self, tag: str, writers: Writers) -> None:
        with job_transaction(self.index.outdir, self.index.job, self.leases) as own:
            zipping.unzip_job(self.index, own)
            if stored := self._unrelaxed(tag):
                cif = stored.files[Kind.CIF, None]
                paths = [own.write(replace(cif, kind=kind).name, writer) for (kind, _), writer in writers.items()]
                if earlier := [file for file in stored.files.values() if file.kind in RELAXED]:
                    moves.supersede(earlier, own)
                for path in paths:
                    own.publish(path.name)

    def _unrelaxed(self, tag: str) -> StoredModel | None:
        stored = self.index.load(tag)
        return stored if stored and not is_relaxed(stored.result, self.settings) else None


class _MissingModelError(FoldchunkError):
    """A model that is to be ranked is not in the folder."""


def _is_written(job: RankedJob, file: JobFile) -> bool:
    path = file.path(job.models[0].folder, job.heading.name)
    try:
        return job.is_held_by(file, read_bytes(path)) if file in (JobFile.SUMMARY, *job.texts) else is_whole(path)
    except (FileNotFoundError, ValueError, AttributeError, csv.Error):
        return False


def set_aside_stale(index: JobIndex, tags: Iterable[str], chains: tuple[str, ...], own: Transaction) -> bool:
    """Supersede those of these models that are incomplete or of other sequences. Return whether there were any."""
    stale = [tag for tag in tags if index.files(tag) and not ((stored := index.load(tag)) and stored.chains == chains)]
    for tag in stale:
        moves.supersede(index.files(tag), own)
    return bool(stale)
