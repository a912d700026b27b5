"""Hold the residues of a file that lie on a sequence, and find how such pieces lie in space."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldchunk.protein.residues import ATOM_INDEX
from foldchunk.structures.amino_acids import MAX_CA_STEP
from foldchunk.structures.chain import UNNAMED, StructureChain
from foldchunk.structures.pairwise import codes_of

TOUCHING_DISTANCE = 12.0  # Å between alpha carbons, which two long side chains can bridge
_MOST_OVERLAP = 0.1  # Neighbouring pieces of one chain may share a few residues at their ends.
_CA = ATOM_INDEX["CA"]


@dataclass(frozen=True, eq=False)
class Piece:
    """A piece lays residues of one molecule on one sequence, `chain`. Sets of residues are the bits of an integer."""

    chain: str
    part: StructureChain
    pairs: np.ndarray  # [M, 2] indices into the job's chain, rising, and into the molecule's sequence
    score: float
    doubtful: tuple[range, ...] = ()  # stretches of the molecule that fit another place as well
    by_position: bool = False
    cut_off: tuple[int, ...] = ()  # residues of the molecule that are of the chain, but outside its ranges

    @classmethod
    def of(
        cls, chain: str, part: StructureChain, runs: list[np.ndarray], score: float, doubtful: tuple[range, ...]
    ) -> "Piece":
        """Join several sets of pairs into a piece. Where they claim one residue of the chain, the first has it."""
        pairs = np.concatenate(runs)
        return cls(chain, part, pairs[np.unique(pairs[:, 0], return_index=True)[1]], score, doubtful)

    def cut(self, chain: str, kept: np.ndarray) -> "Piece":
        """Return this piece on `chain`, which consists of the residues `kept` of its own chain."""
        inside = np.isin(self.pairs[:, 0], kept)
        pairs = np.stack([kept.searchsorted(self.pairs[inside, 0]), self.pairs[inside, 1]], 1)
        doubtful = tuple(span for span in self.doubtful if np.isin(pairs[:, 1], span).any())
        cut_off = tuple(self.pairs[~inside, 1].tolist())
        return Piece(chain, self.part, pairs, self.score * inside.mean(), doubtful, cut_off=cut_off)

    @cached_property
    def resolved(self) -> np.ndarray:
        """Return the pairs that bring atoms."""
        return self.pairs[self.part.has_atoms[self.pairs[:, 1]]]

    @cached_property
    def covered(self) -> int:
        """Return the residues of the chain that get atoms."""
        return _bits(self.resolved[:, 0])

    @cached_property
    def source(self) -> int:
        """Return the residues of the molecule that give atoms."""
        return _bits(self.resolved[:, 1])

    @cached_property
    def same(self) -> int:
        """Return the residues of the chain that have the type that the file has there."""
        return _bits(self.pairs[self._types == codes_of(self.chain)[self.pairs[:, 0]], 0])

    @cached_property
    def different(self) -> int:
        is_named = (self._types != ord(UNNAMED)) & (codes_of(self.chain)[self.pairs[:, 0]] != ord(UNNAMED))
        return _bits(self.pairs[is_named, 0]) & ~self.same

    @property
    def mismatches(self) -> int:
        return self.different.bit_count()

    @cached_property
    def identity(self) -> float:
        return self.same.bit_count() / max((self.same | self.different).bit_count(), 1)

    @cached_property
    def alphas(self) -> np.ndarray:
        positions, mask = self.part.atoms
        indices = self.resolved[:, 1]
        return positions[indices[mask[indices, _CA]], _CA]

    @cached_property
    def _types(self) -> np.ndarray:
        return codes_of(self.part.sequence)[self.pairs[:, 1]]


def _bits(indices: np.ndarray) -> int:
    return int.from_bytes(np.packbits(np.bincount(indices) > 0, bitorder="little").tobytes(), "little")


def sources_of(pieces: Iterable[Piece]) -> dict[StructureChain, int]:
    """Return the residues of each molecule that the pieces use."""
    sources: dict[StructureChain, int] = defaultdict(int)
    for piece in pieces:
        sources[piece.part] |= piece.source
    return sources


def overlap(own: int, others: int) -> bool:
    return (own & others).bit_count() > _MOST_OVERLAP * own.bit_count()


def can_span(first: StructureChain, end: int, second: StructureChain, start: int, steps: int) -> bool:
    """Return whether two residues can lie that many steps apart in one chain, as unresolved ones always can."""
    if end not in first.residues or start not in second.residues:
        return True
    one, other = (
        residue.find_atom("CA", "*") or residue[0] for residue in (first.residues[end], second.residues[start])
    )
    return one.pos.dist(other.pos) <= steps * MAX_CA_STEP


class Neighbourhood:
    """This finds which pieces touch. Only those whose boxes meet are compared, and only when asked."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces
        self._low = np.array([piece.alphas.min(0, initial=np.inf) for piece in pieces])
        self._high = np.array([piece.alphas.max(0, initial=-np.inf) for piece in pieces]) + TOUCHING_DISTANCE
        self._rows = {piece: row for row, piece in enumerate(pieces)}
        self._near: dict[Piece, list[Piece]] = {}
        self._contacts: dict[frozenset[Piece], int] = {}

    def near(self, piece: Piece) -> list[Piece]:
        if piece not in self._near:
            row = self._rows[piece]
            meet = (self._low <= self._high[row]).all(1) & (self._high >= self._low[row]).all(1)
            self._near[piece] = [self._pieces[other] for other in np.flatnonzero(meet).tolist() if other != row]
        return self._near[piece]

    def contacts(self, one: Piece, other: Piece) -> int:
        if (pair := frozenset((one, other))) not in self._contacts:
            ours, theirs = self._within_reach(one, other), self._within_reach(other, one)
            squares = np.square(ours).sum(1)[:, None] + np.square(theirs).sum(1) - 2 * ours @ theirs.T
            self._contacts[pair] = int(np.count_nonzero(squares <= TOUCHING_DISTANCE**2))
        return self._contacts[pair]

    def _within_reach(self, piece: Piece, other: Piece) -> np.ndarray:
        row, alphas = self._rows[other], piece.alphas.astype(np.float64)
        return alphas[((alphas >= self._low[row] - TOUCHING_DISTANCE) & (alphas <= self._high[row])).all(1)]

    def groups(self, pieces: Iterable[Piece]) -> list[list[Piece]]:
        """Sort the pieces into groups that each hang together, and touch no other."""
        waiting, groups = dict.fromkeys(pieces), []
        while waiting:
            group = [next(iter(waiting))]
            del waiting[group[0]]
            for piece in group:
                for other in self.near(piece):
                    if other in waiting and self.contacts(piece, other):
                        del waiting[other]
                        group.append(other)
            groups.append(group)
        return groups
