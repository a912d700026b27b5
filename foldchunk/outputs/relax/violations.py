"""Find residues with impossible geometry between them, by AlphaFold's limits (its supplement, section 1.9.11)."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from foldchunk.protein.residues import ALPHABET, ATOM_INDEX, ATOM_MASK, ATOM_NAMES

_DEVIATIONS = 12  # standard deviations, for the peptide bond and the cosines of its two angles
_PEPTIDE_BOND, _PEPTIDE_BOND_TO_PROLINE = (1.329, 0.014), (1.341, 0.016)  # Å
_COSINE_AT_CARBON, _COSINE_AT_NITROGEN = (-0.4473, 0.0311), (-0.5203, 0.0353)
_RADII = {"C": 1.7, "N": 1.55, "O": 1.52, "S": 1.8}  # van der Waals, in Å
_ALLOWED_OVERLAP = 1.5  # Å


def violations(aatype: np.ndarray, positions: np.ndarray, peptides: Sequence[np.ndarray]) -> np.ndarray:
    """Return whether each residue has a bad peptide bond, or an atom that overlaps another residue's: [N]."""
    violating = np.zeros(len(aatype), bool)
    before = np.concatenate([peptide[:-1] for peptide in peptides])
    alpha, carbon = (positions[before, ATOM_INDEX[name]] for name in ("CA", "C"))
    nitrogen, next_alpha = (positions[before + 1, ATOM_INDEX[name]] for name in ("N", "CA"))
    length, proline = np.linalg.norm(nitrogen - carbon, axis=1), aatype[before + 1] == ALPHABET.index("P")
    bad = np.where(proline, _is_outlier(length, *_PEPTIDE_BOND_TO_PROLINE), _is_outlier(length, *_PEPTIDE_BOND))
    bad |= _is_outlier(_cosine(alpha - carbon, nitrogen - carbon), *_COSINE_AT_CARBON)
    bad |= _is_outlier(_cosine(carbon - nitrogen, next_alpha - nitrogen), *_COSINE_AT_NITROGEN)
    violating[before[bad]] = violating[before[bad] + 1] = True
    violating[_overlapping(aatype, positions, np.concatenate(peptides), before)] = True
    return violating


def _is_outlier(values: np.ndarray, mean: float, deviation: float) -> np.ndarray:
    return abs(values - mean) > _DEVIATIONS * deviation


def _cosine(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (one * other).sum(1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1)


def _overlapping(aatype: np.ndarray, positions: np.ndarray, members: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Return those `members` with an atom that overlaps another's. Each of `before` is bonded to the next residue."""
    rows, slots = np.nonzero(ATOM_MASK[aatype[members]])
    residues, names = members[rows], np.array(ATOM_NAMES)[slots]
    points, radii = positions[residues, slots].astype(np.float64), np.array([_RADII[name[0]] for name in names])
    one, other = KDTree(points).query_pairs(2 * radii.max() - _ALLOWED_OVERLAP, output_type="ndarray").T  # one < other
    overlap = np.linalg.norm(points[one] - points[other], axis=1) < radii[one] + radii[other] - _ALLOWED_OVERLAP
    first, second = residues[one], residues[other]
    peptide_bond = (names[one] == "C") & (names[other] == "N") & (second == first + 1) & np.isin(first, before)
    disulphide = (names[one] == "SG") & (names[other] == "SG")
    overlap &= (first != second) & ~peptide_bond & ~disulphide
    return np.union1d(first[overlap], second[overlap])
