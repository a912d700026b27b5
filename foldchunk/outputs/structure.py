"""Describe a predicted structure as the files show it: chain names, atoms and coordinates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldchunk.protein.chain_names import PDB_CHAIN_NAMES
from foldchunk.protein.features import Ranges, Residues
from foldchunk.protein.residues import ATOM_INDEX, ATOM_MASK, UNKNOWN

_CA = ATOM_INDEX["CA"]


def written_atoms(residues: Residues) -> tuple[np.ndarray, ...]:
    """Return the residue and the atom37 index of each atom that is written.

    An unknown residue gets one CA, so that readers count as many residues as the PAE has rows.
    It must be only one: ChimeraX gives a row to each atom of a non-standard residue.
    """
    written = ATOM_MASK[residues.aatype]
    written[:, _CA] = True
    return np.nonzero(written)


@dataclass(frozen=True)
class PredictedStructure:
    job: str
    description: str
    model_name: str
    untrained: bool
    chains: tuple[str, ...]
    positions: np.ndarray  # [N, 37, 3]
    plddt: np.ndarray  # [N]
    names: tuple[str, ...] = ()  # the user's, for each chain
    ranges: tuple[Ranges, ...] = ()

    @cached_property
    def residues(self) -> Residues:
        return Residues.of(self.chains, self.ranges)

    @cached_property
    def atoms(self) -> tuple[np.ndarray, ...]:
        return written_atoms(self.residues)

    @cached_property
    def coordinates(self) -> np.ndarray:
        """Return the coordinates, [atoms, 3]. An unknown residue that was not placed goes between its neighbours."""
        positions = self.positions.astype(np.float64)
        unplaced = (self.residues.aatype == UNKNOWN) & ~positions[:, _CA].any(axis=1)
        for chain in np.unique(self.residues.asym_id[unplaced]):
            in_chain = self.residues.asym_id == chain
            wanted, known = np.flatnonzero(in_chain & unplaced), np.flatnonzero(in_chain & ~unplaced)
            for axis in range(3 if len(known) else 0):
                positions[wanted, _CA, axis] = np.interp(wanted, known, positions[known, _CA, axis])
        return positions[self.atoms].round(3)

    @property
    def pdb_obstacle(self) -> str | None:
        """Return why the PDB format's fixed columns cannot hold this model, or None if they can."""
        if len(self.chains) > len(PDB_CHAIN_NAMES):
            return f"more than {len(PDB_CHAIN_NAMES)} chains"
        if len(self.coordinates) + len(self.chains) > 99_999:  # each chain's TER record takes a number
            return "more than 99,999 atoms and chain ends"
        if max(map(len, self.chains)) > 9_999:
            return "a chain of more than 9,999 residues"
        if self.residues.residue_index.max() >= 9_999:
            return "residue numbers above 9,999"
        if self.coordinates.min() <= -1000 or self.coordinates.max() >= 10_000:
            return "coordinates outside -999.999 to 9999.999"
        return None
