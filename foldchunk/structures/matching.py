"""Find which molecules of a structure hold which sequences, for steering, templates and comparisons alike.

`stretches.py` places the residues. Which copy is which is left to the caller: a job has only an order to go by
(`copies.py`), and a second structure has a shape.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from foldchunk.structures.chain import StructureChain
from foldchunk.structures.pairwise import NEARLY_ALL, codes_of, words_of
from foldchunk.structures.pieces import Piece, overlap, sources_of
from foldchunk.structures.stretches import pieces_of

FEW_MUTATIONS = 3
_LONGEST_TAG = 25
_PEPTIDE_IDENTITY = 0.7
_SHORT_WORD = 3

Target = TypeVar("Target")


def find_pieces(
    sequences: Mapping[Target, str],
    parts: Sequence[StructureChain],
    place: Callable[[Target, StructureChain], list[Piece]],
    word_length: int,
    mutations: int,
) -> dict[Piece, Target]:
    """Return the pieces that `place` finds of each molecule, each with the owner of the sequence that it lies on.

    A molecule is placed first on the sequences that share a word with it, and on the rest only if those fail.
    A sequence so short that so many `mutations` could leave it no whole word is always tried.
    """
    with_word = defaultdict(set)
    for target, sequence in sequences.items():
        for word in words_of(sequence, word_length):
            with_word[word].add(target)
    peptides = {target for target, sequence in sequences.items() if len(sequence) < (mutations + 1) * word_length}
    pieces: dict[Piece, Target] = {}
    for part in parts:
        likely = peptides.union(*(with_word.get(word, ()) for word in words_of(part.sequence, word_length)))
        found = {piece: target for target in sequences if target in likely for piece in place(target, part)}
        close = [piece for piece in found if piece.identity >= NEARLY_ALL]
        explained = sources_of(close)[part].bit_count() + max((len(piece.cut_off) for piece in close), default=0)
        if len(part.residues) - explained > min(_LONGEST_TAG, explained // 2):
            found |= {piece: target for target in sequences if target not in likely for piece in place(target, part)}
        pieces |= found
    return pieces


def without_paralogues(pieces: Collection[Piece], limit: Callable[[Piece], float]) -> list[Piece]:
    """Drop each piece whose residues another of similar extent claims, with an identity above the piece's `limit`."""
    on_chain, of_part = defaultdict(list), defaultdict(list)
    for piece in pieces:
        on_chain[piece.chain].append(piece)
        of_part[piece.part].append(piece)

    def closer(one: Piece, rivals: list[Piece]) -> list[Piece]:
        least = limit(one)
        return [rival for rival in rivals if rival.identity > least and 2 * rival.score >= one.score]

    def is_paralogue(one: Piece) -> bool:
        if any(overlap(one.source, rival.source) for rival in closer(one, of_part[one.part])):
            return True
        # Copies that resolve different residues differ in identity too, but not where both have the residue.
        rivals = closer(one, on_chain[one.chain])
        return any(overlap(one.covered, rival.covered) and rival.same & one.different for rival in rivals)

    return [piece for piece in pieces if not piece.mismatches or not is_paralogue(piece)]


def best_copy(chain: str, part: StructureChain, *, fragments: bool) -> Piece | None:
    """Return the best copy of the chain in a molecule, with whatever else of the molecule fills its gaps."""
    pieces = sorted(pieces_of(chain, part, fragments=fragments), key=lambda piece: -piece.score)
    best = pieces[0] if pieces else None
    for piece in pieces[1:]:
        if best and not overlap(piece.covered, best.covered):
            best = Piece.of(chain, part, [best.pairs, piece.pairs], best.score + piece.score, best.doubtful)
    return best


def pair_molecules(other: StructureChain, part: StructureChain) -> Piece | None:
    """Lay a molecule on the sequence of another, with the residues that both resolve.

    Unlike a job, the other has numbers too. They win where they do as well as the sequence, since an alignment drops a
    mutated end, and cannot tell on which side of a deletion a residue lies.
    """
    if other.sequence == part.sequence:
        return _resolved_in_both(other, part, np.arange(len(part.sequence)).repeat(2).reshape(-1, 2))
    readings = []
    for shift in _likely_shifts(other, part):
        _, ours, theirs = np.intersect1d(other.numbering[:, 1] + shift, part.numbering[:, 1], return_indices=True)
        pairs = np.column_stack([other.numbering[ours, 0], part.numbering[theirs, 0]])
        if piece := _resolved_in_both(other, part, pairs):
            if not piece.mismatches and 2 * len(piece.pairs) > max(len(other.residues), len(part.residues)):
                return piece
            readings.append(piece)
    numbered, placed = max(readings, key=lambda piece: piece.score, default=None), _by_sequence(other, part)
    if not numbered or not placed:
        return numbered if numbered and numbered.identity >= _PEPTIDE_IDENTITY else placed
    mutated_ends = 0 if other.hidden_breaks or part.hidden_breaks else FEW_MUTATIONS
    is_as_good = numbered.score >= placed.score and numbered.mismatches <= placed.mismatches + mutated_ends
    return numbered if is_as_good else placed


def _likely_shifts(other: StructureChain, part: StructureChain) -> Iterator[int]:
    """Yield shifts of the other's numbers to try: none, that of most shared words, and that of the first residues."""
    yield 0
    ours, theirs = (
        {each.sequence[index : index + _SHORT_WORD]: label for index, label in each.numbering.tolist()}
        for each in (other, part)
    )
    votes = Counter(theirs[word] - label for word, label in ours.items() if word in theirs)
    yield from (shift for shift, _ in votes.most_common(1))
    yield part.numbering[0, 1] - other.numbering[0, 1]


def _by_sequence(other: StructureChain, part: StructureChain) -> Piece | None:
    """Place the molecule whose numbers hide a break, or else the smaller, on the sequence of the second."""
    if (not other.hidden_breaks, len(other.residues)) < (not part.hidden_breaks, len(part.residues)):
        piece = best_copy(part.sequence, other, fragments=True)
        return piece and _resolved_in_both(other, part, piece.pairs[:, ::-1])
    piece = best_copy(other.sequence, part, fragments=True)
    return piece and _resolved_in_both(other, part, piece.pairs)


def _resolved_in_both(other: StructureChain, part: StructureChain, pairs: np.ndarray) -> Piece | None:
    """Make a piece of the pairs that have atoms on both sides. Its score is the number of identical residues."""
    pairs = pairs[other.has_atoms[pairs[:, 0]] & part.has_atoms[pairs[:, 1]]]
    identical = np.count_nonzero(codes_of(other.sequence)[pairs[:, 0]] == codes_of(part.sequence)[pairs[:, 1]])
    return Piece(other.sequence, part, pairs[pairs[:, 0].argsort()], float(identical)) if identical else None
