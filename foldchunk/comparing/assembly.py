"""Read a structure as a comparison needs it: arrays for each chain, and the residues of two chains that touch."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import gemmi
import numpy as np
from scipy.spatial import KDTree

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_DOCUMENT_BYTES, Embedded, Source, read_text
from foldchunk.base.units import counted
from foldchunk.comparing.confidence import plddt_factor
from foldchunk.outputs.file_names import UNTRAINED_NOTICE
from foldchunk.outputs.scoring.contacts import CONTACT_DISTANCE
from foldchunk.protein.residues import ATOM_INDEX
from foldchunk.structures.chain import StructureChain
from foldchunk.structures.pairwise import codes_of
from foldchunk.structures.reading import read_structure

log = logging.getLogger(__name__)

_BACKBONE = [ATOM_INDEX[name] for name in ("CA", "N", "C", "O")]
_ATOMS_AT_A_TIME = 1024  # bounds the list of close atoms, should two chains lie in each other
# Alpha carbons in contact. A protein has about 3 pairs for each residue; 2,000 residues in one spot have this many.
_MOST_CROWDED_PAIRS = 2_000_000
_OVERLAP_DISTANCE, _MOST_OVERLAPS_A_RESIDUE = 2.5, 0.05  # No two alpha carbons of a real protein are so close.

_OWN_FILE = re.compile(r"\n(?:_software\.name|REMARK  99) +foldchunk\s")
JOINED = "+"  # between the labels of a model's chains that together stand for one

ChainPair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Subunit:
    """A subunit holds those L residues of a chain that have an alpha carbon."""

    label: str
    chain: StructureChain = field(repr=False)
    row_of: np.ndarray  # for each residue of the chain's sequence, its row in these arrays, or -1
    serials: np.ndarray  # [L], each residue's index among all of the file's
    residues: list[gemmi.Residue] = field(repr=False)
    backbone: np.ndarray  # [L, 4, 3], the alpha carbon first. A missing atom is NaN
    atoms: np.ndarray  # [A, 3], the heavy ones that can make contacts
    rows: np.ndarray  # [A], each atom's residue
    plddt: np.ndarray | None = None  # [L], from 0 to 100

    @classmethod
    def of(cls, label: str, chain: StructureChain, first_serial: int) -> "Subunit":
        positions, mask = chain.atoms
        indices = np.flatnonzero(mask[:, _BACKBONE[0]]).tolist()
        positions, mask = positions[indices].astype(float), mask[indices]
        residues = [chain.residues[index] for index in indices]
        row_of = np.full(len(chain.sequence), -1)
        row_of[indices] = range(len(indices))
        backbone = np.where(mask[:, _BACKBONE, None], positions[:, _BACKBONE], np.nan)
        # A fold gives an unknown residue one atom of occupancy 0, wherever there is a place for it.
        mask[[residue.name == "UNK" and not residue[0].occ for residue in residues]] = False
        serials = first_serial + np.arange(len(indices))
        return cls(label, chain, row_of, serials, residues, backbone, positions[mask], np.nonzero(mask)[0])

    @classmethod
    def joined(cls, parts: Mapping["Subunit", np.ndarray]) -> "Subunit":
        """Join the rows that each subunit's mask keeps. The result can be scored and written, but not matched again."""
        kept = [(part, row) for part, mask in parts.items() for row in np.flatnonzero(mask).tolist()]
        atoms = np.concatenate([part.atoms[mask[part.rows]] for part, mask in parts.items()])
        counts = np.concatenate([np.bincount(part.rows, minlength=len(part))[mask] for part, mask in parts.items()])
        return replace(
            kept[0][0],
            label=JOINED.join(part.label for part in parts),
            serials=np.array([part.serials[row] for part, row in kept]),
            residues=[part.residues[row] for part, row in kept],
            backbone=np.array([part.backbone[row] for part, row in kept]),
            atoms=atoms,
            rows=np.arange(len(kept)).repeat(counts),
            plddt=None,
        )

    def __len__(self) -> int:
        return len(self.backbone)

    @property
    def alphas(self) -> np.ndarray:
        return self.backbone[:, 0]

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.array([residue.seqid.num or 0 for residue in self.residues])

    @cached_property
    def letters(self) -> np.ndarray:
        return np.asarray(codes_of(self.chain.sequence)[self.row_of >= 0])

    @cached_property
    def stretch(self) -> np.ndarray:
        """Return, for each residue, how many breaks in the backbone come before it."""
        indices = np.flatnonzero(self.row_of >= 0)
        return np.cumsum((np.diff(indices, prepend=indices[0]) > 1) | np.isin(indices, self.chain.hidden_breaks))

    @cached_property
    def counted(self) -> np.ndarray:
        """Return [L, 2]: the gaps of unknown length before each residue, and a number that skips the known gaps."""
        steps, jumps = np.diff(np.flatnonzero(self.row_of >= 0)), np.diff(self.numbers)
        is_hidden = (steps == 1) & (np.diff(self.stretch) > 0)
        return np.cumsum([[0, 0], *np.column_stack([is_hidden & (jumps < 2), np.where(is_hidden, jumps, steps)])], 0)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.atoms)


