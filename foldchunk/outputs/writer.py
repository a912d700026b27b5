"""One job's files from the first model to the done marker, in an order that a kill cannot spoil."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.errors import FoldchunkError, InputError, StoppedError
from foldchunk.features import Msa
from foldchunk.files import atomic_path, write_text
from foldchunk.outputs import layout
from foldchunk.outputs.arrays import PaeMatrix
from foldchunk.outputs.layout import UNTRAINED_NOTICE, JobFile, Kind, ModelFile
from foldchunk.outputs.model_files import Writers, model_writers, structure_writers, untrained_mark
from foldchunk.outputs.ranking import metric_for, ranking_score
from foldchunk.outputs.relax import RelaxationError, relaxed_positions
from foldchunk.outputs.results import FORMAT_VERSION, JobResult, ModelResult, StoredModel, load_model
from foldchunk.outputs.scores import IPSAE_PAE_CUTOFF, fits_in_json, readable_json, write_json_with_pae
from foldchunk.outputs.structure import Structure, chain_names
from foldchunk.prediction import ModelId, Prediction

log = logging.getLogger(__name__)

MAX_JOB_NAME_BYTES = 150  # leaves room for the longest tag and a temporary suffix in a 255-byte name


class JobWriter:
    """Use it inside `lock_folder(outdir)`. All its state is in the folder."""

    def __init__(self, outdir: Path, job: str, *, description: str, untrained: bool) -> None:
        if not job or not job.isprintable() or "/" in job or len(os.fsencode(job)) > MAX_JOB_NAME_BYTES:
            raise InputError(
                f"{job!r} cannot start a file name. "
                f"A job's name needs 1 to {MAX_JOB_NAME_BYTES} bytes of printable text without '/'."
            )
        self.outdir = outdir
        self.name = f"{job}_UNTRAINED" if untrained else job
        self._description, self._untrained = description, untrained

    def finished(self, model: ModelId, key: str) -> ModelResult | None:
        """The model's result, if it was written in full under this key. If not, the job is no longer done."""
        with self._folder_errors():
            stored = load_model(self._files().get(model.tag, ()))
            if stored and stored.key == key:
                return stored.result
            self._path(JobFile.DONE).unlink(missing_ok=True)
            return None

    def write(self, model: ModelId, key: str, prediction: Prediction, record: dict[str, Any]) -> ModelResult:
        """Write one model, without a rank, and delete `prediction.pae_file`. A failure leaves that file."""
        structure = self._structure(model.tag, prediction.residues.chains, prediction.positions, prediction.plddt)
        unranked = ModelFile(self.outdir, self.name, model.tag, Kind.ARRAYS)
        with self._folder_errors():
            writers = model_writers(structure, model, key, prediction, record, unranked.path.name)
            self.outdir.mkdir(parents=True, exist_ok=True)
            self._path(JobFile.DONE).unlink(missing_ok=True)
            layout.remove_partial_files(self.outdir, self.name)
            # Older files give way only once the new ones are on disk.
            with _staged(unranked, writers):
                self._make_way(model, key, structure.chains)
            prediction.pae_file.unlink()
            return self._load([model])[0].result

    def finish(self, models: Sequence[ModelId], *, rank_by: str, msa: Msa) -> JobResult:
        """Rank these models and write the job's files. Its other models stay, without a rank."""
        with self._folder_errors():
            ranked = self._load(list(dict.fromkeys(models)))
            ranked.sort(key=lambda stored: -ranking_score(stored.result, rank_by))
            order, chains = [stored.result.model for stored in ranked], ranked[0].chains
            summary = readable_json(self._summary(ranked, rank_by))
            if not self._is_done(ranked, summary):
                self._withdraw_job_files()
                layout.remove_partial_files(self.outdir, self.name)
                self._supersede_other_inputs(chains)
                self._set_ranks(order)
                ranked = self._load(order)
                self._write_job_files(ranked, summary, msa)
            return JobResult(self.name, chains, tuple(stored.result for stored in ranked), finished=True)

    def relax(self, count: int, *, timeout: float) -> None:
        """Relax the `count` best models, for at most `timeout` seconds each. A failure is only a warning."""
        by_rank = {stored.result.rank: stored for stored in map(load_model, self._files().values()) if stored}
        for rank in sorted(rank for rank in by_rank if rank and rank <= count):
            result = by_rank[rank].result
            if result.relaxed_cif_path:
                continue
            log.info("%s: relaxing rank %d", self.name, rank)
            try:
                self._relax(by_rank[rank], timeout)
            except StoppedError:
                raise
            except (RelaxationError, FoldchunkError, OSError) as error:
                log.warning("%s: rank %d was not relaxed (%s); use %s", self.name, rank, error, result.cif_path.name)

    def _relax(self, stored: StoredModel, timeout: float) -> None:
        result = stored.result
        structure = self._structure(f"{result.model.tag}, relaxed", stored.chains, result.positions(), result.plddt())
        structure = replace(structure, positions=relaxed_positions(structure, timeout))
        file = ModelFile(self.outdir, self.name, result.model.tag, Kind.RELAXED_CIF, result.rank)
        for kind, write in structure_writers(structure, Kind.RELAXED_CIF, Kind.RELAXED_PDB).items():
            with atomic_path(replace(file, kind=kind).path) as partial:
                write(partial)

    def _make_way(self, model: ModelId, key: str, chains: tuple[str, ...]) -> None:
        old_files = self._files().get(model.tag, [])
        old = load_model(old_files)
        if old and old.key == key:
            old.result.record_path.unlink()
            for file in old_files:
                file.path.unlink(missing_ok=True)
        elif old_files:
            layout.supersede(old_files)
        if self._supersede_other_inputs(chains) or old_files:
            # The ranking and the plots describe models that are gone.
            self._withdraw_job_files()
            self._set_ranks([])

    def _supersede_other_inputs(self, chains: tuple[str, ...]) -> bool:
        """Set aside incomplete models and those of other sequences. True if there were any."""
        found = False
        for files in self._files().values():
            stored = load_model(files)
            if stored is None or stored.chains != chains:
                layout.supersede(files)
                found = True
        return found

    def _summary(self, ranked: Sequence[StoredModel], rank_by: str) -> dict[str, Any]:
        chains = ranked[0].chains
        models = []
        for rank, stored in enumerate(ranked, 1):
            result = stored.result
            cif = ModelFile(self.outdir, self.name, result.model.tag, Kind.CIF, rank)
            models.append(
                {
                    "rank": rank,
                    **asdict(result.model),
                    "file": cif.path.name,
                    "key": stored.key,
                    "ranking_score": round(ranking_score(result, rank_by), 2),
                    **stored.scores,
                    "mean_plddt": round(result.mean_plddt, 2),
                    "ptm": round(result.ptm, 4),
                    "iptm": None if result.iptm is None else round(result.iptm, 4),
                }
            )
        return {
            **untrained_mark(self._untrained),
            "format_version": FORMAT_VERSION,
            "job": self.name,
            "description": self._description,
            "rank_by": metric_for(ranked[0].result, rank_by),
            "ipsae_pae_cutoff": IPSAE_PAE_CUTOFF,
            "chains": dict(zip(chain_names(len(chains)), chains, strict=True)),
            "models": models,
        }

    def _is_done(self, ranked: Sequence[StoredModel], summary: str) -> bool:
        in_json = fits_in_json(PaeMatrix.in_npz(ranked[0].result.arrays_path))
        return (
            all(self._path(file).exists() for file in JobFile if in_json or file is not JobFile.PAE_JSON)
            and all(stored.result.rank == rank for rank, stored in enumerate(ranked, 1))
            and self._path(JobFile.SUMMARY).read_bytes() == summary.encode()
        )

    def _write_job_files(self, ranked: Sequence[StoredModel], summary: str, msa: Msa) -> None:
        from foldchunk.outputs import plots  # matplotlib is slow to import

        results, chains = [stored.result for stored in ranked], ranked[0].chains
        notice = f"\n{UNTRAINED_NOTICE}" if self._untrained else ""
        write_text(self._path(JobFile.SUMMARY), summary)
        if fits_in_json(pae := PaeMatrix.in_npz(results[0].arrays_path)):
            fields = {**untrained_mark(self._untrained), "max_predicted_aligned_error": ranked[0].max_pae}
            with atomic_path(self._path(JobFile.PAE_JSON)) as partial:
                write_json_with_pae(partial, fields, "predicted_aligned_error", pae)
        plots.plot_pae(self._path(JobFile.PAE_PLOT), self.name + notice, chains, results)
        plots.plot_plddt(self._path(JobFile.PLDDT_PLOT), self.name + notice, chains, results)
        plots.plot_coverage(self._path(JobFile.COVERAGE_PLOT), self.name + notice, chains, msa)
        write_text(self._path(JobFile.DONE), f"Best model: {results[0].cif_path.name}{notice}\n")

    def _withdraw_job_files(self) -> None:
        for file in JobFile:  # the done marker is first
            self._path(file).unlink(missing_ok=True)

    def _set_ranks(self, order: Sequence[ModelId]) -> None:
        files = [file for files in self._files().values() for file in files]
        layout.set_ranks(files, {model.tag: rank for rank, model in enumerate(order, 1)})

    def _load(self, models: Sequence[ModelId]) -> list[StoredModel]:
        if not models:
            raise ValueError("a job needs at least one model")
        files, loaded = self._files(), []
        for model in models:
            stored = load_model(files.get(model.tag, ()))
            if stored is None:
                raise FoldchunkError(
                    f"Files of {self.name}, {model.tag}, are missing from {self.outdir}. "
                    "Run the same command again to make them."
                )
            loaded.append(stored)
        return loaded

    def _files(self) -> dict[str, list[ModelFile]]:
        return {tag: files for (_, tag), files in layout.scan(self.outdir, self.name).items()}

    def _path(self, file: JobFile) -> Path:
        return file.path(self.outdir, self.name)

    def _structure(self, name: str, chains: tuple[str, ...], positions: np.ndarray, plddt: np.ndarray) -> Structure:
        return Structure(self.name, self._description, name, self._untrained, chains, positions, plddt)

    @contextmanager
    def _folder_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FoldchunkError(
                f"Cannot update {error.filename or self.outdir}: {error.strerror or error}. "
                "Check the free space and permissions there, then run the same command again."
            ) from error


@contextmanager
def _staged(file: ModelFile, writers: Writers) -> Iterator[None]:
    """Write the files under temporary names, run the block, then move them into place in order."""
    with ExitStack() as pending:
        for kind, write in reversed(writers.items()):
            write(pending.enter_context(atomic_path(replace(file, kind=kind).path)))
        yield
