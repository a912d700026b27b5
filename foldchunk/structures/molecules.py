"""Decide which residues of a file make one protein molecule.

The backbone speaks first: bonded residues of one chain name are one molecule, whatever else their labels say. Only
at a break do the sequence records, the numbers and the other labels decide between a missing loop and a new molecule.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import gemmi
import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.text import listed
from foldchunk.structures.amino_acids import MAX_CA_STEP, Monomer, is_amino_acid, letter_of, may_be_amino_acid
from foldchunk.structures.blocks import StructureBlock
from foldchunk.structures.chain import Stretch, StructureChain, chain_of, fits_one_record

_LONGEST_LONE_STEP = 50  # Ligands are numbered well past their chain.
_REPEAT_LENGTH, _REPEAT_LETTERS = 15, 6  # a sequence this long and this varied does not come again by chance
_SAME_SITE = 2.5  # Å
_MOST_MIXED = 2


@dataclass
class Contents:
    """This lists what one block holds."""

    chains: list[StructureChain] = field(default_factory=list)
    nucleic_acids: list[str] = field(default_factory=list)  # the chains' names
    doubts: list[str] = field(default_factory=list)

    @cached_property
    def points(self) -> np.ndarray:
        """Return [R, 3]: where each residue's alpha carbon lies, or its first atom if it has none."""
        atoms = (each.find_atom("CA", "*") or each[0] for chain in self.chains for each in chain.residues.values())
        return np.nan_to_num(np.reshape([atom.pos.tolist() for atom in atoms], (-1, 3)))


def contents_of(block: StructureBlock) -> Contents:
    contents, molecules = Contents(), []
    by_name: dict[str, list[Monomer]] = defaultdict(list)
    turn, last_protein = 0, None
    for part, chain in enumerate(block.model):
        if chain.name != last_protein and any(is_amino_acid(one.name) and one.het_flag != "H" for one in chain):
            turn, last_protein = turn + 1, chain.name
        by_name[chain.name] += [Monomer.of(residue, part, turn) for residue in chain if not residue.is_water()]
    for name, monomers in by_name.items():
        distinct = _without_alternatives(name, monomers)
        found = _molecules(block, name, _stretches(_amino_acids(block, name, distinct)))
        molecules += [(name, molecule) for molecule in found]
        used = {monomer for molecule in found for stretch in molecule for monomer in stretch}
        others = [monomer.residue for monomer in distinct if monomer not in used]
        if sum(gemmi.find_tabulated_residue(residue.name).is_nucleic_acid() for residue in others) > 1:
            contents.nucleic_acids.append(name)
        contents.doubts += _doubts(block, name, found)
        if lone := [str(one.number) for one in distinct if one not in used and _is_plain(one) and one.name != "UNK"]:
            place = f"residue {listed(lone)} of chain {name or '(unnamed)'}"
            contents.doubts.append(f"{place} stands alone, so it is read as a ligand.")
    for name, molecule in sorted(molecules, key=lambda item: item[1][0][0].part):
        contents.chains.append(chain_of(name, molecule, block.declared(name, molecule[0][0].residue)))
    return contents


def _without_alternatives(name: str, monomers: list[Monomer]) -> list[Monomer]:
    """Keep the first of the residues at one site, and drop atoms that are listed apart from their residue."""
    kept: list[Monomer] = []
    seen, mixed = set(), 0
    for monomer in monomers:
        again = bool(kept) and monomer.label == kept[-1].label and monomer.part == kept[-1].part
        if monomer.alpha and not monomer.alpha.has_altloc() and is_amino_acid(monomer.name):
            alphas = monomer.residue["CA"]
            mixed += len(alphas) > 1 and alphas[0].pos.dist(alphas[1].pos) > MAX_CA_STEP
            mixed += again and monomer.distance(kept[-1]) > MAX_CA_STEP
        is_stray = not monomer.alpha and (monomer.label, monomer.name) in seen
        if not is_stray and not (again and monomer.distance(kept[-1]) < _SAME_SITE):
            kept.append(monomer)
            seen.add((monomer.label, monomer.name))
    if mixed > _MOST_MIXED:
        raise InputError(
            f"two molecules share the name and the numbers of chain {name}, and their atoms are mixed. "
            "Give each a chain name of its own, and save the file again."
        )
    return kept


def _amino_acids(block: StructureBlock, name: str, monomers: list[Monomer]) -> list[Monomer]:
    """Return the amino acids, known by name, by an alpha carbon, by the sequence record, or by bonds on both sides."""

    def is_one(index: int, monomer: Monomer) -> bool:
        if is_amino_acid(monomer.name):
            return True
        if not may_be_amino_acid(monomer.name):
            return False
        if monomer.alpha or any(monomer.name in own.values() for own in block.declared(name, monomer.residue)):
            return True
        around = monomers[max(index - 1, 0) : index + 2]
        is_between = len(around) == 3 and is_amino_acid(around[0].name) and is_amino_acid(around[2].name)
        return is_between and all(before.is_bonded_to(after) for before, after in pairwise(around))

    found = [monomer for index, monomer in enumerate(monomers) if is_one(index, monomer)]
    return found if any(is_amino_acid(monomer.name) for monomer in found) else []


