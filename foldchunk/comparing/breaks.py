"""Settle how two copies of a protein pair near the breaks in their backbones, of which an alignment knows nothing.

What is unbroken in both chains pairs without a gap: that is a *run*. Long runs are sure, and the residues between them
go by their types and then their numbers. Their places in space decide only what those leave open.
"""

import numpy as np

from foldchunk.comparing.assembly import Subunit
from foldchunk.comparing.superposition import superposition
from foldchunk.structures.matching import FEW_MUTATIONS
from foldchunk.structures.stretches import SHORTEST_FRAGMENT

_SAME_PROTEIN = 0.8  # in identity. A homologue has gaps of its own, so its alignment stands
_SAME_PLACE = 1.9  # Å, half of the way to the next residue
_REACH = 300  # residues beyond the sure runs. It bounds the work where each chain goes on into another protein
_WORTH_OF_NUMBERS = 1.5  # where a residue of the same type gains 1, and one of another type loses 1


def pair_across_breaks(first: Subunit, second: Subunit, ways: list[np.ndarray]) -> list[np.ndarray]:
    """Return each of the ways in which two chains pair, as [M, 2] rows, with its short runs placed anew."""
    if first.chain.sequence == second.chain.sequence:
        return ways
    sure, settled = [_sure_rows(first, second, rows) for rows in ways], []
    for rows, own in zip(ways, sure, strict=True):
        trusted = own if first.chain.hidden_breaks or second.chain.hidden_breaks else rows
        if 2 * len(own) <= len(rows) or _gains(first, second, *trusted.T).mean() < 2 * _SAME_PROTEIN - 1:
            settled.append(rows)
            continue
        free = [np.zeros(len(chain), bool) for chain in (first, second)]
        for mask, taken in zip(free, own.T, strict=True):
            mask[max(taken.min() - _REACH, 0) : taken.max() + _REACH] = True
        for other in sure:
            for side in 0, 1:  # A further copy in a fusion keeps its own residues.
                if other is own or not np.isin(other[:, side], own[:, side]).any():
                    free[side][other[:, side]] = False
        while len(run := _best_run(first, second, rows, own := own[own[:, 0].argsort()], free)):
            own = np.concatenate([own, run])
            free[0][run[:, 0]] = free[1][run[:, 1]] = False
        settled.append(own)
    return settled


def _gains(first: Subunit, second: Subunit, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return np.where(first.letters[ours] == second.letters[theirs], 1, -1)


def _sure_rows(first: Subunit, second: Subunit, rows: np.ndarray) -> np.ndarray:
    ours, theirs = rows.T
    marks = np.array([first.stretch[ours], second.stretch[theirs], ours - theirs])
    run = np.diff(marks, prepend=marks[:, :1]).any(0).cumsum()
    return rows[np.bincount(run, _gains(first, second, ours, theirs))[run] >= SHORTEST_FRAGMENT]


def _best_run(
    first: Subunit, second: Subunit, aligned: np.ndarray, paired: np.ndarray, free: list[np.ndarray]
) -> np.ndarray:
    """Return the run of free residues that has the most evidence, of those that keep the order of the paired ones."""
    ours, theirs = map(np.flatnonzero, free)
    bounds, after = np.array([-1, *paired[:, 1].tolist(), len(second)]), paired[:, 0].searchsorted(ours)
    at, other_at = np.nonzero((bounds[after, None] < theirs) & (theirs < bounds[after + 1, None]))
    if not len(at):
        return paired[:0]
    ours, theirs, after = ours[at], theirs[other_at], after[at]
    spans = [chain.stretch + np.cumsum(~own) for chain, own in zip((first, second), free, strict=True)]
    marks = spans[0][ours], spans[1][theirs], ours - theirs + len(second)
    run = np.unique(np.ravel_multi_index(marks, [mark.max() + 1 for mark in marks]), return_inverse=True)[1]

    neighbours = paired[np.clip([after - 1, after], 0, len(paired) - 1)]
    steps = first.counted[ours] - first.counted[neighbours[..., 0]]
    other_steps = second.counted[theirs] - second.counted[neighbours[..., 1]]
    by_numbers = ((steps == other_steps).all(-1) & (steps[..., 0] == 0)).any(0)
    is_aligned = np.isin(ours * len(second) + theirs, aligned @ (len(second), 1))
    moved = superposition(first.alphas[paired[:, 0]], second.alphas[paired[:, 1]]).moved(second.alphas)
    distances = np.linalg.norm(first.alphas[ours] - moved[theirs], axis=1)
    is_inside = (after > 0) & (after < len(paired))
    sums = (None, _gains(first, second, ours, theirs), by_numbers, is_aligned, is_inside, distances)
    size, gain, numbered, as_aligned, inside, apart = (np.bincount(run, each) for each in sums)
    is_placed = ((numbered > 0) | (apart < _SAME_PLACE * size)) & (size - gain <= 2 * FEW_MUTATIONS)
    is_placed |= gain >= SHORTEST_FRAGMENT
    # Else the alignment stands, since a break may also be a fault of the model, which must count against it.
    allowed = is_placed | ((as_aligned == size) & (gain + (inside > 0) > 1))
    best = np.lexsort([-apart / size, gain + _WORTH_OF_NUMBERS * (numbered > 0), is_placed, allowed])[-1]
    return np.column_stack([ours, theirs])[(run == best) & allowed[best]]
