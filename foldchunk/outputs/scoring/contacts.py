"""Count the contacts and clashes between chains, on the coordinates as the structure files hold them.

Memory stays at a few arrays over the atoms. Time follows the number of atoms that are near each other, so it is
quadratic only for a collapsed structure, such as untrained weights give.
"""

from dataclasses import dataclass

import numpy as np

from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.residues import UNKNOWN

CONTACT_DISTANCE, CLASH_DISTANCE = 5.0, 1.5  # Å, between heavy atoms
# Files hold thousandths of an Å. In that unit every product below is a whole number that float64 holds exactly.
_UNITS = 1000
_GROUP = 16  # neighbours in a chain, which share one search for the residues near them
_COLUMNS = 8192  # atoms at a time, so that one residue's distances to them stay in the processor's cache


@dataclass(frozen=True)
class ContactCounts:
    """These counts say how much each two of K chains touch. Each is [K, K]."""

    contacts: np.ndarray  # pairs of residues; symmetric
    clashes: np.ndarray  # pairs of atoms; symmetric
    residues: np.ndarray  # those of the row's chain that touch the column's


def distance_factors(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two matrices, [n, 5] and [5, n], whose product is the squared distance between each two points."""
    squares, ones = np.square(points).sum(1), np.ones(len(points))
    return np.column_stack([points, squares, ones]), np.array([*(-2 * points.T), ones, squares])


def count_contacts(structure: PredictedStructure) -> ContactCounts:
    residues, chain_count = structure.residues, len(structure.chains)
    counts = ContactCounts(*np.zeros((3, chain_count, chain_count), np.int64))
    real = residues.aatype[structure.atoms[0]] != UNKNOWN  # An unknown residue's one atom is a placeholder.
    if not real.any():
        return counts
    points = np.rint(structure.coordinates[real] * _UNITS)
    placed, starts, sizes = np.unique(structure.atoms[0][real], return_index=True, return_counts=True)
    chain_of = residues.asym_id[placed]
    left, right = distance_factors(points - np.rint(points.mean(0)))
    centres = np.add.reduceat(points, starts) / sizes[:, None]
    radii = np.maximum.reduceat(np.linalg.norm(points - centres.repeat(sizes, 0), axis=1), starts)
    centres_left, centres_right = distance_factors(centres - centres.mean(0))

    for chain in np.unique(chain_of)[:-1]:
        begin, end = np.searchsorted(chain_of, [chain, chain + 1])
        touched = np.zeros(len(placed), bool)
        for first in range(begin, end, _GROUP):
            group = slice(first, min(first + _GROUP, end))
            reach = radii[group, None] + radii[end:] + (CONTACT_DISTANCE * _UNITS + 1)
            near = end + np.flatnonzero((centres_left[group] @ centres_right[:, end:] <= np.square(reach)).any(0))
            if not len(near):
                continue
            near_starts = np.cumsum(sizes[near]) - sizes[near]
            atoms = np.arange(sizes[near].sum()) + (starts[near] - near_starts).repeat(sizes[near])
            rows = [left[start : start + size] for start, size in zip(starts[group], sizes[group], strict=True)]
            in_reach, clashes = _reach_and_clashes(rows, right, atoms)
            in_contact = np.logical_or.reduceat(in_reach, near_starts, axis=1)
            partners, partner_starts = np.unique(chain_of[near], return_index=True)
            by_partner = np.add.reduceat(in_contact, partner_starts, axis=1, dtype=np.int64)
            counts.contacts[chain, partners] += by_partner.sum(0)
            counts.residues[chain, partners] += np.count_nonzero(by_partner, axis=0)
            counts.clashes[chain, partners] += np.add.reduceat(clashes, near_starts[partner_starts], dtype=np.int64)
            touched[near] |= in_contact.any(0)
        counts.residues[:, chain] += np.bincount(chain_of[touched], minlength=chain_count)
    return ContactCounts(counts.contacts + counts.contacts.T, counts.clashes + counts.clashes.T, counts.residues)


def _reach_and_clashes(rows: list[np.ndarray], right: np.ndarray, atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each residue touches each of the atoms, and how many of the residues' atoms clash with each."""
    in_reach = np.empty((len(rows), len(atoms)), bool)
    clashes = np.zeros(len(atoms), np.uint8)  # A group has at most 16 × 14 atoms.
    for first in range(0, len(atoms), _COLUMNS):
        chunk = slice(first, first + _COLUMNS)
        columns = right.take(atoms[chunk], axis=1)
        for index, row in enumerate(rows):
            squares = row @ columns
            in_reach[index, chunk] = (squares <= (CONTACT_DISTANCE * _UNITS) ** 2).any(0)
            clashes[chunk] += (squares <= (CLASH_DISTANCE * _UNITS) ** 2).view(np.uint8).sum(0, dtype=np.uint8)
    return in_reach, clashes
