"""Protein chains from PDB and mmCIF files, whether from the archive or from someone's own program."""

import re
from dataclasses import dataclass
from itertools import pairwise

import gemmi
import numpy as np

from foldchunk.errors import InputError
from foldchunk.inputs.alignment import Template, tokens_of
from foldchunk.inputs.text import MAX_DOCUMENT_BYTES, Source, error_at, read_text
from foldchunk.residues import ATOM_INDEX, ATOM_NAMES, GAP

STRUCTURE_SUFFIXES = (".pdb", ".ent", ".cif", ".mmcif")
UNNAMED = "*"  # stands for a residue that the file skips without saying what it is

_FORCE_FIELD_LETTERS = {
    **dict.fromkeys(("HID", "HIE", "HIP", "HSD", "HSE", "HSP"), "H"),
    **{"CYX": "C", "CYM": "C", "ASH": "D", "GLH": "E", "LYN": "K"},
}
_MAX_BONDED_CA_DISTANCE = 4.5
_MAX_SKIPPED_RESIDUES = 10_000
_CD, _NH1, _NH2 = (ATOM_INDEX[name] for name in ("CD", "NH1", "NH2"))


@dataclass(frozen=True)
class StructureChain:
    name: str  # the author's chain name
    sequence: str  # unresolved residues included
    residues: dict[int, gemmi.Residue]  # the resolved ones, by position in `sequence`

    def as_template(self, name: str, length: int, pairs: np.ndarray) -> Template:
        """Lay this chain on a query. Each row of `pairs` is a query index and an index into `sequence`."""
        aatype = np.full(length, GAP, np.uint8)
        positions = np.zeros((length, len(ATOM_NAMES), 3), np.float32)
        mask = np.zeros((length, len(ATOM_NAMES)), bool)
        types = tokens_of(self.sequence.replace(UNNAMED, "-").encode())
        for target, index in pairs.tolist():
            aatype[target] = types[index]
            if index in self.residues:
                positions[target], mask[target] = _atoms(self.residues[index])
        if not np.isfinite(positions).all():
            raise InputError(f"Template {name} has a coordinate that is not a finite number.")
        return Template(name, aatype, positions, mask)


@dataclass(frozen=True)
class Structure:
    chains: tuple[StructureChain, ...]  # proteins only, from the first model
    released: str | None


def read_structure(source: Source) -> Structure:
    text = read_text(source, MAX_DOCUMENT_BYTES).replace("\xa0", " ").rstrip("\0")
    # The PDB parser would pass over such a line, and its atom, without a word.
    if found := re.search(r"[\x00-\x08\x0e-\x1f]", text):
        line = text.count("\n", 0, found.start()) + 1
        raise error_at(source, line, f"the control character {found[0]!r} does not belong in a structure.")
    text = text.encode("ascii", "replace").decode()  # PDB columns count bytes
    released = None
    try:
        if re.search(r"^\s*_atom_site\.", text, re.MULTILINE):
            block = gemmi.cif.read_string(text)[0]
            structure = gemmi.make_structure_from_block(block)
            structure.merge_chain_parts()
            dates = block.find_values("_pdbx_audit_revision_history.revision_date")
            released = min(filter(None, map(gemmi.cif.as_string, dates)), default=None)
        else:
            structure = gemmi.read_pdb_string(text)
            structure.merge_chain_parts()
        structure.setup_entities()
        structure.assign_label_seq_id(force=False)
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"Cannot read {source} as a PDB or mmCIF file: {error}") from error
    chains = [_protein(structure, chain) for chain in (structure[0] if len(structure) else ())]
    if not any(chains):
        raise InputError(f"{source} holds no protein chain with coordinates.")
    return Structure(tuple(filter(None, chains)), released)


def _letter(residue_name: str) -> str:
    if residue_name in _FORCE_FIELD_LETTERS:
        return _FORCE_FIELD_LETTERS[residue_name]
    known = gemmi.find_tabulated_residue(residue_name)
    return known.one_letter_code.upper().replace(" ", "X") if known and known.is_amino_acid() else "X"


def _protein(structure: gemmi.Structure, chain: gemmi.Chain) -> StructureChain | None:
    polymer = chain.get_polymer()
    residues = list(polymer.first_conformer())
    if all(_letter(residue.name) == "X" for residue in residues):
        return None
    entity = structure.get_entity_of(polymer)
    declared = [_letter(gemmi.Entity.first_mon(names)) for names in entity.full_sequence] if entity else []
    indices = [(residue.label_seq or 0) - 1 for residue in residues]
    steps = np.diff(indices, prepend=-1)
    if steps.min() < 1 or steps.max() > _MAX_SKIPPED_RESIDUES:
        declared, indices = [], _indices_from_numbering(residues)
    letters = declared + [UNNAMED] * (indices[-1] + 1 - len(declared))
    for index, residue in zip(indices, residues, strict=True):
        letters[index] = _letter(residue.name)
    return StructureChain(chain.name, "".join(letters), dict(zip(indices, residues, strict=True)))


def _indices_from_numbering(residues: list[gemmi.Residue]) -> list[int]:
    """A jump in the numbering is a missing stretch only where the backbone breaks too."""
    indices = [0]
    for before, after in pairwise(residues):
        jump = (after.seqid.num or 0) - (before.seqid.num or 0)
        first, second = before.find_atom("CA", "*"), after.find_atom("CA", "*")
        bonded = first and second and first.pos.dist(second.pos) < _MAX_BONDED_CA_DISTANCE
        indices.append(indices[-1] + (1 if bonded or not 1 < jump < _MAX_SKIPPED_RESIDUES else jump))
    return indices


def _atoms(residue: gemmi.Residue) -> tuple[np.ndarray, np.ndarray]:
    positions = np.zeros((len(ATOM_NAMES), 3), np.float32)
    occupancy = np.full(len(ATOM_NAMES), -np.inf)
    for atom in residue:
        index = ATOM_INDEX.get("SD" if (residue.name, atom.name) == ("MSE", "SE") else atom.name)
        if index is not None and atom.occ > occupancy[index]:
            positions[index], occupancy[index] = atom.pos.tolist(), atom.occ
    mask = occupancy > -np.inf
    if residue.name == "ARG" and mask[[_CD, _NH1, _NH2]].all():
        # By convention NH1 is the one nearer CD; many files have them the other way.
        to_first, to_second = np.linalg.norm(positions[[_NH1, _NH2]] - positions[_CD], axis=1)
        if to_first > to_second:
            positions[[_NH1, _NH2]] = positions[[_NH2, _NH1]]
    return positions, mask