@dataclass(frozen=True, eq=False)
class Assembly:
    path: Path
    subunits: tuple[Subunit, ...]
    untrained: bool
    tangled: bool  # It passes through itself.
    is_own: bool  # A fold wrote it, so its numbers count in each chain's full sequence.

    @property
    def is_prediction(self) -> bool:
        return self.subunits[0].plddt is not None

    @cached_property
    def alphas(self) -> np.ndarray:
        return np.concatenate([subunit.alphas for subunit in self.subunits])

    @cached_property
    def contacts(self) -> dict[ChainPair, np.ndarray]:
        """Return [C, 2] rows of residues in contact for each two chains that touch, the earlier chain first."""
        lows = np.array([subunit.atoms.min(0, initial=np.inf) for subunit in self.subunits])
        highs = np.array([subunit.atoms.max(0, initial=-np.inf) for subunit in self.subunits]) + CONTACT_DISTANCE
        overlap = (lows[:, None] <= highs).all(-1)
        near = np.argwhere(np.triu(overlap & overlap.T, 1)).tolist()
        found = {(a, b): _contacts(self.subunits[a], self.subunits[b]) for a, b in near}
        return {pair: rows for pair, rows in found.items() if len(rows)}

    def contacts_of(self, a: int, b: int) -> np.ndarray:
        """Return the contacts of two chains in the order given, which are none if the chains do not touch."""
        rows = self.contacts.get((min(a, b), max(a, b)), np.empty((0, 2), int))
        return rows if a < b else rows[:, ::-1]

    @cached_property
    def neighbours(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.subunits]
        for a, b in self.contacts:
            found[a].append(b)
            found[b].append(a)
        return found


def _contacts(first: Subunit, second: Subunit) -> np.ndarray:
    low, high = second.tree.mins - CONTACT_DISTANCE, second.tree.maxes + CONTACT_DISTANCE
    near = np.flatnonzero(((first.atoms >= low) & (first.atoms <= high)).all(1))
    codes = [np.empty(0, int)]
    for start in range(0, len(near), _ATOMS_AT_A_TIME):
        atoms = near[start : start + _ATOMS_AT_A_TIME]
        close = KDTree(first.atoms[atoms]).sparse_distance_matrix(second.tree, CONTACT_DISTANCE, output_type="ndarray")
        codes.append(np.unique(first.rows[atoms[close["i"]]] * len(second) + second.rows[close["j"]]))
    return np.column_stack(np.divmod(np.unique(np.concatenate(codes)), len(second)))


def read_assembly(path: Path, source: Source) -> Assembly:
    text = read_text(source, MAX_DOCUMENT_BYTES)
    structure = read_structure(Embedded(str(path), text.encode()))
    structure.warn_of_doubts(path)
    if structure.models > 1:
        log.warning(
            "%s has %d models, and only the first is read. To compare them, save each as a file.",
            path,
            structure.models,
        )
    subunits: list[Subunit] = []
    for chain, label in structure.labels.items():
        if len(subunit := Subunit.of(label, chain, sum(map(len, subunits)))):
            subunits.append(subunit)
    if not subunits:
        raise InputError(f"{path} has no alpha carbons (atoms named CA), which a comparison needs.")
    if not all(np.isfinite(subunit.atoms).all() and np.isfinite(subunit.alphas).all() for subunit in subunits):
        raise InputError(f"{path} has a coordinate that is not a finite number.")
    tangled = _is_tangled(path, np.concatenate([subunit.alphas for subunit in subunits]))
    values = [np.array([residue["CA"][0].b_iso for residue in subunit.residues]) for subunit in subunits]
    residues = [residue for subunit in subunits for residue in subunit.residues]
    if factor := plddt_factor(text, residues, np.concatenate(values)):
        subunits = [replace(subunit, plddt=factor * own) for subunit, own in zip(subunits, values, strict=True)]
    return Assembly(path, tuple(subunits), UNTRAINED_NOTICE in text, tangled, bool(_OWN_FILE.search(text)))


def _is_tangled(path: Path, alphas: np.ndarray) -> bool:
    """Return whether the structure passes through itself, with a warning. Refuse one too crowded to compare."""
    tree = KDTree(alphas)
    if (pairs := (tree.count_neighbors(tree, CONTACT_DISTANCE) - len(alphas)) // 2) > _MOST_CROWDED_PAIRS:
        raise InputError(
            f"{path} is collapsed, as a large model from untrained weights is: {pairs:,} pairs of its alpha carbons "
            f"are within {CONTACT_DISTANCE:g} Å, and the limit is {_MOST_CROWDED_PAIRS:,}. It cannot be compared."
        )
    overlaps = (tree.count_neighbors(tree, _OVERLAP_DISTANCE) - len(alphas)) // 2
    if tangled := overlaps > _MOST_OVERLAPS_A_RESIDUE * len(alphas):
        log.warning(
            "%s passes through itself, with %s of alpha carbons within %g Å. Its contacts and DockQ mean little.",
            *(path, counted(overlaps, "pair"), _OVERLAP_DISTANCE),
        )
    return tangled
