"""Build one protein molecule of a structure: its sequence, and where its resolved residues lie in it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import gemmi
import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.msa.alignment import Template, tokens_of
from foldchunk.protein.features import Ranges, ranges_of
from foldchunk.protein.residues import ATOM_NAMES, GAP
from foldchunk.structures.amino_acids import Monomer, atoms_of, letter_of
from foldchunk.structures.blocks import Declared

UNNAMED = "*"  # stands for a residue that the file skips without saying what it is

_MAX_SKIPPED_RESIDUES = 10_000
_LOOP_STEP = 3.0  # Å that each residue of a stretched loop spans
_SAME_SEQUENCE = 0.95
_RESIDUES_PER_BREAK = 5

Stretch = list[Monomer]  # each bonded to the next


@dataclass(frozen=True, eq=False)
class StructureChain:
    name: str  # the author's chain name, which other molecules may share
    sequence: str  # unresolved residues included
    residues: dict[int, gemmi.Residue]  # the resolved ones, by position in `sequence`, with the author's numbers
    stretches: tuple[range, ...]  # the unbroken runs of `residues`
    is_declared: bool  # whether `sequence` is the file's own record. If not, its gaps are only what the numbers say

    @cached_property
    def named(self) -> list[int]:
        """Return the indices of the residues to fold. A record may count a cap at either end as a residue."""
        ends = [index for index in (0, len(self.sequence) - 1) if index not in self.residues]
        return [
            index
            for index, letter in enumerate(self.sequence)
            if letter != UNNAMED and not (letter == "X" and index in ends)
        ]

    @cached_property
    def letters(self) -> str:
        return "".join(self.sequence[index] for index in self.named)

    @property
    def is_unknown(self) -> bool:
        """Return whether this is a backbone that gives no residue's type."""
        return all(self.sequence[index] == "X" for index in self.residues)

    @cached_property
    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """Return [L, 37, 3] positions and their [L, 37] mask, over `sequence`."""
        positions = np.zeros((len(self.sequence), len(ATOM_NAMES), 3), np.float32)
        mask = np.zeros(positions.shape[:2], bool)
        positions[list(self.residues)], mask[list(self.residues)] = atoms_of(list(self.residues.values()))
        return positions, mask

    @cached_property
    def has_atoms(self) -> np.ndarray:
        """Return whether each residue has an atom that the network knows, as those of coarse-grained models do not."""
        return np.asarray(self.atoms[1].any(1))

    @cached_property
    def numbering(self) -> np.ndarray:
        """Return [R, 2]: each resolved residue's index, and its number and insertion code as one integer."""
        seqids = ((index, residue.seqid) for index, residue in self.residues.items())
        return np.array([(index, 256 * (seqid.num or 0) + ord(seqid.icode)) for index, seqid in seqids])

    @cached_property
    def hidden_breaks(self) -> list[int]:
        """Return the indices before which the backbone breaks though `sequence` skips nothing."""
        cuts = [after.start for before, after in pairwise(self.stretches) if before.stop == after.start]
        is_badly_built = len(cuts) > max(3, len(self.residues) / _RESIDUES_PER_BREAK)
        return [] if is_badly_built else cuts

    @cached_property
    def gapped_numbers(self) -> Ranges:
        """Return numbers for `letters`, from 1, that skip the missing residues. A chain that lacks none gets none."""
        skipped = np.zeros(len(self.sequence), int)
        for index in self.hidden_breaks:
            before, after = self.residues[index - 1], self.residues[index]
            # If the numbers run on, only the distance says how much is missing.
            step = (after.seqid.num or 0) - (before.seqid.num or 0)
            distance = Monomer.of(before, 0, 0).distance(Monomer.of(after, 0, 0))
            steps = step if 1 < step < _MAX_SKIPPED_RESIDUES else min(distance / _LOOP_STEP, _MAX_SKIPPED_RESIDUES)
            skipped[index] = int(steps) - 1 if steps >= 1 else 0
        ranges = ranges_of(np.array(self.named) + skipped.cumsum()[self.named] - self.named[0] + 1)
        return ranges if len(ranges) > 1 else ()

    def number(self, index: int) -> str:
        """Return the author's number of a resolved residue, with its insertion code."""
        return str(self.residues[index].seqid)

    def as_template(self, name: str, length: int, pairs: np.ndarray) -> Template:
        """Lay this chain on a query. Each row of `pairs` is a query index and an index into `sequence`."""
        aatype = np.full(length, GAP, np.uint8)
        positions = np.zeros((length, len(ATOM_NAMES), 3), np.float32)
        mask = np.zeros((length, len(ATOM_NAMES)), bool)
        targets, indices = pairs.T
        aatype[targets] = np.frombuffer(tokens_of(self.sequence.replace(UNNAMED, "-").encode()), np.uint8)[indices]
        positions[targets], mask[targets] = (array[indices] for array in self.atoms)
        if not np.isfinite(positions).all():
            raise InputError(f"Template {name} has a coordinate that is not a finite number.")
        return Template(name, aatype, positions, mask)


