"""These classes hold what a comparison finds. Their fields are the keys of `compare --json`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

from foldchunk.protein.chain_names import shortened

ALL = "all"
CROSSLINK_DISTANCE = 30.0  # Å between alpha carbons, the usual limit for BS3 and DSS
LinkEnd = tuple[str, int | str]  # a chain's label and a residue's number, which is text if it has an insertion code


@dataclass(frozen=True)
class ComparedInterface:
    """This is how one model repeats one interface of the reference."""

    chain_a: str
    chain_b: str
    dockq: float  # 0 where one of the chains has no partner
    kind: int


@dataclass(frozen=True)
class ComparedModel:
    path: Path
    chain_map: dict[str, str | None]  # for each chain of the reference; None where it has no partner
    rmsd: float
    tm_score: float  # over the matched residues
    reference_tm_score: float  # over the whole reference, so a residue that has no partner counts as 0
    matched_residues: int
    unmatched: dict[str, str]  # by the reference's chain, the numbers of the residues that have no partner, or ALL
    unmatched_in_model: dict[str, str]
    interfaces: tuple[ComparedInterface, ...]
    other_interfaces: tuple[tuple[str, str], ...]  # by the model's names: chains that touch only there
    rank: int | None  # from its file's name


@dataclass(frozen=True)
class InterfaceKind:
    kind: int  # from 1, the largest first
    pairs: tuple[tuple[str, str], ...]  # the reference's chains, the largest interface first
    contacts: int  # pairs of residues in that one
    found_in: int  # models, not counting the reference
    copies: tuple[int, ...]  # how many of them each model has
    dockq: tuple[float | None, ...]  # each model's mean, over the interfaces whose chains it has
    names: tuple[str, str]  # the user's for the chains of the first pair, or ""
    supplied: int  # how many of the pairs a template or a guess showed to the network
    ipsae: float | None  # of its best pair of chains in the job's own best model, if that has a PAE
    clashes: int  # pairs of atoms in that model's worst pair of chains

    @property
    def mean_dockq(self) -> float | None:
        scores = [score for score in self.dockq if score is not None]
        return fmean(scores) if scores else None


@dataclass(frozen=True)
class Trim:
    """A trim is one range for all copies of a chain, in the numbers of the first prediction."""

    chains: tuple[str, ...]
    name: str  # the user's, or ""
    range: str
    removed: int  # residues of each copy


@dataclass(frozen=True)
class Saving:
    """A saving is the planner's estimate of one pass, with and without the loose ends."""

    residues: int
    trimmed_residues: int
    estimated_seconds_per_pass: float
    trimmed_seconds_per_pass: float
    hardware: str


@dataclass(frozen=True)
class Crosslink:
    protein_a: str  # as the table names it
    residue_a: int
    protein_b: str
    residue_b: int
    limit: float
    distances: tuple[float | None, ...]  # in the reference, and then in each model; None where it lacks a residue
    ends: tuple[tuple[LinkEnd, LinkEnd] | None, ...]  # the residues of each structure's own file that gave those

    def is_satisfied(self, structure: int) -> bool:
        return (distance := self.distances[structure]) is not None and distance <= self.limit


@dataclass(frozen=True)
class Crosslinks:
    links: tuple[Crosslink, ...]
    satisfied: tuple[int, ...]  # in the reference, and then in each model
    not_modelled: int


@dataclass(frozen=True)
class Comparison:
    """A comparison covers one job. Files that are given by name count as one job."""

    name: str
    reference: Path
    residues: int  # of the reference
    models: tuple[ComparedModel, ...]
    kinds: tuple[InterfaceKind, ...]
    ranges: dict[str, str]  # each chain of the reference without its loose ends, in the reference's numbers
    predictions: int  # the files with a pLDDT, on which the loose ends rest
    trims: tuple[Trim, ...]
    saving: Saving | None
    untrained: bool
    unreadable: tuple[Path, ...]  # the job's models that are left out
    reference_rank: int | None  # if it is one of the job's models
    chain_names: dict[str, str]  # the user's, for those of the reference's chains that have one
    files: tuple[Path, ...] = ()  # those written
    crosslinks: Crosslinks | None = None

    @property
    def is_ranked(self) -> bool:
        """Return whether ranks tell the models apart. Files from two jobs may have the same."""
        ranks = [model.rank for model in self.models]
        return None not in ranks and self.reference_rank not in ranks and len(set(ranks)) == len(ranks)

    @property
    def labels(self) -> list[str]:
        """Return what the reference and each model are called: by rank, or else by their order."""
        reference = f"rank {self.reference_rank}" if self.reference_rank and self.is_ranked else "the reference"
        places = enumerate(self.models, 1)
        return [reference, *(f"rank {model.rank}" if self.is_ranked else f"model {place}" for place, model in places)]

    def label_of(self, chain: str) -> str:
        return f"{chain} ({shortened(self.chain_names[chain])})" if chain in self.chain_names else chain


def as_json(comparisons: Sequence[Comparison]) -> str:
    return json.dumps([asdict(each) for each in comparisons], indent=2, default=str)