def _stretches(monomers: list[Monomer]) -> list[Stretch]:
    """Cut at the breaks, in the order of the numbers if that has fewer: some programs list modified residues last."""

    def cut(ordered: list[Monomer]) -> list[Stretch]:
        breaks = [index for index, pair in enumerate(pairwise(ordered), 1) if not Monomer.is_bonded_to(*pair)]
        return [ordered[start:stop] for start, stop in pairwise([0, *breaks, len(ordered)]) if stop]

    by_number = sorted(monomers, key=lambda monomer: monomer.number)
    return cut(monomers) if by_number == monomers else min(cut(monomers), cut(by_number), key=len)


def _molecules(block: StructureBlock, name: str, stretches: list[Stretch]) -> list[list[Stretch]]:
    stretches = _without_ligands(stretches)
    molecules: list[list[Stretch]] = []
    for index, stretch in enumerate(stretches):
        if molecules and _continues(name, molecules[-1], stretches[index:]):
            molecules[-1].append(stretch)
        else:
            molecules.append([stretch])
    molecules = [molecule for molecule in molecules if sum(map(len, molecule)) > 1]
    if len(molecules) > 1 and len({molecule[0][0].residue.subchain for molecule in molecules}) == 1:
        whole = [stretch for molecule in molecules for stretch in molecule]
        if fits_one_record(block.declared(name, whole[0][0].residue), whole):
            return [whole]
    return molecules


def _without_ligands(stretches: list[Stretch]) -> list[Stretch]:
    """Drop the amino acids that are ligands, but keep a modified residue that gaps cut off on both sides."""
    plain = {index for index, stretch in enumerate(stretches) if any(map(_is_plain, stretch))}
    if not plain:
        return [stretch for stretch in stretches if len(stretch) > 1]

    def belongs(index: int, first: Monomer) -> bool:
        if first.residue.entity_type in (gemmi.EntityType.Polymer, gemmi.EntityType.NonPolymer):
            return first.residue.entity_type == gemmi.EntityType.Polymer
        ends = [stretches[index - 1][-1]] if index else []
        ends += [later[0] for later in stretches[index + 1 : index + 2]]
        is_near = any(end.part == first.part and abs(end.number - first.number) <= _LONGEST_LONE_STEP for end in ends)
        is_modified = is_amino_acid(first.name) and not first.is_standard
        return is_near and (is_modified or min(plain) < index < max(plain))

    return [stretch for index, stretch in enumerate(stretches) if index in plain or belongs(index, stretch[0])]


def _is_plain(monomer: Monomer) -> bool:
    return monomer.is_standard and monomer.residue.het_flag != "H"


def _continues(name: str, molecule: list[Stretch], rest: list[Stretch]) -> bool:
    """Return whether the break before the rest of the chain is a gap in the molecule."""
    stretch = rest[0]
    before, after = molecule[-1][-1], stretch[0]
    # Biopython starts a new subchain at each modified residue.
    if before.is_standard and after.is_standard and _segment(before) != _segment(after):
        return False
    earlier = [monomer for other in molecule for monomer in other]
    if not {monomer.label for monomer in earlier}.isdisjoint(monomer.label for monomer in stretch):
        return False
    if before.part == after.part:
        return True
    # Some programs write TER at every gap, and simulations name no chain and only write TER.
    if not name or before.residue.find_atom("OXT", "*") or (before.turn != after.turn and any(map(_is_plain, stretch))):
        return False
    start = _letters(max((other for other in rest if other[0].part == after.part), key=len)[:_REPEAT_LENGTH])
    if len(set(start)) >= _REPEAT_LETTERS and start in _letters(earlier):
        return False
    last = max((one for one in earlier if one.number < after.number), key=lambda one: one.number, default=None)
    step = after.number - last.number if last else 0
    if not last or step < 2 or (len(stretch) == 1 and step > _LONGEST_LONE_STEP):
        return False
    return last.distance(after) < step * MAX_CA_STEP


def _doubts(block: StructureBlock, name: str, molecules: list[list[Stretch]]) -> Iterator[str]:
    """Yield a warning wherever only a TER marks a break, and no sequence record settles what it is."""
    if not name or not molecules or block.declared(name, molecules[0][0][0].residue):
        return
    stretches = [(number, stretch) for number, molecule in enumerate(molecules) for stretch in molecule]
    for (first, earlier), (second, later) in pairwise(stretches):
        before, after = earlier[-1], later[0]
        if before.part != after.part and before.number < after.number and _segment(before) == _segment(after):
            reading = "a gap in one molecule" if first == second else "the start of another molecule"
            yield (
                f"chain {name} ends at residue {before.number} and goes on at {after.number}, which is read as "
                f"{reading}. Give each molecule a chain name of its own, with TER only at its end."
            )


def _segment(monomer: Monomer) -> tuple[str, str]:
    return monomer.residue.segment, monomer.residue.subchain


def _letters(monomers: list[Monomer]) -> str:
    return "".join(letter_of(monomer.name) for monomer in monomers)
