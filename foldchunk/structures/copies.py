"""Decide which molecule of a structure is which chain of a job.

The closest sequence wins, and copies go in file order. Where the file offers a choice, what touches stays together.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import islice
from operator import or_

from foldchunk.protein.constructs import Construct
from foldchunk.protein.features import residue_indices
from foldchunk.structures.backbones import backbones_of, by_position
from foldchunk.structures.chain import StructureChain
from foldchunk.structures.matching import find_pieces, without_paralogues
from foldchunk.structures.pieces import Neighbourhood, Piece, can_span, overlap, sources_of
from foldchunk.structures.stretches import SHORTEST_FRAGMENT, pieces_of

_CLEARLY_CLOSER = 1.1  # A homologue gives way to a match whose identity is higher by this factor.
_MOST_STARTS = 50

Copy = list[Piece]  # what lies on one chain of the job
Tier = tuple[bool, int]  # whether a piece is a minor one, and its mismatches that another piece avoids


def match_chains(
    constructs: Sequence[Construct], parts: Sequence[StructureChain], taken: Collection[int] = ()
) -> list[Copy]:
    """Return the pieces that lie on each chain of the job. `taken` are the chains that another file has filled.

    Only where the file has more pieces of a sequence than there are free copies do several that cover different
    stretches share a copy.
    """
    chains, number_of = [each.sequence for each in constructs], {part: number for number, part in enumerate(parts)}
    sequences = {constructs[chains.index(chain)]: chain for chain in chains}
    backbones = [
        [piece for chain in sequences.values() if (piece := by_position(chain, part, backbone))]
        for part in parts
        for backbone in backbones_of(part)
    ]
    designed = sources_of(fits[0] for fits in backbones if fits)
    found = find_pieces(sequences, parts, _pieces_on, SHORTEST_FRAGMENT, mutations=1)
    offered = [piece for piece in found if not overlap(piece.source, designed[piece.part])]
    free = [index for index in range(len(chains)) if index not in taken]
    copies = _CopyChooser(_with_tiers(offered, number_of), Counter(chains[index] for index in free)).best()
    copies.sort(key=lambda copy: min((number_of[piece.part], piece.pairs[:, 1].min()) for piece in copy))

    matched: list[Copy] = [[] for _ in chains]
    for copy in copies:
        matched[next(index for index in free if not matched[index] and chains[index] == copy[0].chain)] = copy
    laid: dict[StructureChain, int] = defaultdict(int)
    for fits in backbones:
        piece_for = {piece.chain: piece for piece in fits if not piece.source & laid[piece.part]}
        if (empty := next((at for at in free if not matched[at] and chains[at] in piece_for), None)) is not None:
            matched[empty] = [piece := piece_for[chains[empty]]]
            laid[piece.part] |= piece.source
    return matched


def _pieces(copies: list[Copy]) -> list[Piece]:
    return [piece for copy in copies for piece in copy]


def _covered(pieces: Iterable[Piece]) -> int:
    return reduce(or_, (piece.covered for piece in pieces), 0)


def _pieces_on(construct: Construct, part: StructureChain) -> list[Piece]:
    """Place a molecule on a construct. A short range has no sure place, so an uncut molecule goes on the whole."""
    chain, ranges = construct.sequence, construct.ranges
    is_cut = part.letters in chain or (len(ranges) > 1 and chain in part.letters)
    if ranges and not is_cut and (pieces := pieces_of(construct.mutant, part, fragments=True)):
        kept = residue_indices(len(chain), ranges)
        return [cut for piece in pieces if (cut := piece.cut(chain, kept)).covered]
    return pieces_of(chain, part, fragments=True)


def _with_tiers(pieces: list[Piece], number_of: dict[StructureChain, int]) -> dict[Piece, Tier]:
    """Return the tier of each piece that is no paralogue, in the order in which the pieces are given out."""
    by_chain: dict[str, list[Piece]] = defaultdict(list)
    copy_of = {}
    for piece in pieces:
        copy_of[piece] = sum(other.part is piece.part for other in by_chain[piece.chain])
        by_chain[piece.chain].append(piece)
    kept = without_paralogues(pieces, lambda piece: _CLEARLY_CLOSER * piece.identity)
    matchable: dict[str, int] = defaultdict(int)
    for piece in kept:
        matchable[piece.chain] |= piece.same

    def tier(one: Piece) -> Tier:
        larger = _covered(rival for rival in by_chain[one.chain] if rival.score > 2 * one.score)
        return overlap(one.covered, larger), (one.different & matchable[one.chain]).bit_count()

    tiers = {piece: tier(piece) for piece in kept}
    kept.sort(key=lambda one: (tiers[one], number_of[one.part], copy_of[one], -one.score, len(one.chain)))
    return {piece: tiers[piece] for piece in kept}


@dataclass
class _CopyChooser:
    tiers: dict[Piece, Tier]  # in turn
    free: Counter[str]

    @cached_property
    def nearby(self) -> Neighbourhood:
        return Neighbourhood(list(self.tiers))

    @cached_property
    def offered(self) -> Counter[str]:
        return Counter(piece.chain for piece in self.tiers)

    def best(self) -> list[Copy]:
        """Choose in file order, unless those pieces lie apart and an equally good choice hangs together better."""
        best = self._in_order(self.tiers, self.free)
        used = sources_of(_pieces(best))
        if all(overlap(piece.source, used[piece.part]) for piece in self.tiers):
            return best
        apart, quality = len(self.nearby.groups(_pieces(best))), self._tier_counts(best)
        if apart < 2:
            return best
        equals = defaultdict(list)
        for piece, tier in self.tiers.items():
            if (piece.chain, tier) in quality:
                equals[piece.chain].append(piece)
        turn_of = {piece: turn for turn, piece in enumerate(self.tiers)}
        copies = [copy for pieces in equals.values() for copy in self._in_order(pieces, self.offered)]
        copies.sort(key=lambda copy: turn_of[copy[0]])
        tried: set[Piece] = set()
        starts = (at for at, copy in enumerate(copies) if copy[0] not in tried and self.nearby.near(copy[0]))
        for start in islice(starts, _MOST_STARTS):
            grown = self._by_contacts(copies, start)
            groups = self.nearby.groups(_pieces(grown))
            tried.update(groups[0])
            if len(groups) < apart and self._tier_counts(grown) == quality:
                best, apart = grown, len(groups)
            if apart == 1:
                break
        return best

    def _tier_counts(self, copies: list[Copy]) -> Counter[tuple[str, Tier]]:
        return Counter((piece.chain, self.tiers[piece]) for piece in _pieces(copies))

    def _in_order(self, pieces: Iterable[Piece], room: Counter[str]) -> list[Copy]:
        """Fill copies in turn, using no residue twice. A piece that finds no better partner takes what is left."""
        copies: dict[str, list[Copy]] = defaultdict(list)
        used: dict[StructureChain, int] = defaultdict(int)
        turns = [(piece, True) for piece in pieces]
        for piece, is_first_try in turns:
            if overlap(piece.source, used[piece.part]):
                continue
            own = copies[piece.chain]
            shared = own if self.offered[piece.chain] > self.free[piece.chain] else []
            gapped = [copy for copy in shared if not overlap(piece.covered, _covered(copy))]
            if copy := next((copy for copy in gapped if not is_first_try or self._belongs(piece, copy)), None):
                copy.append(piece)
            elif len(own) < room[piece.chain]:
                own.append([piece])
            else:
                turns += [(piece, False)] if gapped else []
                continue
            used[piece.part] |= piece.source
        return [copy for own in copies.values() for copy in own]

    def _by_contacts(self, copies: list[Copy], start: int) -> list[Copy]:
        """Choose copies from a start, always taking the one with the most contacts to those that are taken."""
        waiting, touching, room, taken = dict(enumerate(copies)), Counter({start: 1}), self.free.copy(), []
        copy_of = {piece: at for at, copy in waiting.items() for piece in copy}
        used: dict[StructureChain, int] = defaultdict(int)
        while waiting:
            at = max(touching, key=lambda at: (touching[at], -at)) if touching else next(iter(waiting))
            copy = waiting.pop(at)
            del touching[at]
            if not room[copy[0].chain] or any(overlap(piece.source, used[piece.part]) for piece in copy):
                continue
            room[copy[0].chain] -= 1
            taken.append(copy)
            for piece in copy:
                used[piece.part] |= piece.source
                for other in self.nearby.near(piece):
                    if copy_of.get(other) in waiting and (contacts := self.nearby.contacts(piece, other)):
                        touching[copy_of[other]] += contacts
        return taken

    def _belongs(self, piece: Piece, copy: Copy) -> bool:
        return not any(self._has_better(piece, other) or self._has_better(other, piece) for other in copy)

    def _has_better(self, piece: Piece, partner: Piece) -> bool:
        """Return whether another piece, in the partner's stead, is more surely of one molecule with this one."""
        fit = self._fit(piece, partner)
        return fit < (True, True) and any(
            self._fit(piece, rival) > fit
            for rival in self.tiers
            if rival.chain == piece.chain
            and overlap(rival.covered, partner.covered)
            and not overlap(rival.covered, piece.covered)
        )

    def _fit(self, one: Piece, other: Piece) -> tuple[bool, bool]:
        """Return whether the residues between two pieces can join their ends, and whether the pieces touch."""
        first, second = sorted((one, other), key=lambda piece: piece.resolved[0, 0])
        (end, end_index), (start, start_index) = first.resolved[-1].tolist(), second.resolved[0].tolist()
        joins = can_span(first.part, end_index, second.part, start_index, max(start - end, 1))
        return joins, other in self.nearby.near(one) and self.nearby.contacts(one, other) > 0
