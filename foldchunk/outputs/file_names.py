"""Make and parse the names of the files in an output folder."""

import re
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

from foldchunk.protein.prediction import PAE, Array, ModelId
from foldchunk.settings.fold import ARRAYS

UNTRAINED_NOTICE = "UNTRAINED: made with random weights. This is not a prediction."


class Kind(Enum):
    """A kind is any file of one model but a saved array. Its value is the word and the extension in the name."""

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

    def __init__(self, word: str, extension: str) -> None:
        self.word, self.extension = word, extension


# What a model's file holds, by the name that its record gives it. The PAE is among the ARRAYS.
Content = Kind | Array
CONTENTS: dict[str, Content] = {each.name.lower(): each for each in Kind}
CONTENTS |= {name: array for name, array in ARRAYS.items() if array != PAE}
RELAXED = (Kind.RELAXED_CIF, Kind.RELAXED_PDB)
# These keep one name, so that a file can refer to them and stay valid when ranks change.
_NEVER_RANKED = (Kind.RECORD, Kind.ARRAYS, Kind.IPSAE_PLDDT, Kind.IPSAE_CONFIDENCE)


class JobFile(Enum):
    """A job file belongs to a whole job. Its value follows the job's name in the file's name."""

    DONE = ".done.txt"
    PAE_JSON = "_predicted_aligned_error_v1.json"
    INTERFACES = "_interfaces.csv"
    PAE_PLOT = "_pae.png"
    PLDDT_PLOT = "_plddt.png"
    COVERAGE_PLOT = "_coverage.png"
    INTERFACES_PLOT = "_interfaces.png"
    SUMMARY = "_summary.json"
    ARCHIVE = ".result.zip"

    def path(self, outdir: Path, job: str) -> Path:
        return outdir / f"{job}{self.value}"


@dataclass(frozen=True)
class ModelFile:
    folder: Path  # the output folder, or a job's zip file
    job: str
    tag: str
    kind: Content
    rank: int | None = None
    recycle: int | None = None  # for the structure after one of the passes

    @property
    def name(self) -> str:
        rank = "" if self.rank is None else f"rank_{self.rank:03d}_"
        recycle = "" if self.recycle is None else f".r{self.recycle}"
        return f"{self.job}_{self.kind.word}_{rank}{self.tag}{recycle}.{self.kind.extension}"

    @property
    def part_name(self) -> str:
        """Return a name for this file among those of its model, whatever the rank."""
        return self.kind.name.lower() + ("" if self.recycle is None else f".r{self.recycle}")

    @property
    def path(self) -> Path:
        return self.folder / self.name

    def ranked(self, rank: int | None) -> "ModelFile":
        return replace(self, rank=None if self.kind in _NEVER_RANKED else rank)


def preview_path(outdir: Path, job: str, model: ModelId) -> Path:
    """Return the path of the latest structure of an unfinished prediction."""
    return outdir / f"{job}_preview_{model.tag}.cif"


_KINDS = {(kind.word, kind.extension): kind for kind in CONTENTS.values()}
_MODEL_FILE = re.compile(
    r"(?P<job>.+)_(?P<word>" + "|".join(word for word, _ in _KINDS) + r")_(?:rank_(?P<rank>\d{3}|[1-9]\d{3,})_)?"
    r"(?P<tag>alphafold2\w*_model_\d+_seed_-?\d+)(?:\.r(?P<recycle>0|[1-9]\d*))?\.(?P<extension>[a-z]+)"
)


def parse(folder: Path, name: str) -> ModelFile | None:
    match = _MODEL_FILE.fullmatch(name)
    if not match or (kind := _KINDS.get((match["word"], match["extension"]))) is None:
        return None
    rank, recycle = (int(match[number]) if match[number] else None for number in ("rank", "recycle"))
    return ModelFile(folder, match["job"], match["tag"], kind, rank, recycle)
