"""Find which molecules of a structure hold which sequences, for steering, templates and comparisons alike.

`stretches.py` places the residues. Which copy is which is left to the caller: a job has only an order to go by
(`copies.py`), and a second structure has a shape.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from foldchunk.structures.chain import UNNAMED, StructureChain
from foldchunk.structures.pairwise import NEARLY_ALL, Match, codes_of, words_of
from foldchunk.structures.pieces import Piece, overlap, sources_of
from foldchunk.structures.stretches import pieces_of

FEW_MUTATIONS = 3
_SHORTEST_TAG, _LONGEST_TAG = 6, 25
_MOST_OF_A_BACKBONE = 0.8
_DEVIATIONS, _GAIN_BY_CHANCE = 4, 25  # standard deviations, and an alignment's score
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


def pair_molecules(other: StructureChain, part: StructureChain) -> list[Piece]:
    """Lay a molecule on the sequence of another, with the residues that both resolve, once for each copy in a fusion.

    Unlike a job, the other has numbers too. They win where they do as well as the sequence, since an alignment drops a
    mutated end, and cannot tell on which side of a deletion a residue lies.
    """
    if other.sequence == part.sequence:
        return _resolved_in_both(other, part, [np.arange(len(part.sequence)).repeat(2).reshape(-1, 2)])
    readings, (shorter, longer) = [], sorted((len(other.residues), len(part.residues)))
    for pairs in _gapless_readings(other, part):
        for piece in _resolved_in_both(other, part, [pairs]):
            if piece.mismatches <= FEW_MUTATIONS and 2 * piece.score > longer and not _leaves_more(other, piece):
                return [piece]
            readings.append(piece)
    numbered, copies = max(readings, key=lambda piece: piece.score, default=None), _by_sequence(other, part)
    if not numbered:
        return copies
    placed = max(copies, key=lambda piece: len(_shared(piece, numbered)), default=None)
    if len(numbered.pairs) == shorter > _MOST_OF_A_BACKBONE * longer and _is_redesign(numbered, placed):
        return [numbered]
    if not placed:
        return [numbered] if numbered.identity >= _PEPTIDE_IDENTITY else []
    mutated_ends = 0 if other.hidden_breaks or part.hidden_breaks else FEW_MUTATIONS
    is_as_good = numbered.score >= placed.score and numbered.mismatches <= placed.mismatches + mutated_ends
    return [numbered if piece is placed and is_as_good else piece for piece in copies]


def _leaves_more(other: StructureChain, piece: Piece) -> bool:
    """Return whether either molecule has a word of the other outside the piece, as a further copy would."""
    for own, indices, second in zip((other, piece.part), piece.pairs.T, (piece.part, other), strict=True):
        rest = codes_of(own.sequence).copy()
        rest[indices] = ord(UNNAMED)
        texts = rest.tobytes().decode().split(UNNAMED)
        if any(word in second.sequence for text in filter(None, texts) for word in words_of(text, _SHORTEST_TAG)):
            return True
    return False


def _shared(one: Piece, other: Piece) -> set[tuple[int, ...]]:
    return set(map(tuple, one.pairs.tolist())).intersection(map(tuple, other.pairs.tolist()))


def _is_redesign(numbered: Piece, placed: Piece | None) -> bool:
    """Return whether two sequences are alike beyond chance as they are numbered, and gain little from an alignment.

    Long identical stretches may be a tag, so they count only as most of two sequences of one length.
    """
    sequences = numbered.chain, numbered.part.sequence
    ours, theirs = (codes_of(each)[indices] for each, indices in zip(sequences, numbered.pairs.T, strict=True))
    same, run = ours == theirs, np.cumsum(ours != theirs)
    rest = same[~same | (np.bincount(run, same)[run] < _SHORTEST_TAG)]
    chance = len(rest) * (np.bincount(ours, minlength=128) @ np.bincount(theirs, minlength=128)) / len(same) ** 2
    is_as_long = len(sequences[0]) == len(sequences[1])
    if rest.sum() <= chance + _DEVIATIONS * np.sqrt(chance) and not (is_as_long and same.mean() > 0.5):
        return False
    if not placed:
        return True
    first, last = placed.pairs[[0, -1], 0]
    beside = numbered.pairs[(numbered.pairs[:, 0] >= first) & (numbered.pairs[:, 0] <= last)]
    gain = Match.of(*sequences, placed.pairs).score - Match.of(*sequences, beside).score
    return gain <= (_GAIN_BY_CHANCE if is_as_long and same.mean() < NEARLY_ALL else 0)


def _gapless_readings(other: StructureChain, part: StructureChain) -> Iterator[np.ndarray]:
    """Yield pairs to try: by equal numbers, by the shift of most shared words, from the first residues, and in turn."""
    (ours, our_numbers), (theirs, their_numbers) = other.numbering.T, part.numbering.T

    def where_equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        _, at, other_at = np.intersect1d(first, second, return_indices=True)
        return np.column_stack([ours[at], theirs[other_at]])

    yield where_equal(our_numbers, their_numbers)
    words, others = ({each.sequence[at : at + _SHORT_WORD]: at for at in each.residues} for each in (other, part))
    votes = Counter(others[word] - at for word, at in words.items() if word in others)
    for shift in *dict(votes.most_common(1)), theirs[0] - ours[0]:
        yield where_equal(ours + shift, theirs)
    if len(ours) == len(theirs):
        yield np.column_stack([ours, theirs])


def _by_sequence(other: StructureChain, part: StructureChain) -> list[Piece]:
    """Place each molecule on the sequence of the other, and return the pieces of the one that finds more."""

    def laid(step: int) -> list[Piece]:
        (holder, placed), copies = (other, part)[::step], list[Piece]()
        for piece in pieces_of(holder.sequence, placed, fragments=True):
            if copies and not overlap(piece.covered, copies[-1].covered):
                piece = Piece.of(holder.sequence, placed, [copies.pop().pairs, piece.pairs], 0.0, ())
            copies.append(piece)
        # Where the order of the residues differs, the parts may be of different copies.
        runs = [np.split(each.pairs, np.flatnonzero(np.diff(each.pairs[:, 1]) < 0) + 1) for each in copies]
        return _resolved_in_both(other, part, [run[:, ::step] for own in runs for run in own])

    if not (found := laid(1)) and not (other.hidden_breaks or part.hidden_breaks):
        return []
    return max(found, laid(-1), key=lambda pieces: sum(piece.score for piece in pieces))


def _resolved_in_both(other: StructureChain, part: StructureChain, readings: list[np.ndarray]) -> list[Piece]:
    """Make a piece of each reading's pairs that have atoms on both sides. Its score counts the identical residues."""
    pieces = []
    for reading in readings:
        pairs = reading[other.has_atoms[reading[:, 0]] & part.has_atoms[reading[:, 1]]]
        if identical := np.sum(codes_of(other.sequence)[pairs[:, 0]] == codes_of(part.sequence)[pairs[:, 1]]):
            pieces.append(Piece(other.sequence, part, pairs[pairs[:, 0].argsort()], float(identical)))
    return pieces
