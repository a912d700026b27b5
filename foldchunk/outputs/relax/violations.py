"""Residues with impossible geometry between them, by AlphaFold's limits (its supplement, section 1.9.11)."""

from collections.abc import Sequence

import gemmi
import numpy as np

from foldchunk.protein.residues import ALPHABET, ATOM_INDEX, ATOM_MASK, ATOM_NAMES

_DEVIATIONS = 12  # standard deviations, for the peptide bond and the cosines of its two angles
_PEPTIDE_BOND, _PEPTIDE_BOND_TO_PROLINE = (1.329, 0.014), (1.341, 0.016)  # Å
_COSINE_AT_CARBON, _COSINE_AT_NITROGEN = (-0.4473, 0.0311), (-0.5203, 0.0353)
_RADII = {"C": 1.7, "N": 1.55, "O": 1.52, "S": 1.8}  # van der Waals, in Å
_ALLOWED_OVERLAP = 1.5  # Å


def violations(aatype: np.ndarray, positions: np.ndarray, peptides: Sequence[np.ndarray]) -> np.ndarray:
    """[N]: whether a residue has a bad peptide bond, or an atom that overlaps another residue's."""
    violating = np.zeros(len(aatype), bool)
    before = np.concatenate([peptide[:-1] for peptide in peptides])
    alpha, carbon = (positions[before, ATOM_INDEX[name]] for name in ("CA", "C"))
    nitrogen, next_alpha = (positions[before + 1, ATOM_INDEX[name]] for name in ("N", "CA"))
    length, proline = np.linalg.norm(nitrogen - carbon, axis=1), aatype[before + 1] == ALPHABET.index("P")
    bad = np.where(proline, _beyond(length, *_PEPTIDE_BOND_TO_PROLINE), _beyond(length, *_PEPTIDE_BOND))
    bad |= _beyond(_cosine(alpha - carbon, nitrogen - carbon), *_COSINE_AT_CARBON)
    bad |= _beyond(_cosine(carbon - nitrogen, next_alpha - nitrogen), *_COSINE_AT_NITROGEN)
    violating[before[bad]] = violating[before[bad] + 1] = True
    violating[_overlapping(aatype, positions, peptides)] = True
    return violating


def _beyond(values: np.ndarray, mean: float, deviation: float) -> np.ndarray:
    return abs(values - mean) > _DEVIATIONS * deviation


def _cosine(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (one * other).sum(1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1)


def _overlapping(aatype: np.ndarray, positions: np.ndarray, peptides: Sequence[np.ndarray]) -> list[int]:
    structure, model = gemmi.Structure(), gemmi.Model(1)
    for number, peptide in enumerate(peptides):
        chain = model.add_chain(gemmi.Chain(str(number)))
        for index in peptide.tolist():
            residue = gemmi.Residue()
            residue.seqid = gemmi.SeqId(index, " ")
            for slot in np.flatnonzero(ATOM_MASK[aatype[index]]):
                atom = gemmi.Atom()
                atom.name, atom.pos = ATOM_NAMES[slot], gemmi.Position(*positions[index, slot].tolist())
                residue.add_atom(atom)
            chain.add_residue(residue)
    structure.add_model(model)
    search = gemmi.ContactSearch(2 * max(_RADII.values()) - _ALLOWED_OVERLAP)
    search.ignore = gemmi.ContactSearch.Ignore.SameResidue
    found = []
    for contact in search.find_contacts(gemmi.NeighborSearch(structure[0], structure.cell, 5).populate()):
        (first, one), (second, other) = sorted(
            (site.residue.seqid.num or 0, site.atom.name) for site in (contact.partner1, contact.partner2)
        )
        neighbours = second == first + 1 and contact.partner1.chain.name == contact.partner2.chain.name
        bonded = (one, other) == ("SG", "SG") or (neighbours and (one, other) == ("C", "N"))
        if not bonded and contact.dist < _RADII[one[0]] + _RADII[other[0]] - _ALLOWED_OVERLAP:
            found += [first, second]
    return found
