"""Lay designed backbones by position, as ColabFold does, since they have no sequence to match."""

import numpy as np

from foldchunk.structures.chain import StructureChain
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
    if letters == chain or any(own not in (placeholder, letter) for own, letter in zip(letters, chain, strict=True)):
        return None
    return Piece(chain, part, np.stack([np.arange(len(chain)), np.array(backbone)], 1), 0.0, by_position=True)


def _placeholder(part: StructureChain, indices: list[int]) -> str:
    letters = [part.sequence[index] for index in indices]
    return next((letter for letter in _PLACEHOLDERS if 2 * letters.count(letter) > len(letters)), "")
