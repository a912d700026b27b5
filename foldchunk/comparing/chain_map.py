"""Decide which copy of a chain in a model stands for which in the reference.

Copies can be ordered in too many ways to try, so two searches propose a few orders. One lays a chain of the model on a
chain of the reference, and gives every other chain its nearest. The other follows the interfaces outward, and so keeps
a sub-complex together that the model has put somewhere else. The order that best keeps places and contacts wins.
"""

import heapq
from collections.abc import Mapping
from itertools import islice

import numpy as np
from scipy.optimize import linear_sum_assignment

from foldchunk.comparing.assembly import Assembly, ChainPair
from foldchunk.comparing.correspondence import ChainCorrespondence
from foldchunk.comparing.dockq import ReferenceInterface
from foldchunk.comparing.superposition import COUNT, MOMENTS, Motion, closeness, moments_of, tm_scale

ChainMap = dict[int, int]  # from the reference's chains to the model's

_STARTS, _FOLLOWED, _ROUNDS, _FINALISTS = 300, 30, 10, 4
_SCORE_FOR_A_PAIR = 0.1  # of a residue that is matched at all, where one in the right place scores 1 more


def map_chains(
    reference: Assembly, interfaces: Mapping[ChainPair, ReferenceInterface], model: ChainCorrespondence
) -> ChainMap:
    places, contacts = _Places(reference, model), _Contacts(reference, interfaces, model)
    proposals = places.best_maps()
    proposals += [contacts.along_interfaces(proposal, places) for proposal in proposals]
    return max(proposals, key=lambda each: (-places.mutations(each), places.share(each) + contacts.share(each)))


class _Places:
    """This scores where each chain of the model lies, relative to each of the reference's that it may stand for."""

    def __init__(self, reference: Assembly, model: ChainCorrespondence) -> None:
        self._related = related = model.related
        self._moments, objections = np.zeros((*related.shape, MOMENTS)), np.full(related.shape, np.inf)
        ours, theirs = _centred(reference), _centred(model.assembly)
        for rows, columns, pairing in model.blocks:
            fixed = np.array([ours[row][pairing.rows[:, 0]] for row in rows])
            moving = np.array([theirs[column][pairing.rows[:, 1]] for column in columns])
            self._moments[np.ix_(rows, columns)] = moments_of(fixed[:, None], moving[None])
            objections[np.ix_(rows, columns)] = pairing.objections
        self._mutations = np.where(related, objections, 0)
        for axis in 1, 0:
            objections -= np.nan_to_num(objections.min(axis, keepdims=True), posinf=0)
        self.allowed = objections == 0  # No other choice is closer in sequence.
        self._counts = self._moments[..., COUNT]
        self._residues = min(self._counts.max(axis).sum() for axis in (0, 1))
        self._scale = tm_scale(self._residues)
        # First as many chains as can be, then the closest sequences, and only then their places.
        self._priority = related * 2 * self._residues * (self._mutations.max() * len(related) + 1 - self._mutations)

    def best_maps(self) -> list[ChainMap]:
        totals: dict[tuple[ChainPair, ...], float] = {}
        motions = [Motion.fitting(self._moments[start]) for start in self._starts()]
        for motion in heapq.nlargest(_FOLLOWED, motions, key=self._upper_bound):
            scores = self._scores_after(motion)
            for _ in range(_ROUNDS):
                if (pairs := tuple((chain_map := self.assigned(scores, {})).items())) in totals:
                    break
                scores = self.scores_under(chain_map)
                totals[pairs] = scores[_cells(chain_map)].sum()
        return [dict(pairs) for pairs in heapq.nlargest(_FINALISTS, totals, key=totals.__getitem__)]

    def assigned(self, scores: np.ndarray, settled: ChainMap) -> ChainMap:
        """Return the best map that holds `settled`."""
        rows, columns = (np.arange(count) for count in scores.shape)
        rows, columns = np.delete(rows, list(settled)), np.delete(columns, list(settled.values()))
        chosen = linear_sum_assignment((self._priority + scores)[np.ix_(rows, columns)], maximize=True)
        pairs = zip(rows[chosen[0]].tolist(), columns[chosen[1]].tolist(), strict=True)
        return dict(sorted([*settled.items(), *(pair for pair in pairs if self._related[pair])]))

    def scores_under(self, chain_map: ChainMap) -> np.ndarray:
        """Score every pair of chains once the mapped ones are superposed, with little weight on those far off."""
        moments = self._moments[_cells(chain_map)]
        motion = Motion.fitting(moments.sum(0))
        for _ in range(3):
            weights = closeness(motion.squared_error(moments) / moments[:, COUNT], self._scale) ** 2
            motion = Motion.fitting(weights @ moments)
        return self._scores_after(motion)

    def share(self, chain_map: ChainMap) -> float:
        return float(self.scores_under(chain_map)[_cells(chain_map)].sum() / self._residues)

    def mutations(self, chain_map: ChainMap) -> float:
        return float(self._mutations[_cells(chain_map)].sum())

    def _scores_after(self, motion: Motion) -> np.ndarray:
        errors = motion.squared_error(self._moments.reshape(-1, MOMENTS)).reshape(self._counts.shape)
        return self._counts * (_SCORE_FOR_A_PAIR + closeness(errors / np.maximum(self._counts, 1), self._scale))

    def _upper_bound(self, motion: Motion) -> float:
        """Sum each chain's best partner, taken or not, which shows whether a start deserves an assignment."""
        scores = self._scores_after(motion)
        return float(min(scores.max(0).sum(), scores.max(1).sum()))

    def _starts(self) -> list[ChainPair]:
        """Pair the longest chains of the structure that has fewer with all their copies in the other."""
        flipped = self._related.any(1).sum() > self._related.any(0).sum()
        counts = self._counts.T if flipped else self._counts
        anchors = np.argsort(-counts.max(1), kind="stable").tolist()
        pairs = ((anchor, other) for anchor in anchors for other in np.flatnonzero(counts[anchor]).tolist())
        return [(b, a) if flipped else (a, b) for a, b in islice(pairs, max(_STARTS, counts.shape[1]))]


