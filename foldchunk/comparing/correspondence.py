"""Find which chains of two structures may hold the same protein, and which rows of their arrays would then pair."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from foldchunk.comparing.assembly import Assembly, Subunit
from foldchunk.comparing.breaks import pair_across_breaks
from foldchunk.structures.backbones import pair_backbones
from foldchunk.structures.chain import StructureChain
from foldchunk.structures.matching import FEW_MUTATIONS, find_pieces, pair_molecules, without_paralogues
from foldchunk.structures.pieces import Piece, overlap

_CLEARLY_CLOSER = 0.1  # in identity. A paralogue gives way to the protein itself
_BEYOND_CHANCE, _LONGEST_MOTIF, _BEYOND_A_TAG = 8, 20, 40  # residues
_RARELY = 0.01  # the most that chance may be expected to give a motif a place
_WORD = 6  # Unrelated chains too often share a shorter one, and every model would align them again.


class Pairing(NamedTuple):
    rows: np.ndarray  # [M, 2], in the first and in the second chain
    partners: np.ndarray  # for each row of the first chain, that of the second, or -1
    objections: int  # from sequence and numbers, which some other pairing of the same residues avoids

    @classmethod
    def of(cls, first: Subunit, rows: np.ndarray, objections: int = 0) -> "Pairing":
        partners = np.full(len(first), -1)
        partners[rows[:, 0]] = rows[:, 1]
        return cls(rows, partners, objections)


Block = tuple[list[int], list[int], Pairing]  # chains of the first structure, of the second, and how any two pair


class ChainCorrespondence:
    """This says which chains of an assembly may stand for which of `firsts`, and in what ways."""

    def __init__(self, firsts: Sequence[Subunit], assembly: Assembly, blocks: list[Block] | None = None) -> None:
        self.assembly = assembly
        self.blocks = list(_blocks(firsts, assembly.subunits)) if blocks is None else blocks
        self.blocks.sort(key=lambda block: len(block[2].rows))
        self._block_of = np.full((len(firsts), len(assembly.subunits)), -1)
        for index, (rows, columns, _) in enumerate(self.blocks):
            self._block_of[np.ix_(rows, columns)] = index
        self.related = self._block_of >= 0

    def pairing(self, first: int, second: int) -> Pairing:
        """Return the longest way in which the residues of two related chains pair."""
        return self.blocks[self._block_of[first, second]][2]


def equal_chains(subunits: Sequence[Subunit]) -> list[list[int]]:
    """Group the indices of the chains that show the same residues under the same numbers."""
    groups = defaultdict(list)
    for index, subunit in enumerate(subunits):
        groups[subunit.chain.sequence, subunit.row_of.tobytes(), subunit.numbers.tobytes()].append(index)
    return list(groups.values())


def _blocks(firsts: Sequence[Subunit], seconds: Sequence[Subunit]) -> Iterator[Block]:
    """Yield each way in which two chains pair. Equal chains are matched once."""
    ours, theirs = ({side[each[0]].chain: each for each in equal_chains(side)} for side in (firsts, seconds))
    ways, matchable = [], {subunit: np.zeros(len(subunit), bool) for subunit in (*firsts, *seconds)}
    for (other, part), pieces in _pieces(list(theirs), list(ours)).items():
        first, second = firsts[ours[part][0]], seconds[theirs[other][0]]
        found = [np.column_stack([first.row_of[each.pairs[:, 1]], second.row_of[each.pairs[:, 0]]]) for each in pieces]
        found = pair_across_breaks(first, second, [rows[(rows >= 0).all(1)] for rows in found])
        for piece, rows in zip(pieces, found, strict=True):
            same = first.letters[rows[:, 0]] == second.letters[rows[:, 1]]
            if not piece.by_position:
                matchable[first][rows[same, 0]] = matchable[second][rows[same, 1]] = True
            if len(rows):
                against = any(_is_against_numbers(first, second, rows, each) for each in found if len(each))
                ways.append((first, second, rows, rows[~same], against))
    for first, second, rows, unlike, is_against_numbers in ways:
        avoidable = np.count_nonzero(matchable[first][unlike[:, 0]] | matchable[second][unlike[:, 1]])
        yield ours[first.chain], theirs[second.chain], Pairing.of(first, rows, int(avoidable + is_against_numbers))


def _is_against_numbers(first: Subunit, second: Subunit, rows: np.ndarray, other: np.ndarray) -> bool:
    """Return whether the numbers say that of two repeats the other is meant.

    They do not if that is the first of a fusion's copies, since any copy has those numbers when it stands alone.
    """
    numbers = first.numbers[other[:, 0]]
    if other is rows or not np.array_equal(numbers, second.numbers[other[:, 1]]):
        return False
    is_repeat = any(np.isin(rows[:, side], other[:, side]).mean() > 0.5 for side in (0, 1))
    return is_repeat and (other[0].sum() > rows[0].sum() or (len(other) <= _LONGEST_MOTIF and numbers[0] > 1))


def _pieces(
    others: list[StructureChain], parts: list[StructureChain]
) -> dict[tuple[StructureChain, StructureChain], list[Piece]]:
    """Return the pieces of each two molecules. A backbone that has a place by position has no sequence to match."""
    pieces, designed = defaultdict(list), defaultdict[StructureChain, int](int)
    for other, piece, backbone in pair_backbones(others, parts):
        pieces[other, piece.part].append(piece)
        designed[backbone] |= piece.covered if backbone is other else piece.source
    # A known structure resolves less than a model does, so its molecules are laid on the model's sequences.
    found = find_pieces({other: other.sequence for other in others}, parts, _same_protein, _WORD, FEW_MUTATIONS)
    for piece in without_paralogues(found, _clearly_closer):
        is_designed = overlap(piece.source, designed[piece.part]) or overlap(piece.covered, designed[found[piece]])
        if not is_designed or piece.chain == piece.part.sequence:
            pieces[found[piece], piece.part].append(piece)
    return pieces


def _clearly_closer(piece: Piece) -> float:
    paired = len(piece.pairs)
    return (piece.same.bit_count() + max(FEW_MUTATIONS, _CLEARLY_CLOSER * paired)) / paired


def _same_protein(other: StructureChain, part: StructureChain) -> list[Piece]:
    """Return the pieces that pair two molecules, but for those that chance or a shared tag could explain."""
    shorter, longer = sorted((len(other.residues), len(part.residues)))

    def is_sure(piece: Piece) -> bool:
        paired, identical = len(piece.pairs), piece.same.bit_count()
        if identical < _BEYOND_CHANCE and 2 * paired < longer:
            return paired == shorter and (longer / 20**identical) * paired ** (paired - identical) < _RARELY
        # Both molecules go on past a tag. Where a protein is split or fused, one of them ends.
        is_enclosed = all(_is_near_an_end(other, a) or _is_near_an_end(part, b) for a, b in piece.pairs[[0, -1]])
        return is_enclosed or paired >= min(_BEYOND_A_TAG, shorter / 2)

    return list(filter(is_sure, pair_molecules(other, part)))


def _is_near_an_end(molecule: StructureChain, index: int) -> bool:
    return any(abs(index - end) <= FEW_MUTATIONS for run in molecule.stretches for end in (run[0], run[-1]))
