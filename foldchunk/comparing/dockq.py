"""Score how well two chains repeat an interface of the reference, by DockQ (Basu and Wallner 2016)."""

import numpy as np
from scipy.spatial import KDTree

from foldchunk.comparing.assembly import Assembly, ChainPair, Subunit
from foldchunk.comparing.correspondence import ChainCorrespondence
from foldchunk.comparing.superposition import rmsd, superposition
from foldchunk.runtime.chunks import ceil_div

ACCEPTABLE_DOCKQ = 0.23

_INTERFACE_DISTANCE = 10.0  # Å, between heavy atoms
_INTERFACE_SCALE, _LIGAND_SCALE = 1.5, 8.5
# Where most contacts have their alpha carbons this far apart, about 9 Å more than they were, DockQ is not acceptable.
_FAR_APART, _SAMPLED_CONTACTS = 16.0, 15


class ReferenceInterface:
    """An interface is two chains of the reference that touch."""

    def __init__(self, reference: Assembly, chains: ChainPair) -> None:
        self.chains, self.contacts = chains, reference.contacts_of(*chains)
        self.subunits = [reference.subunits[chain] for chain in chains]
        self._sample = self.contacts[:: ceil_div(len(self.contacts), _SAMPLED_CONTACTS)]
        self._known_rows: dict[bytes, list[np.ndarray]] = {}

    def partners(self, other: ChainCorrespondence, pair: ChainPair) -> list[np.ndarray]:
        """Return, for each residue of either chain, its row in the chain of `pair` that stands for it, or -1."""
        return [other.pairing(*both).partners for both in zip(self.chains, pair, strict=True)]

    def kept_contacts(self, other: ChainCorrespondence, pair: ChainPair) -> int:
        if not len(theirs := other.assembly.contacts_of(*pair)):
            return 0
        first, second = self.partners(other, pair)
        # One number for each contact. It is negative where the model lacks either residue.
        ours = first[self.contacts[:, 0]] << 32 | second[self.contacts[:, 1]]
        return len(set(ours.tolist()).intersection((theirs[:, 0] << 32 | theirs[:, 1]).tolist()))

    def may_be_repeated_by(self, other: ChainCorrespondence, pair: ChainPair) -> bool:
        """Test quickly, on a sample of the contacts, whether the pair's DockQ could be acceptable."""
        if not all(other.related[both] for both in zip(self.chains, pair, strict=True)):
            return False
        first, second = (rows[own] for rows, own in zip(self.partners(other, pair), self._sample.T, strict=True))
        one, another = (other.assembly.subunits[chain] for chain in pair)
        squares = np.square(one.alphas[first] - another.alphas[second]).sum(1)[(first >= 0) & (second >= 0)]
        return bool(2 * np.count_nonzero(squares < _FAR_APART**2) > len(squares))

    def dockq(self, other: ChainCorrespondence, pair: ChainPair) -> float:
        """Return the pair's DockQ. As in the DockQ program, contacts of residues that it lacks count as lost."""
        partners = self.partners(other, pair)
        fixed = [subunit.backbone for subunit in self.subunits]
        moving = [other.assembly.subunits[chain].backbone[rows] for chain, rows in zip(pair, partners, strict=True)]
        paired = [rows >= 0 for rows in partners]

        def atoms(side: int, rows: np.ndarray) -> np.ndarray:
            """Return the backbone atoms that both structures have, as [2, n, 3]."""
            both = np.array([fixed[side][rows], moving[side][rows]]).reshape(2, -1, 3)
            return both[:, ~np.isnan(both[0, :, 0] + both[1, :, 0])]

        interface = np.concatenate(
            [atoms(side, rows) for side, rows in enumerate(self._interface_rows(paired))], axis=1
        )
        if not interface.size:
            return 0.0
        longer = 0 if len(fixed[0]) > len(fixed[1]) else 1
        receptor, ligand = atoms(longer, paired[longer]), atoms(1 - longer, paired[1 - longer])
        interface_rmsd = rmsd(interface[0], superposition(*interface).moved(interface[1]))
        ligand_rmsd = rmsd(ligand[0], superposition(*receptor).moved(ligand[1]))
        terms = (
            self.kept_contacts(other, pair) / len(self.contacts),
            1 / (1 + (interface_rmsd / _INTERFACE_SCALE) ** 2),
            1 / (1 + (ligand_rmsd / _LIGAND_SCALE) ** 2),
        )
        return sum(terms) / 3

    def _interface_rows(self, paired: list[np.ndarray]) -> list[np.ndarray]:
        """Return each chain's paired residues that lie near a paired residue of the other."""
        if (key := np.concatenate(paired).tobytes()) not in self._known_rows:
            first, second = zip(self.subunits, paired, strict=True)
            self._known_rows[key] = [_rows_near(*first, *second), _rows_near(*second, *first)]
        return self._known_rows[key]


def _rows_near(subunit: Subunit, rows: np.ndarray, other: Subunit, other_rows: np.ndarray) -> np.ndarray:
    tree = other.tree if other_rows.all() else KDTree(other.atoms[other_rows[other.rows]])
    distances, _ = tree.query(subunit.atoms, distance_upper_bound=_INTERFACE_DISTANCE)
    return np.unique(subunit.rows[np.isfinite(distances) & rows[subunit.rows]])
