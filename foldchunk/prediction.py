"""What the model hands to the output side. N residues in K chains, in input order."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foldchunk.features import Residues

# Above this length the PAE is kept in float16 and written as binary only: JSON would pass 100 MB.
MAX_RESIDUES_FOR_PAE_JSON = 4096


@dataclass(frozen=True)
class ModelId:
    """One prediction of a job."""

    model_type: str  # such as "alphafold2_multimer_v3"
    number: int
    seed: int

    @property
    def tag(self) -> str:
        return f"{self.model_type}_model_{self.number}_seed_{self.seed:03d}"


@dataclass(frozen=True)
class Prediction:
    residues: Residues
    positions: np.ndarray  # [N, 37, 3] in Å; residues.ATOM_MASK says which atoms exist
    plddt: np.ndarray  # [N], 0 to 100
    pae_file: Path  # a C-ordered [N, N] .npy file, too large to load at once
    ptm: float
    iptm: float | None  # None for a single chain
    chain_pair_tm: np.ndarray  # [K, K], symmetric: pTM of each chain on the diagonal, ipTM of each pair off it
    passes: int
