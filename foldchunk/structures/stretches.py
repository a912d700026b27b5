"""Find where the residues of one molecule of a file lie on one sequence.

What is unbroken stays together, and each stretch finds its own place. A stretch that is long enough does so by its
sequence alone, and a short one between its neighbours. The numbers across a break are only a hint, since people
crop, renumber and fuse chains. In a homologue no stretch is sure by itself, so there the whole chain is aligned.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foldchunk.structures.chain import UNNAMED, StructureChain
from foldchunk.structures.pairwise import NEARLY_ALL, Match, align, codes_of
from foldchunk.structures.pieces import Piece, can_span, overlap

SHORTEST_FRAGMENT = 5  # Fewer residues than this are found by chance in any long chain.
_CHANCE = 1 / 20  # that two residues agree
_LONGEST_BY_NUMBERS_ALONE = 3
_SHORTEST_REPEAT, _SHORTEST_COPY = 8, 15
_MOSTLY, _SAME_PROTEIN = 0.75, 0.95  # shares of identical residues
_MISMATCH_COST = 3  # in matches


def pieces_of(chain: str, part: StructureChain, *, fragments: bool) -> list[Piece]:
    """Return a piece for each copy of `chain` that the molecule holds, in file order.

    With `fragments`, a molecule too short to be significant counts if nearly all of it is found.
    """
    if chain in (part.sequence, part.letters):
        indices = part.named if len(chain) == len(part.letters) else range(len(chain))
        pairs = np.stack([np.arange(len(chain)), np.array(indices)], 1)
        pieces = [Piece(chain, part, pairs, Match.of(chain, chain, pairs[:, [0, 0]]).score)]
    else:
        pieces = _StretchPlacer(chain, part, fragments).pieces()
    pieces = [piece for piece in pieces if piece.covered]
    best = max(pieces, key=lambda piece: piece.score, default=None)
    # A related domain elsewhere in the molecule is no further copy.
    return [
        piece
        for piece in pieces
        if piece is best
        or piece.identity >= NEARLY_ALL
        or (best and overlap(piece.covered, best.covered) and 2 * piece.score >= best.score)
    ]


def _is_close(run: Match) -> bool:
    return run.identical >= NEARLY_ALL * run.named


@dataclass
class _StretchPlacer:
    """This places one molecule on one chain. A run is a `Match` of the chain with some of the molecule's sequence."""

    chain: str
    part: StructureChain
    fragments: bool
    doubtful: list[range] = field(default_factory=list)

    @cached_property
    def spans(self) -> list[range]:
        """Return the stretches. Where a sequence record says what lies between two, they count as one."""
        named = re.compile(f"[^{UNNAMED}]+")
        return [
            range(*found.span())
            for start, stop in pairwise([0, *self.part.hidden_breaks, len(self.part.sequence)])
            for found in named.finditer(self.part.sequence, start, stop)
        ]

    @cached_property
    def whole(self) -> Match | None:
        """Return the best alignment of the whole molecule as it is numbered."""
        sequence = self.part.sequence
        if self.fragments and SHORTEST_FRAGMENT <= len(sequence) < len(self.chain):
            match = align(sequence, self.chain)
            return match and self._run(match.pairs[:, ::-1])
        return align(self.chain, sequence)

    def pieces(self) -> list[Piece]:
        repeated = [span for span in self.spans if len(span) >= _SHORTEST_REPEAT and self._is_repeated(span)]
        own = {span: [] if span in repeated else self._runs_in(span) for span in self.spans}
        if (sure := [run for runs in own.values() for run in runs if _is_close(run)]) or repeated:
            # Where the protein itself lies, a related domain of the same molecule has no claim.
            claimed = [position for run in sure for position in run.pairs[:, 0].tolist()]
            own = {
                span: [run for run in found if _is_close(run) or np.isin(run.pairs[:, 0], claimed).mean() < 0.5]
                for span, found in own.items()
            }
            runs = [self._widened(run, span) for span, found in own.items() for run in found]
            for span in sorted((span for span, found in own.items() if not found), key=len, reverse=True):
                runs += self._between_neighbours(span, runs) or (self._runs_in(span) if span in repeated else [])
        else:
            runs = self._runs_in(range(len(self.part.sequence)))
        return list(self._joined(sorted(runs, key=lambda run: run.pairs[0, 1])))

    def _text(self, span: range) -> str:
        return self.part.sequence[span.start : span.stop]

    def _is_repeated(self, span: range) -> bool:
        return self.chain.find(self._text(span)) != self.chain.rfind(self._text(span))

    def _run(self, pairs: np.ndarray) -> Match:
        return Match.of(self.chain, self.part.sequence, pairs)

    def _agreeing(self, run: Match) -> np.ndarray:
        """Return the residues of the chain at which the run has the same type."""
        positions, indices = run.pairs.T
        return positions[codes_of(self.chain)[positions] == codes_of(self.part.sequence)[indices]]

    def _diagonal(self, start: int, span: range) -> Match:
        """Lay the span with no gap from that residue of the chain, as far as the chain has room."""
        pairs = np.stack([start + np.arange(len(span)), np.array(span)], 1)
        return self._run(pairs[(pairs[:, 0] >= 0) & (pairs[:, 0] < len(self.chain))])

    def _runs_in(self, span: range) -> list[Match]:
        """Align the span, and then what is left on either side, since a fusion may hold the chain again."""
        runs, waiting = [], [span]
        while waiting:
            if run := self._best_in(span := waiting.pop()):
                runs.append(run := self._trimmed(self._within_one_copy(run), span))
                rests = range(span.start, run.pairs[0, 1]), range(run.pairs[-1, 1] + 1, span.stop)
                waiting += [rest for rest in rests if min(len(rest), len(self.chain)) >= SHORTEST_FRAGMENT]
        return runs

    def _best_in(self, span: range) -> Match | None:
        text = self._text(span)
        if "X" not in text and self.chain.count(text) == 1:  # No alignment can do better.
            run = self._diagonal(self.chain.find(text), span)
            if run.is_significant(self.chain, text):
                return run
        if len(span) == len(self.part.sequence):
            return self.whole
        match = align(self.chain, text) if len(text) >= SHORTEST_FRAGMENT or text == self.chain else None
        return match and replace(match, pairs=match.pairs + np.array([0, span.start]))

    def _within_one_copy(self, run: Match) -> Match:
        """End a run where it leaps into the next copy of a fusion. What it leaps over is then the chain again."""
        for row in np.flatnonzero(np.diff(run.pairs[:, 1]) > _SHORTEST_REPEAT).tolist():
            (position, index), stop = run.pairs[row].tolist(), int(run.pairs[row + 1, 1])
            again = align(self.chain, self._text(range(index + 1, stop)))
            if again and _is_close(again):
                pairs = run.pairs[: row + 1].tolist()
                for ours, theirs in zip(self.chain[position + 1 :], self.part.sequence[index + 1 :], strict=False):
                    if ours != theirs:
                        break
                    pairs.append([pairs[-1][0] + 1, pairs[-1][1] + 1])
                return self._run(np.array(pairs))
        return run

    def _trimmed(self, run: Match, span: range) -> Match:
        """Cut off the ends of a run that go on by chance into something that the protein is fused to."""
        if run.identical == len(run.pairs):
            return run
        same = np.isin(run.pairs[:, 0], self._agreeing(run))
        gains = np.where(same, 1, -_MISMATCH_COST)
        (position, index), (last_position, last_index) = run.pairs[[0, -1]].tolist()
        start, stop = 0, len(gains)
        if min(position, index - span.start) >= _SHORTEST_REPEAT:
            start = len(gains) - 1 - int(gains[::-1].cumsum().argmax())
        if min(len(self.chain) - last_position, span.stop - last_index) > _SHORTEST_REPEAT:
            stop = int(gains.cumsum().argmax()) + 1
        is_core = 2 * (stop - start) > len(gains) and same[start:stop].mean() >= _SAME_PROTEIN
        return self._run(run.pairs[start:stop]) if is_core else run

    def _along_whole(self, span: range) -> np.ndarray:
        pairs = self.whole.pairs if self.whole else np.zeros((0, 2), int)
        return pairs[(pairs[:, 1] >= span.start) & (pairs[:, 1] < span.stop)]

    def _widened(self, run: Match, span: range) -> Match:
        """Give a run back a mutation at the end of its stretch, which only the whole chain's alignment crosses."""
        if len(run.pairs) == len(span):
            return run
        along = self._run(self._along_whole(span))
        own, wider = (len(np.unique(np.diff(match.pairs))) for match in (run, along))
        is_same = wider <= own and np.isin(run.pairs[:, 1], along.pairs[:, 1]).all()
        return along if is_same and along.identical >= run.identical else run

    def _between_neighbours(self, span: range, runs: list[Match]) -> list[Match]:
        """Place a stretch that is too short, or occurs too often, to have a place by itself."""
        ends = sorted((index, position) for run in runs for position, index in run.pairs[[0, -1]].tolist())
        before = [(index, position) for index, position in ends if index < span.start][-1:]
        after = [(index, position) for index, position in ends if index >= span.stop][:1]
        neighbours = before + after
        is_inside = len(neighbours) == 2 and before[0][1] < after[0][1]  # Else it ends one copy, or starts the next.

        room = np.arange(len(self.chain) - len(span) + 1)
        sides = [room > at for _, at in before] + [room + len(span) <= at for _, at in after]
        starts = room[np.all(sides, 0) if is_inside else np.any(sides, 0)] if sides else room
        windows = sliding_window_view(codes_of(self.chain.ljust(len(span))), len(span))
        identical = (windows[starts] == codes_of(self._text(span))).sum(1)
        most = identical.max(initial=0)
        if run := self._by_numbers(span, neighbours, fits_somewhere=most == len(span)):
            return [run]
        along = self._run(self._along_whole(span))
        if most < _MOSTLY * len(span) or (not is_inside and len(starts) * _CHANCE**most > _CHANCE):
            return [along] if len(span) >= SHORTEST_FRAGMENT and 2 * along.identical > len(span) else []

        found = [self._diagonal(start, span) for start in starts[identical == most].tolist()]
        need = all if is_inside else any
        reached = [run for run in found if need(self._reaches(run, *neighbour) for neighbour in neighbours)]
        found = reached or (found if is_inside or len(span) >= SHORTEST_FRAGMENT else [])
        if len(found) > 1:
            self.doubtful.append(span)
            nearest_first = found if before else found[::-1]
            found = sorted(nearest_first, key=lambda run: not np.array_equal(run.pairs, along.pairs))
        return found[:1]

    def _by_numbers(self, span: range, neighbours: list[tuple[int, int]], fits_somewhere: bool) -> Match | None:
        """Return the place that the residues' numbers give a stretch, unless its sequence speaks against it."""
        starts = [position + span.start - index for index, position in neighbours]
        if len(starts) == 2 and starts[0] == starts[1]:
            run = self._diagonal(starts[0], span)
            if run.score > 0 or len(span) <= _LONGEST_BY_NUMBERS_ALONE:
                return run
        # Numbers that skip nothing at a break show only that the chain was renumbered.
        starts = [
            start
            for (index, _), start in zip(neighbours, starts, strict=True)
            if UNNAMED in self.part.sequence[min(index, span.start) : max(index, span.stop)]
        ]
        if not neighbours and fits_somewhere and span.start in self.part.residues:
            starts = [(self.part.residues[span.start].seqid.num or 0) - 1]
        for run in (self._diagonal(start, span) for start in starts):
            if run.identical == len(span) or (not fits_somewhere and 2 * run.identical > len(run.pairs)):
                return run
        return None

    def _reaches(self, run: Match, index: int, position: int) -> bool:
        at, own = run.pairs[0 if index < run.pairs[0, 1] else -1].tolist()
        return can_span(self.part, own, self.part, index, abs(at - position))

    def _joined(self, runs: list[Match]) -> Iterator[Piece]:
        copies: list[list[Match]] = []
        for run in runs:
            if copies and self._continues(copies[-1], run):
                copies[-1].append(run)
            else:
                copies.append([run])
        for copy in copies:
            surest_first = sorted(copy, key=lambda run: (run.identical < len(run.pairs), -run.score))
            doubtful = tuple(span for span in self.doubtful if any(span.start == run.pairs[0, 1] for run in copy))
            score = sum(run.score for run in copy)
            yield Piece.of(self.chain, self.part, [run.pairs for run in surest_first], score, doubtful)

    def _continues(self, copy: list[Match], run: Match) -> bool:
        """Return whether this run belongs to the same copy as those before it in the file."""
        own, earlier = self._agreeing(run), np.concatenate([self._agreeing(other) for other in copy])
        smaller = min(len(own), len(earlier))
        if np.isin(own, earlier).sum() > max((1 - NEARLY_ALL) * smaller, min(SHORTEST_FRAGMENT, smaller // 2)):
            return False
        (position, index), (next_position, next_index) = copy[-1].pairs[-1].tolist(), run.pairs[0].tolist()
        is_unbroken = any(index in span and next_index in span for span in self.spans)
        if run.pairs[-1, 0] < position:  # a circular permutation
            return is_unbroken and _is_close(run)
        step = next_position - position
        if is_unbroken or step < 2 or step == next_index - index or len(run.pairs) < _SHORTEST_COPY:
            return True
        return self._reaches(run, index, position)
