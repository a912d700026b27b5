"""What the model hands to the output side. N residues in K chains, in input order."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from foldchunk.protein.features import Residues

# Above this length the PAE is written as binary only, since JSON would pass 100 MB, and arrays over pairs of
# residues are kept in float16.
MAX_RESIDUES_FOR_PAE_JSON = 4096
DISTOGRAM_BIN_EDGES = np.linspace(2.3125, 21.6875, 63, dtype=np.float32)  # Å; the first and last bins are open


@dataclass(frozen=True)
class Array:
    """A result that leaves the model a chunk of rows at a time, and is never whole in host memory.

    Each but the PAE is declared in settings/fold.py, beside the flag that saves it. model/readout.py computes it.
    """

    name: str  # as records store it
    word: str  # in its file's name
    channels: tuple[int, ...] = ()
    over_pairs: bool = True  # of residues; otherwise it has one entry for each residue
    member: str | None = None  # its name in an .npz file; None for an .npy file
    beside: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False)  # small arrays in that .npz file

    @property
    def extension(self) -> str:
        return "npz" if self.member else "npy"

    def shape(self, residues: int) -> tuple[int, ...]:
        return (residues, residues, *self.channels) if self.over_pairs else (residues, *self.channels)

    def dtype(self, residues: int) -> np.dtype:
        return np.dtype("<f2" if residues > MAX_RESIDUES_FOR_PAE_JSON and self.over_pairs else "<f4")


PAE = Array("pae", "pae", member="pae")


@dataclass(frozen=True)
class ModelId:
    """One prediction of a job."""

    model_type: str  # such as "alphafold2_multimer_v3"
    number: int
    seed: int

    @property
    def tag(self) -> str:
        return f"{self.model_type}_model_{self.number}_seed_{self.seed:03d}"

    def label(self, job: str) -> str:
        return f"{job}, model {self.number}, seed {self.seed}"


@dataclass(frozen=True)
class PassScores:
    recycle: int  # 0 for the first pass
    mean_plddt: float
    ptm: float
    iptm: float | None  # None for a single chain
    distance_change: float  # Å, RMS over all pairs of alpha carbons, from the structure that this pass was given


@dataclass(frozen=True)
class PassResult(PassScores):
    """What `on_pass` is given after each pass through the network."""

    job: str
    model: ModelId
    chains: tuple[str, ...]
    positions: np.ndarray = field(repr=False)  # [N, 37, 3] in Å, in AlphaFold's atom order
    plddt: np.ndarray = field(repr=False)  # [N], 0 to 100
    seconds: float | None  # None if part of the pass came from a checkpoint
    last: bool  # no pass follows, whatever the answer


# An answer of True ends the prediction with this pass.
OnPass = Callable[[PassResult], bool | None]


@dataclass(frozen=True)
class InterfaceScores:
    """ColabFold's --calc-extra-ptm. All use the TM-score's scale for the whole complex."""

    actifptm: float
    pairwise_actifptm: np.ndarray  # [K, K], symmetric; the diagonal has no meaning
    pairwise_iptm: np.ndarray  # likewise


@dataclass(frozen=True, kw_only=True)
class Prediction:
    residues: Residues
    positions: np.ndarray  # [N, 37, 3] in Å; residues.ATOM_MASK says which atoms exist
    plddt: np.ndarray  # [N], 0 to 100
    arrays: Mapping[Array, Path]  # C-ordered .npy files: the PAE, and those asked for
    ptm: float
    iptm: float | None  # None for a single chain
    chain_pair_tm: np.ndarray  # [K, K], symmetric: pTM of each chain on the diagonal, ipTM of each pair off it
    passes: int
    recycle: int | None = None  # of the pass that these results are from; None for the last
    history: tuple[PassScores, ...] = ()
    # With --save-recycles: for each recycle, an .npz of `positions` and `plddt`.
    snapshots: Mapping[int, Path] = field(default_factory=dict)
    interface_scores: InterfaceScores | None = None
    cut_short: bool = False  # `on_pass` ended it before its last pass

    @property
    def mean_plddt(self) -> float:
        return float(self.plddt.mean(dtype=np.float64))


# What is being done, how much of it is finished, and out of how much.
Progress = Callable[[str, int, int], None]
