"""Read a model's results from its record and its files, and score them for ranking."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.files import NewerFormatError, from_versioned
from foldchunk.outputs.archive import read_bytes
from foldchunk.outputs.arrays import StoredArray, read_array
from foldchunk.outputs.file_names import CONTENTS, Content, Kind, ModelFile
from foldchunk.outputs.scoring.interfaces import Interface, Supplied, find_interfaces, supplied_last, supplied_pairs
from foldchunk.outputs.scoring.pair_scores import dockq
from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.chain_names import chain_names
from foldchunk.protein.features import Ranges, Residues
from foldchunk.protein.prediction import Array, ModelId, PassScores, Prediction
from foldchunk.settings.fold import ARRAYS, FLAG_OF, RANK_METRICS, SAVED_BY

FORMAT_VERSION = 1

# One of a model's files, whatever its rank: the kind, and the recycle if it is the structure after a pass.
Part = tuple[Content, int | None]


@dataclass(frozen=True)
class ModelResult:
    """A model result holds the scores and the files of one predicted structure of N residues.

    Ranking renames files, so paths hold until the next run. After --zip they are names inside JOB.result.zip,
    which the methods still read.
    """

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
    passes: int = 0
    cut_short: bool = False  # `on_pass` ended it before its last pass
    # These are there only if they were asked for.
    recycle_paths: tuple[Path, ...] = ()
    array_paths: Mapping[str, Path] = field(default_factory=dict, hash=False)  # every saved array, by its name
    written_recycle: int = 0  # the pass that all of this is from, counted from 0: the last, or with --patience the best
    ipsae: float | None = None  # the highest of any two chains that were not supplied together, if there are any
    supplied: Supplied = field(default_factory=dict, hash=False)

    def chain_pair_ipsae(self) -> np.ndarray:
        """Return the ipSAE of each pair of chains: [chains, chains], symmetric, with NaN on the diagonal."""
        return np.array(read_record(self.record_path)["scores"]["chain_pair_ipsae"], float)

    def interfaces(self) -> list[Interface]:
        """Return the pairs of chains that touch, best first, with the supplied ones last."""
        record = read_record(self.record_path)
        if "interfaces" in record:
            return supplied_last([Interface(**fields) for fields in record["interfaces"]], self.supplied)
        # Release 0.1 did not record them.
        structure = PredictedStructure("", "", "", False, tuple(record["chains"]), self.positions(), self.plddt())
        return find_interfaces(
            structure, record["scores"], dockq(StoredArray.in_npz(self.arrays_path, "pae"), structure)
        )

    def plddt(self) -> np.ndarray:
        """Return each residue's pLDDT: [N], from 0 to 100."""
        return read_array(self.arrays_path, "plddt")

    def pae(self) -> np.ndarray:
        """Return the PAE: [N, N] in Å, memory-mapped, the error at the column's residue when aligned on the row's."""
        return StoredArray.in_npz(self.arrays_path, "pae").mapped()

    def positions(self) -> np.ndarray:
        """Return the unrelaxed coordinates: [N, 37, 3] in Å, in AlphaFold's atom order, with absent atoms at zero."""
        return read_array(self.arrays_path, "positions")

    def single_representation(self) -> np.ndarray:
        """Return the first row of the MSA representation: [N, 256], memory-mapped."""
        return self._mapped("single")

    def pair_representation(self) -> np.ndarray:
        """Return the pair representation: [N, N, 128], memory-mapped."""
        return self._mapped("pair")

    def distogram(self) -> np.ndarray:
        """Return the logits over the distance between beta carbons: [N, N, 64], memory-mapped."""
        return self._mapped("distogram")

    def distogram_bin_edges(self) -> np.ndarray:
        """Return the edges between the distogram's bins: [63] in Å. The first and last bins are open."""
        return read_array(self._saved("distogram"), "bin_edges")

    def contacts(self) -> np.ndarray:
        """Return the probability that two beta carbons are within 8 Å: [N, N], memory-mapped."""
        return self._mapped("contacts")

    def _mapped(self, name: str) -> np.ndarray:
        path, member = self._saved(name), ARRAYS[name].member
        return (StoredArray.in_npz(path, member) if member else StoredArray.in_npy(path)).mapped()

    def _saved(self, name: str) -> Path:
        if name not in self.array_paths:
            flag = next(FLAG_OF[setting] for setting, arrays in SAVED_BY.items() if ARRAYS[name] in arrays)
            raise InputError(f"{self.cif_path.stem} was folded without {flag}. Fold it again with that flag.")
        return self.array_paths[name]


@dataclass(frozen=True)
class JobResult:
    name: str
    chains: tuple[str, ...]  # sequences, in input order
    models: tuple[ModelResult, ...]  # best first
    finished: bool  # if not, `models` holds those written so far
    names: tuple[str, ...] = ()  # the user's name for each chain, "" where there is none, followed by its changes
    ranges: tuple[Ranges, ...] = ()  # for each chain, if any is a construct: the first and last residue of each part
    changes: tuple[str, ...] = ()  # for each chain, if any is a construct: its ranges and mutations, as `41-85 H50A`

    def residue_numbers(self) -> np.ndarray:
        """Return each residue's number in its whole chain, as in the structure files: [N]."""
        return Residues.of(self.chains, self.ranges).residue_index + 1


