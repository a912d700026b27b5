"""Decide which residue of a model stands for each residue of the reference.

Either file may split a protein, or fuse two. So the model's chains are first cut and joined to be as the reference's
are, and then `chain_map.py` gives each chain one partner. A *link* is one way in which two chains pair. It reaches as
far as both do, so that two whole copies never exchange a domain for the sake of a better score.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foldchunk.comparing.assembly import Assembly, ChainPair, Subunit
from foldchunk.comparing.chain_map import ChainMap, map_chains
from foldchunk.comparing.correspondence import ChainCorrespondence, Pairing, equal_chains
from foldchunk.comparing.dockq import ReferenceInterface
from foldchunk.comparing.superposition import COUNT, Motion, closeness, moments_of, rmsd, tm_scale
from foldchunk.structures.amino_acids import MAX_CA_STEP

_STARTS, _FOLLOWED, _ROUNDS = 300, 8, 2
_MOST = 2 / 3  # of a chain's residues, or of a link's


class ResidueMap(NamedTuple):
    """This lays one model on the reference. Every score rests on it."""

    partners: list[np.ndarray]  # for each residue of each reference chain, its index in the model's `alphas`, or -1
    regrouped: ChainCorrespondence  # with the model's chains cut and joined
    chain_map: ChainMap  # to those chains


class _Link(NamedTuple):
    ours: int
    theirs: int
    pairing: Pairing


def map_residues(
    reference: Assembly, interfaces: Mapping[ChainPair, ReferenceInterface], model: ChainCorrespondence
) -> ResidueMap:
    if _has_partial_links(model):
        model = _regrouped(reference, model, _best_links(reference, model))
    chain_map = map_chains(reference, interfaces, model)
    partners = [np.full(len(subunit), -1) for subunit in reference.subunits]
    for ours, theirs in chain_map.items():
        rows = model.pairing(ours, theirs).rows
        partners[ours][rows[:, 0]] = model.assembly.subunits[theirs].serials[rows[:, 1]]
    return ResidueMap(partners, model, chain_map)


def _has_partial_links(model: ChainCorrespondence) -> bool:
    """Return whether some chain pairs in one way that leaves out much of what its other ways hold."""
    ways = defaultdict(list)
    for *chains, pairing in model.blocks:
        for side in 0, 1:
            ways[side, chains[side][0]].append(pairing.rows[:, side])
    return any(min(map(len, own)) < _MOST * np.count_nonzero(np.bincount(np.concatenate(own))) for own in ways.values())


def _best_links(reference: Assembly, model: ChainCorrespondence) -> list[_Link]:
    """Choose links that use no residue twice. Among those that sequence and numbers allow, the nearest go first."""
    links = [_Link(a, b, pairing) for rows, columns, pairing in model.blocks[::-1] for a in rows for b in columns]

    def points(link: _Link) -> tuple[np.ndarray, np.ndarray]:
        own, other = link.pairing.rows.T
        return reference.subunits[link.ours].alphas[own], model.assembly.subunits[link.theirs].alphas[other]

    def scores(motion: Motion, moments: np.ndarray) -> np.ndarray:
        counts, scale = moments[:, COUNT], tm_scale(len(reference.alphas))
        return counts * closeness(motion.squared_error(moments) / counts, scale) ** 2

    def follow(motion: Motion) -> tuple[float, list[_Link]]:
        for _ in range(_ROUNDS):
            chosen = []
            ours, theirs = ([np.ones(len(one), bool) for one in each.subunits] for each in (reference, model.assembly))
            for index in np.lexsort([-scores(motion, moments), objections]).tolist():
                a, b, pairing = link = links[index]
                if not (free := ours[a][pairing.rows[:, 0]] & theirs[b][pairing.rows[:, 1]]).any():
                    continue
                if not free.all():
                    link = _Link(a, b, Pairing.of(reference.subunits[a], pairing.rows[free]))
                    fixed, moving = points(link)
                    # A small remainder that lies elsewhere is only a tail that other copies lack.
                    if free.mean() < _MOST and rmsd(fixed, motion.moved(moving)) > MAX_CA_STEP / 2:
                        continue
                chosen.append(link)
                ours[a][link.pairing.rows[:, 0]] = theirs[b][link.pairing.rows[:, 1]] = False
            own = np.array([moments_of(*points(link)) for link in chosen])
            motion = Motion.fitting(scores(motion, own) / own[:, COUNT] @ own)
        return own[:, COUNT].sum() + scores(motion, own).sum(), chosen

    moments = np.array([moments_of(*points(link)) for link in links])
    objections = np.array([link.pairing.objections for link in links])
    starts = sorted(map(Motion.fitting, moments[:_STARTS]), key=lambda motion: -scores(motion, moments).sum())
    return max(map(follow, starts[:_FOLLOWED]), key=lambda result: result[0])[1]


def _regrouped(reference: Assembly, model: ChainCorrespondence, links: list[_Link]) -> ChainCorrespondence:
    """Cut and join the model's chains along the links. Those that stand for one chain as they are stay free to move."""
    ours, theirs = Counter(link.ours for link in links), Counter(link.theirs for link in links)
    links = [_Link(a, b, way) for a, b, way in links if ours[a] + theirs[b] > 2 or way is not model.pairing(a, b)]
    links.sort(key=lambda link: (link.ours, link.pairing.rows[0, 0]))
    subunits, joined, cut = model.assembly.subunits, {link.ours for link in links}, {link.theirs for link in links}
    whole = {old: new for new, old in enumerate(sorted(set(range(len(subunits))) - cut))}
    chains, movable = [subunits[old] for old in whole], ours.keys() - joined
    blocks = [
        ([row for row in rows if row in movable], [whole[old] for old in columns if old in whole], pairing)
        for rows, columns, pairing in model.blocks
    ]
    owners = {old: np.full(len(subunits[old]), -1) for old in cut}
    for a, b, pairing in links:
        owners[b][pairing.rows[:, 1]] = a
    for owner in owners.values():  # A linker or a tail goes with the nearest residue that has a partner.
        paired = np.flatnonzero(owner >= 0)
        owner[:] = owner[paired[((paired[:-1] + paired[1:]) / 2).searchsorted(range(len(owner)))]]
    for equal in equal_chains(reference.subunits):
        for chain in (copies := sorted(joined.intersection(equal))):
            own = [link for link in links if link.ours == chain]
            chains.append(new := Subunit.joined({subunits[b]: owners[b] == chain for _, b, _ in own}))
            row_of = dict(zip(new.serials.tolist(), range(len(new)), strict=True))
            rows = [
                (row, row_of[subunits[b].serials[other]]) for _, b, each in own for row, other in each.rows.tolist()
            ]
            blocks.append((copies, [len(chains) - 1], Pairing.of(reference.subunits[chain], np.array(rows))))
    blocks = [block for block in blocks if block[0] and block[1]]
    return ChainCorrespondence(reference.subunits, replace(model.assembly, subunits=tuple(chains)), blocks)
