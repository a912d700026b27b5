"""The names of the files in an output folder, and moves between those names."""

import itertools
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

log = logging.getLogger(__name__)

UNTRAINED_NOTICE = "UNTRAINED: made with random weights. This is not a prediction."


class Kind(Enum):
    """The files of one model. The value is the word and the extension in the name."""

    RECORD = "record", "json"
    CIF = "unrelaxed", "cif"
    PDB = "unrelaxed", "pdb"
    SCORES = "scores", "json"
    RELAXED_CIF = "relaxed", "cif"
    RELAXED_PDB = "relaxed", "pdb"
    ARRAYS = "pae", "npz"
    # The ipsae script finds these two by replacing "pae" in the name of the arrays.
    IPSAE_PLDDT = "plddt", "npz"
    IPSAE_CONFIDENCE = "confidence", "json"


# The other kinds keep one name, so that a file can refer to them and stay valid when ranks change.
RANKED_KINDS = (Kind.CIF, Kind.PDB, Kind.SCORES, Kind.RELAXED_CIF, Kind.RELAXED_PDB)


class JobFile(Enum):
    """The files of a whole job. The value follows the job's name."""

    DONE = ".done.txt"
    SUMMARY = "_summary.json"
    PAE_JSON = "_predicted_aligned_error_v1.json"
    PAE_PLOT = "_pae.png"
    PLDDT_PLOT = "_plddt.png"
    COVERAGE_PLOT = "_coverage.png"

    def path(self, outdir: Path, job: str) -> Path:
        return outdir / f"{job}{self.value}"


@dataclass(frozen=True)
class ModelFile:
    outdir: Path
    job: str
    tag: str
    kind: Kind
    rank: int | None = None

    @property
    def path(self) -> Path:
        word, extension = self.kind.value
        rank = "" if self.rank is None else f"rank_{self.rank:03d}_"
        return self.outdir / f"{self.job}_{word}_{rank}{self.tag}.{extension}"

    def ranked(self, rank: int | None) -> "ModelFile":
        return replace(self, rank=rank if self.kind in RANKED_KINDS else None)


_KINDS = {kind.value: kind for kind in Kind}
_MODEL_FILE = re.compile(
    r"(?P<job>.+)_(?P<word>[a-z]+)_(?:rank_(?P<rank>\d{3}|[1-9]\d{3,})_)?"
    r"(?P<tag>alphafold2\w*_model_\d+_seed_-?\d+)\.(?P<extension>[a-z]+)"
)
_PARTIAL_FILE = re.compile(r"\.(?P<name>.+)\.\d+\.partial")


def scan(outdir: Path, job: str | None = None) -> dict[tuple[str, str], list[ModelFile]]:
    """The model files of one job or of all, by job and tag. The names alone say which rank a model has."""
    found: dict[tuple[str, str], list[ModelFile]] = {}
    for name in _names(outdir, job or ""):
        if (file := _parse(outdir, name)) and job in (None, file.job):
            found.setdefault((file.job, file.tag), []).append(file)
    return found


def set_ranks(files: Iterable[ModelFile], rank_of_tag: Mapping[str, int]) -> None:
    """Rename the files. Every wrong rank goes before any is given, so a kill never leaves one rank twice."""
    targets = {file: file.ranked(rank_of_tag.get(file.tag)) for file in files}
    taken = {file for file, target in targets.items() if file == target}
    moving = []
    for file in sorted(targets.keys() - taken, key=lambda file: (file.rank or 0, file.path)):
        if targets[file] in taken:  # the same file is there twice, under two ranks
            supersede([file])
        else:
            file.path.rename(file.ranked(None).path)
            taken.add(targets[file])
            moving.append(targets[file])
    for target in moving:
        target.ranked(None).path.rename(target.path)


def supersede(files: Sequence[ModelFile]) -> None:
    """Move a model's files, without their rank, into superseded/. Nothing there is overwritten."""
    root = files[0].outdir / "superseded"
    folders = (root / str(number) if number > 1 else root for number in itertools.count(1))
    names = [file.ranked(None).path.name for file in files]
    folder = next(folder for folder in folders if not any((folder / name).exists() for name in names))
    folder.mkdir(parents=True, exist_ok=True)
    log.warning("Moving older results of %s, %s, to %s", files[0].job, files[0].tag, folder)
    # The record goes first: without it the model no longer counts as finished.
    for file, name in sorted(zip(files, names, strict=True), key=lambda move: move[0].kind is not Kind.RECORD):
        file.path.rename(folder / (file.path.name if (folder / name).exists() else name))


def remove_partial_files(outdir: Path, job: str) -> None:
    """Delete what a killed run left half written."""
    job_files = {file.path(outdir, job).name for file in JobFile}
    for name in _names(outdir, f".{job}"):
        if match := _PARTIAL_FILE.fullmatch(name):
            model_file = _parse(outdir, match["name"])
            if match["name"] in job_files or (model_file and model_file.job == job):
                (outdir / name).unlink()


def _names(outdir: Path, prefix: str) -> list[str]:
    if not outdir.is_dir():
        return []
    # A batch leaves tens of thousands of files, too many to make a Path of each for every model.
    return sorted(name for name in os.listdir(outdir) if name.startswith(prefix))  # noqa: PTH208


def _parse(outdir: Path, name: str) -> ModelFile | None:
    match = _MODEL_FILE.fullmatch(name)
    if not match or (kind := _KINDS.get((match["word"], match["extension"]))) is None:
        return None
    return ModelFile(outdir, match["job"], match["tag"], kind, int(match["rank"]) if match["rank"] else None)
