"""Which chains of two structures are the same protein, and which of their residues are the same residue."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from foldchunk.comparing.assembly import Numbering
from foldchunk.structures.pairwise import align, codes_of, words_of

_FEW_MUTATIONS = 3
_CLEARLY_CLOSER = 0.1  # in identity. A paralogue gives way to the protein itself
_BEYOND_CHANCE, _BEYOND_A_TAG = 8, 40  # residues
_PEPTIDE_IDENTITY = 0.7
_WORD = 6
_NO_PAIRS = np.empty((0, 2), int)


@dataclass(frozen=True, eq=False)
class Pairing:
    rows: np.ndarray  # [M, 2], in the first and in the second chain
    identical: int
    length: int  # of the first

    @classmethod
    def of(cls, first: Numbering, second: Numbering, rows: np.ndarray) -> "Pairing":
        same = codes_of(first.letters)[rows[:, 0]] == codes_of(second.letters)[rows[:, 1]]
        return cls(rows, int(same.sum()), len(first))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def mismatches(self) -> int:
        return len(self) - self.identical

    @cached_property
    def partners(self) -> np.ndarray:
        """For each row of the first chain, that of the second, or -1."""
        partners = np.full(self.length, -1)
        partners[self.rows[:, 0]] = self.rows[:, 1]
        return partners


class ChainCorrespondence:
    """Between the chains of two structures. Equal chains are looked at once."""

    def __init__(self, firsts: Sequence[Numbering], seconds: Sequence[Numbering]) -> None:
        ours, theirs = _copies(firsts), _copies(seconds)
        found = [
            (ours[first], theirs[second], pairing)
            for first, second in _worth_aligning(list(ours), list(theirs))
            if (pairing := pair_residues(first, second))
        ]
        best_of_row, best_of_column = np.zeros(len(firsts)), np.zeros(len(seconds))
        for rows, columns, pairing in found:
            best_of_row[rows] = np.maximum(best_of_row[rows], pairing.identical / len(pairing))
            best_of_column[columns] = np.maximum(best_of_column[columns], pairing.identical / len(pairing))
        # Each holds chains of the first structure, chains of the second, and how any two of them pair.
        self.blocks = [
            (rows, columns, pairing)
            for rows, columns, pairing in found
            if max(best_of_row[rows[0]], best_of_column[columns[0]]) * len(pairing) - pairing.identical
            <= max(_FEW_MUTATIONS, _CLEARLY_CLOSER * len(pairing))
        ]
        self._block_of = np.full((len(firsts), len(seconds)), -1)
        for number, (rows, columns, _) in enumerate(self.blocks):
            self._block_of[np.ix_(rows, columns)] = number
        self.related = self._block_of >= 0

    def pairing(self, first: int, second: int) -> Pairing:
        """Of two related chains."""
        return self.blocks[self._block_of[first, second]][2]


def _copies(numberings: Sequence[Numbering]) -> dict[Numbering, list[int]]:
    copies = defaultdict(list)
    for index, numbering in enumerate(numberings):
        copies[numbering].append(index)
    return copies


def _worth_aligning(firsts: list[Numbering], seconds: list[Numbering]) -> Iterator[tuple[Numbering, Numbering]]:
    """A chain whose very sequence is in the other structure can only stand for one that shares a word with it."""
    settled = {each.letters for each in firsts} & {each.letters for each in seconds}
    words = [words_of(second.letters, _WORD) for second in seconds]
    for first in firsts:
        own = words_of(first.letters, _WORD)
        for second, others in zip(seconds, words, strict=True):
            is_open = first.letters not in settled and second.letters not in settled
            if is_open or min(len(first), len(second)) < (_FEW_MUTATIONS + 1) * _WORD or not own.isdisjoint(others):
                yield first, second


@lru_cache(maxsize=4096)  # A job's models ask the same again.
def pair_residues(first: Numbering, second: Numbering) -> Pairing | None:
    """None for different proteins, which may still share a tag."""
    pairing, lengths = _best_pairing(first, second), (len(first), len(second))
    is_chance = pairing.identical < _BEYOND_CHANCE and 2 * len(pairing) < max(lengths)
    return None if is_chance or len(pairing) < min(_BEYOND_A_TAG, min(lengths) / 2) else pairing


def _best_pairing(first: Numbering, second: Numbering) -> Pairing:
    """An alignment comes last: it drops a mutated end, and cannot tell on which side of a gap a residue lies."""

    def by_number(offset: int) -> Pairing:
        return Pairing.of(first, second, _rows_in_common(np.add(first.numbers, offset), second.numbers))

    def by_index(pairs: np.ndarray) -> Pairing:
        rows = np.column_stack([_rows_of(first)[pairs[:, 0]], _rows_of(second)[pairs[:, 1]]])
        return Pairing.of(first, second, rows[(rows >= 0).all(1)])

    if first.sequence == second.sequence:
        return by_index(np.arange(len(first.sequence)).repeat(2).reshape(-1, 2))
    if first.letters == second.letters:
        return by_index(np.column_stack([first.indices, second.indices]))
    same_numbers = by_number(0)
    if not same_numbers.mismatches and len(same_numbers) >= max(_BEYOND_CHANCE, min(len(first), len(second)) / 2):
        return same_numbers
    for pairs in _by_stretches(first, second), _by_stretches(second, first)[:, ::-1]:
        if len(pairs):
            return by_index(pairs)
    match = align(first.sequence, second.sequence)
    if not match or not (aligned := by_index(match.pairs)):
        peptide = max(same_numbers, by_number(second.numbers[0] - first.numbers[0]), key=lambda each: each.identical)
        return peptide if peptide.identical >= _PEPTIDE_IDENTITY * len(peptide) else by_index(_NO_PAIRS)
    offsets = np.take(second.numbers, aligned.rows[:, 1]) - np.take(first.numbers, aligned.rows[:, 0])
    shifted = by_number(int(np.median(offsets)))
    loss = max(aligned.identical - shifted.identical, shifted.mismatches - aligned.mismatches)
    return shifted if loss <= _FEW_MUTATIONS else aligned


def _rows_in_common(first: np.ndarray, second: Sequence[int]) -> np.ndarray:
    """Residues with insertion codes share a number, and pair in their order."""

    def keys(numbers: np.ndarray) -> np.ndarray:
        _, starts, inverse = np.unique(numbers, return_index=True, return_inverse=True)
        return (numbers << 20) + np.arange(len(numbers)) - starts[inverse]

    return np.column_stack(np.intersect1d(keys(first), keys(np.array(second)), return_indices=True)[1:])


def _rows_of(numbering: Numbering) -> np.ndarray:
    rows = np.full(len(numbering.sequence), -1)
    rows[list(numbering.indices)] = np.arange(len(numbering))
    return rows


def _by_stretches(part: Numbering, whole: Numbering) -> np.ndarray:
    """Pairs of indices, if each unbroken stretch of `part` is found in `whole`, letter for letter and in order."""
    pairs, end = [], 0
    for stretch in part.stretches:
        if (start := whole.sequence.find(part.sequence[stretch.start : stretch.stop], end)) < 0:
            return _NO_PAIRS
        end = start + len(stretch)
        pairs.append(np.column_stack([stretch, range(start, end)]))
    return np.concatenate(pairs)
