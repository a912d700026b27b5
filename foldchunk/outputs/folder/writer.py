"""Write one job's files, from the first preview to the done marker."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from foldchunk.base.locks import Leases, require_held
from foldchunk.outputs.arrays import StoredArray
from foldchunk.outputs.file_names import JobFile, Kind, ModelFile, preview_path
from foldchunk.outputs.folder import edits, moves, zipping
from foldchunk.outputs.folder.extras import Extras, asked_for, held_by
from foldchunk.outputs.folder.finishing import Finisher, set_aside_stale, withdraw_ranking
from foldchunk.outputs.folder.index import JobIndex, job_result
from foldchunk.outputs.folder.transaction import (
    FolderChangedError,
    Transaction,
    draft,
    job_transaction,
    retry_on_change,
)
from foldchunk.outputs.formats.job_files import Heading
from foldchunk.outputs.formats.model_files import ModelContent, text_writer
from foldchunk.outputs.formats.scores import fits_in_json
from foldchunk.outputs.formats.structure_text import as_cif
from foldchunk.outputs.results import JobResult, ModelResult, StoredModel
from foldchunk.outputs.scoring.interfaces import log_verdict
from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.features import Msa
from foldchunk.protein.prediction import MAX_RESIDUES_FOR_PAE_JSON, PAE, ModelId, PassResult, Prediction
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)


@dataclass
class JobWriter:
    """A writer keeps its state in the folder, so copies of a command may each use one for the same job.

    After writing a model, a copy calls `finish` if the job is complete, with the same models as every other copy.
    """

    outdir: Path
    heading: Heading
    listed: Sequence[ModelFile]  # when the command began
    settings: Settings
    leases: Leases = ()

    @property
    def name(self) -> str:
        return self.heading.name

    @cached_property
    def _index(self) -> JobIndex:
        return JobIndex(self.outdir, self.name, self.listed)

    def finished(self, model: ModelId, *keys: str) -> ModelResult | None:
        """Return the model's result, if it was written in full under such a key, with all that is to be saved."""
        stored = retry_on_change(lambda: self._if_finished(self._index.load(model.tag), keys), self.outdir)
        return stored.result if stored else None

    def stored(self) -> list[StoredModel]:
        """Return every whole model that the job has, of any settings."""
        index = self._index

        def look() -> list[StoredModel]:
            tags = {*index.tags(), *(file.tag for file in index.archived())}
            return [stored for tag in sorted(tags) if (stored := index.load(tag))]

        return retry_on_change(look, self.outdir)

    def result(self) -> JobResult:
        """Return the job as it stands. It has no chains if it has no finished model."""
        return retry_on_change(lambda: job_result(self._index), self.outdir)

    def reopen(self) -> None:
        """Remove the job's done marker, since a model is about to be predicted."""

        def withdraw() -> None:
            if self._index.path(JobFile.DONE).exists():
                with job_transaction(self.outdir, self.name, self.leases) as own:
                    edits.withdraw(self._index, JobFile.DONE, own)

        retry_on_change(withdraw, self.outdir)

    def preview(self, result: PassResult) -> None:
        """Show the structure after a pass."""
        if result.last:
            return
        name = f"{result.model.tag}, preview after pass {result.recycle + 1}"
        text = as_cif(self.heading.structure(name, result.chains, result.positions, result.plddt))

        def publish() -> None:
            with draft(self.outdir, self.name) as own:  # One file of one model needs no turn at the job.
                require_held(self.leases)
                own.put(preview_path(self.outdir, self.name, result.model).name, text_writer(text))

        retry_on_change(publish, self.outdir)

    def write(
        self,
        model: ModelId,
        key: str,
        prediction: Prediction,
        record: dict[str, Any],
        *,
        overwrite: bool = False,
        first: bool = True,
    ) -> ModelResult:
        """Write one model, without a rank, and take away the files of `prediction.arrays`.

        If another copy has written it meanwhile, that one stays, unless `overwrite` is given. A command's `first`
        write also sets aside the job's other models if they are incomplete or of other sequences.
        """
        structure = self.heading.structure(
            model.tag, prediction.residues.chains, prediction.positions, prediction.plddt
        )
        before = retry_on_change(lambda: self._index.load(model.tag), self.outdir) if overwrite else None
        if before and before.record.get("run") == record and not all(map(Path.exists, prediction.arrays.values())):
            overwrite = False  # This repeats a write that was killed after it had published the model.

        def attempt() -> StoredModel:
            earlier = self._index.load(model.tag)
            theirs = None if overwrite and _is_same_write(earlier, before) else self._if_finished(earlier, [key])
            return theirs or self._write(model, key, structure, prediction, record, earlier, first)

        stored = retry_on_change(attempt, self.outdir)
        self._remove([*prediction.arrays.values(), preview_path(self.outdir, self.name, model)])
        if obstacle := structure.pdb_obstacle:
            log.info("%s: writing mmCIF only, since the PDB format cannot hold %s", self.name, obstacle)
        if not fits_in_json(len(structure.plddt)) and not self.settings.pae_json:
            log.info(
                "Above %d residues the PAE is binary only, unless --pae-json is given: %s",
                *(MAX_RESIDUES_FOR_PAE_JSON, stored.result.arrays_path.name),
            )
        return stored.result

    def finish(self, models: Sequence[ModelId], *, msa: Msa) -> JobResult:
        """Rank these models, write the job's files, relax and zip. The job's other models stay, without a rank."""
        tags = list(dict.fromkeys(model.tag for model in models))
        job = Finisher(self._index, self.heading, self.settings, self.leases, tags, msa).finish()
        self._remove([preview_path(self.outdir, self.name, model) for model in models])
        best = job.models[0]
        log.info("%s: done. The best model is %s", self.name, best.result.cif_path)
        if len(job.chains) > 1:
            table = self._index.path(JobFile.INTERFACES).name
            log_verdict(self.name, job.names, job.interfaces_of(best), table, job.heading.bait_chains, job.supplied)
        results = tuple(stored.result for stored in job.models)
        return JobResult(self.name, job.chains, results, True, job.names, job.heading.ranges, job.heading.changes)

    def _if_finished(self, stored: StoredModel | None, keys: Sequence[str]) -> StoredModel | None:
        if stored is None or stored.key not in keys:
            return None
        asked = asked_for(self.settings)
        held = held_by(stored) if asked else {}
        if not (lacking := [flag for flag in asked if flag not in held]):
            return stored
        self._index.require_unchanged(stored)  # Its files may have been given a rank meanwhile.
        label, flags = stored.result.model.label(self.name), ", ".join(lacking)
        message = f"{label} is finished, but the output of {flags} is missing or cut short. It runs again."
        self._index.tell_once(logging.INFO, message)
        return None

    def _write(
        self,
        model: ModelId,
        key: str,
        structure: PredictedStructure,
        prediction: Prediction,
        run: dict[str, Any],
        earlier: StoredModel | None,
        first: bool,
    ) -> StoredModel:
        content = ModelContent.of(structure, StoredArray.in_npy(prediction.arrays[PAE]), model, prediction)
        extras = Extras.of(prediction, structure, self.settings)
        if earlier and (earlier.key, earlier.result.passes) == (key, prediction.passes):
            extras.keep_those_of(earlier)
        content = content.with_record(key=key, run=run, **self.heading.construct_fields, **extras.record_fields())
        arrays = ModelFile(self.outdir, self.name, model.tag, Kind.ARRAYS)
        writers = {
            (Kind.ARRAYS, None): content.write_arrays,
            **content.derived_writers(arrays.name, self.settings.pae_json),
            **extras.writers,
        }
        parts = *writers, (Kind.RECORD, None)  # The record is last: it marks the model as complete.
        files = {part: replace(arrays, kind=part[0], recycle=part[1]) for part in parts}

        checksums = dict(edits.checksums_in(earlier.record)) if earlier and extras.kept else {}
        with draft(self.outdir, self.name) as prepared:  # This is the slow part, so other writers do not wait for it.
            for part, writer in writers.items():
                checksums[files[part].part_name] = edits.checksum_of(prepared.write(files[part].name, writer))
            prepared.write(files[Kind.RECORD, None].name, text_writer(edits.sealed(content.full_record, checksums)))
            with job_transaction(self.outdir, self.name, self.leases) as own:
                if not _is_same_write(self._index.load(model.tag), earlier):
                    raise FolderChangedError(f"another worker has written {model.label(self.name)}")
                zipping.unzip_job(self._index, own)
                for file in files.values():
                    (prepared.folder / file.name).rename(own.folder / file.name)
                # Older files give way only now that the new ones are on disk.
                self._make_way(own, model, key, structure.chains, extras, first)
                own.publish_together([file.name for file in files.values()])
                if stored := self._index.load(model.tag):
                    return stored
        raise FolderChangedError(f"the files of {model.label(self.name)} have gone")

    def _make_way(
        self, own: Transaction, model: ModelId, key: str, chains: tuple[str, ...], extras: Extras, first: bool
    ) -> None:
        index = self._index
        edits.withdraw(index, JobFile.DONE, own)
        old_files, old = index.files(model.tag), index.load(model.tag)
        if old and old.key == key:
            replaced = [file for file in old_files if (file.kind, file.recycle) not in extras.kept]
            edits.keep_changed_files(old, replaced, own)
            for file in sorted(replaced, key=lambda file: file.kind is not Kind.RECORD):
                own.discard(file.path)
        elif old_files:
            moves.supersede(old_files, own)
        others = sorted({file.tag for file in self.listed} - {model.tag}) if first else []
        if set_aside_stale(index, others, chains, own) or old_files:
            withdraw_ranking(index, own)  # It describes models that are gone.

    def _remove(self, paths: Sequence[Path]) -> None:
        def remove() -> None:
            for path in paths:
                path.unlink(missing_ok=True)

        retry_on_change(remove, self.outdir)


def _is_same_write(one: StoredModel | None, other: StoredModel | None) -> bool:
    return (one and one.record) == (other and other.record)