class _Contacts:
    """This counts which of the reference's contacts a map keeps."""

    def __init__(
        self, reference: Assembly, interfaces: Mapping[ChainPair, ReferenceInterface], model: ChainCorrespondence
    ) -> None:
        self._reference, self._interfaces, self._model = reference, interfaces, model
        self._known: dict[tuple[ChainPair, ChainPair], int] = {}

    def share(self, chain_map: ChainMap) -> float:
        mapped = [(a, b) for a, b in self._interfaces if a in chain_map and b in chain_map]
        kept = sum(self._kept((a, b), (chain_map[a], chain_map[b])) for a, b in mapped)
        totals = (sum(map(len, each.contacts.values())) for each in (self._reference, self._model.assembly))
        return kept / max(1, min(totals))

    def along_interfaces(self, proposal: ChainMap, places: _Places) -> ChainMap:
        """Grow a map from the best-placed chain, always adding the interface that keeps most contacts."""
        scores, grown = places.scores_under(proposal), ChainMap()
        while left := [pair for pair in places.assigned(scores, grown).items() if pair[0] not in grown]:
            queue = [(0, *max(left, key=lambda pair: scores[pair]))]
            while queue:
                _, chain, other = heapq.heappop(queue)
                if chain in grown or other in grown.values():
                    continue
                grown[chain], taken = other, {other, *grown.values()}
                for ours in set(self._reference.neighbours[chain]) - grown.keys():
                    for theirs in set(self._model.assembly.neighbours[other]) - taken:
                        if places.allowed[ours, theirs] and (kept := self._kept((chain, ours), (other, theirs))):
                            heapq.heappush(queue, (-kept, ours, theirs))
        return dict(sorted(grown.items()))

    def _kept(self, ours: ChainPair, theirs: ChainPair) -> int:
        if ours[0] > ours[1]:
            ours, theirs = ours[::-1], theirs[::-1]
        if (ours, theirs) not in self._known:
            self._known[ours, theirs] = self._interfaces[ours].kept_contacts(self._model, theirs)
        return self._known[ours, theirs]


def _centred(assembly: Assembly) -> list[np.ndarray]:
    """Return each chain's alpha carbons about the common centre, since moments lose digits far from the origin."""
    centre = assembly.alphas.mean(0)
    return [subunit.alphas - centre for subunit in assembly.subunits]


def _cells(chain_map: ChainMap) -> tuple[list[int], list[int]]:
    return list(chain_map), list(chain_map.values())
