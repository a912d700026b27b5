"""One job's files, from the first preview to the done marker."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from foldchunk.errors import FoldchunkError, StoppedError
from foldchunk.features import Msa
from foldchunk.outputs import moves, zipping
from foldchunk.outputs.arrays import StoredArray
from foldchunk.outputs.extras import Extras, asked_for, held_by
from foldchunk.outputs.finishing import Finisher, set_aside_if_stale, withdraw_ranking
from foldchunk.outputs.index import JobIndex
from foldchunk.outputs.interfaces import log_verdict
from foldchunk.outputs.job_files import Heading
from foldchunk.outputs.layout import JobFile, Kind, Listed, ModelFile, preview_path
from foldchunk.outputs.model_files import ModelContent, text_writer
from foldchunk.outputs.reading import job_result
from foldchunk.outputs.results import JobResult, ModelResult, StoredModel
from foldchunk.outputs.scores import fits_in_json
from foldchunk.outputs.staging import Stage, missing, persevere, stage
from foldchunk.outputs.structure import Structure
from foldchunk.outputs.structure_text import as_cif
from foldchunk.prediction import MAX_RESIDUES_FOR_PAE_JSON, Array, ModelId, PassResult, Prediction
from foldchunk.settings import Settings

log = logging.getLogger(__name__)


class JobWriter:
    """All its state is in the folder, and it needs no lock: copies of a command may each use one for the same job.

    After writing a model, a copy calls `finish` if the job is complete, with the same models as every other copy.
    """

    def __init__(
        self,
        outdir: Path,
        heading: Heading,
        settings: Settings,
        listed: Callable[[], Listed],
        on_change: Callable[[], None],
    ) -> None:
        self.outdir, self.name = outdir, heading.name
        self._heading, self._settings, self._on_change = heading, settings, on_change
        self._listed, self._checked_earlier_models = listed, False

    @cached_property
    def _index(self) -> JobIndex:
        return JobIndex(self.outdir, self.name, self._listed().models)

    def finished(self, model: ModelId, key: str) -> ModelResult | None:
        """The model's result, if it was written in full under this key, with all that the settings ask to save."""
        stored = persevere(lambda: self._finished(model, key), self.outdir)
        return stored.result if stored else None

    def result(self) -> JobResult:
        """The job as it stands. It has no chains if it has no finished model."""
        return persevere(lambda: job_result(self._index), self.outdir)

    def reopen(self) -> None:
        """A model is about to be predicted, so the job is no longer done."""
        persevere(lambda: self._index.path(JobFile.DONE).unlink(missing_ok=True), self.outdir)

    def preview(self, result: PassResult) -> None:
        """Show the structure after a pass. A failure is only a warning."""
        if result.last:
            return
        name = f"{result.model.tag}, preview after pass {result.recycle + 1}"
        text = as_cif(self._heading.structure(name, result.chains, result.positions, result.plddt))

        def publish() -> None:
            with stage(self.outdir, self.name, f"{result.model.tag}.preview") as own:
                own.put(preview_path(self.outdir, self.name, result.model).name, text_writer(text))

        try:
            persevere(publish, self.outdir)
        except StoppedError:
            raise
        except FoldchunkError as error:
            self._index.tell_once(logging.WARNING, f"{self.name}: no preview. {error}")

    def write(
        self, model: ModelId, key: str, prediction: Prediction, record: dict[str, Any], *, overwrite: bool = False
    ) -> ModelResult:
        """Write one model, without a rank, and take away the files of `prediction.arrays`.

        If another copy has written it meanwhile, that one stays, unless `overwrite` is given.
        """
        structure = self._heading.structure(
            model.tag, prediction.residues.chains, prediction.positions, prediction.plddt
        )
        before = persevere(lambda: self._version(model), self.outdir)

        def theirs() -> StoredModel | None:
            return None if overwrite and self._version(model) == before else self._finished(model, key)

        def attempt() -> StoredModel:
            return theirs() or self._write(model, key, structure, prediction, record, theirs)

        stored = persevere(attempt, self.outdir)
        self._remove([*prediction.arrays.values(), preview_path(self.outdir, self.name, model)])
        if obstacle := structure.pdb_obstacle:
            log.info("%s: writing mmCIF only, since the PDB format cannot hold %s", self.name, obstacle)
        if not fits_in_json(len(structure.plddt)) and not self._settings.pae_json:
            log.info(
                "Above %d residues the PAE is binary only, unless --pae-json is given: %s",
                *(MAX_RESIDUES_FOR_PAE_JSON, stored.result.arrays_path.name),
            )
        return stored.result

    def finish(self, models: Sequence[ModelId], *, msa: Msa) -> JobResult:
        """Rank these models, write the job's files, relax and zip. The job's other models stay, without a rank."""
        finisher = Finisher(self._index, self._heading, self._settings, models, msa)
        job = finisher.finish()
        self._remove([*self._listed().partials, *(preview_path(self.outdir, self.name, model) for model in models)])
        if finisher.changed:
            self._on_change()
        best = job.models[0]
        log.info("%s: done. The best model is %s", self.name, best.result.cif_path)
        if len(job.chains) > 1:
            log_verdict(self.name, job.names, job.interfaces_of(best), self._index.path(JobFile.INTERFACES).name)
        return JobResult(self.name, job.chains, tuple(stored.result for stored in job.models), True, job.names)

    def _finished(self, model: ModelId, key: str) -> StoredModel | None:
        label, asked = f"{self.name}, model {model.number}, seed {model.seed}", asked_for(self._settings)
        for _ in range(2):  # Its files may be given a rank while they are looked at.
            if (stored := self._index.load(model.tag)) is None or stored.key != key:
                return None
            held = held_by(stored) if asked else {}
            if not (lacking := [flag for flag in asked if flag not in held]):
                return stored
        message = f"{label} is finished, but the output of {', '.join(lacking)} is missing or cut short. It runs again."
        self._index.tell_once(logging.INFO, message)
        return None

    def _version(self, model: ModelId) -> object:
        """Changes when the model is written again."""
        stored = self._index.load(model.tag)
        return stored and stored.record

    def _write(
        self,
        model: ModelId,
        key: str,
        structure: Structure,
        prediction: Prediction,
        run: dict[str, Any],
        theirs: Callable[[], StoredModel | None],
    ) -> StoredModel:
        content = ModelContent.of(structure, StoredArray.in_npy(prediction.arrays[Array.PAE]), model, prediction)
        extras = Extras.of(prediction, structure, self._settings)
        if (earlier := self._index.load(model.tag)) and (earlier.key, earlier.result.passes) == (
            key,
            prediction.passes,
        ):
            extras.keep_those_of(earlier)
        content = content.with_record(key=key, run=run, **extras.record_fields())
        arrays = ModelFile(self.outdir, self.name, model.tag, Kind.ARRAYS)
        writers = {
            (Kind.ARRAYS, None): content.write_arrays,
            **content.derived_writers(arrays.name, self._settings.pae_json),
            **extras.writers,
            (Kind.RECORD, None): content.write_record,  # last, since it marks the model as complete
        }
        files = {part: replace(arrays, kind=part[0], recycle=part[1]) for part in (*extras.moved, *writers)}

        for source in extras.moved.values():
            source.stat()  # A writer that can no longer finish must not oust one that can.
        with stage(self.outdir, self.name, model.tag) as own:
            for part, writer in writers.items():
                own.write(files[part].name, writer)
            if stored := theirs():
                return stored
            zipping.unzip_job(self._index)
            own.oust_rivals()
            if stored := theirs():
                return stored
            for part, source in extras.moved.items():
                own.adopt(files[part].name, source)
            # Older files give way only now that the new ones are on disk.
            self._make_way(own, model, key, structure.chains, extras)
            own.publish_together([file.name for file in files.values()])
        if stored := self._index.load(model.tag):
            return stored
        raise missing(files[Kind.RECORD, None].path)

    def _make_way(self, own: Stage, model: ModelId, key: str, chains: tuple[str, ...], extras: Extras) -> None:
        index = self._index
        index.path(JobFile.DONE).unlink(missing_ok=True)
        old_files, old = index.files(model.tag), index.load(model.tag)
        own.oust_rivals()  # If this writer has been ousted, the files just seen are its rival's.
        if old and old.key == key:
            for file in sorted(old_files, key=lambda file: file.kind is not Kind.RECORD):
                if (file.kind, file.recycle) not in extras.kept:
                    own.discard(file.path)
        elif results := _without_leftovers(own, old_files):
            moves.supersede(results)
        if any((file.kind, file.recycle) not in extras.kept for file in index.files(model.tag)):
            raise missing(self.outdir / f"{self.name}, {model.tag}")  # Another copy renamed one meanwhile.
        earlier = set() if self._checked_earlier_models else {file.tag for file in self._listed().models}
        stale = [tag for tag in sorted(earlier - {model.tag}) if set_aside_if_stale(index, tag, chains)]
        self._checked_earlier_models = True
        if stale or old_files:
            withdraw_ranking(index)  # It describes models that are gone.

    def _remove(self, paths: Sequence[Path]) -> None:
        def remove() -> None:
            for path in paths:
                path.unlink(missing_ok=True)

        persevere(remove, self.outdir)


def _without_leftovers(own: Stage, files: Sequence[ModelFile]) -> list[ModelFile]:
    """Delete what a killed writer published of a model that it never completed, and return the other files."""
    leftovers = [] if any(file.kind is Kind.RECORD for file in files) else own.half_published()
    for file in files:
        if file.name in leftovers:
            own.discard(file.path)
    return [file for file in files if file.name not in leftovers]