def chain_of(name: str, stretches: list[Stretch], records: list[Declared]) -> StructureChain:
    """Build a molecule on its best sequence record. A record that differs in most residues is another molecule's."""
    monomers = [monomer for stretch in stretches for monomer in stretch]
    fits = [(*_indices_in(declared, monomers), declared) for declared in records or [{}]]
    indices, share, declared = max(fits, key=lambda fit: fit[1])
    if is_declared := share >= 0.5:
        letters = [letter_of(residue) for residue in declared.values()]
    else:
        indices = _indices_from_numbering(stretches)
        letters = [UNNAMED] * (indices[-1] + 1)
    for index, monomer in zip(indices, monomers, strict=True):
        letters[index] = letter_of(monomer.name)
    starts = set(accumulate(map(len, stretches)))
    cuts = [at for at in range(1, len(indices)) if at in starts or indices[at] != indices[at - 1] + 1]
    runs = tuple(range(indices[start], indices[stop - 1] + 1) for start, stop in pairwise([0, *cuts, len(indices)]))
    residues = {index: monomer.residue for index, monomer in zip(indices, monomers, strict=True)}
    return StructureChain(name, "".join(letters), residues, runs, is_declared)


def fits_one_record(records: list[Declared], stretches: list[Stretch]) -> bool:
    """Return whether one sequence record has room for all of these stretches, one after another."""
    monomers = [monomer for stretch in stretches for monomer in stretch]
    return any(_indices_in(declared, monomers)[1] >= _SAME_SEQUENCE for declared in records)


def _indices_in(declared: Declared, monomers: list[Monomer]) -> tuple[list[int], float]:
    """Return each residue's place in the record, and the share that agree. Numbers count only where they agree."""
    letters, own = [letter_of(name) for name in declared.values()], [letter_of(monomer.name) for monomer in monomers]

    def agreeing(indices: Sequence[int]) -> float:
        if len(indices) < len(own) or np.diff([-1, *indices, len(letters)]).min() < 1:
            return 0.0
        return sum(letters[index] == letter for index, letter in zip(indices, own, strict=True)) / len(own)

    if len(letters) < len(own):
        return [], 0.0
    index_of: dict[int | None, int] = {number: index for index, number in enumerate(declared)}
    labelled = [index_of.get(monomer.residue.label_seq, -1) for monomer in monomers]
    if agreeing(labelled) == 1:
        return labelled, 1.0
    aligned = _aligned(list(declared.values()), monomers)
    readings = [labelled, aligned]
    if len(aligned) == len(monomers):
        # An alignment cannot tell where a residue or two lie in a long gap.
        offset = int(np.median([index - monomer.number for index, monomer in zip(aligned, monomers, strict=True)]))
        readings.insert(1, [monomer.number + offset for monomer in monomers])
    best = max(readings, key=agreeing)
    return best, agreeing(best)


def _aligned(names: list[str], monomers: list[Monomer]) -> list[int]:
    """Return the indices from gemmi's alignment, which opens gaps at breaks. Residues not in the record get none."""
    chain = gemmi.Chain("")
    chain.append_residues([monomer.residue for monomer in monomers])
    alignment = gemmi.align_sequence_to_polymer(names, chain.whole(), gemmi.PolymerType.PeptideL)
    steps = "".join(kind * int(count) for count, kind in re.findall(r"(\d+)([MI])", alignment.cigar_str()))
    return [index for index, kind in enumerate(steps) if kind == "M"]


def _indices_from_numbering(stretches: list[Stretch]) -> list[int]:
    """Return each residue's index. A jump in the numbers leaves a gap only where the backbone breaks too."""
    indices = list(range(len(stretches[0])))
    for earlier, later in pairwise(stretches):
        before, after = earlier[-1], later[0]
        jump = (after.residue.label_seq or 0) - (before.residue.label_seq or np.inf)
        jump = jump if jump > 1 else after.number - before.number
        start = indices[-1] + (int(jump) if 1 < jump < _MAX_SKIPPED_RESIDUES else 1)
        indices += range(start, start + len(later))
    return indices
