"""Tell what one residue of a structure is, whether it is bonded to the next, and where its atoms go."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import gemmi
import numpy as np

from foldchunk.protein.residues import ATOM_INDEX, ATOM_NAMES, RESIDUE_NAMES

MAX_CA_STEP = 4.5  # Å, between neighbours in a chain
_MAX_BOND = 2.0

_FORCE_FIELD_LETTERS = {
    **dict.fromkeys(("HID", "HIE", "HIP", "HSD", "HSE", "HSP"), "H"),
    **{"CYX": "C", "CYM": "C", "ASH": "D", "GLH": "E", "LYN": "K"},
}
_CAPS = ("ACE", "FOR", "NH2", "NHE", "NMA", "NME")
_CD, _NH1, _NH2 = (ATOM_INDEX[name] for name in ("CD", "NH1", "NH2"))
_MSE_INDEX = {**ATOM_INDEX, "SE": ATOM_INDEX["SD"]}


@cache
def is_amino_acid(name: str) -> bool:
    known = gemmi.find_tabulated_residue(name)
    return name in _FORCE_FIELD_LETTERS or bool(known and known.is_amino_acid())


@cache
def letter_of(name: str) -> str:
    """Return a residue's letter, which for a modified residue is its parent's."""
    if name in _FORCE_FIELD_LETTERS:
        return _FORCE_FIELD_LETTERS[name]
    return gemmi.find_tabulated_residue(name).one_letter_code.upper().replace(" ", "X") if is_amino_acid(name) else "X"


@cache
def may_be_amino_acid(name: str) -> bool:
    """Return whether a name is an amino acid's or unknown to gemmi, which has only the commoner modified ones."""
    known = gemmi.find_tabulated_residue(name)
    return is_amino_acid(name) or not (name in _CAPS or (known and known.found()))


@dataclass(slots=True, eq=False)
class Monomer:
    """A monomer holds a residue, and what is asked of it again and again."""

    residue: gemmi.Residue
    part: int  # changes at each TER, and wherever another chain comes between
    turn: int  # changes only where another protein chain comes between
    name: str
    number: int
    insertion: str
    alpha: gemmi.Atom | None

    @classmethod
    def of(cls, residue: gemmi.Residue, part: int, turn: int) -> "Monomer":
        seqid = residue.seqid
        return cls(residue, part, turn, residue.name, seqid.num or 0, seqid.icode, residue.find_atom("CA", "*"))

    @property
    def label(self) -> tuple[int, str]:
        return self.number, self.insertion

    @property
    def is_standard(self) -> bool:
        return self.name in RESIDUE_NAMES or self.name in _FORCE_FIELD_LETTERS

    def distance(self, other: "Monomer") -> float:
        return (self.alpha or self.residue[0]).pos.dist((other.alpha or other.residue[0]).pos)

    def is_bonded_to(self, after: "Monomer") -> bool:
        # The ends at a gap can lie as near as neighbours, so there the peptide bond itself must show.
        if self.distance(after) < MAX_CA_STEP and after.number - self.number == 1:
            return True
        carbon, nitrogen = self.residue.find_atom("C", "*"), after.residue.find_atom("N", "*")
        if carbon and nitrogen:
            return carbon.pos.dist(nitrogen.pos) < _MAX_BOND
        if self.alpha and after.alpha:
            return self.distance(after) < MAX_CA_STEP
        # A chromophore, for one, has its own names for its atoms.
        return any(one.pos.dist(other.pos) < _MAX_BOND for one in self.residue for other in after.residue)


def atoms_of(residues: Sequence[gemmi.Residue]) -> tuple[np.ndarray, np.ndarray]:
    """Return [R, 37, 3] positions and their mask. Of alternate locations, the first of the most occupied counts."""
    slots, occupancies, coordinates = [], [], []
    for row, residue in enumerate(residues):
        index_of, start = _MSE_INDEX if residue.name == "MSE" else ATOM_INDEX, row * len(ATOM_NAMES)
        for atom in residue:
            if (index := index_of.get(atom.name)) is not None:
                slots.append(start + index)
                occupancies.append(atom.occ)
                coordinates += atom.pos.tolist()
    order = np.argsort(np.negative(occupancies), kind="stable")
    filled, firsts = np.unique(np.array(slots, int)[order], return_index=True)
    positions = np.zeros((len(residues), len(ATOM_NAMES), 3), np.float32)
    mask = np.zeros(positions.shape[:2], bool)
    positions.reshape(-1, 3)[filled] = np.reshape(coordinates, (-1, 3))[order[firsts]]
    mask.reshape(-1)[filled] = True
    # By convention NH1 is the one nearer CD; many files have them the other way.
    to_first, to_second = np.linalg.norm(positions[:, [_NH1, _NH2]] - positions[:, [_CD]], axis=2).T
    is_arginine = np.array([residue.name == "ARG" for residue in residues], bool)
    swapped = np.flatnonzero(is_arginine & mask[:, [_CD, _NH1, _NH2]].all(1) & (to_first > to_second))[:, None]
    positions[swapped, [_NH1, _NH2]] = positions[swapped, [_NH2, _NH1]]
    return positions, mask
