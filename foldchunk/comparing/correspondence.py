"""Find which chains of two structures are the same protein, and which rows of their arrays are the same residue."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foldchunk.comparing.assembly import Assembly, Subunit
from foldchunk.structures.chain import StructureChain
from foldchunk.structures.matching import FEW_MUTATIONS, find_pieces, pair_molecules, without_paralogues
from foldchunk.structures.pieces import Piece

_CLEARLY_CLOSER = 0.1  # in identity. A paralogue gives way to the protein itself
_BEYOND_CHANCE, _BEYOND_A_TAG = 8, 40  # residues
_WORD = 6  # Unrelated chains too often share a shorter one, and every model would align them again.


class Pairing(NamedTuple):
    rows: np.ndarray  # [M, 2], in the first and in the second chain
    partners: np.ndarray  # for each row of the first chain, that of the second, or -1
    mismatches: int


class ChainCorrespondence:
    """This says which chains of an assembly may stand for which of `firsts`. Equal chains are matched once."""

    def __init__(self, firsts: Sequence[Subunit], assembly: Assembly) -> None:
        self.assembly, seconds = assembly, assembly.subunits
        ours = {firsts[copies[0]].chain: copies for copies in equal_chains(firsts)}
        theirs = {seconds[copies[0]].chain: copies for copies in equal_chains(seconds)}
        # A known structure resolves less than a model does, so its molecules are laid on the model's sequences.
        sequences = {chain: chain.sequence for chain in theirs}
        found = find_pieces(sequences, list(ours), _same_protein, _WORD, FEW_MUTATIONS)
        # Each holds chains of the first structure, chains of the second, and how any two of them pair.
        self.blocks: list[tuple[list[int], list[int], Pairing]] = []
        self._block_of = np.full((len(firsts), len(seconds)), -1)
        for piece in without_paralogues(found, _clearly_closer):
            rows, columns = ours[piece.part], theirs[found[piece]]
            first, second = firsts[rows[0]], seconds[columns[0]]
            pairs = np.column_stack([first.row_of[piece.pairs[:, 1]], second.row_of[piece.pairs[:, 0]]])
            if len(pairs := pairs[(pairs >= 0).all(1)]):
                partners = np.full(len(first), -1)
                partners[pairs[:, 0]] = pairs[:, 1]
                self._block_of[np.ix_(rows, columns)] = len(self.blocks)
                self.blocks.append((rows, columns, Pairing(pairs, partners, piece.mismatches)))
        self.related = self._block_of >= 0

    def pairing(self, first: int, second: int) -> Pairing:
        """Return how the residues of two related chains pair."""
        return self.blocks[self._block_of[first, second]][2]


def equal_chains(subunits: Sequence[Subunit]) -> list[list[int]]:
    """Group the indices of the chains that show the same residues under the same numbers."""
    groups = defaultdict(list)
    for index, subunit in enumerate(subunits):
        groups[subunit.chain.sequence, subunit.row_of.tobytes(), subunit.numbers.tobytes()].append(index)
    return list(groups.values())


def _clearly_closer(piece: Piece) -> float:
    paired = len(piece.pairs)
    return (piece.same.bit_count() + max(FEW_MUTATIONS, _CLEARLY_CLOSER * paired)) / paired


def _same_protein(other: StructureChain, part: StructureChain) -> list[Piece]:
    """Return the piece that pairs two molecules, unless chance or a shared tag could explain it."""
    if not (piece := pair_molecules(other, part)):
        return []
    paired, (shorter, longer) = len(piece.pairs), sorted((len(other.residues), len(part.residues)))
    is_chance = piece.same.bit_count() < _BEYOND_CHANCE and 2 * paired < longer
    return [] if is_chance or paired < min(_BEYOND_A_TAG, shorter / 2) else [piece]