@dataclass(frozen=True)
class StoredModel:
    """A stored model holds a result with its record and files, which only the writer needs."""

    result: ModelResult
    record: Mapping[str, Any]
    files: Mapping[Part, ModelFile]

    @classmethod
    def of(cls, record: Mapping[str, Any], found: Iterable[ModelFile]) -> "StoredModel | None":
        """Build a model from its record and files, or return None if a file that every model has is missing."""
        files = {(file.kind, file.recycle): file for file in found}
        if not files.keys() >= {(Kind.RECORD, None), *required_parts(record)}:
            return None
        paths = {kind: file.path for (kind, recycle), file in files.items() if recycle is None}
        recycles = {recycle: file.path for (_, recycle), file in files.items() if recycle is not None}
        StoredArray.in_npz(paths[Kind.ARRAYS], "pae")  # fails if an interrupted copy cut the file short
        scores, arrays = record["scores"], {kind.name: path for kind, path in paths.items() if isinstance(kind, Array)}
        supplied = record.get("run", {}).get("supplied", {})
        predicted = set(combinations(range(len(record["chains"])), 2)).difference(supplied_pairs(supplied))
        result = ModelResult(
            model=ModelId(**record["model"]),
            rank=files[Kind.CIF, None].rank,
            mean_plddt=scores["mean_plddt"],
            ptm=scores["ptm"],
            iptm=scores["iptm"],
            cif_path=paths[Kind.CIF],
            pdb_path=paths.get(Kind.PDB),
            relaxed_cif_path=paths.get(Kind.RELAXED_CIF),
            scores_path=paths[Kind.SCORES],
            arrays_path=paths[Kind.ARRAYS],
            record_path=paths[Kind.RECORD],
            passes=record["passes"],
            written_recycle=record.get("written_recycle", record["passes"] - 1),
            cut_short=record.get("cut_short", False),
            recycle_paths=tuple(recycles[recycle] for recycle in sorted(recycles)),
            array_paths=arrays,
            ipsae=max((scores["chain_pair_ipsae"][a][b] for a, b in predicted), default=None),
            supplied=supplied,
        )
        return cls(result, record, files)

    @property
    def tag(self) -> str:
        return self.files[Kind.RECORD, None].tag

    @property
    def key(self) -> str:
        return self.record["key"]

    @property
    def chains(self) -> tuple[str, ...]:
        return tuple(self.record["chains"])

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.record.get("names", [""] * len(self.chains)))

    @property
    def ranges(self) -> tuple[Ranges, ...]:
        parts = (re.findall("([0-9]+)-([0-9]+)", text) for text in self.record.get("ranges", ()))
        return tuple(tuple((int(first), int(last)) for first, last in own) for own in parts)

    @property
    def changes(self) -> tuple[str, ...]:
        return changes_of(lambda key: self.record.get(key, ()))

    @property
    def folder(self) -> Path:
        return self.files[Kind.RECORD, None].folder

    @property
    def pae(self) -> StoredArray:
        return StoredArray.in_npz(self.result.arrays_path, "pae")


def changes_of(stored: Callable[[str], Iterable[str]]) -> tuple[str, ...]:
    """Return each chain's `Construct.label` from a record or a summary. Release 0.3 stored only its two parts."""
    parts = zip(stored("ranges"), stored("mutations"), strict=True)
    joined = (" ".join(word for word in each if word not in ("all", "none")) for each in parts)
    return tuple(stored("changes") or joined)


def names_with_changes(names: Sequence[str], chains: Sequence[str], changes: Sequence[str]) -> tuple[str, ...]:
    """Return names that end with their chains' changes. A changed chain with no name gets its first copy's letter."""
    letter_of = dict(zip(chains[::-1], chain_names(len(chains))[::-1], strict=True))
    return tuple(
        name if name.endswith(change) else f"{name or letter_of[chain]} {change}"
        for name, chain, change in zip(names, chains, changes or [""] * len(chains), strict=True)
    )


def read_record(path: Path) -> dict[str, Any]:
    try:
        return from_versioned(read_bytes(path), FORMAT_VERSION, keep_version=True)
    except NewerFormatError as error:
        raise InputError(
            f"{path} has result format {error.version}, and this foldchunk "
            f"reads up to {FORMAT_VERSION}. Upgrade foldchunk, or use another folder."
        ) from error


def required_parts(record: Mapping[str, Any]) -> list[Part]:
    return [(CONTENTS[name], None) for name in record["files"]]


def extra_parts(record: Mapping[str, Any]) -> dict[str, list[Part]]:
    """Return the files that each flag added to the model."""
    extras = record.get("extras", {})
    return {flag: [(CONTENTS[name], recycle) for name, recycle in parts] for flag, parts in extras.items()}


Scored = PassScores | Prediction | ModelResult  # Each has a mean pLDDT, a pTM and an ipTM.


def metric_for(result: Scored, rank_by: str) -> str:
    """Return the metric that ranks this result. A single chain has no interface, so pTM stands in for ipTM."""
    if rank_by not in RANK_METRICS:
        raise InputError(f"Cannot rank by {rank_by!r}. Choose one of {', '.join(RANK_METRICS)}.")
    if result.iptm is None:
        return "plddt" if rank_by in ("auto", "plddt") else "ptm"
    return "multimer" if rank_by == "auto" else rank_by


def ranking_score(result: Scored, rank_by: str) -> float:
    """Return the score that ranks this result: from 0 to 100 whatever the metric, as in ColabFold."""
    iptm = result.iptm or 0.0
    scores = {
        "plddt": result.mean_plddt,
        "ptm": 100 * result.ptm,
        "iptm": 100 * iptm,
        "multimer": 100 * (0.8 * iptm + 0.2 * result.ptm),
    }
    return scores[metric_for(result, rank_by)]
