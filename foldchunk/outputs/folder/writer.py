"""One job's files, from the first preview to the done marker."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from foldchunk.base.locks import Leases, require_held
from foldchunk.outputs.arrays import StoredArray
from foldchunk.outputs.file_names import JobFile, Kind, ModelFile, preview_path
from foldchunk.outputs.folder import edits, moves, zipping
from foldchunk.outputs.folder.extras import Extras, asked_for, held_by
from foldchunk.outputs.folder.finishing import Finisher, set_aside_if_stale, withdraw_ranking
from foldchunk.outputs.folder.index import JobIndex, Listed, job_result
from foldchunk.outputs.folder.transaction import Draft, FolderChangedError, retry_on_change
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
    listed: Listed
    settings: Settings
    leases: Leases = ()

    @property
    def name(self) -> str:
        return self.heading.name

    @cached_property
    def _index(self) -> JobIndex:
        index = JobIndex(self.outdir, self.name, self.listed.models)
        index.guard = partial(require_held, self.leases)
        return index

    def finished(self, model: ModelId, *keys: str) -> ModelResult | None:
        """The model's result, if it was written in full under such a key, with all that the settings ask to save."""
        stored = retry_on_change(lambda: self._finished(model, *keys), self.outdir)
        return stored.result if stored else None

    def stored(self) -> list[StoredModel]:
        """Every whole model that the job has, of any settings."""
        index = self._index

        def look() -> list[StoredModel]:
            tags = {*index.tags(), *(file.tag for file in index.archived())}
            return [stored for tag in sorted(tags) if (stored := index.load(tag))]

        return retry_on_change(look, self.outdir)

    def result(self) -> JobResult:
        """The job as it stands. It has no chains if it has no finished model."""
        return retry_on_change(lambda: job_result(self._index), self.outdir)

    def reopen(self) -> None:
        """A model is about to be predicted, so the job is no longer done."""
        retry_on_change(lambda: edits.withdraw(self._index, JobFile.DONE), self.outdir)

    def preview(self, result: PassResult) -> None:
        """Show the structure after a pass."""
        if result.last:
            return
        name = f"{result.model.tag}, preview after pass {result.recycle + 1}"
        text = as_cif(self.heading.structure(name, result.chains, result.positions, result.plddt))

        def publish() -> None:
            with self._index.draft(f"{result.model.tag}.preview") as own:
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
        before = retry_on_change(lambda: self._version(model), self.outdir)

        def theirs() -> StoredModel | None:
            return None if overwrite and self._version(model) == before else self._finished(model, key)

        def attempt() -> StoredModel:
            return theirs() or self._write(model, key, structure, prediction, record, theirs, first)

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
        job = Finisher(self._index, self.heading, self.settings, models, msa).finish()
        self._remove([*self.listed.partials, *(preview_path(self.outdir, self.name, model) for model in models)])
        best = job.models[0]
        log.info("%s: done. The best model is %s", self.name, best.result.cif_path)
        if len(job.chains) > 1:
            table = self._index.path(JobFile.INTERFACES).name
            log_verdict(self.name, job.names, job.interfaces_of(best), table, job.heading.bait_chains)
        return JobResult(
            self.name, job.chains, tuple(stored.result for stored in job.models), True, job.names, job.heading.ranges
        )

    def _finished(self, model: ModelId, *keys: str) -> StoredModel | None:
        if (stored := self._index.load(model.tag)) is None or stored.key not in keys:
            return None
        asked = asked_for(self.settings)
        held = held_by(stored) if asked else {}
        if not (lacking := [flag for flag in asked if flag not in held]):
            return stored
        self._index.require_unchanged(stored)  # Its files may have been given a rank meanwhile.
        what = f"the output of {', '.join(lacking)} is missing or cut short"
        self._index.tell_once(logging.INFO, f"{model.label(self.name)} is finished, but {what}. It runs again.")
        return None

    def _version(self, model: ModelId) -> object:
        """Changes when the model is written again."""
        stored = self._index.load(model.tag)
        return stored and stored.record

    def _write(
        self,
        model: ModelId,
        key: str,
        structure: PredictedStructure,
        prediction: Prediction,
        run: dict[str, Any],
        theirs: Callable[[], StoredModel | None],
        first: bool,
    ) -> StoredModel:
        content = ModelContent.of(structure, StoredArray.in_npy(prediction.arrays[PAE]), model, prediction)
        extras = Extras.of(prediction, structure, self.settings)
        earlier = self._index.load(model.tag)
        if earlier and (earlier.key, earlier.result.passes) == (key, prediction.passes):
            extras.keep_those_of(earlier)
        content = content.with_record(key=key, run=run, **self.heading.construct_fields, **extras.record_fields())
        arrays = ModelFile(self.outdir, self.name, model.tag, Kind.ARRAYS)
        writers = {
            (Kind.ARRAYS, None): content.write_arrays,
            **content.derived_writers(arrays.name, self.settings.pae_json),
            **extras.writers,
        }
        parts = *extras.moved, *writers, (Kind.RECORD, None)  # The record is last: it marks the model as complete.
        files = {part: replace(arrays, kind=part[0], recycle=part[1]) for part in parts}

        checksums = dict(edits.checksums_in(earlier.record)) if earlier and extras.kept else {}
        # This comes first, since a writer that can no longer finish must not oust one that can.
        checksums |= {files[part].part_name: edits.checksum_of(source) for part, source in extras.moved.items()}
        with self._index.draft(model.tag) as own:
            for part, writer in writers.items():
                own.write(files[part].name, writer)
                checksums[files[part].part_name] = edits.checksum_of(own.folder / files[part].name)
            own.write(files[Kind.RECORD, None].name, text_writer(edits.sealed(content.full_record, checksums)))
            if stored := theirs():
                return stored
            zipping.unzip_job(self._index)
            own.oust_rivals()
            if stored := theirs():
                return stored
            for part, source in extras.moved.items():
                own.adopt(files[part].name, source)
            # Older files give way only now that the new ones are on disk.
            self._make_way(own, model, key, structure.chains, extras, first)
            own.publish_together([file.name for file in files.values()])
        if stored := self._index.load(model.tag):
            return stored
        raise FolderChangedError(f"another copy is replacing {model.label(self.name)}")

    def _make_way(
        self, own: Draft, model: ModelId, key: str, chains: tuple[str, ...], extras: Extras, first: bool
    ) -> None:
        index = self._index
        edits.withdraw(index, JobFile.DONE)
        old_files, old = index.files(model.tag), index.load(model.tag)
        own.oust_rivals()  # If this writer has been ousted, the files just seen are its rival's.
        if old and old.key == key:
            replaced = [file for file in old_files if (file.kind, file.recycle) not in extras.kept]
            edits.keep_changed_files(old, replaced)
            for file in sorted(replaced, key=lambda file: file.kind is not Kind.RECORD):
                own.discard(file.path)
        elif results := _without_leftovers(own, old_files):
            moves.supersede(results)
        if any((file.kind, file.recycle) not in extras.kept for file in index.files(model.tag)):
            raise FolderChangedError(f"another copy is renaming the files of {model.label(self.name)}")
        earlier = {file.tag for file in self.listed.models} if first else set()
        stale = [tag for tag in sorted(earlier - {model.tag}) if set_aside_if_stale(index, tag, chains)]
        if stale or old_files:
            withdraw_ranking(index)  # It describes models that are gone.

    def _remove(self, paths: Sequence[Path]) -> None:
        def remove() -> None:
            for path in paths:
                path.unlink(missing_ok=True)

        retry_on_change(remove, self.outdir)


def _without_leftovers(own: Draft, files: Sequence[ModelFile]) -> list[ModelFile]:
    """Delete what a killed writer published of a model that it never completed, and return the other files."""
    leftovers = [] if any(file.kind is Kind.RECORD for file in files) else own.half_published()
    for file in files:
        if file.name in leftovers:
            own.discard(file.path)
    return [file for file in files if file.name not in leftovers]
