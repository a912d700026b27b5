"""Lay designed backbones by position, as ColabFold does, since they have no sequence to match."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from foldchunk.structures.chain import UNNAMED, StructureChain
from foldchunk.structures.pieces import Piece
from foldchunk.structures.stretches import SHORTEST_FRAGMENT

_PLACEHOLDERS = "GAX"  # what design programs write before there is a sequence


def backbones_of(part: StructureChain) -> list[list[int]]:
    """Return the indices of the whole molecule, and of each stretch, if most of its residues are one placeholder."""
    runs = [list(part.residues), *(map(list, part.stretches) if len(part.stretches) > 1 else ())]
    return [run for run in runs if len(run) >= SHORTEST_FRAGMENT and _placeholder(part, run)]


def by_position(chain: str, part: StructureChain, backbone: list[int]) -> Piece | None:
    """Lay a designed backbone on a chain, if that has its length and any residues that it does name."""
    if len(chain) != len(backbone):
        return None
    letters, placeholder = "".join(part.sequence[index] for index in backbone), _placeholder(part, backbone)
    named = ((own, letter) for own, letter in zip(letters, chain, strict=True) if own not in (placeholder, UNNAMED))
    if letters == chain or any(own != letter for own, letter in named):
        return None
    return Piece(chain, part, np.stack([np.arange(len(chain)), np.array(backbone)], 1), 0.0, by_position=True)


def pair_backbones(
    others: Sequence[StructureChain], parts: Sequence[StructureChain]
) -> Iterator[tuple[StructureChain, Piece, StructureChain]]:
    """Yield one of `others`, a piece that lays one of `parts` on it by position, and the backbone of those two."""
    for designs, molecules, step in (parts, others, 1), (others, parts, -1):
        backbones = [(design, backbone) for design in designs for backbone in backbones_of(design)]
        whole = [design for design, backbone in backbones if len(backbone) == len(design.residues)]
        backbones += [(design, list(range(len(design.sequence)))) for design in whole if UNNAMED in design.sequence]
        for (design, backbone), molecule in product(backbones, molecules):
            runs = [range(len(molecule.sequence)), molecule.residues, *(molecule.stretches if design in whole else ())]
            for run in sorted({tuple(run) for run in runs if len(run) == len(backbone)}):
                if by_position("".join(molecule.sequence[index] for index in run), design, backbone):
                    (other, part), pairs = (molecule, design)[::step], np.column_stack([run, backbone][::step])
                    yield other, Piece(other.sequence, part, pairs, 0.0, by_position=True), design


def _placeholder(part: StructureChain, indices: list[int]) -> str:
    letters = [part.sequence[index] for index in indices]
    return next((letter for letter in _PLACEHOLDERS if 2 * letters.count(letter) > len(letters)), "")
