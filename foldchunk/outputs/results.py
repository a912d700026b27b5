"""Reading results back from an output folder."""

import json
import logging
import math
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.errors import InputError
from foldchunk.outputs.arrays import PaeMatrix, read_array
from foldchunk.outputs.layout import JobFile, Kind, ModelFile, scan
from foldchunk.outputs.ranking import ranking_score
from foldchunk.prediction import ModelId

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelResult:
    """One predicted structure of N residues. Ranking renames files, so paths hold until the next run."""

    model: ModelId
    rank: int | None  # from 1; None until the job is ranked
    mean_plddt: float
    ptm: float
    iptm: float | None  # None for a single chain
    cif_path: Path
    pdb_path: Path | None  # None where the PDB format cannot hold the model
    relaxed_cif_path: Path | None
    scores_path: Path
    arrays_path: Path
    record_path: Path

    def plddt(self) -> np.ndarray:
        """[N], from 0 to 100."""
        return read_array(self.arrays_path, "plddt")

    def pae(self) -> np.ndarray:
        """[N, N] in Å, memory-mapped: the error at the column's residue when aligned on the row's."""
        return PaeMatrix.in_npz(self.arrays_path).mapped()

    def positions(self) -> np.ndarray:
        """[N, 37, 3] in Å, unrelaxed, in AlphaFold's atom order. An atom that a residue lacks is at zero."""
        return read_array(self.arrays_path, "positions")


@dataclass(frozen=True)
class JobResult:
    name: str
    chains: tuple[str, ...]  # sequences, in input order
    models: tuple[ModelResult, ...]  # best first
    finished: bool  # if not, `models` holds those written so far


@dataclass(frozen=True)
class StoredModel:
    """A result with what only the writer needs."""

    result: ModelResult
    key: str
    chains: tuple[str, ...]
    scores: dict[str, Any]
    max_pae: float


def read_results(outdir: str | os.PathLike[str]) -> list[JobResult]:
    """Every job in the folder that has at least one finished model, by name."""
    outdir = Path(outdir)
    if not outdir.is_dir():
        raise InputError(f"{outdir} is not a folder.")
    stored_of_job: dict[str, list[StoredModel]] = {}
    for (job, _), files in scan(outdir).items():
        if stored := load_model(files):
            stored_of_job.setdefault(job, []).append(stored)
    jobs = []
    for job, models in sorted(stored_of_job.items()):
        finished = JobFile.DONE.path(outdir, job).exists()
        results = [stored.result for stored in models if stored.result.rank or not finished]
        results.sort(key=lambda result: (result.rank or math.inf, -ranking_score(result, "auto")))
        jobs.append(JobResult(job, models[0].chains, tuple(results), finished))
    return jobs


def load_model(files: Sequence[ModelFile]) -> StoredModel | None:
    """One model from its files, or None unless its record and every file that the record lists are there."""
    paths = {file.kind: file.path for file in files}
    if Kind.RECORD not in paths:
        return None
    try:
        record = json.loads(paths[Kind.RECORD].read_text(encoding="utf-8"))
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{paths[Kind.RECORD]} has result format {record['format_version']}, and this foldchunk "
                f"reads up to {FORMAT_VERSION}. Upgrade foldchunk, or use another folder."
            )
        if any(Kind[name.upper()] not in paths for name in record["files"]):
            return None
        PaeMatrix.in_npz(paths[Kind.ARRAYS])  # fails if an interrupted copy cut the file short
        scores = record["scores"]
        result = ModelResult(
            model=ModelId(**record["model"]),
            rank=next(file.rank for file in files if file.kind is Kind.CIF),
            mean_plddt=scores["mean_plddt"],
            ptm=scores["ptm"],
            iptm=scores["iptm"],
            cif_path=paths[Kind.CIF],
            pdb_path=paths.get(Kind.PDB),
            relaxed_cif_path=paths.get(Kind.RELAXED_CIF),
            scores_path=paths[Kind.SCORES],
            arrays_path=paths[Kind.ARRAYS],
            record_path=paths[Kind.RECORD],
        )
        return StoredModel(result, record["key"], tuple(record["chains"]), scores, record["max_pae"])
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        log.warning("%s, %s, has a damaged file and is not finished: %r", files[0].job, files[0].tag, error)
        return None
